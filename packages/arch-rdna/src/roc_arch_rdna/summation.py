"""How the dot and matrix units of RDNA 3 and 4 sum, as measured on gfx1100 and gfx1201."""

from __future__ import annotations

from dataclasses import replace

from roc_isa.amdgpu.extending import AlignedSum, Cut

_RDNA4_PAIR = AlignedSum(
    2,
    cut=Cut.DOWN,
    accumulator_bits=26,
    negligible=1.0,
    factor_nan=0xFFC0_0A3D,
    invalid_nan=0xFFC0_0000,
    passes_nan=True,
)

RDNA3_DOTS = {16: replace(_RDNA4_PAIR, cut=Cut.COMPLEMENT, negligible=0.0, flushes=True)}
RDNA4_DOTS = {16: _RDNA4_PAIR, 8: replace(_RDNA4_PAIR, products=4, invalid_nan=_RDNA4_PAIR.factor_nan)}
"""The sums of a dot product, by the width of its factors."""
