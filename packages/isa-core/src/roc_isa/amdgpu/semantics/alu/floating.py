"""Floating-point arithmetic, rounding to integers, and exponents."""

import operator

from roc_isa.amdgpu.semantics.alu import fused
from roc_isa.amdgpu.semantics.mode import FloatMode
from roc_isa.amdgpu.semantics.nans import quiet_if_nan
from roc_isa.amdgpu.semantics.signature import Pair, Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.unit import Alu
from roc_isa.semantics import (
    F16,
    F32,
    F64,
    I16,
    I32,
    SIGNED,
    U32,
    Bool,
    Float,
    Rounding,
    ceil,
    floor,
    fma,
    maximum,
    minimum,
    rarely,
    rint,
    select,
    trunc,
)
from roc_isa.semantics.functions import N
from roc_isa.semantics.values import F, current_rounding

DEFINITIONS = AmdDefinitions()
valu, packed = DEFINITIONS.valu, DEFINITIONS.packed


@valu(v_add_f16=F16, v_add_f32=F32, v_add_f64=F64)
@packed(v_pk_add_f16=F16, v_pk_add_f32=F32)
def add(a: F, b: F) -> F:
    return a + b


@valu(v_sub_f16=F16, v_sub_f32=F32)
def subtract(a: F, b: F) -> F:
    return a - b


@valu(v_subrev_f16=F16, v_subrev_f32=F32)
def subtract_reversed(a: F, b: F) -> F:
    return b - a


@valu(v_mul_f16=F16, v_mul_f32=F32, v_mul_f64=F64)
@packed(v_pk_mul_f16=F16, v_pk_mul_f32=F32)
def multiply(a: F, b: F, *, alu: Alu) -> F:
    return alu.rounded(type(a), operator.mul, a, b)


@valu(Rule.KEEPS_OTHER_HALF, v_fma_f16=F16, v_fma_f32=F32, v_fma_f64=F64)
@valu(v_fmamk_f16=F16, v_fmamk_f32=F32, v_fmaak_f16=F16, v_fmaak_f32=F32)
@valu(Rule.ACCUMULATES, v_fmac_f16=F16, v_fmac_f32=F32, v_fmac_f64=F64)
@packed(v_pk_fma_f16=F16, v_pk_fma_f32=F32)
@packed(Rule.ACCUMULATES, v_pk_fmac_f16=F16)
def fused_multiply_add(a: F, b: F, c: F, *, alu: Alu) -> F:
    """Which NaN comes of zero times infinity plus a NaN takes a test, too slow for f32 and f64 in the usual mode."""
    if type(a) is F16:
        return alu.rounded(type(a), fused.into_narrow, a, b, c, type(a))
    is_usual = alu.mode.quiets and not current_rounding.get()
    return alu.rounded(type(a), fma if is_usual else fused.invalid_product_first, a, b, c)


@valu(Rule.FLUSHES, Rule.KEEPS_OTHER_HALF, v_mad_f32=F32)
@valu(Rule.FLUSHES, v_madmk_f32=F32, v_madak_f32=F32)
@valu(Rule.FLUSHES, Rule.ACCUMULATES, v_mac_f32=F32)
def multiply_add(a: F, b: F, c: F) -> F:
    return (a * b).flushed() + c


@valu("v_mul_legacy_f32")
def legacy_multiply(a: F32, b: F32, *, alu: Alu) -> F32:
    return alu.rounded(type(a), _legacy_product, a, b)


def _legacy_product(a: F32, b: F32) -> F32:
    """As in Direct3D 9, zero times anything is +0."""
    return select((a == 0.0) | (b == 0.0), 0.0, a * b)


@valu(Rule.FLUSHES, "v_mad_legacy_f32")
def legacy_multiply_add(a: F32, b: F32, c: F32) -> F32:
    return _legacy_product(a, b).flushed() + c


@valu(Rule.KEEPS_SUBNORMAL_RESULT, "v_pack_b32_f16")
def pack(a: F16, b: F16, *, mode: FloatMode) -> Pair[F16]:
    return Pair(quiet_if_nan(a), quiet_if_nan(b)) if mode.quiets else Pair(a, b)


@valu(v_floor_f16=F16, v_floor_f32=F32, v_floor_f64=F64)
def round_down(a: F) -> F:
    return floor(a)


