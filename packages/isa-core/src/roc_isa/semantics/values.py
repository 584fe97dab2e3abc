"""The typed values that semantics are written in. Python's operators work on them, lane by lane.

Operands of one operation have one type, or are Python numbers. `x.to(T)` converts a value and `x.view(T)`
reinterprets its bits.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np

from roc_isa.semantics.build import const, make
from roc_isa.semantics.ir import Node, Rounding

V = TypeVar("V", bound="Value")
F = TypeVar("F", bound="Float")

current_rounding: ContextVar[Rounding] = ContextVar("rounding", default=Rounding.NEAREST)


@contextlib.contextmanager
def rounding(direction: Rounding) -> Iterator[None]:
    """Round sums, products, `fma` and conversions in this direction. Use it with `with`, or as a decorator."""
    token = current_rounding.set(direction)
    try:
        yield
    finally:
        current_rounding.reset(token)


class Value:
    """A value of a trace. `T(3)` is a constant."""

    __slots__ = ("node",)
    width: ClassVar[int]
    ir_type: ClassVar[str]

    def __init__(self, value: Node | float) -> None:
        self.node = value if isinstance(value, Node) else self._constant(value)

    @classmethod
    def _constant(cls, value: float) -> Node:
        if not isinstance(value, int):
            raise TypeError(f"{value!r} is not a constant of type {cls.__name__}")
        return const(cls.ir_type, value)

    @classmethod
    def of(cls, value: Self | float) -> Self:
        """Return a value of this type, given one or a Python number."""
        if isinstance(value, cls):
            return value
        if isinstance(value, Value):
            raise TypeError(f"expected {cls.__name__}, not {type(value).__name__}: convert with .to() or .view()")
        return cls(value)

    @classmethod
    def from_bits(cls, bits: int) -> Self:
        """Return the constant with this bit pattern."""
        return cls(const(cls.ir_type, bits))

    @property
    def known(self) -> int | None:
        """The bit pattern, if the value is a uniform constant."""
        return self.node.attr if self.node.op == "const" else None

    def view(self, type: type[V]) -> V:
        """Reinterpret the bits as another type of the same width."""
        if type.width != self.width:
            raise TypeError(f"can't view {self.__class__.__name__} as {type.__name__}")
        return type(self.node if type.ir_type == self.ir_type else make("bitcast", type.ir_type, self.node))

    def _binary(self, op: str, other: Self | float) -> Self:
        return type(self)(make(op, self.ir_type, self.node, self.of(other).node))

    def _compare(self, op: str, other: Self | float) -> Bool:
        return Bool(make(op, "i1", self.node, self.of(other).node))

    def __bool__(self) -> NoReturn:
        raise TypeError("a lane value has no truth while tracing: use select(), & and |")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.node!r})"


class _Bitwise(Value):
    __slots__ = ()

    def __and__(self, other: Self | int) -> Self:
        return self._binary("and", other)

    def __or__(self, other: Self | int) -> Self:
        return self._binary("or", other)

    def __xor__(self, other: Self | int) -> Self:
        return self._binary("xor", other)

    def __invert__(self) -> Self:
        return self._binary("xor", -1)

    def __eq__(self, other: Self | int) -> Bool:  # type: ignore[override]
        return self._compare("eq", other)

    def __ne__(self, other: Self | int) -> Bool:  # type: ignore[override]
        return self._compare("ne", other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__


class Bool(_Bitwise):
    """A condition."""

    __slots__ = ()
    width, ir_type = 1, "i1"

    def to(self, type: type[V]) -> V:
        """Return 1 or 0."""
        return select(self, type(1), type(0))


def select(condition: Bool, chosen: V | float, other: V | float) -> V:
    """Return `chosen` where the condition holds and `other` elsewhere. One of the two may be a Python number."""
    kind: Any = type(chosen if isinstance(chosen, Value) else other)
    result: V = kind(make("select", kind.ir_type, condition.node, kind.of(chosen).node, kind.of(other).node))
    return result


class Int(_Bitwise):
    """An integer. Arithmetic wraps, and a shift's amount, of any integer type, is taken modulo the width."""

    __slots__ = ()
    signed: ClassVar[bool]
    min: ClassVar[int]
    max: ClassVar[int]

    def __init_subclass__(cls, width: int, signed: bool) -> None:
        cls.width, cls.signed, cls.ir_type = width, signed, f"i{width}"
        cls.min = -(1 << width - 1) if signed else 0
        cls.max = cls.min + (1 << width) - 1

    def __add__(self, other: Self | int) -> Self:
        return self._binary("add", other)

    def __sub__(self, other: Self | int) -> Self:
        return self._binary("sub", other)

    def __rsub__(self, other: int) -> Self:
        return self.of(other) - self

    def __mul__(self, other: Self | int) -> Self:
        return self._binary("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: Self | int) -> Self:
        if self.signed:
            raise TypeError("only unsigned values divide")
        return self._binary("udiv", other)

    def __mod__(self, other: Self | int) -> Self:
        return self - self // other * other

    def __neg__(self) -> Self:
        return 0 - self

    def __abs__(self) -> Self:
        return self._binary("smax", -self) if self.signed else self

    def __lshift__(self, amount: Int | int) -> Self:
        return self._binary("shl", amount if isinstance(amount, int) else amount.to(type(self)))

    def __rshift__(self, amount: Int | int) -> Self:
        op = "ashr" if self.signed else "lshr"
        return self._binary(op, amount if isinstance(amount, int) else amount.to(type(self)))

    def __lt__(self, other: Self | int) -> Bool:
        return self._compare("slt" if self.signed else "ult", other)

    def __le__(self, other: Self | int) -> Bool:
        return self._compare("sle" if self.signed else "ule", other)

    def __gt__(self, other: Self | int) -> Bool:
        return self.of(other) < self

    def __ge__(self, other: Self | int) -> Bool:
        return self.of(other) <= self

    def field(self, start: int, count: int) -> Self:
        """Return `count` bits from bit `start`, extended as the type's sign says."""
        if self.signed:
            return self << self.width - start - count >> self.width - count
        return self >> start if start + count == self.width else self >> start & (1 << count) - 1

    def bit(self, index: Int | int) -> Bool:
        """Tell whether a bit is set."""
        return self & type(self)(1) << index != 0

    def to(self, type: type[V]) -> V:
        """Convert to a float, or to another integer by truncating or by extending as this type's sign says."""
        if issubclass(type, Float):
            direct = type is F32 and (self.width < 32 or current_rounding.get() is Rounding.NEAREST)
            wide = F32 if direct or (self.width < 32 and type is not F64) else F64
            source = self if self.width >= 32 else self.to(I32)
            return wide(make("sitofp" if source.signed else "uitofp", wide.ir_type, source.node)).to(type)
        if type.width == self.width:
            return type(self.node)
        return type(
            make("trunc" if type.width < self.width else "sext" if self.signed else "zext", type.ir_type, self.node)
        )


class U8(Int, width=8, signed=False):
    __slots__ = ()


class I8(Int, width=8, signed=True):
    __slots__ = ()


class U16(Int, width=16, signed=False):
    __slots__ = ()


class I16(Int, width=16, signed=True):
    __slots__ = ()


class U32(Int, width=32, signed=False):
    __slots__ = ()


class I32(Int, width=32, signed=True):
    __slots__ = ()


class U64(Int, width=64, signed=False):
    __slots__ = ()


class I64(Int, width=64, signed=True):
    __slots__ = ()


UNSIGNED: dict[int, type[Int]] = {8: U8, 16: U16, 32: U32, 64: U64}
SIGNED: dict[int, type[Int]] = {8: I8, 16: I16, 32: I32, 64: I64}


class Float(Value):
    """An IEEE float with subnormals. Each operation rounds once; `/` and `sqrt` always round to nearest."""

    __slots__ = ()
    mantissa_bits: ClassVar[int]
    bias: ClassVar[int]
    sign_mask: ClassVar[int]
    exponent_mask: ClassVar[int]
    quiet_bit: ClassVar[int]

    def __init_subclass__(cls, width: int, mantissa_bits: int) -> None:
        cls.width, cls.mantissa_bits = width, mantissa_bits
        cls.ir_type = "i16" if width == 16 else f"f{width}"  # Engines have no 16-bit arithmetic.
        cls.bias = (1 << width - mantissa_bits - 2) - 1
        cls.sign_mask, cls.quiet_bit = 1 << width - 1, 1 << mantissa_bits - 1
        cls.exponent_mask = cls.sign_mask - (1 << mantissa_bits)

    @classmethod
    def _constant(cls, value: float) -> Node:
        if cls is BF16:
            return F64(value).to(BF16, Rounding.NEAREST).node
        with np.errstate(over="ignore"):
            return const(cls.ir_type, int.from_bytes(np.array(value, f"<f{cls.width // 8}").tobytes(), "little"))

    @property
    def bits(self) -> Int:
        """The bit pattern, as an unsigned integer."""
        return self.view(UNSIGNED[self.width])

    @property
    def sign_bit(self) -> Bool:
        """Whether the sign is negative; zeros and NaNs have one too."""
        return self.view(SIGNED[self.width]) < 0

    @property
    def is_nan(self) -> Bool:
        return abs(self).bits > self.exponent_mask if self.width == 16 else self._compare("funord", self)

    @property
    def is_inf(self) -> Bool:
        return abs(self).bits == self.exponent_mask

    def flushed(self) -> Self:
        """Return the value, with a subnormal replaced by a zero of its sign."""
        return select(self.bits & self.exponent_mask == 0, self.bits & self.sign_mask, self.bits).view(type(self))

    def __neg__(self) -> Self:
        return (self.bits ^ self.sign_mask).view(type(self))

    def __abs__(self) -> Self:
        return (self.bits & ~self.sign_mask).view(type(self))

    def __add__(self, other: Self | float) -> Self:
        if current_rounding.get() is Rounding.NEAREST:
            return self.apply("fadd", other)
        return fma(self, 1.0, other)

    def __sub__(self, other: Self | float) -> Self:
        if current_rounding.get() is Rounding.NEAREST:
            return self.apply("fsub", other)
        subtrahend = self.of(other)
        return self + select(subtrahend.is_nan, subtrahend, -subtrahend)

    def __mul__(self, other: Self | float) -> Self:
        direction = current_rounding.get()
        if direction is Rounding.NEAREST and type(self) is not BF16:
            return self.apply("fmul", other)
        return fma(self, other, 0.0 if direction is Rounding.DOWN else -0.0)

    def __truediv__(self, other: Self | float) -> Self:
        return self.apply("fdiv", other)

    def __radd__(self, other: float) -> Self:
        return self.of(other) + self

    def __rsub__(self, other: float) -> Self:
        return self.of(other) - self

    def __rmul__(self, other: float) -> Self:
        return self.of(other) * self

    def __rtruediv__(self, other: float) -> Self:
        return self.of(other) / self

    def __eq__(self, other: Self | float) -> Bool:  # type: ignore[override]
        return self._native()._compare("feq", self.of(other)._native())

    def __ne__(self, other: Self | float) -> Bool:  # type: ignore[override]
        return ~(self == other)

    def __lt__(self, other: Self | float) -> Bool:
        return self._native()._compare("flt", self.of(other)._native())

    def __le__(self, other: Self | float) -> Bool:
        return self._native()._compare("fle", self.of(other)._native())

    def __gt__(self, other: Self | float) -> Bool:
        return self.of(other) < self

    def __ge__(self, other: Self | float) -> Bool:
        return self.of(other) <= self

    def apply(self, op: str, *others: Self | float) -> Self:
        """Apply a float primitive that rounds to nearest. For 16-bit types, f32 has enough bits to spare."""
        first = self._native()
        result = make(op, first.ir_type, first.node, *[self.of(other)._native().node for other in others])
        return type(first)(result).to(type(self), Rounding.NEAREST)

    def to(self, type: type[V], direction: Rounding | None = None) -> V:
        """Convert to another float, or to an integer toward zero, saturating, and with 0 for a NaN."""
        if type is self.__class__:
            return type(self.node)
        source = self._native()
        if issubclass(type, Int):
            return type(source._to_int(type).node)
        if type is source.__class__:
            return type(source.node)
        if type is F64:
            return type(make("fpext", "f64", source.node))
        assert issubclass(type, Float)
        return type(source._narrow(type, current_rounding.get() if direction is None else direction).node)

    def _native(self) -> Float:
        if type(self) is F16:
            return F32(make("from_half", "f32", self.node))
        return (self.bits.to(U32) << 16).view(F32) if type(self) is BF16 else self

    def _to_int(self, target: type[Int]) -> Int:
        wide = target if target.width >= 32 else I32
        too_high = self >= float(target.max + 1)
        in_range = (self >= float(target.min)) & ~too_high
        value = wide(make("fptosi" if wide.signed else "fptoui", wide.ir_type, select(in_range, self, 0.0).node))
        value = select(too_high, target.max, value)
        return (select(self < float(target.min), target.min, value) if target.signed else value).to(target)

    def _narrow(self, target: type[Float], direction: Rounding) -> Float:
        nearest = self._narrow_to_nearest(target)
        if direction is Rounding.NEAREST:
            return nearest
        bits, magnitude = nearest.bits, abs(nearest.to(type(self)))
        truncated = bits - (magnitude > abs(self)).to(type(bits))
        inexact = (magnitude > abs(self)) | (magnitude < abs(self))
        if direction is Rounding.ZERO:
            return truncated.view(target)
        if direction is Rounding.ODD:
            return (truncated | inexact.to(type(bits))).view(target)
        away = self.sign_bit if direction is Rounding.DOWN else ~self.sign_bit
        return (truncated + (inexact & away).to(type(bits))).view(target)

    def _narrow_to_nearest(self, target: type[Float]) -> Float:
        if target is F32:
            return F32(make("fptrunc", "f32", self.node))
        single = self.to(F32, Rounding.ODD)
        if target is F16:
            return F16(make("to_half", "i16", single.node))
        bits = single.bits
        rounded = select(single.is_nan, bits | F32.quiet_bit, bits + 0x7FFF + bits.field(16, 1))
        return (rounded >> 16).to(U16).view(BF16)


class F16(Float, width=16, mantissa_bits=10):
    __slots__ = ()


class BF16(Float, width=16, mantissa_bits=7):
    __slots__ = ()


class F32(Float, width=32, mantissa_bits=23):
    __slots__ = ()


class F64(Float, width=64, mantissa_bits=52):
    __slots__ = ()


def fma(a: F, b: F | float, c: F | float) -> F:
    """Return `a * b + c`, rounded once."""
    kind, direction = type(a), current_rounding.get()
    operands = a, kind.of(b), kind.of(c)
    if direction is not Rounding.NEAREST:
        return F64(make("fma_directed", "f64", *[x.to(F64).node for x in operands], attr=direction)).to(kind)
    if kind.width > 16:
        return a.apply("fma", b, c)
    wide: type[Float] = F32 if kind is F16 else F64  # Wide enough for the product to be exact.
    x, y, z = (operand.to(wide) for operand in operands)
    return add_to_odd(x * y, z).to(kind)


@rounding(Rounding.NEAREST)
def add_to_odd(a: F, b: F) -> F:
    """Return the sum rounded to odd, so that converting it to a type two bits narrower rounds as if only once."""
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)
    inexact, word = (abs(error) > 0.0) & (abs(total) < math.inf), type(total.bits)
    truncated = total.bits - (inexact & (error.sign_bit ^ total.sign_bit)).to(word)
    return (truncated | inexact.to(word)).view(type(a))
