"""Integer arithmetic."""

from typing import TypeVar

from roc_isa.amdgpu.semantics.refusals import undefined
from roc_isa.amdgpu.semantics.signature import Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.unit import Alu
from roc_isa.semantics import I16, I32, I64, U16, U32, U64, Bool, Int, maximum, minimum, select
from roc_isa.semantics.functions import N

DEFINITIONS = AmdDefinitions()
valu, packed, salu = DEFINITIONS.valu, DEFINITIONS.packed, DEFINITIONS.salu
Wide = TypeVar("Wide", bound=Int)

_WIDER: dict[type[Int], type[Int]] = {U16: U32, I16: I32, U32: U64, I32: I64}


def saturated(value: Int, kind: type[N]) -> N:
    """Convert to a narrower integer, giving its nearest limit for a value that doesn't fit."""
    return minimum(maximum(value, kind.min) if value.signed else value, kind.max).to(kind)


def _limit_toward(a: N) -> N:
    return a >> a.width - 1 ^ a.max


# Sums and differences


@salu(s_add_u32=U32, s_add_i32=I32)
@salu(Rule.IMMEDIATE, s_addk_i32=I32)
def add_with_overflow(a: N, b: N) -> tuple[N, Bool]:
    total = a + b
    return total, (total ^ a) & (total ^ b) < 0 if a.signed else total < a


@salu(s_sub_u32=U32, s_sub_i32=I32)
def subtract_with_overflow(a: N, b: N) -> tuple[N, Bool]:
    difference = a - b
    return difference, (a ^ b) & (a ^ difference) < 0 if a.signed else a < b


@valu(v_add_u32=U32)
@valu(Rule.KEEPS_OTHER_HALF, v_add_i16=I16, v_add_i32=I32)
@packed(v_pk_add_u16=U16, v_pk_add_i16=I16)
def add(a: N, b: N, *, clamp: int = 0) -> N:
    if not clamp:
        return a + b
    total, overflowed = add_with_overflow(a, b)
    return select(overflowed, _limit_toward(a) if a.signed else a.max, total)


@valu(v_sub_u32=U32)
@valu(Rule.KEEPS_OTHER_HALF, v_sub_i16=I16, v_sub_i32=I32)
@packed(v_pk_sub_u16=U16, v_pk_sub_i16=I16)
def subtract(a: N, b: N, *, clamp: int = 0) -> N:
    if not clamp:
        return a - b
    difference, overflowed = subtract_with_overflow(a, b)
    return select(overflowed, _limit_toward(a) if a.signed else 0, difference)


@valu(v_subrev_u32=U32)
def subtract_reversed(a: N, b: N, *, clamp: int) -> N:
    return subtract(b, a, clamp=clamp)


@valu("v_add_co_u32")
def add_carry_out(a: U32, b: U32, *, clamp: int) -> tuple[U32, Bool]:
    return add(a, b, clamp=clamp), add_with_overflow(a, b)[1]


@valu("v_sub_co_u32")
def subtract_borrow_out(a: U32, b: U32, *, clamp: int) -> tuple[U32, Bool]:
    return subtract(a, b, clamp=clamp), a < b


@valu("v_subrev_co_u32")
def subtract_reversed_borrow_out(a: U32, b: U32, *, clamp: int) -> tuple[U32, Bool]:
    return subtract_borrow_out(b, a, clamp=clamp)


@valu("v_addc_co_u32")
@salu("s_addc_u32")
def add_with_carry(a: U32, b: U32, carry: Bool, *, clamp: int) -> tuple[U32, Bool]:
    partial = a + b
    total = partial + carry.to(U32)
    carried = (partial < a) | (total < partial)
    return select(carried, U32.max, total) if clamp else total, carried


@valu("v_subb_co_u32")
@salu("s_subb_u32")
def subtract_with_borrow(a: U32, b: U32, borrow: Bool, *, clamp: int) -> tuple[U32, Bool]:
    partial = a - b
    difference = partial - borrow.to(U32)
    borrowed = (a < b) | (partial < difference)
    return select(borrowed, 0, difference) if clamp else difference, borrowed


@valu("v_subbrev_co_u32")
def subtract_reversed_with_borrow(a: U32, b: U32, borrow: Bool, *, clamp: int) -> tuple[U32, Bool]:
    return subtract_with_borrow(b, a, borrow, clamp=clamp)


