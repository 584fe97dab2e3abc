"""What the modifiers of WMMA and SWMMAC instructions mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roc_isa.amdgpu.extending import SPARE, Layout, MatrixShape
from roc_isa.amdgpu.semantics.extending import (
    FLOAT_TYPES,
    Factor,
    FloatMode,
    Product,
    Wave,
    matrix_definitions,
    multiply,
    read_operands,
)
from roc_isa.extending import U32, Architecture, Definitions, Unsupported

if TYPE_CHECKING:
    from roc_isa.extending import Instruction

_NEG_LO, _NEG_HI = 61, 8  # Where these fields start in an instruction.


def wmma_definitions(arch: Architecture) -> Definitions:
    """Return the table of a processor's matrix instructions."""
    return matrix_definitions(arch, execute_wmma)


def execute_wmma(m: Wave, inst: Instruction, shape: MatrixShape) -> list[U32]:
    """Return the registers of an instruction's result."""
    product, a, b, c = prepare(m, inst, shape)
    if shape.indices:
        if product.index_set >> shape.indices.elements.count(SPARE):
            raise Unsupported(f"{inst.mnemonic} has no set of indices numbered {product.index_set}")
        return multiply(product, a, b, c, m.read(inst.operands["index"]))
    if SPARE not in shape.d.elements:
        return multiply(product, a, b, c)
    shift = 16 * (inst.modifiers.get("op_sel", 0) >> 2 & 1)
    halves = multiply(product, a, b, [register >> shift for register in c])
    kept = (register & 0xFFFF_0000 >> shift for register in m.read(inst.operands["vdst"]))
    return [half << shift | other for half, other in zip(halves, kept, strict=True)]


def prepare(m: Wave, inst: Instruction, shape: MatrixShape) -> tuple[Product, list[U32], list[U32], list[U32]]:
    """Return an instruction's settings, and A, B and C with their signs as its modifiers make them."""
    a, b, c = read_operands(m, inst, shape)
    low, high, clamp, index_set = (inst.modifiers.get(name, 0) for name in ("neg_lo", "neg_hi", "clamp", "index_key"))
    saturate = shape.saturable and FloatMode(m).saturates_halves
    if shape.d.type == "i32":
        if high or low & 0b100:
            raise Unsupported(f"no manual says what {'neg_hi' if high else 'neg_lo for C'} does to {inst.mnemonic}")
        signs = Factor(signed=bool(low & 1)), Factor(signed=bool(low & 2))
        return Product(shape, *signs, index_set, saturate or bool(clamp)), a, b, c
    a = _negated(a, shape.a, low & 1, high & 1)
    is_measured = shape.summation is not None
    if shape.sparse and is_measured:  # B's signs go by the column of A that each element meets.
        a = _negated(a, shape.a, low >> 1 & 1, high >> 1 & 1)
        word = int.from_bytes(inst.data[:8], "little")  # The assembly has no way to write C's signs, but they work.
        low, high = word >> _NEG_LO & 7, word >> _NEG_HI & 7
    else:
        b = _negated(b, shape.b, low >> 1 & 1, high >> 1 & 1)
    signs_of_c = 0x8000_8000 if shape.c.bits == 16 else 0x8000_0000
    if shape.a.bits == 16 if is_measured else not shape.sparse:  # With 8-bit factors, RDNA 4 leaves C as it is.
        c = [register & ~(signs_of_c * (high >> 2 & 1)) ^ signs_of_c * (low >> 2 & 1) for register in c]
    return Product(shape, index_set=index_set, saturate=saturate, fast=m.fast_matrix), a, b, c


def _negated(registers: list[U32], layout: Layout, low: int, high: int) -> list[U32]:
    if (low or high) and layout.type not in FLOAT_TYPES:
        raise Unsupported(f"a matrix of {layout.type} can't be negated")
    signs = low << 15 | high << 31 if layout.bits == 16 else low << 31
    return [register ^ signs for register in registers]
