"""Moves, selects, logic, shifts, bit fields and bit counts."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from roc_isa.amdgpu.semantics.signature import Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.valu import VectorAlu
from roc_isa.semantics import (
    I8,
    I16,
    I32,
    I64,
    U16,
    U32,
    U64,
    Bool,
    Int,
    bit_reverse,
    funnel_shift,
    join,
    leading_zeros,
    popcount,
    select,
    split,
    trailing_zeros,
)
from roc_isa.semantics.functions import N

DEFINITIONS = AmdDefinitions()
valu, packed, salu = DEFINITIONS.valu, DEFINITIONS.packed, DEFINITIONS.salu

LOGIC: dict[str, Callable[[Any, Any], Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "andn1": lambda a, b: ~a & b,
    "andn2": lambda a, b: a & ~b,
    "orn1": lambda a, b: ~a | b,
    "orn2": lambda a, b: a | ~b,
}


# Moves


@valu(v_mov_b16=U16, v_mov_b32=U32, v_mov_b64=U64)
@salu(s_mov_b32=U32, s_mov_b64=U64)
@salu(Rule.IMMEDIATE, s_movk_i32=I32)
def move(a: N) -> N:
    return a


@valu(v_cndmask_b16=U16, v_cndmask_b32=U32)
@salu(Rule.IMMEDIATE, s_cmovk_i32=I32)
def second_if(a: N, b: N, condition: Bool) -> N:
    return select(condition, b, a)


@salu(s_cselect_b32=U32, s_cselect_b64=U64)
@salu(Rule.ACCUMULATES, s_cmov_b32=U32, s_cmov_b64=U64)
def first_if(a: N, b: N, condition: Bool) -> N:
    return select(condition, a, b)


@salu(s_sext_i32_i8=I8, s_sext_i32_i16=I16)
def extend_sign(a: N) -> I32:
    return a.to(I32)


def _define_pack(halves: str) -> None:
    @salu(f"s_pack_{halves}_b32_b16")
    def pack(a: U32, b: U32) -> U32:
        return join(split(a, U16)[halves[0] == "h"], split(b, U16)[halves[1] == "h"], U32)


for _halves in "ll", "lh", "hl", "hh":
    _define_pack(_halves)


# Logic


def _define_logic(name: str, *, has_vector_form: bool) -> None:
    @salu(Rule.TESTS_RESULT, **{f"s_{name}_b32": U32, f"s_{name}_b64": U64})
    def logic(a: N, b: N) -> N:
        return a.of(LOGIC[name](a, b))

    if has_vector_form:
        valu(**{f"v_{name}_b16": U16, f"v_{name}_b32": U32})(logic)


for _name in LOGIC:
    _define_logic(_name, has_vector_form=_name in ("and", "or", "xor", "xnor"))


@valu(v_not_b16=U16, v_not_b32=U32)
@salu(Rule.TESTS_RESULT, s_not_b32=U32, s_not_b64=U64)
def invert(a: N) -> N:
    return ~a


@valu("v_or3_b32")
def or_three(a: U32, b: U32, c: U32) -> U32:
    return a | b | c


@valu("v_xor3_b32")
def xor_three(a: U32, b: U32, c: U32) -> U32:
    return a ^ b ^ c


@valu("v_and_or_b32")
def and_then_or(a: U32, b: U32, c: U32) -> U32:
    return a & b | c


@valu("v_bfi_b32")
def select_bits(mask: U32, ones: U32, zeros: U32) -> U32:
    return (ones ^ zeros) & mask ^ zeros


@valu(Rule.KEEPS_OTHER_HALF, v_bitop3_b16=U16, v_bitop3_b32=U32)
def truth_table(a: N, b: N, c: N, *, bitop3: int) -> N:
    return _by_table(bitop3, a, b, c)


def _by_table(table: int, first: N, *rest: N) -> N:
    """Expand a truth table on its first input. What the input doesn't affect takes no operation."""
    size = 1 << len(rest)
    if_clear, if_set = table & (1 << size) - 1, table >> size

    def branch(entries: int) -> N:
        return _by_table(entries, *rest) if rest else first.of(-entries)

    return branch(if_clear) ^ first & branch(if_clear ^ if_set)


# Shifts


@valu(v_lshlrev_b32=U32, v_lshlrev_b64=U64)
def shift_left_reversed(amount: U32, a: N) -> N:
    return a << amount


@valu(v_lshrrev_b32=U32, v_lshrrev_b64=U64, v_ashrrev_i32=I32, v_ashrrev_i64=I64)
def shift_right_reversed(amount: U32, a: N) -> N:
    return a >> amount


@valu(v_lshlrev_b16=U16)
@packed(v_pk_lshlrev_b16=U16)
def shift_half_left(amount: U16, a: N) -> N:
    return a << amount


@valu(v_lshrrev_b16=U16, v_ashrrev_i16=I16)
@packed(v_pk_lshrrev_b16=U16, v_pk_ashrrev_i16=I16)
def shift_half_right(amount: U16, a: N) -> N:
    return a >> amount


@salu(Rule.TESTS_RESULT, s_lshl_b32=U32, s_lshl_b64=U64)
def shift_left(a: N, amount: U32) -> N:
    return a << amount


@salu(Rule.TESTS_RESULT, s_lshr_b32=U32, s_lshr_b64=U64, s_ashr_i32=I32, s_ashr_i64=I64)
def shift_right(a: N, amount: U32) -> N:
    return a >> amount


