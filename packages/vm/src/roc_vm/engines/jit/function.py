"""Writes a unit as one resumable function.

It takes a wave and its workgroup, enters at the wave's `block`, and returns a `Stop`. Between blocks the wave's
registers are in memory; but a short loop that only computes works on copies, which LLVM keeps in the host's registers.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, cast

from roc_isa.semantics import File, Stop
from roc_isa.semantics.ir import Node
from roc_isa.semantics.machine import Register
from roc_vm.engines.jit.block import BlockWriter
from roc_vm.engines.jit.stages import Loop, Place, Schedule, Temporary
from roc_vm.engines.jit.unit import Block, Edge, Unit
from roc_vm.native.builder import Builder, Record, Var, vector
from roc_vm.native.host import Host
from roc_vm.runtime.state import (
    STORED_REGISTERS,
    TEMPORARIES,
    TEMPORARY_BYTES,
    VECTORS,
    GroupState,
    Location,
    WaveState,
)

_UNROLLED_VALUES = 96
_TIGHT_LOOP_NODES = 400
_TIGHT_LOOP_BLOCKS = 8


class _Memory(NamedTuple):
    """A pointer to each `File`, and to the temporaries."""

    scalars: Var
    vectors: Var
    group: Var
    temporaries: Var


@dataclass
class _TightLoop:
    """Blocks that work on the same copies, with the label of each for when those are loaded."""

    labels: dict[Location, str]
    memory: _Memory
    used: set[Register]
    written: set[Register]


def write_unit(unit: Unit, host: Host, name: str, optimise: bool) -> Builder:
    """Return a unit's function. Its blocks are numbered as in `unit.entries()`."""
    builder = Builder(host, name, "i32", ("ptr", "ptr"))
    _Writer(unit, builder).write(optimise)
    return builder


def _schedule(block: Block, lanes: int) -> Schedule:
    writes = block.live_writes()
    scalars = [node for (file, _), node in writes.items() if file is not File.VECTOR]
    vectors = {
        Place(File.VECTOR, 4 * lanes * index): node for (file, index), node in writes.items() if file is File.VECTOR
    }
    schedule = Schedule([*block.trace.roots(), *scalars], vectors, lanes)
    assert schedule.temporary_bytes <= TEMPORARY_BYTES
    return schedule


def _is_self_contained(step: Node) -> bool:
    return step.op == "probe" and not step.attr.lists


def _cycles(successors: Mapping[Location, list[Location]]) -> list[set[Location]]:
    """Return the sets of blocks that all lead to each other, of those that lead to few."""
    reachable = {}
    for start in successors:
        found, pending = set[Location](), [start]
        while pending and len(found) <= 4 * _TIGHT_LOOP_BLOCKS:
            new = {each for each in successors[pending.pop()] if each in successors} - found
            found, pending = found | new, pending + sorted(new)
        reachable[start] = set() if pending else found
    cycles = {start: {each for each in found if start in reachable[each]} for start, found in reachable.items()}
    return [cycle for start, cycle in cycles.items() if cycle and start == min(cycle)]


