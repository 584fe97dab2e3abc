"""CDNA's own ALU instructions: accumulator moves, GPR indexing, and gfx8's 16-bit operations."""

from roc_isa.amdgpu.registers import M0
from roc_isa.amdgpu.semantics.alu import bits, division, floating, integer
from roc_isa.amdgpu.semantics.mode import GPR_INDEXING
from roc_isa.amdgpu.semantics.signature import Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import F16, I16, U16, U32, Slot

DEFINITIONS = AmdDefinitions()
define, valu = DEFINITIONS.define, DEFINITIONS.valu

valu(v_accvgpr_read_b32=U32, v_accvgpr_write_b32=U32, v_accvgpr_mov_b32=U32)(bits.move)

# These differ from their successors only in that they clear the high half.
valu(v_mad_legacy_u16=U16, v_mad_legacy_i16=I16)(integer.multiply_add)
valu(Rule.FLUSHES, v_mad_legacy_f16=F16)(floating.multiply_add)
valu(v_fma_legacy_f16=F16)(floating.fused_multiply_add)
valu(Rule.HAS_POLE, v_div_fixup_legacy_f16=F16)(division.fix_up)

DEFINITIONS.exclude("graphics", "v_screen_partition_4se_b32")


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