@valu("v_lshl_or_b32")
def shift_then_or(a: U32, amount: U32, b: U32) -> U32:
    return a << amount | b


def _alignment(alu: VectorAlu) -> U32:
    """It is a 16-bit operand, so `op_sel` can pick it from a high half, whatever type the encoding gives it."""
    operand, dword = alu.operand("src2"), alu.dwords("src2")[0]
    return dword >> 16 if alu.flag("op_sel", "src2") and not operand.is_constant else dword


@valu(Rule.HALF_AMOUNT, "v_alignbit_b32")
def align_bits(high: U32, low: U32, *, alu: VectorAlu) -> U32:
    return funnel_shift(high, low, _alignment(alu))


@valu(Rule.HALF_AMOUNT, "v_alignbyte_b32")
def align_bytes(high: U32, low: U32, *, alu: VectorAlu) -> U32:
    return funnel_shift(high, low, _alignment(alu) << 3)


# Fields


@valu(v_bfm_b32=U32)
@salu(s_bfm_b32=U32, s_bfm_b64=U64)
def field_mask(count: U32, start: U32, *, result: type[N]) -> N:
    return (result(1) << count) - 1 << start


def _low_bits(a: N, count: U32) -> N:
    """Return from none to all but one of the low bits, extended as the type's sign says."""
    if not a.signed:
        return a & (a.of(1) << count) - 1
    return select(count & a.width - 1 == 0, 0, a << -count >> -count)


@valu(v_bfe_u32=U32, v_bfe_i32=I32)
def extract_field(a: N, start: U32, count: U32) -> N:
    return _low_bits(a >> start, count)


@salu(Rule.TESTS_RESULT, s_bfe_u32=U32, s_bfe_i32=I32, s_bfe_u64=U64, s_bfe_i64=I64)
def extract_described_field(a: N, field: U32) -> N:
    count, shifted = field.field(16, 7), a >> (field & a.width - 1)
    return select(count < a.width, _low_bits(shifted, count), shifted)


@salu(Rule.ACCUMULATES, s_bitset0_b32=U32, s_bitset0_b64=U64)
def clear_bit(index: U32, a: N) -> N:
    return a & ~(a.of(1) << index)


@salu(Rule.ACCUMULATES, s_bitset1_b32=U32, s_bitset1_b64=U64)
def set_bit(index: U32, a: N) -> N:
    return a | a.of(1) << index


@salu(s_bitcmp0_b32=U32, s_bitcmp0_b64=U64)
def bit_is_clear(a: N, index: U32) -> Bool:
    return ~a.bit(index)


@salu(s_bitcmp1_b32=U32, s_bitcmp1_b64=U64)
def bit_is_set(a: N, index: U32) -> Bool:
    return a.bit(index)


@valu(v_bfrev_b32=U32)
@salu(s_brev_b32=U32, s_brev_b64=U64)
def reverse(a: N) -> N:
    return bit_reverse(a)


def _nonzero_quads(a: N) -> N:
    """Return the lowest bit of each group of four that has any bit set."""
    pairs = a | a >> 2
    return (pairs | pairs >> 1) & a.max // 15


@salu(Rule.TESTS_RESULT, s_wqm_b32=U32, s_wqm_b64=U64)
def whole_quads(a: N) -> N:
    return _nonzero_quads(a) * 15


@salu(Rule.TESTS_RESULT, s_quadmask_b32=U32, s_quadmask_b64=U64)
def quad_mask(a: N) -> N:
    quads = _nonzero_quads(a)
    return functools.reduce(operator.or_, [quads >> 3 * quad & 1 << quad for quad in range(a.width // 4)])


@salu("s_bitreplicate_b64_b32")
def double_each_bit(a: U32) -> U64:
    spread = a.to(U64)
    for step in 16, 8, 4, 2, 1:
        spread = (spread | spread << step) & U64.max // ((1 << step) + 1)
    return spread * 3


# Counts


@valu("v_bcnt_u32_b32")
def add_ones(a: U32, b: U32) -> U32:
    return popcount(a) + b


@salu(Rule.TESTS_RESULT, s_bcnt1_i32_b32=U32, s_bcnt1_i32_b64=U64)
def count_ones(a: N) -> U32:
    return popcount(a).to(U32)


@salu(Rule.TESTS_RESULT, s_bcnt0_i32_b32=U32, s_bcnt0_i32_b64=U64)
def count_zeros(a: N) -> U32:
    return count_ones(~a)


def _unless_zero(a: Int, position: Int) -> U32:
    return select(a == 0, -1, position.to(U32))


@valu(v_ffbl_b32=U32)
@salu(s_ff1_i32_b32=U32, s_ff1_i32_b64=U64)
def lowest_one(a: N) -> U32:
    return _unless_zero(a, trailing_zeros(a))


@salu(s_ff0_i32_b32=U32, s_ff0_i32_b64=U64)
def lowest_zero(a: N) -> U32:
    return lowest_one(~a)


@valu(v_ffbh_u32=U32, v_ffbh_i32=I32)
@salu(s_flbit_i32_b32=U32, s_flbit_i32_b64=U64, s_flbit_i32=I32, s_flbit_i32_i64=I64)
def leading_bits(a: N) -> U32:
    """Count the leading zeros, or for a signed type the leading copies of the sign."""
    rest = a ^ a >> a.width - 1 if a.signed else a
    return _unless_zero(rest, leading_zeros(rest))
