"""Multiply-adds whose sources are each an f32 or half of a register."""

from collections.abc import Sequence

from roc_isa.amdgpu.semantics.alu import floating, fused
from roc_isa.amdgpu.semantics.signature import Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.valu import VectorAlu
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import F16, F32, Float, Rounding, rounding

DEFINITIONS = AmdDefinitions()


def mixed_multiply_add(alu: VectorAlu, sources: Sequence[Float], kind: type[Float], direction: Rounding) -> Float:
    """Return `a * b + c` for sources of up to 32 bits, rounded once to a type."""
    a, b, c = (source.to(F32) for source in sources)
    with rounding(direction):
        if kind is F32:
            return alu.adjusted(floating.fused_multiply_add(a, b, c, alu=alu), sources)
        return alu.adjusted(alu.rounded(kind, fused.into_narrow, a, b, c, kind), sources)


def define_mixed(table: AmdDefinitions, half: type[Float], single: str, low: str, high: str) -> None:
    """Define the opcodes whose result is an f32, a low half and a high half."""

    @table.define(single, low, high)
    def multiply_add(wave: Wave, inst: Instruction) -> None:
        alu = VectorAlu(wave, inst, frozenset({Rule.KEEPS_OTHER_HALF}))
        sources = [alu.source(role, half if alu.flag("op_sel_hi", role) else F32) for role in ("src0", "src1", "src2")]
        kind = F32 if inst.opcode == single else half
        result = mixed_multiply_add(alu, sources, kind, alu.mode.rounding(kind))
        if kind is F32:
            alu.write(result)
        else:
            alu.write_half(alu.finished(result), high=inst.opcode == high)


define_mixed(DEFINITIONS, F16, "v_fma_mix_f32", "v_fma_mixlo_f16", "v_fma_mixhi_f16")
