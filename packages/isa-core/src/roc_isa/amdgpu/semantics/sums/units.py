"""Runs a unit's steps: one in each lane for a dot product, and many over a wave for a matrix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from roc_isa.amdgpu.semantics.sums.aligned import AlignedStep
from roc_isa.amdgpu.semantics.sums.step import Step
from roc_isa.amdgpu.semantics.sums.unaligned import ExactStep, PairwiseStep, SaturatingStep
from roc_isa.amdgpu.summation import AlignedSum, ExactSum, PairwiseSum, SaturatingSum, Summation
from roc_isa.semantics import BF16, F32, U16, U32, Bool, Contraction, Float, Fold, ballot, fold, rarely, select, shared
from roc_isa.semantics.functions import trace_subroutine

_STEPS: dict[type[Summation], type[Step[Any]]] = {
    AlignedSum: AlignedStep,
    ExactSum: ExactStep,
    PairwiseSum: PairwiseStep,
    SaturatingSum: SaturatingStep,
}


def step_of(rule: Summation, a_type: str, b_type: str, result_type: str, saturate: bool = False) -> Step[Any]:
    """Return the step that carries out a rule."""
    return _STEPS[type(rule)](rule, a_type, b_type, result_type, saturate)


def exactly(total: F32, type: type[Float]) -> Float:
    """Return a step's result in the type that it was rounded for."""
    return (total.view(U32) >> 16).to(U16).view(BF16) if type is BF16 else total.to(type)


class _Factors(NamedTuple):
    """A's or B's factors, as a step reads them."""

    values: list[F32]
    are_ordinary: Bool
    notes: list[F32]

    @classmethod
    def read(cls, step: Step[Any], factors: Iterable[F32], *, of_b: bool) -> _Factors:
        values = [step.factor(each) for each in factors]
        return cls(values, step.are_ordinary_factors(values, of_b=of_b), step.notes(values, of_b=of_b))


@shared
def dot_sum(step: Step[Any], a: list[F32], b: list[F32], c: F32) -> F32:
    """Return the result of one step, in each lane."""
    left, right, c = _Factors.read(step, a, of_b=False), _Factors.read(step, b, of_b=True), step.accumulator(c)
    is_ordinary = left.are_ordinary & right.are_ordinary & step.are_ordinary_accumulators([c])
    usual = step.add_ordinary(left.values + left.notes, right.values + right.notes, c)
    return rarely(~is_ordinary, type(step).add, step, left.values, right.values, c, otherwise=usual)


def matrix_sums(
    step: Step[Any], layout: Contraction, a: Iterable[F32], b: Iterable[F32], c: Iterable[F32], indices: list[U32]
) -> list[F32]:
    """Return `a @ b + c`. A sparse A has `indices`: each element's place among four rows of B.

    The layout then has twice as many steps for B as for A. Each operand is done with before the next is read, so
    generators keep few values in the host's registers.
    """
    left, right, sparse = _Factors.read(step, a, of_b=False), _Factors.read(step, b, of_b=True), bool(indices)
    start = [step.accumulator(each) for each in c]
    is_ordinary = left.are_ordinary & right.are_ordinary & step.are_ordinary_accumulators(start)
    of_a = left.values + left.notes + [index.view(F32) for index in indices]
    of_b = right.values if sparse else right.values + right.notes
    count, lanes = min(step.rule.products, len(layout.a_step)), len(layout.a_index[0])
    b_count = 2 * count if sparse else count
    a_terms = _terms(layout.a_step[:count], len(of_a), layout.a_count, lanes)
    b_terms = _terms(layout.b_step[:b_count], len(of_b), layout.b_count, lanes)
    arguments = step, count, sparse, [F32(0.0)] * len(a_terms), [F32(0.0)] * len(b_terms), F32(0.0)
    general, shortcut = (trace_subroutine(function, arguments)[0] for function in (_any_step, _ordinary_step))
    by_step = replace(
        layout, a_count=len(of_a), b_count=len(of_b), a_step=layout.a_step[::count], b_step=layout.b_step[::b_count]
    )
    return fold(Fold(by_step, a_terms, b_terms, general, shortcut), ballot(~is_ordinary) == 0, of_a, of_b, start)


def _terms(offsets: Sequence[int], values: int, factors: int, lanes: int) -> tuple[int, ...]:
    """Return where a step's factors are, and then what else the operand has for each: its notes and its index."""
    return tuple(first * lanes + offset for first in range(0, values, factors) for offset in offsets)


def _any_step(step: Step[Any], count: int, sparse: bool, a: list[F32], b: list[F32], c: F32) -> F32:
    return step.add(a[:count], _picked(b, a[-count:]) if sparse else b[:count], c)


def _ordinary_step(step: Step[Any], count: int, sparse: bool, a: list[F32], b: list[F32], c: F32) -> F32:
    if sparse:
        a, b = a[:-count], _picked(b, a[-count:])
        b += step.notes(b, of_b=True)
    return step.add_ordinary(a, b, c)


def _picked(b: list[F32], indices: list[F32]) -> list[F32]:
    """Return the factor of B that each kept element of A meets. Two of those share four rows."""
    picked = []
    for k, index in enumerate(indices):
        first, second, third, fourth = b[k // 2 * 4 :][:4]
        is_odd, is_upper = index.view(U32).bit(0), index.view(U32).bit(1)
        picked.append(select(is_upper, select(is_odd, fourth, third), select(is_odd, second, first)))
    return picked
