"""Operations on the bytes and halves of a dword: permutes, saturating packs and sums of absolute differences."""

import functools
import operator
from collections.abc import Sequence
from typing import TypeVar

from roc_isa.amdgpu.semantics.alu.integer import add, saturated
from roc_isa.amdgpu.semantics.signature import Pair, Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.valu import VectorAlu
from roc_isa.semantics import (
    I8,
    I16,
    I32,
    U8,
    U16,
    U32,
    U64,
    Int,
    funnel_shift,
    join,
    maximum,
    minimum,
    rarely,
    select,
    split,
)
from roc_isa.semantics.functions import N

DEFINITIONS = AmdDefinitions()
valu = DEFINITIONS.valu
Narrow = TypeVar("Narrow", bound=Int)

_SIGNS, _ZEROS, _ONES = 8, 12, 13


def concatenate(fields: Sequence[U32], bits: int) -> U32:
    """Return the dword that has these fields, the lowest first. None may have more bits than it is given."""
    return functools.reduce(operator.or_, [field << bits * place for place, field in enumerate(fields)])


def _signs_of_halves(low: U32, high: U32) -> U32:
    return concatenate([word.field(bit, 1) for word in (low, high) for bit in (15, 31)], 8) * 0xFF


@valu("v_perm_b32")
def permute_bytes(high: U32, low: U32, selectors: U32) -> U32:
    """A selector names one of the eight bytes, the sign of one of the four halves, zeros, or ones."""
    if selectors.known is not None:
        return _permute_fixed(high, low, selectors.known.to_bytes(4, "little"))
    wants_signs = selectors & ~(selectors << 1) & 0x0808_0808 != 0
    result, signs = U32(0), rarely(wants_signs, _signs_of_halves, low, high, otherwise=U32(0))
    for place in range(4):
        selector, byte = selectors.field(8 * place, 8), U32(0xFF << 8 * place)
        word = select(selector < 4, low, select(selector < _SIGNS, high, signs))
        moved = funnel_shift(word, word, selector - place << 3)
        result |= moved & select(selector < _ZEROS, byte, 0) | select(selector >= _ONES, byte, 0)
    return result


def _permute_fixed(high: U32, low: U32, selectors: bytes) -> U32:
    """Move together the bytes that come from the same word and go the same distance."""
    moves: dict[tuple[int, int], int] = {}
    result = U32(sum(0xFF << 8 * place for place, selector in enumerate(selectors) if selector >= _ONES))
    for place, selector in enumerate(selectors):
        if selector < _ZEROS:
            move = selector // 4, (selector - place) % 4
            moves[move] = moves.get(move, 0) | 0xFF << 8 * place
    for (source, distance), mask in moves.items():
        word = (low, high)[source] if source < 2 else _signs_of_halves(low, high)
        result |= (funnel_shift(word, word, 8 * distance) if distance else word) & mask
    return result


@valu(v_cvt_pk_u16_u32=(U32, U16), v_cvt_pk_i16_i32=(I32, I16))
def pack_saturated(a: N, b: N, *, result: type[Narrow]) -> Pair[Narrow]:
    return Pair(saturated(a, result), saturated(b, result))


@valu("v_sat_pk_u8_i16")
def saturate_to_bytes(a: U32, *, alu: VectorAlu) -> U16 | U32:
    """Until registers had halves of their own, this cleared the high one."""
    low, high = (saturated(half, U8) for half in split(a, I16))
    both = join(low, high, U16)
    return both if alu.wave.arch.has("true16") else both.to(U32)


@valu(Rule.KEEPS_OTHER_HALF, "v_ashr_pk_i8_i32")
def shift_into_signed_bytes(a: I32, b: I32, amount: U32) -> U16:
    return join(saturated(a >> amount, I8), saturated(b >> amount, I8), U16)


@valu(Rule.KEEPS_OTHER_HALF, "v_ashr_pk_u8_i32")
def shift_into_unsigned_bytes(a: I32, b: I32, amount: U32) -> U16:
    return join(saturated(a >> amount, U8), saturated(b >> amount, U8), U16)


@valu("v_lerp_u8")
def average_bytes(a: U32, b: U32, round_up: U32) -> U32:
    return (a & b) + ((a ^ b) >> 1 & 0x7F7F_7F7F) + ((a ^ b) & round_up & 0x0101_0101)


def _distance(a: U32, b: U32, bits: int, *, masked: bool = False) -> U32:
    """Add up how far the fields of `a` are from those of `b`. If `masked`, those that are zero in `b` don't count."""
    total = U32(0)
    for start in range(0, 32, bits):
        x, y = a.field(start, bits), b.field(start, bits)
        difference = maximum(x, y) - minimum(x, y)
        total += select(y == 0, 0, difference) if masked else difference
    return total


def _define_sum_of_differences(opcode: str, bits: int, *, shift: int = 0, masked: bool = False) -> None:
    @valu(opcode)
    def sum_of_differences(a: U32, b: U32, c: U32, *, clamp: int) -> U32:
        return add(_distance(a, b, bits, masked=masked) << shift, c, clamp=clamp)


_define_sum_of_differences("v_sad_u8", 8)
_define_sum_of_differences("v_sad_hi_u8", 8, shift=16)
_define_sum_of_differences("v_sad_u16", 16)
_define_sum_of_differences("v_sad_u32", 32)
_define_sum_of_differences("v_msad_u8", 8, masked=True)


def _sliding_sums(a: U64, b: U32, totals: Sequence[N], *, masked: bool, clamp: int) -> list[N]:
    return [
        add(_distance((a >> 8 * step).to(U32), b, 8, masked=masked).to(type(total)), total, clamp=clamp)
        for step, total in enumerate(totals)
    ]


def _define_packed_sliding_sums(opcode: str, *, masked: bool) -> None:
    @valu(opcode)
    def packed_sliding_sums(a: U64, b: U32, c: U64, *, clamp: int) -> list[U32]:
        sums = _sliding_sums(a, b, split(c, U16), masked=masked, clamp=clamp)
        return [join(sums[0], sums[1], U32), join(sums[2], sums[3], U32)]


_define_packed_sliding_sums("v_qsad_pk_u16_u8", masked=False)
_define_packed_sliding_sums("v_mqsad_pk_u16_u8", masked=True)


@valu("v_mqsad_u32_u8")
def masked_sliding_sums(a: U64, b: U32, c: list[U32], *, clamp: int) -> list[U32]:
    return _sliding_sums(a, b, c, masked=True, clamp=clamp)
