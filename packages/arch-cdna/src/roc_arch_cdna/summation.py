"""How the matrix units of CDNA 1 to 3 sum, after the models of MMA-Sim, which were fitted to measurements."""

from __future__ import annotations

from dataclasses import replace

from roc_isa.amdgpu.extending import AlignedSum, Cut, ExactSum, MatrixShape, PairwiseSum, Summation
from roc_isa.extending import Architecture

_CDNA3_HALVES = AlignedSum(
    8,
    cut=Cut.TOWARD_ZERO,
    accumulator_bits=24,
    total_bits=31,
    products_overflow=True,
    underflow_keeps_sign=True,
    factor_nan=0xFFC0_0000,
    invalid_nan=0xFFC0_0000,
)
_CDNA3_BYTES = replace(_CDNA3_HALVES, products=16, groups=2, interleaved=True, negligible=0.5)
_CDNA3 = {
    "xf32": replace(_CDNA3_HALVES, products=4),
    "f16": _CDNA3_HALVES,
    "bf16": _CDNA3_HALVES,
    "fp8fnuz": _CDNA3_BYTES,
    "bf8fnuz": _CDNA3_BYTES,
}


def summation(arch: Architecture, shape: MatrixShape) -> Summation | None:
    """Return how a shape sums. Those of f32 and f64 are chains of FMAs; sparse ones and CDNA 4 have no model."""
    if shape.sparse or arch.has("gfx950-insts"):
        return None
    if arch.has("gfx940-insts"):
        return _CDNA3.get(shape.a.type)
    if shape.a.bits != 16:
        return None
    products = shape.a.count  # As many as a lane holds: 4, or 2 in the older bf16 shapes.
    return PairwiseSum(products) if arch.has("gfx90a-insts") else ExactSum(products)
