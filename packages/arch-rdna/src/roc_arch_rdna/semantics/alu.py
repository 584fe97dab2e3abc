"""The arithmetic that RDNA adds: scalar floats, chained minima and maxima, and a few conversions."""

from roc_isa.amdgpu.semantics.extending import (
    APPROXIMATES,
    FLUSHES_ITSELF,
    PICKS,
    Alu,
    AmdDefinitions,
    FloatMode,
    Pair,
    Rule,
    Wave,
    convert,
    floating,
    integer,
    minmax,
    transcendental,
)
from roc_isa.extending import F16, F32, I16, I32, U16, U32, U64, F, Instruction, N, fma, maximum, minimum, select, split

DEFINITIONS = AmdDefinitions()
valu, salu = DEFINITIONS.valu, DEFINITIONS.salu

valu(v_add_nc_u16=U16)(integer.add)
valu(v_sub_nc_u16=U16)(integer.subtract)
valu(v_mul_lo_i32=I32)(integer.multiply)
salu(s_add_nc_u64=U64)(integer.add)
salu(s_sub_nc_u64=U64)(integer.subtract)
salu(s_mul_u64=U64)(integer.multiply)
valu(v_cvt_i32_i16=(I16, I32), v_cvt_u32_u16=(U16, U32))(convert.convert)
valu(Rule.FLUSHES, Rule.ACCUMULATES, "v_mac_legacy_f32")(floating.legacy_multiply_add)

salu(s_add_f16=F16, s_add_f32=F32)(floating.add)
salu(s_sub_f16=F16, s_sub_f32=F32)(floating.subtract)
salu(s_mul_f16=F16, s_mul_f32=F32)(floating.multiply)
salu(s_fmaak_f32=F32, s_fmamk_f32=F32)(floating.fused_multiply_add)
salu(Rule.ACCUMULATES, s_fmac_f16=F16, s_fmac_f32=F32)(floating.fused_multiply_add)
salu(s_floor_f16=F16, s_floor_f32=F32)(floating.round_down)
salu(s_ceil_f16=F16, s_ceil_f32=F32)(floating.round_up)
salu(s_trunc_f16=F16, s_trunc_f32=F32)(floating.round_toward_zero)
salu(s_rndne_f16=F16, s_rndne_f32=F32)(floating.round_to_even)
salu(*PICKS, s_min_f16=F16, s_min_f32=F32)(minmax.smaller_number)
salu(*PICKS, s_max_f16=F16, s_max_f32=F32)(minmax.larger_number)
salu(*PICKS, s_minimum_f16=F16, s_minimum_f32=F32)(minmax.smaller_or_nan)
salu(*PICKS, s_maximum_f16=F16, s_maximum_f32=F32)(minmax.larger_or_nan)
salu(s_cvt_f32_i32=(I32, F32), s_cvt_f32_u32=(U32, F32), s_cvt_f16_f32=(F32, F16))(convert.convert)
salu(s_cvt_i32_f32=(F32, I32), s_cvt_u32_f32=(F32, U32), s_cvt_f32_f16=(F16, F32))(convert.convert)
salu("s_cvt_pk_rtz_f16_f32")(convert.pack_toward_zero)

# These run in the vector ALU, on one scalar.
valu(*APPROXIMATES, v_s_rcp_f16=F16)(transcendental.reciprocal)
valu(*APPROXIMATES, Rule.FLUSHES, v_s_rcp_f32=F32)(transcendental.reciprocal)
valu(*APPROXIMATES, v_s_sqrt_f16=F16, v_s_sqrt_f32=F32)(transcendental.root)
valu(*APPROXIMATES, v_s_rsq_f16=F16)(transcendental.inverse_root)
valu(*FLUSHES_ITSELF, v_s_rsq_f32=F32)(transcendental.inverse_root)
valu(*APPROXIMATES, v_s_exp_f16=F16)(transcendental.exponential)
valu(*FLUSHES_ITSELF, v_s_exp_f32=F32)(transcendental.exponential)
valu(*APPROXIMATES, v_s_log_f16=F16)(transcendental.logarithm)
valu(*FLUSHES_ITSELF, v_s_log_f32=F32)(transcendental.logarithm)


@DEFINITIONS.define("v_illegal")
def refuse(wave: Wave, inst: Instruction) -> None:
    """Its encoding is all zeros, so a wave that runs into data or padding stops."""
    wave.fault("v_illegal is an illegal instruction")


@salu("s_cvt_hi_f32_f16")
def widen_high_half(a: U32, *, alu: Alu) -> F32:
    half = split(a, F16)[1]
    return alu.adjusted((half.flushed() if alu.mode.flushes_inputs(F16) else half).to(F32), [half])


@valu(v_cvt_pk_i16_f32=I16, v_cvt_pk_u16_f32=U16)
def pack_truncated(a: F32, b: F32, *, result: type[N]) -> Pair[N]:
    return Pair(a.to(result), b.to(result))


@valu(Rule.FLUSHES, "v_fma_legacy_f32")
@valu(Rule.FLUSHES, Rule.ACCUMULATES, "v_fmac_legacy_f32")
def legacy_fused_multiply_add(a: F32, b: F32, c: F32, *, alu: Alu) -> F32:
    """As in Direct3D 9, zero times anything is +0."""
    is_zero = (a == 0.0) | (b == 0.0)
    return alu.rounded(F32, fma, select(is_zero, 0.0, a), select(is_zero, 0.0, b), c)


@valu("v_mullit_f32")
def multiply_for_lighting(a: F32, b: F32, c: F32, *, alu: Alu) -> F32:
    lowest = -F32.from_bits(F32.exponent_mask - 1)
    return select((b > lowest) & (c > 0.0), floating.legacy_multiply(a, b, alu=alu), lowest)


@valu(v_minmax_u32=U32, v_minmax_i32=I32)
def smaller_then_larger(a: N, b: N, c: N) -> N:
    return maximum(minimum(a, b), c)


@valu(v_maxmin_u32=U32, v_maxmin_i32=I32)
def larger_then_smaller(a: N, b: N, c: N) -> N:
    return minimum(maximum(a, b), c)


@valu(*PICKS, v_minmax_f16=F16, v_minmax_f32=F32)
def smaller_then_larger_number(a: F, b: F, c: F, *, mode: FloatMode) -> F:
    return minmax.larger_number(minmax.smaller_number(a, b, mode=mode), c, mode=mode)


@valu(*PICKS, v_maxmin_f16=F16, v_maxmin_f32=F32)
def larger_then_smaller_number(a: F, b: F, c: F, *, mode: FloatMode) -> F:
    return minmax.smaller_number(minmax.larger_number(a, b, mode=mode), c, mode=mode)


@valu(*PICKS, v_minimummaximum_f16=F16, v_minimummaximum_f32=F32)
def smaller_then_larger_or_nan(a: F, b: F, c: F) -> F:
    return minmax.larger_or_nan(minmax.smaller_or_nan(a, b), c)


@valu(*PICKS, v_maximumminimum_f16=F16, v_maximumminimum_f32=F32)
def larger_then_smaller_or_nan(a: F, b: F, c: F) -> F:
    return minmax.smaller_or_nan(minmax.larger_or_nan(a, b), c)
