"""How a matrix or dot unit adds its products up. Plugins state this, and `semantics/sums` carries it out.

A unit works in *steps*. Each takes some consecutive products and the accumulator, and gives the next accumulator.
A product's *nominal exponent* is the sum of its factors' exponents, where a subnormal has its format's least normal
one. A zero product has none. To *cut* a number to a grid is to make it a multiple of the grid's unit, a power of two.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass


@dataclass(frozen=True)
class Summation:
    """What all kinds of unit state."""

    products: int
    """How many products a step takes, if the instruction has so many."""


@dataclass(frozen=True)
class SaturatingSum(Summation):
    """Integers. Where the instruction clamps, it does so after each step."""


@dataclass(frozen=True)
class ExactSum(Summation):
    """The products and the accumulator are summed exactly, and rounded once to f32."""


@dataclass(frozen=True)
class PairwiseSum(Summation):
    """Plain f32 operations add the products as a balanced tree, and then the accumulator.

    Subnormal operands and -0 are read as +0. A subnormal product or sum becomes a zero of its sign.
    """


class Cut(enum.Enum):
    """How a product is cut to a grid."""

    TOWARD_ZERO = enum.auto()
    DOWN = enum.auto()
    COMPLEMENT = enum.auto()
    """Toward zero, on the accumulator's grid. One whose sign bit isn't the accumulator's then grows by a unit."""


@dataclass(frozen=True, kw_only=True)
class AlignedSum(Summation):
    """The terms are cut to fixed-point grids, and added exactly. The total is rounded to nearest even.

    Each group of products is cut to a grid `product_bits` below its largest nominal exponent, and summed. The
    accumulator is cut down to the coarsest of those grids, or to one `accumulator_bits` below its own exponent if that
    is coarser still. Unless there are `total_bits`, so is each group's sum.

    An f16 result is rounded from the total. A bf16 result is the upper half of the f32 one.
    """

    cut: Cut
    groups: int = 1
    interleaved: bool = False
    """Whether the groups take the products in turn, and not in runs."""

    product_bits: int = 24
    accumulator_bits: int
    total_bits: int | None = None
    """If given, the groups' sums are only cut down to the coarsest of their own grids, and the total is cut down to so
    many bits below its exponent."""

    negligible: float = 0.0
    """A power of two: an accumulator of fewer units counts as zero, if the unit is above the least normal result."""

    flushes: bool = False
    """Whether numbers below f32's normal range are zeros, be they factors, accumulators or results."""

    products_overflow: bool = False
    """Whether a product beyond f32's range is infinite."""

    underflow_keeps_sign: bool = False
    """Whether a negative total may round to -0. A total of zero is always +0."""

    factor_nan: int
    invalid_nan: int
    """The f32 results for a NaN factor and, failing that, for infinity times zero or opposite infinities.

    A 16-bit result has the lowest bits of the payload.
    """

    passes_nan: bool = False
    """Whether an accumulator that is a NaN comes out, made quiet. If not, it gives `invalid_nan`."""
