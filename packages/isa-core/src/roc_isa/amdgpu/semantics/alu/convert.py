"""Conversions between integers and the floats of 16 bits or more."""

from typing import TypeVar

from roc_isa.amdgpu.semantics.mode import FloatMode
from roc_isa.amdgpu.semantics.signature import Pair, Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.unit import Alu
from roc_isa.semantics import (
    BF16,
    F16,
    F32,
    F64,
    I16,
    I32,
    U8,
    U16,
    U32,
    Float,
    Int,
    Rounding,
    ceil,
    floor,
    maximum,
    rint,
    select,
    trunc,
)
from roc_isa.semantics.functions import N
from roc_isa.semantics.values import F

DEFINITIONS = AmdDefinitions()
valu = DEFINITIONS.valu
Source = TypeVar("Source", bound=Int | Float)
Result = TypeVar("Result", bound=Int | Float)


@valu(v_cvt_f32_i32=(I32, F32), v_cvt_f32_u32=(U32, F32), v_cvt_i32_f32=(F32, I32), v_cvt_u32_f32=(F32, U32))
@valu(v_cvt_f64_i32=(I32, F64), v_cvt_f64_u32=(U32, F64), v_cvt_i32_f64=(F64, I32), v_cvt_u32_f64=(F64, U32))
@valu(v_cvt_f16_i16=(I16, F16), v_cvt_f16_u16=(U16, F16), v_cvt_i16_f16=(F16, I16), v_cvt_u16_f16=(F16, U16))
@valu(v_cvt_f16_f32=(F32, F16), v_cvt_f32_f16=(F16, F32), v_cvt_f64_f32=(F32, F64), v_cvt_f32_f64=(F64, F32))
@valu(Rule.KEEPS_SUBNORMAL_RESULT, v_cvt_f32_bf16=(BF16, F32))
def convert(a: Source, *, result: type[Result], alu: Alu) -> Result:
    if isinstance(a, Float) and issubclass(result, Float) and result.width < a.width:
        return result.of(alu.rounded(result, Float.to, a, result))
    return a.to(result)


def _define_byte_to_float(byte: int) -> None:
    @valu(f"v_cvt_f32_ubyte{byte}")
    def byte_to_float(a: U32) -> F32:
        return a.field(8 * byte, 8).view(I32).to(F32)


for _byte in range(4):
    _define_byte_to_float(_byte)


@valu(Rule.NEAREST, "v_cvt_off_f32_i4")
def sixteenths(a: I32) -> F32:
    return a.field(0, 4).to(F32) * (1 / 16)


def _saturating_nan(whole: F32) -> I32:
    """Convert to an integer, with a NaN taken for the infinity of its sign."""
    return select(whole.is_nan, whole.view(I32) >> 31 ^ I32.max, whole.to(I32))


@valu("v_cvt_flr_i32_f32")
def floor_to_integer(a: F32) -> I32:
    return _saturating_nan(floor(a))


@valu("v_cvt_rpi_i32_f32")
def round_half_up(a: F32) -> I32:
    """Adding a half first, as the manuals do, would round."""
    below = floor(a)
    return _saturating_nan(select(a - below >= 0.5, below + 1.0, below))


@valu("v_cvt_pk_u8_f32")
def insert_as_byte(a: F32, byte: U32, into: U32, *, mode: FloatMode) -> U32:
    """Unlike the other conversions to integers, this one rounds as the mode says."""
    whole = (rint, ceil, floor, trunc)[mode.rounding(F32)](a)
    return into & ~(U32(0xFF) << (byte << 3)) | whole.to(U8).to(U32) << (byte << 3)


@valu(v_cvt_norm_i16_f16=(F16, I16), v_cvt_norm_u16_f16=(F16, U16))
def normalize(a: F, *, result: type[N]) -> N:
    """Map 1.0 to the largest integer, and if signed, -1.0 to its negative."""
    scaled = rint(a.to(F64) * float(result.max)).to(result)
    return maximum(scaled, -result.max) if result.signed else scaled


@valu(v_cvt_pknorm_i16_f16=(F16, I16), v_cvt_pknorm_u16_f16=(F16, U16))
@valu(v_cvt_pknorm_i16_f32=(F32, I16), v_cvt_pknorm_u16_f32=(F32, U16))
def pack_normalized(a: F, b: F, *, result: type[N]) -> Pair[N]:
    return Pair(normalize(a, result=result), normalize(b, result=result))


@valu("v_cvt_pkrtz_f16_f32")
def pack_toward_zero(a: F32, b: F32) -> Pair[F16]:
    return Pair(a.to(F16, Rounding.ZERO), b.to(F16, Rounding.ZERO))


@valu(Rule.NEAREST, v_cvt_pk_f16_f32=F16, v_cvt_pk_bf16_f32=BF16)
def pack_to_nearest(a: F32, b: F32, *, result: type[F], alu: Alu) -> Pair[F]:
    return Pair(*[alu.adjusted(alu.rounded(result, Float.to, each, result), [each]) for each in (a, b)])
