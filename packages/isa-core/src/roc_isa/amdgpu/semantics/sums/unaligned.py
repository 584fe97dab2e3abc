"""The steps of units that need no grid: exact, pairwise and integer sums."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from roc_isa.amdgpu.semantics.sums.step import Step, in_pairs, least_exponent
from roc_isa.amdgpu.summation import ExactSum, PairwiseSum, SaturatingSum
from roc_isa.semantics import F32, F64, I32, U32, Bool, fma, maximum, minimum, rarely, select
from roc_isa.semantics.values import add_to_odd

INTEGER_ANCHOR = 1.5 * 2**23
"""Sums of integer products stay within 2**22 of zero. Added to this, they are exact, and are the float's low bits."""


class ExactStep(Step[ExactSum]):
    """Sums in f64, and keeps what each addition loses."""

    def add(self, a: Sequence[F32], b: Sequence[F32], c: F32) -> F32:
        terms = [c.to(F64), *(x.to(F64) * y.to(F64) for x, y in zip(a, b, strict=True))]
        parts: list[F64] = []  # They rise in size and have no digits in common, and their sum is that of the terms.
        for carried in terms:
            for index, part in enumerate(parts):
                total = carried + part
                share = total - carried
                carried, parts[index] = total, (carried - (total - share)) + (part - share)
            parts.append(carried)
        plain = in_pairs(operator.add, terms)
        exact = functools.reduce(add_to_odd, parts) + 0.0
        return _with_plain_nan(select(abs(plain) < math.inf, exact, plain).to(F32))

    def add_ordinary(self, a: Sequence[F32], b: Sequence[F32], c: F32) -> F32:
        """Up to eight f32 terms whose exponents are within 26 of each other have an exact sum in f64."""
        terms = [c, *(x * y for x, y in zip(a, b, strict=True))]
        magnitudes = [abs(term).view(U32) for term in terms]
        least = in_pairs(minimum, [each - 1 for each in magnitudes])  # Taking 1 away makes zero the largest.
        is_wide = (in_pairs(maximum, magnitudes) - least).view(I32) > 25 << 23
        total = in_pairs(operator.add, [term.to(F64) for term in terms]).to(F32) + 0.0
        return rarely(is_wide | Bool(len(terms) > 8), ExactStep.add, self, list(a), list(b), c, otherwise=total)


class PairwiseStep(Step[PairwiseSum]):
    """Sums in f32."""

    def factor(self, value: F32) -> F32:
        return select(abs(value) < 2.0 ** least_exponent(self.a_type), 0.0, value)

    def accumulator(self, value: F32) -> F32:
        return select(abs(value) < 2.0 ** least_exponent("f32"), 0.0, value)

    def add(self, a: Sequence[F32], b: Sequence[F32], c: F32) -> F32:
        products = [(x * y).flushed() for x, y in zip(a, b, strict=True)]
        return _with_plain_nan((c + in_pairs(lambda x, y: (x + y).flushed(), products)).flushed())

    def add_ordinary(self, a: Sequence[F32], b: Sequence[F32], c: F32) -> F32:
        """The products are exact, so an FMA rounds as the addition alone does."""
        return c + in_pairs(operator.add, [fma(a[k], b[k], a[k + 1] * b[k + 1]) for k in range(0, len(a), 2)])


class SaturatingStep(Step[SaturatingSum]):
    """The factors are whole numbers, and the accumulator holds the bits of an I32."""

    def add(self, a: Sequence[F32], b: Sequence[F32], c: F32) -> F32:
        return add_anchored(_anchored_sum(a, b), c.view(U32), saturate=True).view(F32)

    def add_ordinary(self, a: Sequence[F32], b: Sequence[F32], c: F32) -> F32:
        return add_anchored(_anchored_sum(a, b), c.view(U32), saturate=False).view(F32)

    def are_ordinary_factors(self, factors: Sequence[F32], *, of_b: bool) -> Bool:
        return Bool(True)

    def are_ordinary_accumulators(self, c: Sequence[F32]) -> Bool:
        """An accumulator is ordinary if no sum of products takes it to a limit."""
        return functools.reduce(maximum, [abs(each.view(I32)).view(U32) for each in c]) < I32.max - 2**22


def add_anchored(anchored: F32, old: U32, saturate: bool) -> U32:
    """Add a sum that started from `INTEGER_ANCHOR` to a signed integer."""
    increase = anchored.view(U32) - F32(INTEGER_ANCHOR).view(U32)
    total = old + increase
    if not saturate:
        return total
    return select(((old ^ total) & (increase ^ total)).to(I32) < 0, (old >> 31) + I32.max, total)


def _anchored_sum(a: Sequence[F32], b: Sequence[F32]) -> F32:
    total = F32(INTEGER_ANCHOR)
    for x, y in zip(a, b, strict=True):
        total = fma(x, y, total)
    return total


def _with_plain_nan(value: F32) -> F32:
    """Which NaN these units give has not been measured. It is the one that a chain of FMAs gives."""
    return select(value.is_nan, math.nan, value)
