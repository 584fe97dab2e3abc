"""Inline constants and literals, whose bits and text depend on the type of the operand."""

from __future__ import annotations

import functools
import math
import struct

from roc_isa.amdgpu.encoding.field import fits
from roc_isa.amdgpu.encoding.processor import LITERAL, LITERAL64
from roc_isa.integers import signed

INTEGERS = {128 + value: value for value in range(65)} | {192 + value: -value for value in range(1, 17)}
FLOATS = dict(enumerate((0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 0.15915494309189532), start=240))
INLINE_CODES = INTEGERS.keys() | FLOATS.keys()

# For each type: the width of a constant, and the format that a floating-point number takes in it.
_TYPES = {
    "i16": (16, "f32"), "f16": (16, "f16"), "bf16": (16, "bf16"), "v2i16": (32, "f32"), "v2f16": (32, "f16"),
    "v2bf16": (32, "bf16"), "splat": (32, "f16"), "noinline": (32, "f16"),
    **dict.fromkeys(("i32", "f32", "v2i32", "v2f32"), (32, "f32")),
    **dict.fromkeys(("i64", "signed64", "f64"), (64, "f64")),
}  # fmt: skip
_PACKING = {"f16": ("<e", "<H", 2.0**-14), "f32": ("<f", "<I", 2.0**-126), "f64": ("<d", "<Q", 0.0)}


class BadConstant(ValueError):
    """An operand can't hold the number."""


def float_bits(value: float, format_: str) -> int:
    """Round a number to a format. It may lose precision, but not overflow or underflow."""
    if format_ == "bf16":
        fraction, exponent = math.frexp(value)
        return float_bits(math.ldexp(math.copysign(round(fraction * 256), value), exponent - 8), "f32") >> 16
    real, integer, smallest_normal = _PACKING[format_]
    try:
        packed = struct.pack(real, value)
    except OverflowError:
        raise BadConstant(f"{value} is too large for {format_}") from None
    rounded = struct.unpack(real, packed)[0]
    if abs(rounded) < smallest_normal and rounded != value:
        raise BadConstant(f"{value} is too small for {format_}")
    bits: int = struct.unpack(integer, packed)[0]
    return bits


class ConstantType:
    """The constants of one type of operand.

    Besides the usual types there are `signed64`, whose literal is sign-extended; `splat`, a pair of halves that both
    get an inline float; and `noinline`, a pair that takes only literals.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.width, self.format = _TYPES[name]
        self.is_float = name in ("f16", "bf16", "f32", "f64")
        self._ones = (1 << self.width) - 1
        self._word = self._ones if name in ("f16", "bf16") else self._ones | 0xFFFFFFFF
        floats = {code: float_bits(value, self.format) for code, value in FLOATS.items()}
        if self.format == "bf16":
            floats[248] = 0x3E22  # cut off, not rounded
        if name == "splat":
            floats = {code: bits * 0x10001 for code, bits in floats.items()}
        self.inline = {code: value & (self._ones | 0xFFFFFFFF) for code, value in INTEGERS.items()} | floats
        """The whole word, or two, that each inline code supplies."""
        self._codes = {} if name == "noinline" else {bits & self._word: code for code, bits in self.inline.items()}

    def inline_text(self, code: int) -> str:
        """Return the text of an inline constant."""
        if code in INTEGERS:
            return str(INTEGERS[code])
        if self.name in ("i16", "noinline"):
            return hex(float_bits(FLOATS[code], "f16" if self.name == "i16" else "f32"))
        return str(FLOATS[code]) if code != 248 or self.width == 64 else "0.15915494"

    def literal_value(self, literal: int, code: int) -> int:
        """Return the word, or two, that a literal of 32 bits (or, for LITERAL64, 64 bits) supplies."""
        if code == LITERAL64:
            return literal & (self._ones | 0xFFFFFFFF)
        if self.name == "f64":
            return literal << 32 & self._ones
        return literal | 0xFFFFFFFF00000000 if self.name == "signed64" and literal >> 31 else literal

    def literal_text(self, literal: int, code: int) -> str:
        """Return a literal's text. `lit()` marks one that the assembler would otherwise encode in another way."""
        if code == LITERAL64 and (literal < 1 << 32 or literal in self._codes or self._is_high_word(literal)):
            return f"lit64({literal:#x})"
        if code == LITERAL and self.name == "f64" and not self._codes.keys().isdisjoint((literal, literal << 32)):
            return f"lit({literal:#x})"
        if code == LITERAL64 or self.name == "f64":
            return self.plain_text(self.literal_value(literal, code))
        return f"lit({literal:#x})" if literal & self._word in self._codes else self.plain_text(literal)

    def _is_high_word(self, bits: int) -> bool:
        """Tell whether a 32-bit literal can supply a double."""
        return self.name == "f64" and not bits & 0xFFFFFFFF

    def plain_text(self, bits: int) -> str:
        """Return the text for a value, wherever it came from."""
        if bits & self._word in self._codes:
            return self.inline_text(self._codes[bits & self._word])
        if self.name == "noinline" and -16 <= signed(bits, 32) <= 64:
            return str(signed(bits, 32))
        if self.name in ("i16", "f16"):
            return hex(bits & 0xFFFF)
        return hex(bits >> 32 if self._is_high_word(bits) else bits)

    def bits_of(self, number: int | float, wide: bool = False, whole_word: bool = False) -> int:
        """Return the bits for a written number. For f64, a 32-bit integer is the high word unless `wide`.

        With `whole_word`, a 16-bit operand takes all 32 bits of a literal.
        """
        if isinstance(number, float):
            if self.format == "bf16" and number == 0.15915494:
                return self.inline[248]
            bits = float_bits(number, self.format)
            if self.width == 64 and not self.is_float and bits not in self._codes:
                raise BadConstant("a 64-bit integer operand takes no floating-point literal")
            return bits * 0x10001 if self.name == "splat" and bits * 0x10001 in self._codes else bits
        if whole_word and self.width == 16 and 0 <= number < 1 << 32:
            return number
        if not fits(number, self.width):
            raise BadConstant(f"{number:#x} doesn't fit in {self.width} bits")
        if self.name == "f64" and fits(number, 32) and not wide and number & self._ones not in self._codes:
            return number << 32 & self._ones
        return number & self._word

    def inline_code(self, bits: int) -> int | None:
        """Return the inline code that supplies some bits, if there is one."""
        return self._codes.get(bits)

    def literal_for(self, bits: int, allow64: bool) -> tuple[int, int]:
        """Return the code and the literal that supply some bits."""
        if self.width < 64:
            return LITERAL, bits
        if self.is_float and not bits & 0xFFFFFFFF:
            return LITERAL, bits >> 32
        if allow64 and (self.is_float or bits >> 31):
            return LITERAL64, bits
        if self.is_float:
            raise BadConstant("the literal holds only the upper 32 bits of a double, and the lower ones are not zero")
        if bits >> 32 and bits >> 31 != 0x1FFFFFFFF:
            raise BadConstant(f"{bits:#x} doesn't fit in a 32-bit literal")
        return LITERAL, bits & 0xFFFFFFFF


constant_type = functools.cache(ConstantType)