class _Writer:
    def __init__(self, unit: Unit, builder: Builder) -> None:
        self.blocks, self.lanes, self.builder = unit.blocks, unit.lanes, builder
        self.wave, self.group = Record(builder.params[0], WaveState), Record(builder.params[1], GroupState)
        self.numbers = {location: number for number, location in enumerate(unit.entries())}
        self.labels = {location: builder.label() for location in self.blocks}
        self.schedules = {location: _schedule(block, self.lanes) for location, block in self.blocks.items()}

    def write(self, optimise: bool) -> None:
        builder, self.unroll = self.builder, _UNROLLED_VALUES if optimise else 0
        loops = {location: loop for loop in (self._tight_loops() if optimise else ()) for location in loop.labels}
        first, *others = (self.labels[location] for location in self.numbers)
        cases = " ".join(f"i32 {number}, label %{label}" for number, label in enumerate(others, 1))
        builder.end(f"switch {self.wave.block.get()}, label %{first} [{cases}]")
        for location, block in self.blocks.items():
            builder.begin(self.labels[location])
            loop = loops.get(location)
            if loop:
                self._copy(loop.used, self._home(), loop.memory)
                builder.begin(loop.labels[location])
            self._block(block, loop)

    def _home(self) -> _Memory:
        wave, group = self.wave, self.group
        return _Memory(
            wave.scalars.pointer, wave.pointer + VECTORS, group.registers.pointer, group.pointer + TEMPORARIES
        )

    def _tight_loops(self) -> Iterable[_TightLoop]:
        successors = {
            location: [edge.location for edge in block.edges if edge.location and edge.stop is Stop.JUMP]
            for location, block in self.blocks.items()
            if all(isinstance(step, Loop) or _is_self_contained(step) for step in self.schedules[location].steps)
        }
        for cycle in _cycles(successors):
            schedules = [self.schedules[location] for location in cycle]
            nodes = [node for schedule in schedules for node in schedule.nodes]
            if len(cycle) <= _TIGHT_LOOP_BLOCKS and len(nodes) <= _TIGHT_LOOP_NODES:
                written = {register for location in cycle for register in self.blocks[location].live_writes()}
                used = written | {node.attr for node in nodes if node.op == "get"}
                sizes = [4 * STORED_REGISTERS[file] * (self.lanes if file is File.VECTOR else 1) for file in File]
                memory = _Memory(*map(self.builder.stack, [*sizes, max(each.temporary_bytes for each in schedules)]))
                yield _TightLoop({location: self.builder.label() for location in sorted(cycle)}, memory, used, written)

    def _copy(self, registers: set[Register], source: _Memory, destination: _Memory) -> None:
        width = min(self.builder.host.chunk, self.lanes)
        for file, index in sorted(registers):
            is_vector = file is File.VECTOR
            for piece in range(index * self.lanes, (index + 1) * self.lanes, width) if is_vector else [index]:
                value = (source[file] + 4 * piece).load(vector(width, "i32") if is_vector else "i32")
                (destination[file] + 4 * piece).store(value)

    def _block(self, block: Block, loop: _TightLoop | None) -> None:
        builder, memory = self.builder, loop.memory if loop else self._home()

        def source(node: Node) -> Var:
            if node.op == "origin":
                return cast(Var, self.group.origin.get())
            file, index = node.attr
            # If LLVM merged two such loads, the CPU could not forward two earlier stores to them.
            return (memory[File(file)] + 4 * int(index)).load("i32", volatile=loop is None)

        areas: dict[object, Var] = {"group": self.group.pointer, **dict(zip([*File, Temporary], memory, strict=True))}
        writer = BlockWriter(
            builder, self.schedules[block.location], areas, source, sys.maxsize if loop else self.unroll
        )
        writer.write()
        condition = writer.uniform(block.condition)
        targets = [
            writer.uniform(edge.target) if isinstance(edge.target, Node) else edge.target for edge in block.edges
        ]
        scalars = [
            (file, index, node) for (file, index), node in block.live_writes().items() if file is not File.VECTOR
        ]
        stores = [(memory[file] + 4 * index, writer.uniform(node)) for file, index, node in scalars]
        for pointer, value in [*writer.indexed_writes, *stores]:
            pointer.store(value)
        fuel = self.group.fuel.add(-block.cost)
        if len(block.edges) == 2:
            with builder.when(condition):
                self._follow(block, block.edges[0], targets[0], fuel, loop)
        self._follow(block, block.edges[-1], targets[-1], fuel, loop)

    def _follow(self, block: Block, edge: Edge, target: Var | int, fuel: Var, loop: _TightLoop | None) -> None:
        builder, wave, stop = self.builder, self.wave, edge.stop
        location = edge.location if edge.location in self.blocks else None
        stays = loop is not None and location in loop.labels and stop is Stop.JUMP
        if loop and not stays:
            self._copy(loop.written, loop.memory, self._home())
        if location and stop is Stop.JUMP:
            label = (loop.labels if loop and stays else self.labels)[location]
            if not edge.may_yield(block.location):
                builder.goto(label)
                return
            stop, out_of_fuel = Stop.QUANTUM, builder.label()
            builder.branch(fuel.compare("sle", 0), out_of_fuel, label, rare=True)
            builder.begin(out_of_fuel)
            if loop and stays:
                self._copy(loop.written, loop.memory, self._home())
        if stop is not Stop.END:
            wave.offset.set(target if isinstance(target, int) else target - self.group.origin.get())
            if location:  # The wave's `function` is this one already.
                wave.block.set(self.numbers[location])
            else:
                wave.function.set(0)
        builder.ret(stop)
