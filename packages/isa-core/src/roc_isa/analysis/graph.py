"""Basic blocks, and the control-flow graph of one function."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from roc_isa.analysis.dot import to_dot
from roc_isa.analysis.fetch import Fetcher, ends_block, falls_through, is_computed
from roc_isa.analysis.targets import computed_targets, nearby_target

if TYPE_CHECKING:
    from roc_isa.decoder import Decoder
    from roc_isa.instruction import Instruction

# A jump whose target is computed over several blocks takes a pass over the graph, and may lead to more such jumps.
_MOST_ROUNDS = 16


@dataclass(eq=False, slots=True)
class Block:
    """Instructions that run in sequence: control enters only at the first, and leaves only after the last."""

    addresses: Sequence[int]
    instructions: Sequence[Instruction]
    successors: list[Block] = field(default_factory=list)
    """Where control goes next: the next block in line first, if it can fall through, and then a branch's target."""
    predecessors: list[Block] = field(default_factory=list)
    callee: int | None = None
    """The function that its last instruction calls or tail-calls, if that is known."""
    rank: int = -1
    """Its place in the graph's reverse postorder, or -1 if nothing reaches it."""

    @property
    def start(self) -> int:
        """The address of its first instruction."""
        return self.addresses[0]

    def __repr__(self) -> str:
        return f"<Block at {self.start:#x}, {len(self.instructions)} instructions>"


class ControlFlowGraph:
    """The blocks of one function. A call ends a block and falls through: the callee is not part of the graph."""

    def __init__(self, blocks: list[Block], entry: Block) -> None:
        self.blocks = blocks
        """In address order."""
        self.entry = entry
        self.reverse_postorder = _reverse_postorder(entry)
        """The blocks that control reaches, each before its successors unless the edge closes a loop."""
        for rank, block in enumerate(self.reverse_postorder):
            block.rank = rank
        for block in blocks:
            for successor in block.successors:
                successor.predecessors.append(block)

    @classmethod
    def decode(
        cls, decoder: Decoder, data: bytes | memoryview, entry: int, base: int = 0, end: int | None = None
    ) -> ControlFlowGraph:
        """Decode what control reaches from the address `entry`, where `data` holds the bytes at the address `base`.

        With `end`, code doesn't run on past that address, and a computed jump out of the function is a tail call.
        """
        explorer = _Explorer(decoder, data, entry, base, None if end == entry else end)
        explorer.explore(entry)
        graph = explorer.graph()
        for _ in range(_MOST_ROUNDS):
            if not (explorer.unresolved and explorer.resolve(computed_targets(graph))):
                break
            graph = explorer.graph()
        return graph

    @classmethod
    def from_list(cls, instructions: Sequence[Instruction], targets: Mapping[int, int]) -> ControlFlowGraph:
        """Build the graph of code that has no addresses yet. Indices stand for them, in `targets` too."""
        count = len(instructions)
        if not count:
            raise ValueError("a control-flow graph needs at least one instruction")
        starts = {0, *targets.values()}
        for index, inst in enumerate(instructions):
            if ends_block(inst):
                starts.add(index + 1)
                if "branch" in inst.flags and inst.branch_offset is not None and index not in targets:
                    raise ValueError(f"the branch at index {index} has no target")
        if not all(0 <= start <= count for start in starts):
            raise ValueError("a branch target is outside the list of instructions")
        bounds = sorted(starts | {count})
        blocks = {low: Block(range(low, high), instructions[low:high]) for low, high in itertools.pairwise(bounds)}
        for block in blocks.values():
            last = block.addresses[-1]
            _link(block, blocks.get(last + 1), blocks.get(targets.get(last, -1)))
        return cls(list(blocks.values()), blocks[0])

    @property
    def callees(self) -> set[int]:
        """The addresses of the functions that it is known to call."""
        return {block.callee for block in self.blocks if block.callee is not None}

    def __iter__(self) -> Iterator[tuple[int, Instruction]]:
        """Yield each instruction with its address."""
        for block in self.blocks:
            yield from zip(block.addresses, block.instructions, strict=True)

    def block_at(self, address: int) -> Block:
        """Return the block that holds the instruction at an address. Raises KeyError if none is there."""
        block = self.blocks[bisect.bisect_right(self.blocks, address, key=lambda block: block.start) - 1]
        if address not in block.addresses:
            raise KeyError(address)
        return block

    def to_dot(self, name: str, labels: Mapping[int, str] | None = None) -> str:
        """Return the graph in Graphviz's language. `labels` names addresses."""
        return to_dot({name: self}, labels)


