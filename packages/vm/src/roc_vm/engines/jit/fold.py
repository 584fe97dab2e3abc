"""A matrix product whose sums are a subroutine's steps, as loops over host vectors of the result."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from roc_isa.semantics.ir import Fold, Subroutine
from roc_vm.engines.jit.contract import fetch, tiles_of
from roc_vm.engines.jit.lower import lower_subroutines
from roc_vm.native.builder import Builder, Var, vector

_SIZE = 4
_FEW_TERMS = 8
"""A step with no more terms of A leaves registers for four tiles at once."""


class _Operand(NamedTuple):
    """A or B."""

    pointer: Var
    steps: tuple[int, ...]
    terms: tuple[int, ...]

    def load(self, offset: Var, pattern: tuple[int, ...]) -> list[Var]:
        """Return a step's terms for one tile, given where its first lies and how its lanes are spread from there."""
        start = self.pointer + offset
        return [fetch(start + term * _SIZE, "float", _SIZE, pattern) for term in self.terms]


class _Nest(NamedTuple):
    """What the tiles that one nest of loops serves have in common."""

    held_pattern: tuple[int, ...]
    moving_pattern: tuple[int, ...]
    row_length: int


def emit_fold(builder: Builder, fold: Fold, lanes: int, ordinary: Var, *, a: Var, b: Var, c: Var, result: Var) -> None:
    """Write the operation `fold`, given pointers to its lists and to room for its results."""
    layout = fold.layout
    operands = _Operand(a, layout.a_step, fold.a_terms), _Operand(b, layout.b_step, fold.b_terms)
    with builder.when(ordinary):
        together = 4 if len(fold.a_terms) <= _FEW_TERMS else 2
        _write_steps(fold, fold.shortcut, lanes, operands, c, result, together)
    with builder.when(~ordinary, rare=True):
        _write_steps(fold, fold.step, lanes, operands, c, result, together=1)


def _write_steps(
    fold: Fold, step: Subroutine, lanes: int, operands: tuple[_Operand, _Operand], c: Var, result: Var, together: int
) -> None:
    """Write the loops. Up to `together` tiles have their operations interleaved, since a step is one long chain.

    A *row* is the tiles that share their terms of one operand, which is *held* in registers while the other *moves*.
    """
    builder, tiles = c.builder, tiles_of(c.builder.host, fold.layout, _SIZE, lanes)
    type, holds_b = vector(len(tiles[0].a), "float"), len(set(tiles[0].a)) <= len(set(tiles[0].b))
    held, moving = operands[::-1] if holds_b else operands
    rows = defaultdict(list)
    for tile in tiles:
        shared, own = (tile.b, tile.a) if holds_b else (tile.a, tile.b)
        rows[shared, _from_zero(own)].append((min(own) * _SIZE, tile.position))
    nests = defaultdict(list)
    for (shared, pattern), row in rows.items():
        nests[_Nest(_from_zero(shared), pattern, len(row))].append((min(shared) * _SIZE, row))
    for nest, members in nests.items():
        # For each step and row: where the held terms are, and for each tile, its moving terms and its accumulator.
        table = [
            offset
            for held_step, moving_step in zip(held.steps, moving.steps, strict=True)
            for start, row in members
            for offset in (start + held_step * _SIZE, *(x for at, to in row for x in (at + moving_step * _SIZE, to)))
        ]
        entry_bytes, count = 4 + 8 * nest.row_length, math.gcd(together, nest.row_length)
        with builder.count(4 * len(table), entry_bytes) as (done, _):
            entry = builder.table("i32", table) + done
            source = (done < entry_bytes * len(members)).select(c, result)
            kept = held.load(entry.load("i32"), nest.held_pattern)
            with builder.count(8 * nest.row_length, 8 * count) as (along, _):
                pairs = [entry + along + (4 + 8 * number) for number in range(count)]
                positions = [(pair + 4).load("i32") for pair in pairs]
                calls = []
                for pair, position in zip(pairs, positions, strict=True):
                    loaded = moving.load(pair.load("i32"), nest.moving_pattern)
                    calls.append([*(loaded + kept if holds_b else kept + loaded), (source + position).load(type)])
                for position, total in zip(
                    positions, lower_subroutines(step, calls, step is not fold.step), strict=True
                ):
                    (result + position).store(total)


def _from_zero(indices: tuple[int, ...]) -> tuple[int, ...]:
    lowest = min(indices)
    return tuple(index - lowest for index in indices)
