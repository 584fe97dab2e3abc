"""The conversions of small floats that gfx1250 adds, its stochastic rounding, and its table look-ups."""

from __future__ import annotations

from functools import partial

from roc_isa.amdgpu.semantics.extending import (
    WIDE_TYPES,
    AmdDefinitions,
    Pair,
    Scale,
    VectorAlu,
    Wave,
    define_byte_conversions,
    define_conversion,
    from_code,
    half_at_random,
    pack,
    random_fractions,
    unpack,
)
from roc_isa.extending import BF16, F16, U32, U64, Float, Instruction, join, select, shared

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define


define_byte_conversions(DEFINITIONS, "", "f16")
for _wide in WIDE_TYPES:
    for _small, _count in ("fp8", 8), ("bf8", 8), ("fp4", 8), ("fp6", 16), ("bf6", 16):
        define_conversion(DEFINITIONS, f"_scale_pk{_count}", _wide, _small, _count, Scale.SELECTED)
        define_conversion(DEFINITIONS, f"_scalef32_pk{_count}", _small, _wide, _count, Scale.EXPONENT)
        define_conversion(DEFINITIONS, f"_scalef32_sr_pk{_count}", _small, _wide, _count, Scale.EXPONENT)


def _round_two_at_random(type: type[Float], m: Wave, inst: Instruction) -> None:
    alu = VectorAlu(m, inst)
    randoms = random_fractions(alu.dwords("src2")[0], by_halves=True)
    alu.write(Pair(*[from_code(half_at_random(alu, role, type, next(randoms)), type) for role in ("src0", "src1")]))


define("v_cvt_sr_pk_f16_f32")(partial(_round_two_at_random, F16))
define("v_cvt_sr_pk_bf16_f32")(partial(_round_two_at_random, BF16))


@DEFINITIONS.valu("v_perm_pk16_b4_u4", "v_perm_pk16_b6_u4", "v_perm_pk16_b8_u4")
def look_up_nibbles(high: list[U32], low: list[U32], indices: list[U32]) -> list[U32]:
    return _look_up(low + high, indices)


@shared
def _look_up(table: list[U32], indices: list[U32]) -> list[U32]:
    """Replace each of 16 nibbles by that entry of a table of 16."""
    width = 2 * len(table)
    first = join(table[0], table[1], U64)
    second = join(table[-2], table[-1], U64) >> 64 - 8 * width
    entries = (select(index.bit(3), second, first) >> (index & 7) * width for index in unpack(indices, 4))
    return pack([entry.to(U32).field(0, width) for entry in entries], width)
