"""Orders a trace into loops over chunks of lanes, and the whole-wave operations between them.

Within a loop, values stay in the host's vector registers. A whole-wave operation (a memory access, a move across
lanes, a subroutine) takes its varying operands from memory and leaves its results there, so it runs after the loop
that computes them. Each such operation runs as early as it can, which gathers them into few groups, and each
lane-wise one as late as it can, which keeps few values waiting in memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roc_isa.semantics.ir import BITS, File, Node, in_order
from roc_isa.semantics.machine import UNLIMITED

ACCESSES = frozenset(("load", "store", "atomic"))
EFFECTS = ACCESSES | {"load_scalar", "probe", "fence", "fault", "get_indexed", "put_indexed"}
WHOLE_WAVE = EFFECTS | {"read_lane", "shuffle", "permute", "push", "contract", "call"}
_BATCH_SPAN = 1 << 16
_REMADE = frozenset(("lane_bit", "bitcast"))  # Cheaper to compute again than to keep.


class Place(NamedTuple):
    """Where a value for each lane is in memory: so many bytes into an area."""

    area: object
    """`File.VECTOR`, the number of a subroutine's parameter, a node of constants, or a `Temporary`."""

    offset: int = 0


@dataclass(eq=False)
class Temporary:
    """Memory that is needed from one step to another."""

    size: int
    first: int = 0
    last: int = 0
    offset: int = 0


@dataclass(eq=False)
class Loop:
    """One pass over the lanes."""

    nodes: list[Node] = field(default_factory=list)
    """The varying values that it computes or reads, in order."""

    stores: list[tuple[Node, Place]] = field(default_factory=list)
    ballots: list[Node] = field(default_factory=list)