class _Explorer:
    """Decodes runs of instructions, each up to the next transfer of control, and cuts them into blocks."""

    def __init__(self, decoder: Decoder, data: bytes | memoryview, entry: int, base: int, end: int | None) -> None:
        self._fetcher, self._entry, self._end = Fetcher(decoder, data, base), entry, end
        self._stops = set() if end is None else {end}
        """The function's end, and the address of each instruction so far."""
        self._last: dict[int, Instruction] = {}
        self._starts = {entry}
        self._runs: list[tuple[list[int], list[Instruction]]] = []
        self._jumps: dict[int, int] = {}
        self._calls: dict[int, int] = {}
        self._pending: list[int] = []
        self.unresolved: set[int] = set()
        """The addresses of the computed jumps and calls whose targets are not known."""

    def explore(self, *starts: int) -> None:
        self._pending += starts
        while self._pending:
            start = self._pending.pop()
            self._starts.add(start)
            if start not in self._stops:
                self._follow(*self._decode_run(start))

    def resolve(self, targets: Mapping[int, int]) -> bool:
        """Take in the targets of computed transfers, and tell whether any was new."""
        found = self.unresolved & targets.keys()
        self.unresolved -= found
        for address in sorted(found):
            self._add_target(address, targets[address])
        self.explore()
        return bool(found)

    def graph(self) -> ControlFlowGraph:
        blocks: dict[int, Block] = {}
        for addresses, instructions in self._runs:
            cuts = [bisect.bisect_left(addresses, start) for start in sorted(self._starts.intersection(addresses))]
            for low, high in zip(cuts, [*cuts[1:], len(addresses)], strict=True):
                blocks[addresses[low]] = Block(addresses[low:high], instructions[low:high])
        for block in blocks.values():
            last = block.addresses[-1]
            following = last + block.instructions[-1].size
            block.callee = self._calls.get(last)
            next_block = blocks.get(following) if following != self._end else None
            _link(block, next_block, blocks.get(self._jumps.get(last, -1)))
        return ControlFlowGraph([blocks[start] for start in sorted(blocks)], blocks[self._entry])

    def _decode_run(self, address: int) -> tuple[list[int], list[Instruction]]:
        addresses, instructions = run = self._fetcher.run(address, self._stops)
        self._stops.update(addresses)
        self._last[addresses[-1]] = instructions[-1]
        self._runs.append(run)
        return run

    def _follow(self, addresses: list[int], instructions: list[Instruction]) -> None:
        address, inst = addresses[-1], instructions[-1]
        if inst.branch_offset is not None:
            self._add_target(address, address + inst.branch_offset)
        elif is_computed(inst):
            target = nearby_target(addresses, instructions)
            if target is None:
                self.unresolved.add(address)
            else:
                self._add_target(address, target)
        if falls_through(inst) and address + inst.size != self._end:
            self._pending.append(address + inst.size)

    def _add_target(self, address: int, target: int) -> None:
        inst = self._last[address]
        leaves = self._end is not None and not self._entry <= target < self._end
        if "call" in inst.flags or (leaves and inst.branch_offset is None):
            self._calls[address] = target
        elif target != self._end:  # Compilers branch to the very end for code that is never reached.
            self._jumps[address] = target
            self._pending.append(target)


def _link(block: Block, following: Block | None, target: Block | None) -> None:
    if following and falls_through(block.instructions[-1]):
        block.successors.append(following)
    if target and target not in block.successors:
        block.successors.append(target)


def _reverse_postorder(entry: Block) -> list[Block]:
    """The later of two successors is visited first, which keeps the order close to that of the addresses."""
    finished = []
    seen = {entry}
    stack = [(entry, _latest_first(entry))]
    while stack:
        block, successors = stack[-1]
        for successor in successors:
            if successor not in seen:
                seen.add(successor)
                stack.append((successor, _latest_first(successor)))
                break
        else:
            finished.append(block)
            stack.pop()
    return finished[::-1]


def _latest_first(block: Block) -> Iterator[Block]:
    successors = block.successors
    if len(successors) == 2 and successors[0].addresses[0] < successors[1].addresses[0]:
        return reversed(successors)
    return iter(successors)
