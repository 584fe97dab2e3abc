"""What all kinds of step share."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from roc_isa.amdgpu.semantics.small_floats import FORMATS
from roc_isa.amdgpu.summation import Summation
from roc_isa.semantics import F16, F32, U32, Bool, maximum, minimum

Rule = TypeVar("Rule", bound=Summation)
T = TypeVar("T")

_FACTOR_RANGE, _ACCUMULATOR_RANGE = 36, 96
"""Ordinary numbers are zero, or have an exponent within so much of 0. Sums of their products stay ordinary."""


@dataclass(frozen=True)
class Step(abc.ABC, Generic[Rule]):
    """A unit's step for one instruction's types. Whatever those are, factors and accumulators are held in an F32."""

    rule: Rule
    a_type: str
    b_type: str
    result_type: str
    saturate: bool = False
    """Whether a finite total that overflows becomes the largest finite result."""

    @abc.abstractmethod
    def add(self, a: Sequence[F32], b: Sequence[F32], c: F32) -> F32:
        """Return the accumulator after the step."""

    @abc.abstractmethod
    def add_ordinary(self, a: Sequence[F32], b: Sequence[F32], c: F32) -> F32:
        """Return the same, for ordinary operands. After the factors, `a` and `b` have their `notes`."""

    def factor(self, value: F32) -> F32:
        """Return a factor as the unit reads it."""
        return value

    def accumulator(self, value: F32) -> F32:
        """Return the first accumulator as the unit reads it."""
        return value

    def notes(self, factors: Sequence[F32], *, of_b: bool) -> list[F32]:
        """Return what `add_ordinary` needs to know of each factor, if anything. A matrix works that out only once."""
        return []

    def are_ordinary_factors(self, factors: Sequence[F32], *, of_b: bool) -> Bool:
        """Tell whether `add_ordinary` may be given these factors."""
        may_be_tiny = least_exponent(self.b_type if of_b else self.a_type) < -_FACTOR_RANGE
        return _within(factors, _FACTOR_RANGE, may_be_tiny)

    def are_ordinary_accumulators(self, c: Sequence[F32]) -> Bool:
        """Tell whether it may be given these first accumulators, and so those that its steps make of them."""
        return _within(c, _ACCUMULATOR_RANGE)


def least_exponent(type: str) -> int:
    """Return the exponent of the least normal number of an element type."""
    return 1 - (FORMATS[type].bias if type in FORMATS else F16.bias if type == "f16" else F32.bias)


def in_pairs(combine: Callable[[T, T], T], values: Sequence[T]) -> T:
    """Combine values as a balanced tree."""
    half = len(values) // 2
    return combine(in_pairs(combine, values[:half]), in_pairs(combine, values[half:])) if half else values[0]


def _within(values: Sequence[F32], limit: int, may_be_tiny: bool = True) -> Bool:
    magnitudes = [value.view(U32) & (~F32.sign_mask if may_be_tiny else F32.exponent_mask) for value in values]
    within = functools.reduce(maximum, magnitudes) < F32.bias + limit << 23
    if may_be_tiny:  # Taking 1 away makes zero the largest.
        within &= functools.reduce(minimum, [each - 1 for each in magnitudes]) >= (F32.bias - limit << 23) - 1
    return within
