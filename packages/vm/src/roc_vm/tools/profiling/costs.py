"""Native code that works out the cache lines or the LDS cycles of one access.

Cache lines are counted from the start of each buffer: a GPU's allocator aligns it, wherever the host's has put it.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from roc_vm.engines.jit.ranges import find_range
from roc_vm.native.builder import Builder, Cell, Record, Routine, Var, concatenate, vector
from roc_vm.runtime.state import ENTRY_HASH, GroupState
from roc_vm.tools.profiling.records import LINE_BITS, WORD_BITS, Pattern, counters

OPERANDS = ("ptr", "ptr", "ptr", "ptr", "i64", "i64", "i32", "i32")


class Shape(NamedTuple):
    """What is fixed about an access."""

    op: str
    size: int
    lanes: int
    line_bytes: int
    """The size of a cache line, or the width of all LDS banks together."""
    phases: tuple[int, ...]
    """For LDS, the lanes that are served together. Empty for global memory."""

    @property
    def period(self) -> int:
        """Moving all addresses by a multiple of this changes no count."""
        return 4 if self.phases else self.line_bytes

    @property
    def name(self) -> str:
        return ".".join([*map(str, self[:-1]), *(f"{phase:x}" for phase in self.phases[:1])])


class CountedAccess(NamedTuple):
    """The workgroup, and the operands of an `Access`. `high` and `room` may be null."""

    group: Var
    low: Var
    high: Var
    room: Var
    base: Var
    mask: Var
    pitch: Var
    site: Var

    def address(self, lane: Var, has_high: bool) -> Var:
        address = self.base + (self.low + lane * 4).load("i32").resize("i64")
        return address + ((self.high + lane * 4).load("i32").resize("i64") << 32) if has_high else address

    def buffer(self, address: Var) -> tuple[Var, Var]:
        """Return the start and the size of the allocation that holds an address."""
        group, image_bytes = Record(self.group, GroupState), counters(self.group).image_bytes.get()
        start, size = find_range(address.builder, group, address, 0, self.site)
        in_image = address - group.origin.get() < image_bytes
        return in_image.select(group.origin.get(), start), in_image.select(image_bytes, size)


@functools.cache
def measure(shape: Shape, has_high: bool, has_room: bool) -> Routine:
    """Return the routine that fills in a `Pattern`'s `moved`. It takes the operands, that, and their alignment."""

    def body(builder: Builder, *params: Var) -> None:
        operands, pattern, alignment = CountedAccess(*params[:-2]), Record(params[-2], Pattern), params[-1]
        places = pattern.offsets.pointer.load(vector(shape.lanes, "i32")) + alignment
        if shape.size != 12:
            with builder.when((pattern.key.get() != 0) & _is_simple(shape, places, operands.pitch)):
                size = operands.mask.intrinsic("ctpop") * shape.size
                _finish(shape, pattern, size, *(_cycles if shape.phases else _lines)(shape, places, operands.mask))
        walk = _Walk(shape, operands, has_high, has_room)
        costs = walk.lds_cycles() if shape.phases else walk.cache_lines()
        _finish(shape, pattern, walk.bytes.get(), *costs)

    return Routine(f"profile.measure.{shape.name}.{has_high}.{has_room}", "void", (*OPERANDS, "ptr", "i32"), body)


