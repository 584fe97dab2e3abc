"""Carries facts from block to block, and simplifies each block's trace by them.

Most of the gain is from knowing that EXEC has all its bits, so that a write needn't keep the register's old value.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from roc_isa.semantics import File, GroupSlot, Slot, Stop
from roc_isa.semantics.build import FALSE, Scope, const, make
from roc_isa.semantics.ir import Node, Register, in_order
from roc_isa.semantics.ops import Flag, having
from roc_nvidia.ptx.facts import UNKNOWN, Fact, InKernarg, fact_of
from roc_nvidia.ptx.patterns import UNIFORM
from roc_vm.extending import Block, Edge, Location

_IMPURE = having(Flag.EFFECT) | having(Flag.INDEXED) | {"get", "origin"}
_FIXED = {
    (File.GROUP, GroupSlot.KERNARG + index): Fact(in_kernarg=InKernarg(0, half))
    for index, half in enumerate(("low", "high"))
}
State = dict[Register, Fact]


class Code(NamedTuple):
    """A block, with only the operations, writes and edges that matter."""

    nodes: list[Node]
    writes: dict[Register, Node]
    condition: Node
    """Whether it takes the first edge, if there are two."""
    edges: list[Edge]
    facts: dict[Node, Fact]

    @property
    def results(self) -> list[Node]:
        """The values that are needed when it ends."""
        targets = [edge.target for edge in self.edges if isinstance(edge.target, Node)]
        return [*self.writes.values(), self.condition, *targets]

    def successors(self, landings: Sequence[Location]) -> Iterator[tuple[Edge, Location]]:
        for edge in self.edges:
            if edge.stop is not Stop.END:
                yield from ((edge, each) for each in ([edge.location] if edge.location else landings))


class Flow:
    """The blocks that a kernel can come to."""

    def __init__(self, lanes: int, pointers: set[int], landings: Sequence[Location]) -> None:
        """`pointers` are the offsets of the pointer arguments, and `landings` where computed edges may lead."""
        self._lanes, self._pointers, self._landings = lanes, pointers, landings

    def simplified(
        self,
        blocks: Mapping[Location, Block],
        writes: Mapping[Location, dict[Register, Node]],
        start: Location,
        first: State,
    ) -> dict[Location, Code]:
        """Return each block's code. `first` has what is known of the registers at the start."""
        entries, pending, codes = {start: first}, [start], dict[Location, Code]()
        while pending:
            at = heapq.heappop(pending)
            code = codes[at] = self._simplified(blocks[at], writes[at], entries[at])
            after = _state_after(code, entries[at])
            for _, successor in code.successors(self._landings):
                before = entries.get(successor)
                entries[successor] = after if before is None else _meet(before, after)
                if entries[successor] != before and successor not in pending:
                    heapq.heappush(pending, successor)
        return codes

    def _simplified(self, block: Block, writes: dict[Register, Node], state: State) -> Code:
        new: dict[Node, Node] = {}
        facts: dict[Node, Fact] = {}
        with Scope(self._lanes):
            for node in in_order([*block.trace.roots(), *writes.values()]):
                made = _remade(node, tuple([new[arg] for arg in node.args]), state)
                pattern = self._learn(made, facts, state).pattern
                if made.args and pattern and (bits := pattern.constant()) is not None:
                    self._learn(made := const(made.type, bits), facts, state)
                new[node] = made
        condition, edges = new.get(block.condition, block.condition), block.edges
        if len(edges) == 2 and condition.op == "const":
            edges = [edges[condition is FALSE]]
        edges = [edge._replace(target=new[edge.target]) if isinstance(edge.target, Node) else edge for edge in edges]
        code = Code([], {register: new[node] for register, node in writes.items()}, condition, edges, facts)
        return code._replace(nodes=in_order([*(new[each] for each in block.trace.effects), *code.results]))

    def _learn(self, node: Node, facts: dict[Node, Fact], state: State) -> Fact:
        for each in _without_facts(node, facts):
            fact = self._fact(each, facts, state)
            facts[each] = fact if each.varying or fact.pattern else fact._replace(pattern=UNIFORM)
        return facts[node]

    def _fact(self, node: Node, facts: dict[Node, Fact], state: State) -> Fact:
        if node.op == "get":
            return _FIXED.get(node.attr) or state.get(node.attr, UNKNOWN)
        if (
            node.op == "result"
            and node["of"].op == "load_scalar"
            and (place := facts[node["of"]["address"]].in_kernarg)
        ):
            return Fact(pointers=frozenset({(place.offset + 4 * node.attr) & ~7} & self._pointers))
        return UNKNOWN if node.op in _IMPURE or node.op == "result" else fact_of(node, facts)


def _without_facts(node: Node, facts: dict[Node, Fact]) -> Iterator[Node]:
    """Yield a node that is new, after any new operands that simplifying it has made."""
    if node not in facts:
        for arg in node.args:
            if arg not in facts:
                yield from _without_facts(arg, facts)
        yield node


def _remade(node: Node, args: tuple[Node, ...], state: State) -> Node:
    if node.op == "get" and (fact := state.get(node.attr, UNKNOWN)).known == 32:
        return const("i32", fact.bits)
    if node.op in _IMPURE:
        return Node(node.op, node.type, args, node.attr, node.varying)
    if node.op == "rarely" and args[0] is FALSE:
        return args[1]
    if node.op == "or":
        return _union(*args)
    return make(node.op, node.type, *args, attr=node.attr) if args else node


def _union(left: Node, right: Node) -> Node:
    """Return `left | right`. Where an `if` or an `else` ends, that is the EXEC which it began with."""
    for one, other in (left, right), (right, left):
        if other.op == "and" and one in other.args:
            return one
        if other.op == "xor" and one in other.args:
            return _union(one, other.args[other.args[0] is one])
    return make("or", left.type, left, right)


def _state_after(code: Code, before: State) -> State:
    unknown = {File.GROUP, *(node.attr for node in code.nodes if node.op == "put_indexed")}
    kept = {key: fact for key, fact in before.items() if key[0] not in unknown} if len(unknown) > 1 else before
    return kept | {key: code.facts[node] for key, node in code.writes.items() if key[0] is not File.GROUP}


def _meet(first: State, second: State) -> State:
    return {key: first.get(key, UNKNOWN).meet(second.get(key, UNKNOWN)) for key in first.keys() | second.keys()}


def barriers_alternate(
    blocks: Mapping[Location, Block], codes: Mapping[Location, Code], start: Location, landings: Sequence[Location]
) -> bool:
    """Tell whether a wave is sure to have signalled its barrier exactly once each time that it waits there."""
    leads, pending = {start: 0}, [start]
    while pending:
        at = pending.pop()
        signals, waits = (_increase(blocks[at], slot) for slot in (Slot.SIGNALS, Slot.WAITS))
        if signals is None or waits is None:
            return False
        lead = leads[at] + signals - waits
        for edge, successor in codes[at].successors(landings):
            pending += [successor] * (successor not in leads)
            if leads.setdefault(successor, lead) != lead or (edge.stop is Stop.BARRIER and lead):
                return False
    return True


def _increase(block: Block, slot: Slot) -> int | None:
    """Return the constant that a block adds to a register, if that is all that it does to it."""
    node = block.trace.writes.get((File.SCALAR, slot))
    if node is None:
        return 0
    is_sum = node.op == "add" and node["right"].op == "const" and node["left"].attr == (File.SCALAR, slot)
    return node["right"].attr if is_sum else None
