"""Floats of 4, 6 and 8 bits, their scales, and elements that are packed into registers.

A *code* is an element's bits at the bottom of a dword. Functions that take one ignore what is above it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from roc_isa.semantics import BF16, F16, F32, U16, U32, Bool, Float, Rounding, funnel_shift, maximum, minimum, select

F = TypeVar("F", bound=Float)
_QUIET_NAN = F32.exponent_mask | F32.quiet_bit


@dataclass(frozen=True)
class FloatFormat:
    """A float format that has subnormals. `largest`, `infinity` and `nan` are codes."""

    width: int
    mantissa_bits: int
    bias: int
    largest: int
    nan: int | None = None
    infinity: int | None = None
    signed: bool = True

    @property
    def sign(self) -> int:
        return 1 << self.width - 1 if self.signed else 0

    @property
    def has_negative_zero(self) -> bool:
        """Without one, its code is the only NaN."""
        return self.nan != self.sign


FORMATS = {
    "fp8": FloatFormat(8, 3, 7, largest=0x7E, nan=0x7F),
    "bf8": FloatFormat(8, 2, 15, largest=0x7B, nan=0x7E, infinity=0x7C),
    "fp8fnuz": FloatFormat(8, 3, 8, largest=0x7F, nan=0x80),
    "bf8fnuz": FloatFormat(8, 2, 16, largest=0x7F, nan=0x80),
    "e5m3": FloatFormat(8, 3, 15, largest=0xFE, nan=0xFF, signed=False),
    "fp6": FloatFormat(6, 3, 1, largest=0x1F),
    "bf6": FloatFormat(6, 2, 3, largest=0x1F),
    "fp4": FloatFormat(4, 1, 1, largest=0x7),
}
_HALF = FloatFormat(16, 10, 15, largest=0x7BFF, nan=0x7E00, infinity=0x7C00)


def unpack(dwords: Sequence[U32], width: int) -> list[U32]:
    """Return the codes of the elements that fill some dwords."""
    codes = []
    for start in range(0, 32 * len(dwords) - width + 1, width):
        index, shift = divmod(start, 32)
        straddles = shift + width > 32
        codes.append(funnel_shift(dwords[index + 1], dwords[index], shift) if straddles else dwords[index] >> shift)
    return codes


def pack(codes: Sequence[U32], width: int) -> list[U32]:
    """Return the dwords that hold these codes, which must have nothing above them."""
    dwords = [U32(0)] * -(-len(codes) * width // 32)
    for number, code in enumerate(codes):
        index, shift = divmod(number * width, 32)
        dwords[index] |= code << shift
        if shift + width > 32:
            dwords[index + 1] |= code >> 32 - shift
    return dwords


def from_code(code: U32, type: type[F]) -> F:
    """Return the 16- or 32-bit float that a code holds."""
    return (code.to(U16) if type.width == 16 else code).view(type)


def decode(code: U32, format: FloatFormat, *, negative_nan: bool = False) -> F32:
    """Return a small float's value. No step has a subnormal operand, which would slow some hosts down greatly."""
    nan = _QUIET_NAN | F32.sign_mask * negative_nan
    if format.infinity is not None:  # It is the top of a half.
        widened = from_code(code << 16 - format.width, F16).to(F32)
        return select(widened.is_nan, F32.from_bits(nan), widened) if negative_nan else widened
    ones, shift = (1 << format.width) - 1, 23 - format.mantissa_bits
    magnitude = code << shift & (ones ^ format.sign) << shift
    if_normal = magnitude + (127 - format.bias << 23)
    # For a subnormal this is the value, and is the smaller of the two. For a normal number it is the larger.
    if_subnormal = (magnitude + (128 - format.bias << 23)).view(F32) - 2.0 ** (1 - format.bias)
    value = minimum(if_normal, if_subnormal.view(U32))
    if format.nan is not None:
        is_nan = magnitude == format.nan << shift if format.has_negative_zero else code & ones == format.nan
        value = select(is_nan, nan, value)
    return (value | code << 32 - format.width & F32.sign_mask if format.signed else value).view(F32)


def encode(
    value: F32, format: FloatFormat, saturate: Bool, random: U32 | None = None, *, negative_nan: bool = False
) -> U32:
    """Return the code nearest to a value or, given `random`, round away from zero as often as the value is nearer.

    What is too large becomes the largest number if `saturate` holds, or if the format has only numbers.
    """
    bits = value.view(U32)
    too_large = (format.largest >> format.mantissa_bits) - format.bias + 128 << 23
    code = _round_magnitude(minimum(bits & ~F32.sign_mask, too_large), format, random)
    sign = bits >> 32 - format.width & format.sign
    if format.nan is None:
        return minimum(code, format.largest) | sign
    code = select(code > format.largest, select(saturate, U32(format.largest), format.infinity or format.nan), code)
    if not format.signed:
        code = select(value.sign_bit, 0, code)
    if not format.has_negative_zero:
        sign = select(code == 0, 0, sign)
    return select(value.is_nan, format.nan | format.sign * negative_nan, code) | sign


def _round_magnitude(magnitude: U32, format: FloatFormat, random: U32 | None) -> U32:
    lowest, dropped = 128 - format.bias, 23 - format.mantissa_bits
    own_exponent = magnitude >> 23
    exponent = maximum(own_exponent, lowest)
    if random is None:
        anchor = exponent + dropped << 23  # The float whose last place is the result's.
        steps = (magnitude.view(F32).apply("fadd", anchor.view(F32))).view(U32) - anchor
    else:
        significand = (magnitude & 0x7F_FFFF | 0x80_0000) >> minimum(exponent - own_exponent, 31)
        steps = significand + (random >> 32 - dropped) >> dropped
    return (exponent - lowest << format.mantissa_bits) + steps


def round_at_random(value: F32, type: type[Float], random: U32, saturate: bool) -> U32:
    """Return the code of a value that is rounded stochastically to f16 or bf16."""
    if type is F16:
        return encode(value, _HALF, Bool(saturate) & ~value.is_inf, random)
    bits = value.view(U32)
    code = select(value.is_nan, bits | F32.quiet_bit, bits + (random >> 16)) >> 16
    return code - (from_code(code, BF16).is_inf & ~value.is_inf & Bool(saturate)).to(U32)


def narrow(value: Float, type: type[F], saturate: Bool) -> F:
    """Round to nearest. Where `saturate` holds, an infinite result becomes the largest finite one."""
    result = value.to(type, Rounding.NEAREST)
    return (result.bits - (saturate & result.is_inf).to(result.bits.__class__)).view(type)


def power_of_two(code: U32) -> F32:
    """Return the value of an E8M0 scale."""
    exponent = code & 0xFF
    return select(exponent == 0xFF, _QUIET_NAN, maximum(exponent << 23, 1 << 22)).view(F32)