def _finish(shape: Shape, pattern: Record, size: Var, transactions: Var, phases: Var | None = None) -> None:
    fewest = phases or transactions.min((size + (shape.line_bytes - 1)) // shape.line_bytes)
    pattern.moved.pointer.store(size.splat(4).insert(transactions, 2).insert(fewest, 3))
    size.builder.ret()


# All lanes at once


def _is_simple(shape: Shape, places: Var, pitch: Var) -> Var:
    """Tell whether each lane lies in one cache line; or in LDS, in one set of banks that no other overlaps in part."""
    room = pitch.like(max(shape.size, 4)) if shape.phases else (pitch == 4).select(pitch.like(shape.line_bytes), 4)
    return ((places & room - 1) + shape.size > room).bits() == 0


def _lines(shape: Shape, places: Var, _: Var) -> tuple[Var, ...]:
    """A lane that is off has the address of the first that is on, so it adds nothing."""
    return (_is_first(places // shape.line_bytes).bits().intrinsic("ctpop"),)


def _cycles(shape: Shape, places: Var, mask: Var) -> tuple[Var, ...]:
    builder, unit, active = mask.builder, max(shape.size, 4), mask.lanes(shape.lanes)
    banks, elements = shape.line_bytes // unit, active.select(places // unit, -1)
    one_hot = builder.table("i8", [index == banks - 1 for index in range(2 * banks)])
    cycles = phases = mask.like(0)
    for phase in shape.phases:
        lanes = [lane for lane in range(shape.lanes) if phase >> lane & 1]
        own, takes_a_turn = elements.shuffle(lanes), active.shuffle(lanes)
        takes_a_turn = takes_a_turn if shape.op == "atomic" else takes_a_turn & _is_first(own)
        loads = builder.constant(vector(banks, "i8"), 0)
        shifts = _in_memory(takes_a_turn.select(own & banks - 1, banks))
        for index in range(len(lanes)):
            loads += (one_hot + (shifts + 4 * index).load("i32", volatile=True)).load(loads.type)
        cycles += _largest(loads)
        phases += (mask & phase != 0).resize("i64")
    return cycles, phases


def _is_first(values: Var) -> Var:
    """Tell which elements, of those that aren't -1, equal none before them. It has no branch, and so beats a set."""
    builder, memory, parts = values.builder, _in_memory(values), []
    width = min(builder.host.chunk, values.width)
    for start in range(0, values.width, width):
        own, part = values.shuffle(range(start, start + width)), builder.constant(vector(width, "i1"), 1)
        for lane in range(start):
            part &= own != (memory + 4 * lane).load("i32", volatile=True)
        for distance in range(1, width):
            part &= own != own.like(-1).shuffle(range(width - distance, 2 * width - distance), own)
        parts.append(part)
    return concatenate(parts)


def _in_memory(values: Var) -> Var:
    """Return a pointer to a copy of some dwords. Loading one is quicker than picking it out of a register."""
    memory = values.builder.stack(4 * values.width)
    memory.store(values)
    return memory


def _largest(loads: Var) -> Var:
    return loads.builder.intrinsic("i8", f"vector.reduce.umax.v{loads.width}i8", loads).resize("i64")


# A lane at a time


class _Walk:
    """Writes the pass over the lanes of any access."""

    def __init__(self, shape: Shape, operands: CountedAccess, has_high: bool, has_room: bool) -> None:
        self.shape, self.operands, self.builder = shape, operands, operands.mask.builder
        self._has_high, self._has_room = has_high, has_room
        self._record = counters(operands.group)
        self.bytes = self._total()

    def _total(self) -> Cell:
        return self.builder.variable(self.builder.constant("i64", 0))

    def _lane(self, lane: Var) -> tuple[Var, Var]:
        """Count a lane's bytes, and return their address and number."""
        operands, size = self.operands, lane.like(self.shape.size)
        if self._has_room and self.shape.size > 4:
            size = size.min((operands.room + lane * 4).load("i32").resize("i64") & ~3)
        self.bytes.add(size)
        return operands.address(lane, self._has_high), size

    def lds_cycles(self) -> tuple[Var, ...]:
        """A phase takes a cycle for each dword of its busiest bank. Lanes share a dword, unless they update it."""
        builder, shape, banks = self.builder, self.shape, self.shape.line_bytes // 4
        cycles, phases, loads = self._total(), self._total(), builder.stack(banks)
        with builder.count(8 * len(shape.phases), 8) as (index, next_phase):
            mask = self.operands.mask & (builder.table("i64", shape.phases) + index).load("i64")
            builder.goto_if(mask == 0, next_phase)
            stamp = self._record.stamp.add(1)
            loads.store(builder.constant(vector(banks, "i8"), 0))
            with builder.each_bit(mask) as (lane, _):
                address, size = self._lane(lane)
                words = shape.size // 4 if shape.op == "atomic" else (address & 3) + size + 3 >> 2
                with builder.count(words) as (step, _):
                    word = (address >> 2) + step
                    is_new = builder.constant("i1", 1)
                    if shape.op != "atomic":
                        seen = self._record.words[word & (1 << WORD_BITS) - 1]
                        is_new = seen.get() != stamp
                        seen.set(stamp)
                    Cell(loads + (word & banks - 1), "i8").add(is_new.resize("i8"))
            cycles.add(_largest(loads.load(vector(banks, "i8"))))
            phases.add(1)
        return cycles.get(), phases.get()

    def cache_lines(self) -> tuple[Var, ...]:
        builder, pitch, line_bytes = self.builder, self.operands.pitch.resize("i64"), self.shape.line_bytes
        lines, stamp = self._total(), self._record.stamp.add(1)
        start, length = self._total(), self._total()
        with builder.each_bit(self.operands.mask) as (lane, next_lane):
            address, size = self._lane(lane)
            with builder.when(address - start.get() >= length.get(), rare=True):
                for cell, value in zip((start, length), self.operands.buffer(address), strict=True):
                    cell.set(value)
            address -= start.get()
            self._touch(start.get() + address // line_bytes, stamp, lines)
            reach = (address & 3) + size - 1
            is_whole = (pitch == 4).select(address % line_bytes + size <= line_bytes, reach < 4)
            builder.goto_if(is_whole, next_lane)
            with builder.count(reach >> 2) as (step, _):
                self._touch(start.get() + (address + (step + 1) * pitch) // line_bytes, stamp, lines)
        return (lines.get(),)

    def _touch(self, line: Var, stamp: Var, count: Cell) -> None:
        """Count a line if it is new. Its number plus its buffer's address tells it from all others."""
        builder = self.builder
        place = builder.variable(line * ENTRY_HASH >> 64 - LINE_BITS)
        with builder.loop() as probes:
            seen = self._record.lines[place.get()]
            is_new = seen.stamp.get() != stamp
            with builder.when(is_new.select(line, seen.line.get()) != line, rare=True):
                place.set(place.get() + 1 & (1 << LINE_BITS) - 1)
                builder.goto(probes.again)
            seen.stamp.set(stamp)
            seen.line.set(line)
            count.add(is_new.resize("i64"))
            builder.goto(probes.done)
