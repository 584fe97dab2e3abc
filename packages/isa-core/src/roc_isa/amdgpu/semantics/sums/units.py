"""Runs a unit's steps: one in each lane for a dot product, and many over a wave for a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from roc_isa.amdgpu.semantics.sums.aligned import AlignedStep
from roc_isa.amdgpu.semantics.sums.step import Step
from roc_isa.amdgpu.semantics.sums.unaligned import ExactStep, PairwiseStep, SaturatingStep
from roc_isa.amdgpu.summation import AlignedSum, ExactSum, PairwiseSum, SaturatingSum, Summation
from roc_isa.semantics import BF16, F32, U16, U32, Contraction, Float, Fold, ballot, fold, rarely, select, shared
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


@shared
def dot_sum(step: Step[Any], a: list[F32], b: list[F32], c: F32) -> F32:
    """Return the result of one step, in each lane."""
    a, b, c = [step.factor(each) for each in a], [step.factor(each) for each in b], step.accumulator(c)
    usual = step.add_ordinary(a + step.notes(a, of_b=False), b + step.notes(b, of_b=True), c)
    return rarely(~step.is_ordinary(a, b, [c]), type(step).add, step, a, b, c, otherwise=usual)


def matrix_sums(
    step: Step[Any], layout: Contraction, a: list[F32], b: list[F32], c: list[F32], indices: Sequence[U32] = ()
) -> list[F32]:
    """Return `a @ b + c`. For a sparse A, `indices` has each element's place among four rows of B.

    The layout then has twice as many steps for B as for A.
    """
    a, b, c = [step.factor(each) for each in a], [step.factor(each) for each in b], list(map(step.accumulator, c))
    is_ordinary, sparse = step.is_ordinary(a, b, c), bool(indices)
    count = min(step.rule.products, len(layout.a_step))
    b_count = count * len(layout.b_step) // len(layout.a_step)
    a = a + step.notes(a, of_b=False) + [index.view(F32) for index in indices]
    b = b if sparse else b + step.notes(b, of_b=True)
    lanes = len(layout.a_index[0])
    a_terms = _terms(layout.a_step[:count], len(a), layout.a_count, lanes)
    b_terms = _terms(layout.b_step[:b_count], len(b), layout.b_count, lanes)

    def traced(function: Any) -> Any:
        return trace_subroutine(function, (step, count, sparse, a[:1] * len(a_terms), b[:1] * len(b_terms), c[0]))[0]

    by_step = replace(
        layout, a_count=len(a), b_count=len(b), a_step=layout.a_step[::count], b_step=layout.b_step[::b_count]
    )
    plan = Fold(by_step, a_terms, b_terms, traced(_any_step), traced(_ordinary_step))
    return fold(plan, ballot(~is_ordinary) == 0, a, b, c)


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
