"""What each atomic operation makes of the value in memory."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from roc_isa.amdgpu.generation import Quirk
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import (
    BF16,
    F16,
    F32,
    F64,
    I32,
    I64,
    SIGNED,
    U32,
    U64,
    Address,
    Float,
    Int,
    Rounding,
    Space,
    Value,
    join,
    maximum,
    minimum,
    rounding,
    select,
    split,
)


class FloatRules(NamedTuple):
    """How the unit that performs a float atomic treats its special values."""

    flush_inputs: bool
    flush_result: bool
    prefers_numbers: bool
    """Whether minimum and maximum pass over a signalling NaN too, and return what they compared."""


@dataclass(frozen=True)
class Atomic:
    """An operation on one element in memory."""

    function: Callable[..., Any]
    """The new element, from the old one and the operands. For floats, `FloatRules` follow."""
    kind: type[Value]
    operands: int = 1
    element: type[Float] | None = None
    """The kind of float that it works on, if any."""

    @property
    def size(self) -> int:
        return self.kind.width // 8

    def apply(self, m: Wave, inst: Instruction, address: Address, data: Sequence[U32]) -> list[U32]:
        """Update memory, and return the dwords that were there."""
        values = [
            join(data[2 * index], data[2 * index + 1], self.kind) if self.size == 8 else data[index].view(self.kind)
            for index in range(self.operands)
        ]
        rules = [self._rules(m, inst, address.space)] if self.element else []
        with rounding(Rounding.NEAREST):
            return split(m.atomic(address, self.function, *values, *rules), U32)

    def _rules(self, m: Wave, inst: Instruction, space: Space) -> FloatRules:
        prefers_numbers = Quirk.ATOMICS_PREFER_NUMBERS in m.quirks
        adds = self.function in (_add, _add_halves, _add_bfloats)
        keeps = m.mode >> (4 if self.element is F32 else 6)
        if (adds and self.element is F64) or (prefers_numbers and inst.encoding != "DS"):
            keeps = 3
        elif space is Space.GLOBAL and adds:
            keeps = 3 if self.element is not F32 or m.arch.has("memory-atomic-fadd-f32-denormal-support") else 0
        elif space is Space.GLOBAL and Quirk.GLOBAL_EXTREMA_KEEP_SUBNORMALS in m.quirks:
            keeps = 3
        return FloatRules(not keeps & 1, not keeps & 2, prefers_numbers)


def _swap(old: Int, new: Int) -> Int:
    return new


def _swap_if_equal(old: Int, new: Int, expected: Int) -> Int:
    return select(old == expected, new, old)


def _subtract_from(old: Int, value: Int) -> Int:
    return value - old


def _increment(old: Int, limit: Int) -> Int:
    return select(old >= limit, 0, old + 1)


def _decrement(old: Int, limit: Int) -> Int:
    return select((old == 0) | (old > limit), limit, old - 1)


def _subtract_down_to_zero(old: Int, value: Int) -> Int:
    return maximum(old, value) - value


def _subtract_if_enough(old: Int, value: Int) -> Int:
    return select(old >= value, old - value, old)


def _subtract_or_wrap(old: Int, value: Int, period: Int) -> Int:
    return select(old >= value, old - value, old + period)


def _replace_bits(old: Int, mask: Int, bits: Int) -> Int:
    return old & ~mask | bits


def _swap_marked_halves(old: U64, new: U64) -> U64:
    """Replace each dword whose replacement has its top bit set, without that bit."""
    pairs = zip(split(old, U32), split(new, U32), strict=True)
    low, high = (select(wanted.bit(31), wanted & I32.max, kept) for kept, wanted in pairs)
    return join(low, high, U64)


def _flushed(value: Float, flush: bool) -> Float:
    return value.flushed() if flush else value


def _add(old: Float, value: Float, rules: FloatRules) -> Float:
    return _flushed(_flushed(old, rules.flush_inputs) + _flushed(value, rules.flush_inputs), rules.flush_result)


def _add_pairs(old: U32, value: U32, rules: FloatRules, element: type[Float]) -> U32:
    low, high = (_add(a, b, rules) for a, b in zip(split(old, element), split(value, element), strict=True))
    return join(low, high, U32)


def _add_halves(old: U32, value: U32, rules: FloatRules) -> U32:
    return _add_pairs(old, value, rules, F16)


def _add_bfloats(old: U32, value: U32, rules: FloatRules) -> U32:
    return _add_pairs(old, value, rules, BF16)


def _rank(value: Float) -> Int:
    """Return an integer that orders numbers as they are ordered, with -0 below +0."""
    bits = value.view(SIGNED[value.width])
    return bits ^ (bits >> value.width - 1 & bits.max)


def _extreme(old: Float, value: Float, rules: FloatRules, largest: bool) -> Float:
    a, b = _flushed(old, rules.flush_inputs), _flushed(value, rules.flush_inputs)
    replaces = ~b.is_nan & (a.is_nan | (_rank(b) > _rank(a) if largest else _rank(b) < _rank(a)))
    result = select(replaces, b, a) if rules.prefers_numbers else select(replaces, value, old)
    if not rules.prefers_numbers:
        for operand in value, old:
            result = select(operand.is_nan & (operand.bits & operand.quiet_bit == 0), operand, result)
    return select(result.is_nan, result.bits | result.quiet_bit, result.bits).view(type(old))


def _float_minimum(old: Float, value: Float, rules: FloatRules) -> Float:
    return _extreme(old, value, rules, largest=False)


def _float_maximum(old: Float, value: Float, rules: FloatRules) -> Float:
    return _extreme(old, value, rules, largest=True)


def _swap_if_equal_float(old: Float, new: Float, expected: Float, rules: FloatRules) -> Float:
    old, new, expected = (_flushed(value, rules.flush_inputs) for value in (old, new, expected))
    return select(old == expected, new, old)


def _widened(atomic: Atomic) -> Atomic:
    wider: dict[type[Value], type[Value]] = {U32: U64, I32: I64, F32: F64}
    return replace(atomic, kind=wider[atomic.kind], element=F64 if atomic.element else None)


_INTEGERS = {
    "swap": Atomic(_swap, U32),
    "cmpswap": Atomic(_swap_if_equal, U32, 2),
    "add": Atomic(operator.add, U32),
    "sub": Atomic(operator.sub, U32),
    "smin": Atomic(minimum, I32),
    "umin": Atomic(minimum, U32),
    "smax": Atomic(maximum, I32),
    "umax": Atomic(maximum, U32),
    "and": Atomic(operator.and_, U32),
    "or": Atomic(operator.or_, U32),
    "xor": Atomic(operator.xor, U32),
    "inc": Atomic(_increment, U32),
    "dec": Atomic(_decrement, U32),
}
_FLOAT_SWAP = Atomic(_swap_if_equal_float, F32, 2, F32)
FLOAT_SWAPS = {32: _FLOAT_SWAP, 64: _widened(_FLOAT_SWAP)}
"""Compare-and-swap of floats, by their width."""
_FLOATS = {
    "fmin": Atomic(_float_minimum, F32, 1, F32),
    "fmax": Atomic(_float_maximum, F32, 1, F32),
}
_SUMS = {
    "add_f32": Atomic(_add, F32, 1, F32),
    "add_f64": Atomic(_add, F64, 1, F64),
    "pk_add_f16": Atomic(_add_halves, U32, 1, F16),
    "pk_add_bf16": Atomic(_add_bfloats, U32, 1, BF16),
}

SCALAR_ATOMICS = _INTEGERS | {f"{name}_x2": _widened(atomic) for name, atomic in _INTEGERS.items()}
VECTOR_ATOMICS = {
    **SCALAR_ATOMICS,
    **_FLOATS,
    **_SUMS,
    "min_f64": _widened(_FLOATS["fmin"]),
    "max_f64": _widened(_FLOATS["fmax"]),
    "csub": Atomic(_subtract_down_to_zero, U32),
    "sub_clamp_u32": Atomic(_subtract_down_to_zero, U32),
    "cond_sub_u32": Atomic(_subtract_if_enough, U32),
}

_LDS_IN_TWO_WIDTHS = {
    **{f"{name}_u": _INTEGERS[name] for name in ("add", "sub", "inc", "dec")},
    **{f"{name}_b": _INTEGERS[name] for name in ("and", "or", "xor")},
    **{f"{name}_{kind}": VECTOR_ATOMICS[sign + name] for name in ("min", "max") for kind, sign in ("is", "uu", "ff")},
    "rsub_u": Atomic(_subtract_from, U32),
    "mskor_b": Atomic(_replace_bits, U32, 2),
    "wrxchg_b": _INTEGERS["swap"],
    **{f"{name}_b": _INTEGERS["cmpswap"] for name in ("cmpst", "cmpstore")},
    "cmpst_f": _FLOAT_SWAP,
}
LDS_ATOMICS = {
    **{f"{name}32": atomic for name, atomic in _LDS_IN_TWO_WIDTHS.items()},
    **{f"{name}64": _widened(atomic) for name, atomic in _LDS_IN_TWO_WIDTHS.items()},
    **_SUMS,
    **{name: VECTOR_ATOMICS[name] for name in ("sub_clamp_u32", "cond_sub_u32")},
    "wrap_b32": Atomic(_subtract_or_wrap, U32, 2),
    "condxchg32_b64": Atomic(_swap_marked_halves, U64),
}
