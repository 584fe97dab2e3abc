"""CDNA's own ALU instructions: accumulator moves, GPR indexing, and gfx8's 16-bit operations."""

from functools import partial

from roc_isa.amdgpu.semantics.extending import (
    FLUSHES_ITSELF,
    GPR_INDEXING,
    M0,
    AmdDefinitions,
    Pair,
    Rule,
    Wave,
    bits,
    compare,
    convert,
    division,
    dot_of_halves,
    dot_of_one_sign,
    floating,
    integer,
    swap_rows,
    transcendental,
)
from roc_isa.extending import F16, F32, I16, I32, U16, U32, Instruction, Slot

DEFINITIONS = AmdDefinitions()
define, valu = DEFINITIONS.define, DEFINITIONS.valu

valu(v_accvgpr_read_b32=U32, v_accvgpr_write_b32=U32, v_accvgpr_mov_b32=U32)(bits.move)
valu(v_add_u16=U16)(integer.add)
valu(v_sub_u16=U16)(integer.subtract)
valu(v_subrev_u16=U16)(integer.subtract_reversed)
valu(Rule.FLUSHES, Rule.KEEPS_OTHER_HALF, v_mad_f16=F16)(floating.multiply_add)
valu(Rule.FLUSHES, v_madmk_f16=F16, v_madak_f16=F16)(floating.multiply_add)
valu(Rule.FLUSHES, Rule.ACCUMULATES, v_mac_f16=F16)(floating.multiply_add)
valu(*FLUSHES_ITSELF, v_exp_legacy_f32=F32)(transcendental.exponential)
valu(*FLUSHES_ITSELF, v_log_legacy_f32=F32)(transcendental.logarithm)
valu(Rule.ACCUMULATES, "v_cvt_pkaccum_u8_f32")(convert.insert_as_byte)
valu(Rule.ACCUMULATES, v_dot2c_i32_i16=(I16, I32))(dot_of_halves)
valu(Rule.ACCUMULATES, v_dot8c_i32_i4=I32)(dot_of_one_sign)
define("v_permlane32_swap_b32")(partial(swap_rows, 32))
for _name, _relation in compare.CONSTANT_RELATIONS.items():
    compare.define_comparisons(DEFINITIONS, _name, _relation, {"u16": U16, "i16": I16})

# These differ from their successors only in that they clear the high half.
valu(v_mad_legacy_u16=U16, v_mad_legacy_i16=I16)(integer.multiply_add)
valu(Rule.FLUSHES, v_mad_legacy_f16=F16)(floating.multiply_add)
valu(v_fma_legacy_f16=F16)(floating.fused_multiply_add)
valu(*division.FIXES_UP, v_div_fixup_legacy_f16=F16)(division.fix_up)

DEFINITIONS.exclude("graphics", "v_screen_partition_4se_b32", "v_interp_p2_f16")


@valu("v_pk_mov_b32")
def gather_dwords(a: Pair[U32], b: Pair[U32]) -> Pair[U32]:
    return Pair(a.low, b.low)


def _with_index(m0: U32, wave: Wave, inst: Instruction) -> U32:
    return m0 & ~0xFF | wave.read(inst.operands["src0"])[0] & 0xFF


def _with_indexed_roles(m0: U32, roles: int) -> U32:
    return m0 & ~0xF000 | (roles & 0xF) << 12


@define("s_set_gpr_idx_on")
def start_indexing(wave: Wave, inst: Instruction) -> None:
    wave.set_scalar(M0, _with_indexed_roles(_with_index(wave.m0, wave, inst), inst.operands["simm16"].value))
    wave.set_scalar(Slot.MODE, wave.mode | GPR_INDEXING)


@define("s_set_gpr_idx_off")
def stop_indexing(wave: Wave, inst: Instruction) -> None:
    wave.set_scalar(Slot.MODE, wave.mode & ~GPR_INDEXING)


@define("s_set_gpr_idx_idx")
def set_index(wave: Wave, inst: Instruction) -> None:
    wave.set_scalar(M0, _with_index(wave.m0, wave, inst))


@define("s_set_gpr_idx_mode")
def set_indexed_roles(wave: Wave, inst: Instruction) -> None:
    wave.set_scalar(M0, _with_indexed_roles(wave.m0, inst.operands["simm16"].value))
