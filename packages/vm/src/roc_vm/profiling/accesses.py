"""Native routines that count an access's bytes, and its cache lines or LDS cycles.

Those take a pass over the lanes, but depend only on the addresses' distances and alignment, which kernels repeat.
So each pattern's result is kept in a hash table. Cache lines are counted from the start of each buffer: a GPU's
allocator aligns it, wherever the host's has put it.
"""

from __future__ import annotations

import functools
import random
from typing import NamedTuple

from roc_vm.jit.builder import Builder, Cell, Record, Routine, Var, vector
from roc_vm.jit.ranges import find_range
from roc_vm.profiling.records import LINE_BITS, PATTERN_BITS, SPACES, WORD_BITS, Pattern, add_to, counters, row
from roc_vm.state import ENTRY_HASH, GroupState

_OPERANDS = ("ptr", "ptr", "ptr", "ptr", "i64", "i64", "i32", "i32")
_MOVED = vector(4, "i64")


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


class _Operands(NamedTuple):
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
def count_access(shape: Shape, has_high: bool, has_room: bool) -> Routine:
    """Return the routine that adds an access to the counters of some instructions, given a table and its size."""
    body = functools.partial(_count, shape, has_high, has_room)
    return Routine(f"profile.{shape.name}.{has_high}.{has_room}", "void", (*_OPERANDS, "ptr", "i64"), body)


def _count(shape: Shape, has_high: bool, has_room: bool, builder: Builder, *params: Var) -> None:
    operands, (sites, table_bytes) = _Operands(*params[:-2]), params[-2:]
    whole, mask, irregular = vector(shape.lanes, "i32"), operands.mask, builder.constant("i64", 0)
    if has_room:
        room = operands.room.load(whole)
        mask, irregular = mask & (room >= min(shape.size, 4)).bits(), (room < shape.size).bits()
    with builder.when(mask == 0):
        builder.ret()
    leader = mask.lowest_bit()
    if has_high:
        irregular |= (operands.high.load(whole) != (operands.high + leader * 4).load("i32")).bits()
    first = (operands.low + leader * 4).load("i32")
    offsets = mask.lanes(shape.lanes).select(operands.low.load(whole) - first, 0)
    place = operands.address(leader, has_high)
    if not shape.phases:
        start, size = operands.buffer(place)
        place -= start
        before, after = (each.min(1 << 30).resize("i32") for each in (place, size - place))
        irregular |= (offsets + before >= before + after).bits()
    key = (operands.pitch.resize("i64") << 8 | place & shape.period - 1) << 24 | _number(shape)
    is_regular = mask & irregular == 0

    record = counters(operands.group)
    pattern = record.patterns[_hash(offsets, mask, key)]
    same = ((pattern.offsets.pointer.load(whole) != offsets).bits() == 0) & (pattern.mask.get() == mask)
    with builder.when(~(same & (pattern.key.get() == key) & is_regular), rare=True):
        pattern.offsets.pointer.store(offsets)
        pattern.mask.set(mask)
        pattern.key.set(is_regular.select(key, 0))
        builder.call(_measure_access(shape, has_high, has_room), *operands._replace(mask=mask), pattern.pointer)
    moved = pattern.moved.pointer.load(_MOVED)
    space = SPACES.index("lds") if shape.phases else (operands.pitch != 4).resize("i64")
    with builder.count(table_bytes, 8) as (index, _):
        add_to(row(record, (sites + index).load("i64")).moved[space], moved)


def _number(shape: Shape) -> int:
    """Return a number, not 0, that no other shape of the same kernel has."""
    return (("load", "store", "atomic").index(shape.op) * 2 + bool(shape.phases)) * 32 + shape.size


def _hash(offsets: Var, mask: Var, key: Var) -> Var:
    builder, rng = offsets.builder, random.Random(0)
    weighted = offsets * builder.literal("i32", [rng.getrandbits(32) | 1 for _ in range(offsets.width)])
    total = builder.intrinsic("i32", f"vector.reduce.add.v{offsets.width}i32", weighted)
    mixed = (mask * ENTRY_HASH >> 32) + key + total.resize("i64")
    return mixed * ENTRY_HASH >> 64 - PATTERN_BITS


@functools.cache
def _measure_access(shape: Shape, has_high: bool, has_room: bool) -> Routine:
    def body(builder: Builder, *params: Var) -> None:
        walk = _Walk(shape, _Operands(*params[:-1]), has_high, has_room)
        units, fewest = walk.lds_cycles() if shape.phases else walk.cache_lines()
        size = walk.bytes.get()
        moved = builder.constant(_MOVED, 0).insert(units, 2).insert(fewest, 3)
        moved = moved if shape.op == "store" else moved.insert(size, 0)
        moved = moved if shape.op == "load" else moved.insert(size, 1)
        Record(params[-1], Pattern).moved.pointer.store(moved)

    return Routine(f"profile.measure.{shape.name}.{has_high}.{has_room}", "void", (*_OPERANDS, "ptr"), body)


class _Walk:
    """Writes the pass over an access's lanes."""

    def __init__(self, shape: Shape, operands: _Operands, has_high: bool, has_room: bool) -> None:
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

    def lds_cycles(self) -> tuple[Var, Var]:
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
            busiest = builder.intrinsic("i8", f"vector.reduce.umax.v{banks}i8", loads.load(vector(banks, "i8")))
            cycles.add(busiest.resize("i64"))
            phases.add(1)
        return cycles.get(), phases.get()

    def cache_lines(self) -> tuple[Var, Var]:
        """Return how many lines are touched, and how few could hold as many bytes."""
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
        return lines.get(), lines.get().min((self.bytes.get() + (line_bytes - 1)) // line_bytes)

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
