"""Compiles the code that is reachable from one place into one resumable function.

The function takes a wave and its workgroup, enters at the wave's `block`, and returns a `Stop`. Between blocks all
state is in memory, so any block can be entered, and a write that nothing reads is left out.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from roc_isa.semantics import File, Machine, Slot, Stop
from roc_isa.semantics.build import FALSE, TRUE
from roc_isa.semantics.ir import FILE_SIZES, Node
from roc_isa.semantics.machine import Exit, MustComeFirst, Register
from roc_vm.jit.block import BlockWriter
from roc_vm.jit.builder import Builder, Record, Var, vector
from roc_vm.jit.host import Host
from roc_vm.jit.stages import WHOLE_WAVE, Loop, Place, Schedule, Temporary
from roc_vm.state import TEMPORARIES, TEMPORARY_BYTES, VECTORS, GroupState, Location, WaveState
from roc_vm.tracer import Tracer

_UNIT_INSTRUCTIONS = 2000
_BLOCK_INSTRUCTIONS = 200
_TIGHT_LOOP_NODES = 300
_COSTS = {"call": 50, "atomic": 100}

_FIRST_BIT = {File.SCALAR: 0, File.GROUP: 256, File.VECTOR: 513}
_EVERYTHING = -1


def _bit(register: Register) -> int:
    return 1 << _FIRST_BIT[register[0]] + register[1]


def _whole_file(file: File) -> int:
    return (1 << FILE_SIZES[file]) - 1 << _FIRST_BIT[file]


_READ_BY_OTHERS = _whole_file(File.GROUP) | sum(
    _bit((File.SCALAR, slot)) for slot in (Slot.MODE, Slot.SIGNALS, Slot.WAITS, Slot.POLLED, Slot.POLL_SIGNATURE)
)


@dataclass(frozen=True)
class _Edge:
    """One way out of a block."""

    target: int | Node
    mode: int | None
    stop: Stop = Stop.JUMP

    @property
    def location(self) -> Location | None:
        """Where it leads, if that is known now."""
        if isinstance(self.target, Node) or self.mode is None or self.stop is Stop.END:
            return None
        return Location(self.target, self.mode)


class _Block:
    """A traced run of instructions, and what it needs of the registers."""

    def __init__(self, location: Location, trace: Machine) -> None:
        self.location, self.trace = location, trace
        mode = trace.scalar(Slot.MODE).known
        exit = trace.exit or Exit(FALSE, 0)
        self.condition = exit.when
        self.edges = [_Edge(exit.target, mode, exit.stop)] if exit.when is not FALSE else []
        self.edges += [_Edge(trace.next_offset, mode)] if exit.when is not TRUE else []
        operations = trace.operations()
        reads: dict[Node, int] = {}
        for node in operations:
            bits = _bit(node.attr) if node.op == "get" else _whole_file(node.attr) if node.op == "get_indexed" else 0
            for arg in node.args:
                bits |= reads[arg]
            reads[node] = bits
        self._always_reads = 0
        for node in trace.roots():
            self._always_reads |= reads[node]
        self._writes = [(_bit(register), reads[node]) for register, node in trace.writes.items()]
        self.live_in = self.live_out = 0
        only_retries = exit.stop is Stop.BLOCKED and trace.instructions == 1  # The scheduler sees that it got nowhere.
        self.cost = (
            0
            if only_retries
            else trace.instructions + sum(_COSTS.get(node.op, 10) for node in operations if node.op in WHOLE_WAVE)
        )

    def reads_given(self, live_out: int) -> int:
        """Return the registers that matter before the block. A masked write reads its register only if that is live."""
        written, needed = 0, self._always_reads
        for bit, reads in self._writes:
            written |= bit
            if bit & live_out:
                needed |= reads
        return needed | (live_out & ~written)


class Unit:
    """The blocks that are reachable from a root, up to a limit on their size."""

    def __init__(self, tracer: Tracer, root: Location) -> None:
        self._tracer = tracer
        self._region, self._leaders = tracer.survey(root, _UNIT_INSTRUCTIONS)
        self.blocks: dict[Location, _Block] = {}
        self.instructions = 0
        pending = [root]
        while pending and self.instructions < 2 * _UNIT_INSTRUCTIONS:  # One instruction may be traced in many modes.
            location = heapq.heappop(pending)
            if location not in self.blocks and (location.offset in self._region or location == root):
                block = self.blocks[location] = _Block(location, self._trace(location))
                self.instructions += block.trace.instructions
                for edge in block.edges:
                    if edge.location:
                        heapq.heappush(pending, edge.location)
        self._find_live_registers()

    def _trace(self, location: Location) -> Machine:
        trace, offset = self._tracer.begin(location.mode), location.offset
        while True:
            try:
                self._tracer.add(trace, offset)
            except MustComeFirst:
                trace.next_offset = offset
                return trace
            offset = trace.next_offset
            full = trace.instructions >= _BLOCK_INSTRUCTIONS
            if full or not trace.is_open or offset in self._leaders or offset not in self._region:
                return trace

    def _find_live_registers(self) -> None:
        changed = True
        while changed:
            changed = False
            for block in reversed(self.blocks.values()):
                block.live_out = _READ_BY_OTHERS
                for edge in block.edges:
                    if edge.stop is not Stop.END:
                        block.live_out |= (
                            self.blocks[edge.location].live_in if edge.location in self.blocks else _EVERYTHING
                        )
                live_in = block.reads_given(block.live_out)
                changed |= live_in != block.live_in
                block.live_in = live_in

    def write(self, host: Host, name: str, optimise: bool) -> Builder:
        """Return the function. Its blocks are numbered in the order of `blocks`."""
        return _UnitWriter(self, Builder(host, name, "i32", ("ptr", "ptr")), self._tracer.lanes, optimise).write()


class _Files(NamedTuple):
    """A pointer to each `File`."""

    scalar: Var
    vector: Var
    group: Var


def _is_tight_loop(block: _Block, schedule: Schedule) -> bool:
    """Tell whether a block is a short loop by itself, in which nothing needs the registers to be in memory."""
    loops = block.edges[0] == _Edge(block.location.offset, block.location.mode)
    return loops and len(schedule.nodes) <= _TIGHT_LOOP_NODES and all(isinstance(step, Loop) for step in schedule.steps)


class _UnitWriter:
    def __init__(self, unit: Unit, builder: Builder, lanes: int, optimise: bool) -> None:
        self.blocks, self.builder, self.lanes, self.optimise = unit.blocks, builder, lanes, optimise
        self.wave, self.group = Record(builder.params[0], WaveState), Record(builder.params[1], GroupState)
        self.numbers = {location: number for number, location in enumerate(self.blocks)}
        self.labels = {location: builder.label() for location in self.blocks}

    def write(self) -> Builder:
        builder = self.builder
        first, *others = self.labels.values()
        cases = " ".join(f"i32 {number}, label %{label}" for number, label in enumerate(others, 1))
        builder.end(f"switch {self.wave.block.get()}, label %{first} [{cases}]")
        for location, block in self.blocks.items():
            builder.begin(self.labels[location])
            self._block(block)
        return builder

    def _block(self, block: _Block) -> None:
        builder, trace = self.builder, block.trace
        writes = {
            register: node
            for register, node in trace.writes.items()
            if _bit(register) & block.live_out and (node.op, node.attr) != ("get", register)
        }
        scalars = {register: node for register, node in writes.items() if register[0] is not File.VECTOR}
        vectors = {
            Place(File.VECTOR, index * 4 * self.lanes): node
            for (file, index), node in writes.items()
            if file is File.VECTOR
        }
        schedule = Schedule([*trace.roots(), *scalars.values()], vectors, self.lanes)
        assert schedule.temporary_bytes <= TEMPORARY_BYTES
        files = home = _Files(self.wave.scalars.pointer, self.wave.pointer + VECTORS, self.group.registers.pointer)
        temporaries = self.group.pointer + TEMPORARIES
        again = None
        if self.optimise and _is_tight_loop(block, schedule):
            # LLVM keeps a copy on the stack in the host's registers from one turn to the next.
            sizes = [4 * FILE_SIZES[file] * (self.lanes if file is File.VECTOR else 1) for file in File]
            files, temporaries = _Files(*map(builder.stack, sizes)), builder.stack(schedule.temporary_bytes)
            self._copy({*writes, *(node.attr for node in schedule.nodes if node.op == "get")}, home, files)
            builder.begin(again := builder.label())

        def source(node: Node) -> Var:
            return (files[node.attr[0]] + 4 * node.attr[1]).load("i32") if node.op == "get" else self.group.origin.get()  # type: ignore[no-any-return]

        areas: dict[object, Var] = {
            "group": self.group.pointer,
            Temporary: temporaries,
            **dict(zip(File, files, strict=True)),
        }
        writer = BlockWriter(builder, schedule, areas, source, unroll=again is not None)
        writer.write()
        condition = writer.uniform(block.condition)
        targets = [
            writer.uniform(edge.target) if isinstance(edge.target, Node) else edge.target for edge in block.edges
        ]
        stores = [(files[file] + 4 * index, writer.uniform(node)) for (file, index), node in scalars.items()]
        for pointer, value in [*writer.indexed_writes, *stores]:
            pointer.store(value)
        fuel = self.group.fuel.add(-block.cost)
        if again:
            builder.goto_if(condition & fuel.compare("sgt", 0), again)
            self._copy(writes, files, home)
        if len(block.edges) == 2:
            with builder.when(condition):
                self._follow(block, block.edges[0], targets[0], fuel)
        self._follow(block, block.edges[-1], targets[-1], fuel)

    def _copy(self, registers: Iterable[Register], source: _Files, destination: _Files) -> None:
        width = min(self.builder.host.chunk, self.lanes)
        for file, index in sorted(registers):
            pieces = range(index * self.lanes, (index + 1) * self.lanes, width) if file is File.VECTOR else [index]
            for piece in pieces:
                value = (source[file] + 4 * piece).load(vector(width, "i32") if file is File.VECTOR else "i32")
                (destination[file] + 4 * piece).store(value)

    def _follow(self, block: _Block, edge: _Edge, target: Var | int, fuel: Var) -> None:
        builder, wave, stop = self.builder, self.wave, edge.stop
        if stop is Stop.END:
            builder.ret(stop)
            return
        location = edge.location if edge.location in self.blocks else None
        if location and stop is Stop.JUMP:
            if location.offset > block.location.offset:
                builder.goto(self.labels[location])
                return
            stop, out_of_fuel = Stop.QUANTUM, builder.label()
            builder.branch(fuel.compare("sle", 0), out_of_fuel, self.labels[location], rare=True)
            builder.begin(out_of_fuel)
        wave.pc.set(self.group.origin.get() + target if isinstance(target, int) else target)
        if location:  # The wave's `function` is this one already.
            wave.block.set(self.numbers[location])
        else:
            wave.function.set(0)
        builder.ret(stop)
