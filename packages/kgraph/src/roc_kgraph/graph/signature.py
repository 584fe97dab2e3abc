"""A kernel's arguments, and the shapes of those that are tensors."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from roc_kgraph.expressions.datatypes import DataType, index
from roc_kgraph.expressions.expression import Expr, argument, ceil_div, literal

MAX_TENSOR_BYTES = 1 << 31
"""What a buffer resource covers: offsets from here up stand for `out of bounds`."""


@dataclass(frozen=True)
class Argument:
    """A kernel argument: a value, or a pointer to elements."""

    name: str
    dtype: DataType
    pointer: bool = False


@dataclass(frozen=True)
class Size:
    """The length of an axis: a named run-time size times a factor, rounded up, or without a name the factor."""

    name: str | None
    factor: Fraction = Fraction(1)

    def expression(self) -> Expr:
        if self.name is None:
            return literal(int(self.factor), index)
        size: Expr = argument(self.name, index)
        return size if self.factor == 1 else ceil_div(size * self.factor.numerator, self.factor.denominator)

    def __repr__(self) -> str:
        if self.name is None:
            return str(self.factor)
        top, bottom = self.factor.as_integer_ratio()
        return self.name + (f"*{top}" if top > 1 else "") + (f"/{bottom}" if bottom > 1 else "")


@dataclass
class TensorSpec:
    """What a kernel assumes of an array, and what it does to it."""

    name: str
    dtype: DataType
    shape: tuple[Size, ...]
    order: str = "C"
    contiguous: bool = False
    optional: int = 0
    """How many leading axes an array may lack. It is then shared along them."""
    lds: bool = False
    written: bool = False
    scattered: bool = False
    """Whether an element is read by a work-item other than the one that stores the result at its position."""
    tiled: bool = False
    """Whether tensor code reads or writes it. That code keeps its order only among tensors of one shape."""

    def stride_name(self, axis: int) -> str:
        return f"{self.name}.stride{axis}"
