"""The block scales of gfx1250's WMMA instructions."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from roc_arch_rdna.matrix import rdna4_shapes
from roc_arch_rdna.semantics.wmma import execute_wmma, prepare
from roc_isa.amdgpu.extending import MatrixShape
from roc_isa.amdgpu.semantics.extending import Factor, Wave, matrix_definitions, multiply
from roc_isa.extending import U32, Architecture, Definitions, Unsupported

if TYPE_CHECKING:
    from roc_isa.extending import Instruction

_SCALE_TYPES = (("e8m0", 0x7F), ("e5m3", 0x78), ("fp8", 0x38))  # Each with its code for 1.0.


def wmma_definitions(arch: Architecture) -> Definitions:
    """Return the table of a processor's matrix instructions."""
    table = matrix_definitions(arch, _execute)
    table.exclude("prefix", "v_wmma_ld_scale_paired_b32", "v_wmma_ld_scale16_paired_b64")
    table.exclude("gfx120x-only", *(shape.opcode for shape in rdna4_shapes(1)))  # LLVM assembles them for gfx1250 too.
    return table


def _execute(m: Wave, inst: Instruction, shape: MatrixShape) -> list[U32]:
    """Return the registers of an instruction's result, be it scaled or not."""
    if not shape.scale_block:
        return execute_wmma(m, inst, shape)
    product, a, b, c = prepare(m, inst, shape)
    (a_factor, a_scales), (b_factor, b_scales) = (
        _scales(m, inst, "a", "scale_src0"),
        _scales(m, inst, "b", "scale_src1"),
    )
    return multiply(replace(product, a=a_factor, b=b_factor), a, b, c, a_scales, b_scales)


def _scales(m: Wave, inst: Instruction, matrix: str, role: str) -> tuple[Factor, list[U32]]:
    """Return how to read a factor's scales, and their registers. A scalar's low byte scales all, and 0 means 1.0."""
    operand, code = inst.operands[role], inst.modifiers.get(f"matrix_{matrix}_scale_fmt", 0)
    if code >= len(_SCALE_TYPES):
        raise Unsupported(f"{inst.mnemonic} names a scale format that doesn't exist")
    type, one = _SCALE_TYPES[code]
    registers = m.read(operand)
    if not operand.is_vgpr:
        byte = U32(one) if operand.is_constant and operand.value == 0 else registers[0] & 0xFF
        registers = [byte * 0x0101_0101] * len(registers)
    return Factor(scale_type=type, scale_part=inst.modifiers.get(f"matrix_{matrix}_scale", 0)), registers