@valu("v_add3_u32")
def add_three(a: U32, b: U32, c: U32) -> U32:
    return a + b + c


@valu("v_xad_u32")
def xor_then_add(a: U32, b: U32, c: U32) -> U32:
    return (a ^ b) + c


@valu("v_add_lshl_u32")
def add_then_shift(a: U32, b: U32, amount: U32) -> U32:
    return a + b << amount


@valu("v_lshl_add_u32")
def shift_then_add(a: U32, amount: U32, b: U32) -> U32:
    return (a << amount) + b


@valu("v_lshl_add_u64")
def shift_then_add_wide(a: U64, amount: U32, b: U64) -> U64:
    """The shifter goes no further than 4, and takes 5 to 7 for 0."""
    return (a << select(amount & 7 > 4, 0, amount & 7)) + b


def _define_scaled_sum(amount: int) -> None:
    @salu(f"s_lshl{amount}_add_u32")
    def scaled_sum(a: U32, b: U32) -> tuple[U32, Bool]:
        total = (a.to(U64) << amount) + b.to(U64)
        return total.to(U32), total > U32.max


for _amount in 1, 2, 3, 4:
    _define_scaled_sum(_amount)


@salu(Rule.TESTS_RESULT, "s_abs_i32")
def absolute(a: I32) -> I32:
    return abs(a)


@salu(Rule.TESTS_RESULT, "s_absdiff_i32")
def absolute_of_difference(a: I32, b: I32) -> I32:
    return abs(a - b)


# Products


@valu(v_mul_lo_u16=U16, v_mul_lo_u32=U32)
@packed(v_pk_mul_lo_u16=U16)
@salu(s_mul_i32=I32)
@salu(Rule.IMMEDIATE, s_mulk_i32=I32)
def multiply(a: N, b: N, *, alu: Alu, clamp: int) -> N:
    if clamp:
        raise undefined(alu.inst, "clamp")
    return a * b


@valu(v_mul_hi_u32=U32, v_mul_hi_i32=I32)
@salu(s_mul_hi_u32=U32, s_mul_hi_i32=I32)
def multiply_high(a: N, b: N) -> N:
    wide = _WIDER[type(a)]
    return (a.to(wide) * b.to(wide) >> 32).to(type(a))


@valu(Rule.KEEPS_OTHER_HALF, v_mad_u16=U16, v_mad_i16=I16)
@packed(v_pk_mad_u16=U16, v_pk_mad_i16=I16)
def multiply_add(a: N, b: N, c: N, *, clamp: int = 0) -> N:
    if not clamp:
        return a * b + c
    wide = _WIDER[type(a)]
    return saturated(a.to(wide) * b.to(wide) + c.to(wide), type(a))


@valu(v_mad_u32_u24=U32, v_mad_i32_i24=I32)
def multiply_add_24(a: N, b: N, c: N, *, clamp: int) -> N:
    return multiply_add(a.field(0, 24), b.field(0, 24), c, clamp=clamp)


@valu(v_mul_u32_u24=U32, v_mul_i32_i24=I32)
def multiply_24(a: N, b: N, *, clamp: int) -> N:
    return multiply_add_24(a, b, a.of(0), clamp=clamp)


@valu(v_mul_hi_u32_u24=U32, v_mul_hi_i32_i24=I32)
def multiply_high_24(a: N, b: N) -> N:
    return multiply_high(a.field(0, 24), b.field(0, 24))


@valu(v_mad_u32_u16=(U16, U32), v_mad_i32_i16=(I16, I32))
def widening_multiply_add(a: N, b: N, c: Wide, *, clamp: int) -> Wide:
    return add(a.to(type(c)) * b.to(type(c)), c, clamp=clamp)


@valu(v_mad_u64_u32=(U32, U64), v_mad_i64_i32=(I32, I64))
def widening_multiply_add_carry_out(a: N, b: N, c: Wide, *, clamp: int) -> tuple[Wide, Bool]:
    """The mask is bit 64 of the exact result: a carry if unsigned, and the true sign if signed."""
    total, overflowed = add_with_overflow(a.to(type(c)) * b.to(type(c)), c)
    return widening_multiply_add(a, b, c, clamp=clamp), overflowed ^ (total < 0) if c.signed else overflowed