def lane_bytes(node: Node) -> int:
    """Return how much memory one lane of a value takes."""
    return max(BITS[node.type] // 8, 1)


def memory_operands(node: Node) -> list[Sequence[Node]]:
    """Return the lists of values that a whole-wave operation wants side by side in memory. An empty one is unused."""
    args = node.args
    if node.op in ACCESSES:
        no_limit = args[5].op == "const" and args[5].attr == UNLIMITED
        return [args[1:2], args[2:3] if args[2].varying else (), () if no_limit else args[5:6], args[6:]]
    if node.op == "call":
        return _cut(args, [len(group) for group in node.attr.params])
    if node.op == "contract":
        return _cut(args, [node.attr.a_count, node.attr.b_count, len(node.attr.a_index)])
    if node.op == "probe":
        return _cut(args, node.attr.lists)
    if node.op in ("permute", "push"):
        return [args[:1], args[1:2]]
    if node.op == "put_indexed":
        return [args[1:]] if node.attr is File.VECTOR else []
    return [args[:1]] if node.op in ("read_lane", "shuffle") else []


def _cut(args: Sequence[Node], sizes: Sequence[int]) -> list[Sequence[Node]]:
    return [args[sum(sizes[:index]) :][:size] for index, size in enumerate(sizes)]


def split_base(access: Node) -> tuple[Node | None, int]:
    """Return an access's base as a value and a signed constant."""
    base = access.args[0]
    root, constant = base.args if base.op == "add" else (None, base)
    return (root, (constant.attr ^ 1 << 63) - (1 << 63)) if constant.op == "const" else (base, 0)


def _result_bytes(node: Node) -> int:
    """Return the size of one lane of all the results of a whole-wave operation."""
    if node.op in ACCESSES:
        return 0 if node.op == "store" else max(node.attr.size, 4)
    if node.op == "call":
        return sum(map(lane_bytes, node.attr.results))
    if node.op == "contract":
        return len(node.attr.a_index) * lane_bytes(node.args[0])
    return lane_bytes(node) if node.varying else 0


class Schedule:
    """The steps that compute some roots and write some outputs, and where every value is between them."""

    def __init__(self, roots: Sequence[Node], outputs: Mapping[Place, Node], lanes: int) -> None:
        self.lanes = lanes
        self.homes: dict[Node, Place] = {}
        """Where a varying value can be read, in any loop after the one that computes it."""
        self.operands: dict[Node, list[Place | None]] = {}
        self._computed_in: dict[Node, Loop] = {}
        self.batches: dict[Node, list[Node]] = {}
        """For each load among the steps, the loads that it stands for."""
        self._open_batches: dict[tuple[object, ...], Node] = {}
        self._loops: defaultdict[int, Loop] = defaultdict(Loop)
        self._operations: defaultdict[int, list[Node]] = defaultdict(list)
        self._ready: dict[Node, int] = {}
        self._wanted: defaultdict[Node, set[int]] = defaultdict(set)
        self._copies: dict[tuple[Node, ...], Place] = {}

        self.nodes = nodes = in_order([*roots, *outputs.values()])
        self._find_stages(nodes)
        last = max([0, *self._loops, *[self._ready[node] for node in outputs.values()]])
        if any(node.op in ("get_indexed", "put_indexed") for node in nodes):
            last = max(last, max(self._operations) + 1)
        self._copy_what_outputs_overwrite(last, outputs)
        for place, node in outputs.items():
            self._store(node, place, last)
        self._place_lane_wise(nodes)
        self.steps: list[Loop | Node] = []
        for stage in range(-1, max([last, *self._operations]) + 1):
            self.steps += [self._loops[stage]] if stage in self._loops else []
            self.steps += self._operations[stage]
        self.temporary_bytes = self._share_temporaries()

    def computes(self, loop: Loop, node: Node) -> bool:
        """Tell whether a loop computes one of its values, rather than reading it from memory."""
        return node not in self.homes or self._computed_in.get(node) is loop

    def _find_stages(self, nodes: list[Node]) -> None:
        """Stage `s` is a loop and then some operations. A value is *ready* for the first loop that can use it."""
        ready, last_effect = self._ready, -1
        for node in nodes:
            stage = max([ready[arg] for arg in node.args], default=0)
            if node.op == "load" and (leader := self._join_batch(node)):
                stage = ready[leader]
            elif node.op in WHOLE_WAVE:
                if node.op in ("store", "atomic", "fence"):
                    self._open_batches.clear()
                lists = memory_operands(node)
                in_place = [self._in_place(values) for values in lists]
                waits = [
                    ready[value] for values, place in zip(lists, in_place, strict=True) if not place for value in values
                ]
                stage = max([stage - 1, *waits, last_effect if node.op in EFFECTS else -1])
                last_effect = stage if node.op in EFFECTS else last_effect
                self._operations[stage].append(node)
                self.operands[node] = [
                    place or self._copy(values, stage) for values, place in zip(lists, in_place, strict=True)
                ]
                if size := _result_bytes(node):
                    self.homes[node] = Place(Temporary(size * self.lanes))
                stage += 1
            elif node.op == "ballot":
                self._loops[stage].ballots.append(node)
                self._wanted[node.args[0]].add(stage)
                stage += 1
            elif node.varying and (home := self._own_home(node)):
                self.homes[node] = home
            ready[node] = stage

    def _join_batch(self, load: Node) -> Node | None:
        """Have an earlier load do this one too, if their addresses differ by a constant. Return that one."""
        root, distance = split_base(load)
        key = load.attr.space, load.attr.size, root, distance % 4, distance // _BATCH_SPAN, *load.args[1:]
        leader = self._open_batches.get(key)
        if leader is None:
            self._open_batches[key], self.batches[load] = load, [load]
            return None
        results = self.homes[leader].area
        assert isinstance(results, Temporary)
        self.homes[load] = Place(results, results.size)
        results.size += _result_bytes(load) * self.lanes
        self.batches[leader].append(load)
        return leader

    def _own_home(self, node: Node) -> Place | None:
        stride = self.lanes * lane_bytes(node)
        match node.op:
            case "get":
                return Place(File.VECTOR, node.attr[1] * stride)
            case "param":
                return Place(str(node.attr[0]), node.attr[1] * stride)
            case "lanes":
                return Place(node)
            case "result":
                area, offset = self.homes[node.args[0]]
                return Place(area, offset + node.attr * stride)
            case "bitcast":
                return self.homes.get(node.args[0])
        return None

    def _in_place(self, values: Sequence[Node]) -> Place | None:
        first = self.homes.get(values[0]) if values else None
        if first is None:
            return None
        stride = self.lanes * lane_bytes(values[0])
        side_by_side = all(
            self.homes.get(value) == (first.area, first.offset + index * stride) for index, value in enumerate(values)
        )
        return first if side_by_side else None

    def _copy(self, values: Sequence[Node], stage: int) -> Place | None:
        """Have a loop put values side by side. The first operation to want them is not always the earliest."""
        if not values:
            return None
        key = tuple(values)
        if key not in self._copies or self._copies[key].area.first > stage:  # type: ignore[attr-defined]
            stride = self.lanes * lane_bytes(values[0])
            stage = max([self._ready[value] for value in values] + [loop for loop in self._loops if loop <= stage])
            self._copies[key] = Place(Temporary(stride * len(values), first=stage))
            for index, value in enumerate(values):
                self._store(value, Place(self._copies[key].area, index * stride), stage)
        return self._copies[key]

    def _store(self, node: Node, place: Place, stage: int) -> None:
        self._loops[stage].stores.append((node, place))
        self._wanted[node].add(stage)

    def _copy_what_outputs_overwrite(self, last: int, outputs: Mapping[Place, Node]) -> None:
        for stage, operations in self._operations.items():
            for node in operations if stage >= last else ():
                for index, values in enumerate(memory_operands(node)):
                    if any(self.homes.get(value) in outputs for value in values) and self._in_place(values):
                        self.operands[node][index] = self._copy(values, last)

    def _place_lane_wise(self, nodes: list[Node]) -> None:
        copies = {
            node: (place, stage)
            for stage in sorted(self._loops, reverse=True)
            for node, place in self._loops[stage].stores
            if isinstance(place.area, Temporary)
        }
        for node in reversed(nodes):
            stages = self._wanted.get(node)
            if not stages or not node.varying:
                continue
            for stage in stages:
                self._loops[stage].nodes.append(node)
            if node in self.homes:
                continue
            if node.op not in _REMADE:
                first = min(stages)
                self._computed_in[node] = self._loops[first]
                if len(stages) > 1:
                    place, copied_in = copies.get(node, (None, None))
                    if place is None or copied_in != first:
                        place = Place(Temporary(self.lanes * lane_bytes(node)))
                        self._loops[first].stores.append((node, place))
                    self.homes[node] = place
                stages = {first}
            for arg in node.args:
                self._wanted[arg] |= stages
        for loop in self._loops.values():
            loop.nodes.reverse()

    def _share_temporaries(self) -> int:
        """Give each temporary an offset that none uses while it is needed. Return the size of them all."""
        temporaries: dict[Temporary, None] = {}
        for number, step in enumerate(self.steps):
            if isinstance(step, Loop):
                places = [place for _, place in step.stores] + [self.homes.get(node) for node in step.nodes]
            else:
                places = [*self.operands[step], self.homes.get(step)]
            for area in [place.area for place in places if place and isinstance(place.area, Temporary)]:
                area.first, area.last = area.first if area in temporaries else number, number
                temporaries[area] = None
        total = 0
        by_size: defaultdict[int, list[Temporary]] = defaultdict(list)
        for area in temporaries:
            users = by_size[area.size]
            done = next((index for index, user in enumerate(users) if user.last < area.first), None)
            if done is None:
                area.offset, total = total, total + -(-area.size // 64) * 64
            else:
                area.offset = users.pop(done).offset
            users.insert(0, area)
        return total
