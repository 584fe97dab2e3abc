"""The steps that compilers put around Newton's method to make division correctly rounded.

`v_div_scale` moves the operands away from both ends of the range. If that changes their ratio it says so in a mask, and
`v_div_fmas` scales the quotient back as it rounds for the last time. `v_div_fixup` supplies the special results.
"""

import math

from roc_isa.amdgpu.semantics.alu.floating import biased_exponent
from roc_isa.amdgpu.semantics.mode import FloatMode
from roc_isa.amdgpu.semantics.signature import Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.semantics import F16, F32, F64, Bool, Rounding, fma, select, shared
from roc_isa.semantics.values import F

DEFINITIONS = AmdDefinitions()
valu = DEFINITIONS.valu

_SCALE = {32: 2.0**64, 64: 2.0**128}
_HUGE_QUOTIENT = {32: 96, 64: 768}


@valu(Rule.NEAREST, v_div_scale_f32=F32, v_div_scale_f64=F64)
def scale_operand(operand: F, denominator: F, numerator: F) -> tuple[F, Bool]:
    up, down = operand.of(_SCALE[operand.width]), operand.of(1 / _SCALE[operand.width])
    smallest_normal = 2.0 ** (1 - operand.bias)
    huge_quotient = biased_exponent(numerator) - biased_exponent(denominator) >= _HUGE_QUOTIENT[operand.width]
    tiny_quotient = abs(numerator) * (1 / smallest_normal) < abs(denominator)
    huge_denominator = abs(denominator) > 1 / smallest_normal
    # The remainder is twice a mantissa's length below the numerator's top, and must not lose bits.
    tiny_operand = (abs(denominator) < smallest_normal) | (biased_exponent(numerator) <= operand.mantissa_bits + 1)

    changes_ratio = huge_quotient | tiny_quotient
    factor = select(huge_denominator, down, select(changes_ratio | tiny_operand, up, 1.0))
    is_spared = changes_ratio & ((operand == denominator) ^ (huge_quotient | huge_denominator))
    has_zero = (numerator == 0.0) | (denominator == 0.0)
    return select(has_zero, -math.nan, operand * select(is_spared, 1.0, factor)), changes_ratio & ~has_zero


@valu(Rule.KEEPS_SUBNORMAL_SOURCES, v_div_fmas_f32=F32, v_div_fmas_f64=F64)
def correct_and_unscale(remainder: F, reciprocal: F, quotient: F, was_scaled: Bool, *, mode: FloatMode) -> F:
    """A scaled quotient that is large was scaled down, and a small one up."""
    scale = _SCALE[quotient.width]
    factor = select(was_scaled, select(abs(quotient) >= 2.0, quotient.of(scale), 1 / scale), 1.0)
    corrected = fma(remainder, reciprocal, quotient)
    result = corrected * factor
    if mode.rounding(type(quotient)) is not Rounding.NEAREST:
        return result
    # A subnormal result has been rounded twice. That matters only if the first rounding made a tie for the second.
    lost = corrected - result * scale
    is_tie = abs(lost) == math.ldexp(scale, -quotient.bias - quotient.mantissa_bits)
    lost_before = fma(remainder, reciprocal, quotient - corrected)
    went_wrong = was_scaled & is_tie & (lost_before != 0.0) & (lost_before.sign_bit == lost.sign_bit)
    return select(went_wrong, corrected + lost, corrected) * factor


@valu(Rule.KEEPS_OTHER_HALF, Rule.HAS_POLE, v_div_fixup_f16=F16, v_div_fixup_f32=F32, v_div_fixup_f64=F64)
@shared
def fix_up(quotient: F, denominator: F, numerator: F) -> F:
    kind = type(quotient)
    sign = (numerator.bits ^ denominator.bits) & kind.sign_mask

    def signed(magnitude: F) -> F:
        return (magnitude.bits | sign).view(kind)

    result = signed(abs(quotient))
    if kind is not F16:
        large, small = kind(2.0**kind.bias), kind(2.0 ** (1 - kind.bias))
        underflows = biased_exponent(numerator) - biased_exponent(denominator) < -kind.bias - kind.mantissa_bits
        result = select(abs(quotient) < math.inf, result, select(sign == 0, large * large, -large * large))
        result = select(underflows, select(sign == 0, small * small, -small * small), result)
    is_zero = (numerator == 0.0) | denominator.is_inf
    is_infinite = (denominator == 0.0) | numerator.is_inf
    result = select(is_zero, select(is_infinite, -math.nan, signed(kind(0.0))), result)
    result = select(is_infinite & ~is_zero, signed(kind(math.inf)), result)
    nan = select(numerator.is_nan, numerator, denominator)
    return select(nan.is_nan, (nan.bits | kind.quiet_bit).view(kind), result)
