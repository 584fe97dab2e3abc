"""Multiply-adds whose sources are each an f32 or half of a register."""

from roc_isa.amdgpu.semantics.signature import Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.valu import VectorAlu
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import BF16, F16, F32, F64, Float, add_to_odd, fma, rounding

DEFINITIONS = AmdDefinitions()


def _source(alu: VectorAlu, role: str, half: type[Float]) -> F32:
    return alu.source(role, half if alu.flag("op_sel_hi", role) else F32).to(F32)


def _narrow_result(alu: VectorAlu, a: F32, b: F32, c: F32, half: type[Float]) -> Float:
    if half is BF16:  # It is rounded once, where an f16 is rounded to f32 first.
        return add_to_odd(a.to(F64) * b.to(F64), c.to(F64)).to(BF16)
    return _single_result(alu, a, b, c).to(half, alu.mode.rounding(half))


def _single_result(alu: VectorAlu, a: F32, b: F32, c: F32) -> F32:
    with rounding(alu.mode.rounding(F32)):
        return fma(a, b, c)


def define_mixed(table: AmdDefinitions, half: type[Float], single: str, low: str, high: str) -> None:
    """Define the opcodes whose result is an f32, a low half and a high half."""

    @table.define(single, low, high)
    def multiply_add(wave: Wave, inst: Instruction) -> None:
        alu = VectorAlu(wave, inst, frozenset({Rule.KEEPS_OTHER_HALF}))
        sources = a, b, c = [_source(alu, role, half) for role in ("src0", "src1", "src2")]
        if inst.opcode == single:
            alu.write(_single_result(alu, a, b, c))
            return
        result = alu.mode.saturate(_narrow_result(alu, a, b, c, half), (source.is_inf for source in sources))
        alu.write_half(alu.finished(result), high=inst.opcode == high)


define_mixed(DEFINITIONS, F16, "v_fma_mix_f32", "v_fma_mixlo_f16", "v_fma_mixhi_f16")
