"""What the modifiers of MFMA and SMFMAC instructions mean."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from roc_isa.amdgpu.extending import SPARE, MatrixShape, Subnormals
from roc_isa.amdgpu.semantics.extending import (
    Factor,
    FloatMode,
    Product,
    Wave,
    matrix_definitions,
    multiply,
    read_operands,
)
from roc_isa.extending import F32, U32, Architecture, Definitions, Unsupported, per_lane, permute

if TYPE_CHECKING:
    from roc_isa.extending import Instruction

# For each value of blgp, the group of 16 lanes that each group takes B from.
_B_GROUPS = ((0, 1, 2, 3), (0, 1, 0, 1), (2, 3, 2, 3), (1, 2, 3, 0), (0,) * 4, (1,) * 4, (2,) * 4, (3,) * 4)


def mfma_definitions(arch: Architecture) -> Definitions:
    """Return the table of a processor's matrix instructions."""
    table = matrix_definitions(arch, _execute)
    table.exclude("prefix", "v_mfma_ld_scale_b32")  # Where it belongs, it is the first half of a scaled instruction.
    return table


def _execute(m: Wave, inst: Instruction, shape: MatrixShape) -> list[U32]:
    """Return the registers of an instruction's result."""
    mode = FloatMode(m)
    by_mode = shape.subnormals is Subnormals.BY_MODE and mode.flushes_inputs(F32)
    flush = by_mode or shape.subnormals is Subnormals.FLUSH
    product = Product(
        shape, saturate=shape.saturable and mode.saturates_halves, flush_factors=flush, fast=m.fast_matrix
    )
    a, b, c = read_operands(m, inst, shape)
    cbsz, abid, blgp = (inst.modifiers.get(name, 0) for name in ("cbsz", "abid", "blgp"))
    if shape.indices:
        index_set = 0 if cbsz & 3 else abid % (1 << shape.indices.elements.count(SPARE))
        return multiply(replace(product, index_set=index_set), a, b, c, m.read(inst.operands["index"]))
    if shape.a_scale:
        (a_factor, a_scale), (b_factor, b_scale) = _scale(m, inst, 0), _scale(m, inst, 1)
        return multiply(replace(product, a=a_factor, b=b_factor), a, b, c, [a_scale], [b_scale])
    if shape.d.type == "f64":
        a, b, c = (_negated_doubles(matrix) if blgp >> bit & 1 else matrix for bit, matrix in enumerate((a, b, c)))
    elif not shape.modifiers:
        if cbsz:
            a = _broadcast_blocks(a, shape, cbsz, abid)
        if blgp:
            b = _from_lanes(b, lambda lane: 16 * _B_GROUPS[blgp][lane // 16] + lane % 16)
    return multiply(product, a, b, c)


def _broadcast_blocks(a: list[U32], shape: MatrixShape, cbsz: int, abid: int) -> list[U32]:
    """Give each group of 2**cbsz blocks the A of its member number `abid`."""
    if 1 << cbsz > shape.blocks or abid >> cbsz:
        raise Unsupported(f"cbsz:{cbsz} abid:{abid} is undefined for a product of {shape.blocks} blocks")
    group = shape.m << cbsz
    return _from_lanes(a, lambda lane: lane - lane % group + abid * shape.m + lane % shape.m)


def _from_lanes(registers: list[U32], source: Callable[[int], int]) -> list[U32]:
    return [permute(register, per_lane(U32, source)) for register in registers]


def _negated_doubles(registers: list[U32]) -> list[U32]:
    return [register ^ index % 2 << 31 for index, register in enumerate(registers)]


def _scale(m: Wave, inst: Instruction, side: int) -> tuple[Factor, U32]:
    """Return which byte holds a factor's scales, and their register. Of a constant, the float's exponent counts."""
    operand = inst.operands[f"scale_src{side}"]
    if operand.is_constant:
        return Factor(), U32(operand.value >> 23)
    low, high = (inst.modifiers.get(name, 0) >> side & 1 for name in ("op_sel", "op_sel_hi"))
    return Factor(scale_part=2 * high + low), m.read(operand)[0]
