"""The code that is reachable from one place, as traced blocks with the registers that are live after each."""

from __future__ import annotations

import heapq
from typing import NamedTuple

from roc_isa.semantics import Machine, Slot, Stop
from roc_isa.semantics.build import FALSE, TRUE
from roc_isa.semantics.ir import Node, Register
from roc_isa.semantics.machine import Exit, MustComeFirst
from roc_isa.semantics.ops import OPS
from roc_vm.engines.jit.coverage import Coverage, Span
from roc_vm.engines.jit.liveness import ALL_REGISTERS, ALWAYS_LIVE, RegisterUse, bit
from roc_vm.runtime.state import START, Location
from roc_vm.runtime.tracer import Tracer

_UNIT_INSTRUCTIONS = 2000
_BLOCK_INSTRUCTIONS = 200
_THIRD_COPY_BLOCK_INSTRUCTIONS = 8
"""Code that two units hold already is cut into such short blocks, each an entry; see `coverage.py`."""

_COSTS = {name: op.cost for name, op in OPS.items() if op.cost}


def _cost(operations: list[Node]) -> int:
    """Return about how many ordinary instructions take as long as a trace's whole-wave operations."""
    total = 0
    for node in operations:
        if node.op == "call":
            total += _cost(node.attr.operations) + len(node.attr.operations) // 2
        elif node.op == "contract":
            total += len(node.attr.a_index) * len(node.attr.a_step)
        elif node.op == "fold":
            layout = node.attr.layout
            total += len(layout.a_index) * len(layout.a_step) * len(node.attr.shortcut.operations) // 4
        elif node.op in _COSTS:
            total += _COSTS[node.op]
    return total


class Edge(NamedTuple):
    """One way out of a block."""

    target: int | Node
    mode: int | None
    """The MODE register after the block, unless that is computed at run time."""

    stop: Stop = Stop.JUMP

    @property
    def location(self) -> Location | None:
        """Where it leads, if that is known now."""
        if isinstance(self.target, Node) or self.target < 0 or self.mode is None or self.stop is Stop.END:
            return None
        return Location(self.target, self.mode)

    def may_yield(self, source: Location) -> bool:
        """Tell whether the wave may give way here. Every loop has an edge that leads backwards."""
        return self.stop is not Stop.JUMP or (isinstance(self.target, int) and self.target <= source.offset)


class Block:
    """A traced run of instructions, and what it needs of the registers."""

    def __init__(self, location: Location, trace: Machine, return_points: set[int]) -> None:
        self.location, self.trace = location, trace
        mode = trace.scalar(Slot.MODE).known
        exit = trace.exit or Exit(FALSE, 0)
        self.condition = exit.when
        self.edges = [Edge(exit.target, mode, exit.stop)] if exit.when is not FALSE else []
        self.edges += [Edge(trace.next_offset, mode)] if exit.when is not TRUE else []
        returns_here = trace.next_offset in return_points and mode is not None
        self.return_point = Location(trace.next_offset, mode or 0) if returns_here else None
        """Where a function that the block calls will probably return to."""
        operations = trace.operations()
        self.registers = RegisterUse(trace, operations)
        self.live_in = self.live_out = 0
        """The sets of registers that matter before and after it; see `liveness.py`."""
        # A wave that only tries a blocked instruction again uses no fuel, which tells the scheduler that it is stuck.
        only_retries = exit.stop is Stop.BLOCKED and trace.instructions == 1
        self.cost = 0 if only_retries else trace.instructions + _cost(operations)
        """The fuel that running it takes."""

    def live_writes(self) -> dict[Register, Node]:
        """Return the writes that change a register which may be read later."""
        writes = self.trace.writes.items()
        return {key: node for key, node in writes if bit(key) & self.live_out and (node.op, node.attr) != ("get", key)}


class Unit:
    """The blocks that are reachable from a root, up to a limit on their size."""

    def __init__(self, tracer: Tracer, root: Location, coverage: Coverage, number: int) -> None:
        """`number` says how many of the units in `coverage` came before this one."""
        self._tracer, self.root, self.lanes = tracer, root, tracer.lanes
        self._region, self._branch_targets, return_points = tracer.survey(
            root, _UNIT_INSTRUCTIONS, lambda offset: coverage.can_enter(Location(offset, root.mode), number)
        )
        self._third_copies: list[Location] = []
        self.blocks: dict[Location, Block] = {}
        self.instructions = 0
        pending = [root]
        while pending and self.instructions < 2 * _UNIT_INSTRUCTIONS:  # One instruction may be traced in many modes.
            location = heapq.heappop(pending)
            is_wanted = location.offset in self._region and not coverage.can_enter(location, number)
            if location not in self.blocks and (is_wanted or location == root):
                limit = _BLOCK_INSTRUCTIONS
                if coverage.copies(location, number) >= 2:
                    limit = _THIRD_COPY_BLOCK_INSTRUCTIONS
                    self._third_copies.append(location)
                block = self.blocks[location] = Block(location, self._trace(location, limit), return_points)
                self.instructions += block.trace.instructions
                for successor in filter(None, [*(edge.location for edge in block.edges), block.return_point]):
                    heapq.heappush(pending, successor)
        self._find_live_registers()

    def _trace(self, location: Location, limit: int) -> Machine:
        """Trace up to `limit` instructions, as far as the next branch or branch target."""
        trace, offset = self._tracer.begin(location.mode), location.offset
        while True:
            try:
                self._tracer.add(trace, offset)
            except MustComeFirst:
                trace.next_offset = offset
                break
            offset = trace.next_offset
            full = trace.instructions >= limit
            if full or not trace.is_open or offset in self._branch_targets or offset not in self._region:
                break
        self._tracer.finish(trace)
        return trace

    def _find_live_registers(self) -> None:
        changed = True
        while changed:
            changed = False
            for block in reversed(self.blocks.values()):
                block.live_out = ALWAYS_LIVE
                for edge in block.edges:
                    if edge.stop is not Stop.END:
                        successor = self.blocks.get(edge.location) if edge.location else None
                        block.live_out |= successor.live_in if successor else ALL_REGISTERS
                live_in = block.registers.live_before(block.live_out)
                changed |= live_in != block.live_in
                block.live_in = live_in

    def entries(self) -> list[Location]:
        """Return the blocks that a wave may enter from outside, or resume in, the root first."""
        entries = dict.fromkeys([self.root, *self._third_copies])
        for block in self.blocks.values():
            resumed = [edge.location for edge in block.edges if edge.may_yield(block.location)]
            entries |= dict.fromkeys(each for each in [*resumed, block.return_point] if each and each in self.blocks)
        return list(entries)

    def spans(self) -> list[Span]:
        """Return the code of each block."""
        return [
            Span(self._tracer.info.start if offset == START else offset, block.trace.next_offset, mode)
            for (offset, mode), block in self.blocks.items()
        ]
