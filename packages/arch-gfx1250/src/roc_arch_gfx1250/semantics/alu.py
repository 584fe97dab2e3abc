"""The arithmetic that gfx1250 adds: 64-bit integers, bf16, tanh, and fused sums and extrema."""

from roc_isa.amdgpu.semantics.extending import (
    APPROXIMATES,
    PICKS,
    AmdDefinitions,
    concatenate,
    define_mixed,
    elementary,
    floating,
    integer,
    minmax,
    transcendental,
)
from roc_isa.extending import BF16, F16, F32, F64, I16, I32, I64, U16, U32, U64, F, N, maximum, minimum, sqrt

DEFINITIONS = AmdDefinitions()
valu, packed = DEFINITIONS.valu, DEFINITIONS.packed

valu(v_add_nc_u64=U64)(integer.add)
valu(v_sub_nc_u64=U64)(integer.subtract)
valu(v_mul_u64=U64)(integer.multiply)
valu(v_mad_u32=U32)(integer.multiply_add)
valu(v_mad_nc_u64_u32=(U32, U64), v_mad_nc_i64_i32=(I32, I64))(integer.widening_multiply_add)
valu(v_min_u64=U64, v_min_i64=I64)(minmax.smaller)
valu(v_max_u64=U64, v_max_i64=I64)(minmax.larger)
valu(v_fmamk_f64=F64, v_fmaak_f64=F64)(floating.fused_multiply_add)

packed(v_pk_add_bf16=BF16)(floating.add)
packed(v_pk_mul_bf16=BF16)(floating.multiply)
packed(v_pk_fma_bf16=BF16)(floating.fused_multiply_add)
packed(*PICKS, v_pk_min_num_bf16=BF16)(minmax.smaller_number)
packed(*PICKS, v_pk_max_num_bf16=BF16)(minmax.larger_number)
packed(*PICKS, v_pk_min3_num_f16=F16)(minmax.smallest_number)
packed(*PICKS, v_pk_max3_num_f16=F16)(minmax.largest_number)
define_mixed(DEFINITIONS, BF16, "v_fma_mix_f32_bf16", "v_fma_mixlo_bf16", "v_fma_mixhi_bf16")

valu(*APPROXIMATES, v_rcp_bf16=BF16)(transcendental.reciprocal)
valu(*APPROXIMATES, v_sqrt_bf16=BF16)(transcendental.root)
valu(*APPROXIMATES, v_rsq_bf16=BF16)(transcendental.inverse_root)
valu(*APPROXIMATES, v_sin_bf16=BF16)(transcendental.sine)
valu(*APPROXIMATES, v_cos_bf16=BF16)(transcendental.cosine)


@valu(*APPROXIMATES, "v_exp_bf16")
def exponential(a: BF16) -> BF16:
    """Squaring the root reaches the subnormals, which the f32 function doesn't."""
    root = elementary.exp2(a.to(F32) * 0.5)
    return (root * root).to(BF16)


@valu(*APPROXIMATES, "v_log_bf16")
def logarithm(a: BF16) -> BF16:
    """The root of a subnormal is normal."""
    return (elementary.log2(sqrt(a.to(F32))) * 2.0).to(BF16)


@valu(*APPROXIMATES, v_tanh_f16=F16, v_tanh_bf16=BF16, v_tanh_f32=F32)
def hyperbolic_tangent(a: F) -> F:
    return elementary.tanh(a.to(F32)).to(type(a))


def _rectified(value: N, clamp: int) -> N:
    """For the instructions below, `clamp` raises a negative result to zero."""
    return maximum(value, 0) if clamp else value


@valu(v_add_min_u32=U32, v_add_min_i32=I32)
@packed(v_pk_add_min_u16=U16, v_pk_add_min_i16=I16)
def smaller_of_sum(a: N, b: N, c: N, *, clamp: int) -> N:
    return _rectified(minimum(integer.add(a, b, clamp=True), c), clamp)


@valu(v_add_max_u32=U32, v_add_max_i32=I32)
@packed(v_pk_add_max_u16=U16, v_pk_add_max_i16=I16)
def larger_of_sum(a: N, b: N, c: N, *, clamp: int) -> N:
    return _rectified(maximum(integer.add(a, b, clamp=True), c), clamp)


@packed(v_pk_min3_u16=U16, v_pk_min3_i16=I16)
def smallest(a: N, b: N, c: N, *, clamp: int) -> N:
    return _rectified(minmax.smallest(a, b, c), clamp)


@packed(v_pk_max3_u16=U16, v_pk_max3_i16=I16)
def largest(a: N, b: N, c: N, *, clamp: int) -> N:
    return _rectified(minmax.largest(a, b, c), clamp)


@valu(v_sat_pk4_u4_u8=U32, v_sat_pk4_i4_i8=I32)
def saturate_to_nibbles(a: N) -> U16:
    low, high = (-8, 7) if a.signed else (0, 15)
    nibbles = [minimum(maximum(a.field(start, 8), low), high).view(U32) & 15 for start in range(0, 32, 8)]
    return concatenate(nibbles, 4).to(U16)
