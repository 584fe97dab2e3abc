"""Matrix products. A wave puts A and B in shared memory, and each thread then sums the results of its own lanes.

They are put in the order that the sums read them in, so that a thread loads 16 bytes at a time.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from roc_isa.semantics.ir import Contraction, Fold, Node, Subroutine
from roc_nvidia.ptx.lanewise import apply_to_each
from roc_nvidia.ptx.stash import ALIGNMENT, Stash
from roc_nvidia.ptx.warp import Warp, struct
from roc_nvidia.records import LDS_OFFSET, WARP
from roc_vm.extending import Var, vector

_QUIET_NAN = {"float": 0x7FC0_0000, "double": 0x7FF8 << 48}
_LOAD_BYTES = 16
_UNROLLED = 1300
"""About how many operations a loop over the results has in its body."""

Step = Callable[[Warp, list[list[Var]]], list[Var]]
"""Given lists that each have the terms of A, those of B and the sum so far, this returns the next sums."""


class _Staged:
    """Where A or B is in a wave's shared memory. It has a *row* for each first element, with the terms of each step."""

    def __init__(
        self, index: Sequence[Sequence[int]], steps: Sequence[int], terms: Sequence[int], size: int, start: int
    ) -> None:
        """`index`, `steps` and `terms` are those of a `Fold`. An element has `size` bytes."""
        self.size, self.terms = size, len(terms)
        self.step_bytes = -(-len(terms) * size // _LOAD_BYTES) * _LOAD_BYTES
        pitch = len(steps) * self.step_bytes | _LOAD_BYTES  # An odd number of loads keeps rows in different banks.
        firsts = sorted({first for each in index for first in each})
        rows = {first: start + number * pitch for number, first in enumerate(firsts)}
        self.rows = [
            [rows[first] for first in each[at : at + WARP]] for each in index for at in range(0, len(each), WARP)
        ]
        """For each of a thread's results, the offset of each thread's row."""
        self.places: dict[int, list[int]] = {}
        """The offsets that each element goes to."""
        for first, row in rows.items():
            for k, step in enumerate(steps):
                for j, term in enumerate(terms):
                    self.places.setdefault(first + step + term, []).append(row + k * self.step_bytes + j * size)
        self.spare = start + len(rows) * pitch
        """Where the elements go that no sum reads."""
        self.end = self.spare + _LOAD_BYTES

    def distances(self, group: int) -> list[int] | None:
        """Return how far the rows of each group of results are from the first group's, if they only differ so."""
        distances = [each[0] - self.rows[0][0] for each in self.rows[::group]]
        for number, offsets in enumerate(self.rows):
            if offsets != [offset + distances[number // group] for offset in self.rows[number % group]]:
                return None
        return distances


class _Plan(NamedTuple):
    a: _Staged
    b: _Staged
    steps: int


@functools.lru_cache(maxsize=64)
def _plan(attr: Contraction | Fold, size: int) -> _Plan:
    if isinstance(attr, Fold):
        layout, terms = attr.layout, (attr.a_terms, attr.b_terms)
        steps = layout.a_step, layout.b_step
    else:
        layout = attr
        count = math.gcd(len(layout.a_step), _LOAD_BYTES // size)
        count = count if _repeats(layout.a_step, count) and _repeats(layout.b_step, count) else 1
        steps = layout.a_step[::count], layout.b_step[::count]
        a_terms, b_terms = (tuple(at - each[0] for at in each[:count]) for each in (layout.a_step, layout.b_step))
        terms = a_terms, b_terms
    a = _Staged(layout.a_index, steps[0], terms[0], size, 0)
    return _Plan(a, _Staged(layout.b_index, steps[1], terms[1], size, a.end), len(steps[0]))


def _repeats(steps: Sequence[int], count: int) -> bool:
    return all(step - steps[at - at % count] == steps[at % count] - steps[0] for at, step in enumerate(steps))


def _plan_of(node: Node) -> _Plan:
    return _plan(node.attr, 8 if node.result_types()[0] == "f64" else 4)


def staging_bytes(nodes: Iterable[Node], lanes: int) -> int:
    """Return the shared memory that each wave needs for the products among some nodes, or in what they call."""
    sizes, callees = [0], set()
    for node in nodes:
        if node.op in ("contract", "fold"):
            sizes.append(_plan_of(node).b.end)
        elif node.op == "call":
            callees.add(node.attr)
    for callee in callees:
        sums = -(-len(callee.results) // 4) * ALIGNMENT * lanes if sums_of(callee) else 0
        sizes += sums, staging_bytes(callee.operations, lanes)
    return max(sizes)


@functools.lru_cache(maxsize=64)
def sums_of(callee: Subroutine) -> slice | None:
    """If a subroutine has a product, return where its last group of parameters is that has a dword for each result."""
    has_product = any(node.op in ("contract", "fold") for node in callee.operations)
    dwords, end, found = ["i32"] * len(callee.results), 0, None
    if not has_product or [result.type for result in callee.results] != dwords:
        return None
    for group in callee.params:
        end += len(group)
        if [param.type for param in group] == dwords:
            found = slice(end - len(group), end)
    return found


def stash_for_sums(warp: Warp) -> Stash:
    """Return where such a subroutine finds those parameters, and leaves its results. A product overwrites it."""
    return Stash(warp, _Memory(warp).start + warp.lane * ALIGNMENT)


class _Memory:
    """A wave's shared memory for matrix operands."""

    def __init__(self, warp: Warp) -> None:
        self._warp = warp
        self.start = warp.shared + LDS_OFFSET + warp.lds_bytes() + warp.wave * warp.field("staging_bytes")
        self._patterns: dict[tuple[int, ...], Var] = {}

    def at(self, offsets: Sequence[int]) -> tuple[Var, int]:
        """Return each thread's address, as a part that many lists of offsets share and a constant."""
        pattern = tuple(offset - offsets[0] for offset in offsets)
        if pattern not in self._patterns:
            self._patterns[pattern] = self.start + self._warp.look_up(pattern, self._warp.lane)
        return self._patterns[pattern], offsets[0]

    def pointer(self, address: Var, offset: int) -> Var:
        first = self._warp.value("ptr addrspace(3)", f"inttoptr {address} to ptr addrspace(3)")
        return self._warp.value(first.type, f"getelementptr i8, {first}, i32 {offset}")

    def put(self, operand: _Staged, values: Sequence[Var]) -> None:
        for number, value in enumerate(values):
            places = [operand.places.get(WARP * number + lane, []) for lane in range(WARP)]
            for copy in range(max(map(len, places))):
                offsets = [each[copy] if copy < len(each) else operand.spare for each in places]
                alignment = math.gcd(_LOAD_BYTES, *offsets)
                self._warp.emit(f"store {value}, {self.pointer(*self.at(offsets))}, align {alignment}")

    def terms(self, operand: _Staged, type: str, address: Var, offset: int) -> list[Var]:
        warp, count, terms = self._warp, _LOAD_BYTES // operand.size, list[Var]()
        for start in range(0, operand.step_bytes, _LOAD_BYTES):
            pointer = self.pointer(address, offset + start)
            loaded = warp.value(vector(count, type), f"load {vector(count, type)}, {pointer}, align {_LOAD_BYTES}")
            terms += [warp.value(type, f"extractelement {loaded}, i32 {index}") for index in range(count)]
        return terms[: operand.terms]


def product(warp: Warp, node: Node, a: list[Var], b: list[Var], sums: list[Var], ordinary: Var | None) -> list[Var]:
    """Return the results of a `contract` or a `fold`. Each list has a thread's lanes of one value after another."""
    plan, memory, types = _plan_of(node), _Memory(warp), [each.type for each in sums]
    _sync(warp)
    memory.put(plan.a, a)
    memory.put(plan.b, b)
    _sync(warp)
    if ordinary is None:
        results = _accumulate(warp, plan, _chain, 2 * plan.a.terms, sums)
        return [each.compare("uno", each, "fcmp").select(_QUIET_NAN[each.type], each) for each in results]
    fold: Fold = node.attr

    def shortcut(warp: Warp, calls: list[list[Var]]) -> list[Var]:
        return [total for (total,) in apply_to_each(warp, fold.shortcut, calls, without_nans=True)]

    def any_step(warp: Warp, calls: list[list[Var]]) -> list[Var]:
        return [total for (total,) in apply_to_each(warp, fold.step, calls)]

    def in_general(warp: Warp, *sums: Var) -> None:
        warp.ret(warp.pack(_accumulate(warp, plan, any_step, _UNROLLED, sums)))

    name = f"fold.{hashlib.sha256(repr(fold).encode()).hexdigest()[:24]}"
    return warp.either(
        warp.any(~ordinary),
        lambda: warp.unpack(warp.outline(name, struct(types), in_general, *sums), types),
        lambda: _accumulate(warp, plan, shortcut, len(fold.shortcut.operations), sums),
    )


def _sync(warp: Warp) -> None:
    warp.intrinsic("void", "nvvm.bar.warp.sync", warp.i32(-1))


def _chain(warp: Warp, calls: list[list[Var]]) -> list[Var]:
    totals, count = [each[-1] for each in calls], len(calls[0]) // 2
    for k in range(count):
        totals = [each[k].intrinsic("fma", each[count + k], total) for each, total in zip(calls, totals, strict=True)]
    return totals


def _accumulate(warp: Warp, plan: _Plan, step: Step, cost: int, sums: Sequence[Var]) -> list[Var]:
    """Return the sums after all steps, each of which has about `cost` operations.

    Each turn of a loop finishes the first few sums, and moves them to the end. So none is indexed, and all can stay in
    registers. Their steps are interleaved, which NVIDIA's assembler doesn't do by itself when registers are short.
    """
    count, operands = len(sums), (plan.a, plan.b)
    groups = [n for n in range(1, count + 1) if count % n == 0 and plan.a.distances(n) and plan.b.distances(n)]
    group = max((n for n in groups if n * cost <= _UNROLLED), default=groups[0])
    memory, cells = _Memory(warp), [warp.variable(each) for each in sums]
    rows = [[memory.at(offsets) for offsets in operand.rows[:group]] for operand in operands]
    with warp.count(count // group) as (turn, _):
        distances = [warp.look_up(operand.distances(group) or (), turn.resize("i32")) for operand in operands]
        with warp.count(plan.steps) as (k, _):
            loaded: dict[tuple[int, str, int], list[Var]] = {}
            calls = []
            for number, cell in enumerate(cells[:group]):
                terms = []
                for side, operand in enumerate(operands):
                    address, offset = rows[side][number]
                    if (key := (side, address.ref, offset)) not in loaded:
                        address += distances[side] + k.resize("i32") * operand.step_bytes
                        loaded[key] = memory.terms(operand, cell.type, address, offset)
                    terms += loaded[key]
                calls.append([*terms, cell.get()])
            for cell, total in zip(cells, step(warp, calls), strict=False):
                cell.set(total)
        values = [cell.get() for cell in cells]
        for cell, value in zip(cells, values[group:] + values[:group], strict=True):
            cell.set(value)
    return [cell.get() for cell in cells]