@valu(v_ceil_f16=F16, v_ceil_f32=F32, v_ceil_f64=F64)
def round_up(a: F) -> F:
    return ceil(a)


@valu(v_trunc_f16=F16, v_trunc_f32=F32, v_trunc_f64=F64)
def round_toward_zero(a: F) -> F:
    return trunc(a)


@valu(v_rndne_f16=F16, v_rndne_f32=F32, v_rndne_f64=F64)
def round_to_even(a: F) -> F:
    return rint(a)


@valu(v_fract_f16=F16, v_fract_f32=F32, v_fract_f64=F64)
def fraction(a: F) -> F:
    """It stays below 1, even where rounding would take it there, and is never -0."""
    part = a - floor(a)
    if current_rounding.get() is Rounding.DOWN:
        part = select(part.bits == part.sign_mask, 0.0, part)
    return select(part >= 1.0, a.from_bits((a.bias << a.mantissa_bits) - 1), part)


def power_of_two(exponent: I32, kind: type[F]) -> F:
    """Return 2 to a power, which must give a normal number."""
    return ((exponent + kind.bias).to(SIGNED[kind.width]) << kind.mantissa_bits).view(kind)


def biased_exponent(a: Float) -> I32:
    """Return a float's exponent field."""
    return a.bits.field(a.mantissa_bits, a.width - a.mantissa_bits - 1).to(I32)


def _within(value: I32, low: int, high: int) -> I32:
    return minimum(maximum(value, low), high)


@valu(v_ldexp_f16=(F16, I16), v_ldexp_f32=(F32, I32), v_ldexp_f64=(F64, I32))
def scale(a: F, exponent: N, *, alu: Alu) -> F:
    power = exponent.to(I32)
    result = times_power_of_two(a, power)
    if not alu.drops_subnormals(type(a)):
        return result
    return alu.mode.flush_rounded(result, times_power_of_two(a, minimum(power, I32.max - 1) + 1))


def times_power_of_two(a: F, power: I32) -> F:
    """Return the product, rounded once, for any power."""
    is_beyond_normals = (power + (a.bias - 1)).view(U32) >= 2 * a.bias
    return rarely(is_beyond_normals, _scale_in_steps, a, power, otherwise=a * power_of_two(power, type(a)))


def _scale_in_steps(a: F, exponent: I32) -> F:
    """A step down leaves the last step more to do than a mantissa is long, so that only the last rounding counts."""
    if type(a) is F16:  # Its range is too short for that, and f32 holds the exact product.
        return a.to(F32).apply("fmul", power_of_two(_within(exponent, -64, 64), F32)).to(type(a))
    lowest = 1 - a.bias
    for _ in range(2):
        step = select(exponent > a.bias, a.bias, select(exponent < lowest, I32(lowest + a.mantissa_bits + 1), 0))
        a, exponent = a * power_of_two(step, type(a)), exponent - step
    return a * power_of_two(_within(exponent, lowest, a.bias), type(a))


def _normalized(a: F) -> tuple[F, I32]:
    """Return the value, scaled up if it is subnormal, and the power of two that this took."""
    is_small = a.bits & a.exponent_mask == 0
    return a.apply("fmul", select(is_small, a.of(2.0**a.mantissa_bits), 1.0)), select(is_small, I32(a.mantissa_bits), 0)


def _has_exponent(a: Float) -> Bool:
    return abs(a).bits - 1 < a.exponent_mask - 1


@valu(v_frexp_mant_f16=F16, v_frexp_mant_f32=F32, v_frexp_mant_f64=F64)
def significand(a: F) -> F:
    normal, _ = _normalized(a)
    below_one = (normal.bits & ~a.exponent_mask | a.bias - 1 << a.mantissa_bits).view(type(a))
    return select(_has_exponent(a), below_one, normal)


@valu(v_frexp_exp_i16_f16=(F16, I16), v_frexp_exp_i32_f32=(F32, I32), v_frexp_exp_i32_f64=(F64, I32))
def exponent_of(a: F, *, result: type[N]) -> N:
    normal, scaled_by = _normalized(a)
    return select(_has_exponent(a), biased_exponent(normal) - scaled_by + (1 - a.bias), 0).to(result)
