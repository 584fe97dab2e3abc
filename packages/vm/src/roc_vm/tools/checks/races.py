"""Finds accesses by two waves to one byte, one of them a write, that nothing orders; and accesses out of bounds.

Each dword has the stamp of its last write, and of one read: the earliest that isn't ordered before the others. An
access is cut into runs of adjacent bytes. A run whose stamps are all in order is restamped with vector operations, and
any other is looked at a lane at a time.
"""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple

from roc_isa.semantics import GroupSlot, Slot, Space
from roc_vm.engines.jit.operands import addresses_of, lanes_with_room
from roc_vm.engines.jit.probe import tool_record
from roc_vm.engines.jit.ranges import search_table
from roc_vm.native.builder import Builder, Record, Routine, Var, vector
from roc_vm.runtime.state import LDS_MIRROR, RANGE_HINTS, GroupState, LaunchState, WaveState, scratch_mirror
from roc_vm.tools.checks.deferred import before_lds_write
from roc_vm.tools.checks.records import (
    MAX_QUEUES,
    MAX_TRANSFERS,
    GroupChecks,
    Problem,
    Watched,
    confirm_racing_loads,
    report,
    wave_checks,
)
from roc_vm.tools.checks.stamps import BYTES, EPOCH_SHIFT, MARK_SHIFT, WAVE_SHIFT, Clock, Mark, mark_of, site_of

STAMPS_AT_ONCE = 8
_BYTES_PER_FUEL, _RUN_FUEL, _LANE_FUEL = 256, 2, 4
"""The checks burn fuel for their own work, so that the scheduler returns to Python as often as without them."""
_MASKED_OFF = range((1 << 31) - (1 << 16), (1 << 31) + (1 << 20))
"""Triton turns a lane off by giving it the LDS address 0x7fffffff."""


class Use(enum.IntEnum):
    """What an access does."""

    READ = 0
    WIDENED_READ = 1
    """One that may overhang its buffer."""
    WRITE = 2
    TRANSFER = 3
    """A load's write to LDS."""
    UPDATE = 4
    """An atomic that returns nothing."""
    READ_FLAG = 5
    WRITE_FLAG = 6
    """A coherent store, or an atomic that returns something."""


class _Stamps(NamedTuple):
    """Pointers from which `2 * address` leads to the stamps of an aligned dword."""

    writes: Var
    reads: Var


def watch(space: Space, use: Use, size: int, lanes: int) -> Routine:
    """Return the routine that checks an access before it is made."""
    params = ("ptr", "ptr", "ptr", "ptr", "ptr", "i64", "i64", "i32", "i32", "i32", "i32")
    name = f"check.{space.name}.{use.name}.{size}.{lanes}".lower()
    return Routine(name, "void", params, functools.partial(_watch, space, use, size, lanes))


def _watch(space: Space, use: Use, size: int, lanes: int, builder: Builder, group: Var, *params: Var) -> None:
    low, high, room, data, base, mask, pitch, signals, waits, site = params
    with builder.when(pitch != 4):
        builder.ret()
    if space is Space.LOCAL and use is not Use.READ:
        before_lds_write(group, signals, waits)
    clock, mask = Clock(group, signals, waits, site), lanes_with_room(mask, room, size, lanes)
    if use >= Use.WRITE and use is not Use.READ_FLAG:
        with builder.when(mask != 0):
            confirm_racing_loads(group)
    addresses = addresses_of(base, low, high, lanes)
    addresses = addresses & 0xFFFF_FFFF if space is Space.LOCAL else addresses
    (listed := builder.stack(8 * lanes)).store(addresses)
    step = addresses - addresses.shuffle([0, *range(lanes - 1)])
    follows = ((step == size) | (step == 0)).bits() & mask & mask << 1
    with builder.each_bit(mask & ~follows) as (first, next_run):
        last = first + (~(follows >> first >> 1)).lowest_bit()
        start, end = (listed + first * 8).load("i64"), (listed + last * 8).load("i64") + size
        Record(group, GroupState).fuel.add(-_RUN_FUEL)
        locate = _in_lds if space is Space.LOCAL else _in_buffer
        stamps, limit = locate(group, start, site, next_run)
        with builder.when(end > limit, rare=True):
            if space is Space.LOCAL or use in (Use.READ, Use.WRITE):
                lane = (first.like(-1) << first & mask & (addresses + size > limit).bits()).lowest_bit()
                problem = Problem.PAST_LDS if space is Space.LOCAL else Problem.PAST_BUFFER
                report(group, problem, site, lane.like(1) << lane, (listed + lane * 8).load("i64"))
            builder.goto(next_run)
        builder.goto_if(stamps.writes == 0, next_run)
        if use is Use.TRANSFER:
            _await_transfer(group, start, end, signals)
        if use < Use.UPDATE:
            _restamp_if_in_order(clock, space, use, stamps, start, end, next_run)
        with builder.count(last - first + 1) as (index, _):
            lane = first + index
            Record(group, GroupState).fuel.add(-_LANE_FUEL)
            lane_operands = (listed + lane * 8).load("i64"), size, lane, data + lane * 4, 4 * lanes
            builder.call(_examine(space, use), group, *stamps, *lane_operands, signals, waits, site)


def _in_lds(group: Var, address: Var, _site: Var, skip: str) -> tuple[_Stamps, Var]:
    checks = tool_record(group, GroupChecks)
    group.builder.goto_if(address - _MASKED_OFF.start < len(_MASKED_OFF), skip)
    limit = Record(group, GroupState).registers[GroupSlot.LDS_BYTES].get().resize("i64")
    return _Stamps(checks.lds_writes.get(), checks.lds_reads.get()), limit


def _in_buffer(group: Var, address: Var, site: Var, skip: str) -> tuple[_Stamps, Var]:
    builder, checks = group.builder, tool_record(group, GroupChecks)
    hint = checks.hints[site >> 2 & RANGE_HINTS - 1]
    with builder.when(address - hint.start.get() >= hint.size.get(), rare=True):
        with search_table(checks.watched.get(), checks.watched_count.get(), Watched, address) as row:
            hint.pointer.store(row.pointer.load(vector(4, "i64")))
        builder.goto_if(address - hint.start.get() >= hint.size.get(), skip)
    return _Stamps(hint.writes.get(), hint.reads.get()), hint.start.get() + hint.size.get()


def _touched(dword: Var, start: Var, end: Var) -> Var:
    """Return which bytes of an aligned dword, or of each of several, lie from `start` up to `end`."""
    below, within = (dword.like(edge).intrinsic("usub.sat", dword).min(4) for edge in (start, end))
    return (dword.like(1) << within) - (dword.like(1) << below)


def _is_open(clock: Clock, space: Space, stamp: Var) -> Var:
    """Tell whether a stamp's access is not ordered before this one by a barrier. LDS is new in each workgroup."""
    return ~clock.precedes(stamp) & (clock.is_of_group(stamp) if space is Space.LOCAL else stamp != 0)


def _is_marked(clock: Clock, space: Space, stamp: Var, mark: Mark) -> Var:
    marked = mark_of(stamp) == mark
    return marked & clock.is_of_group(stamp) if space is Space.LOCAL else marked


def _new_read(clock: Clock, space: Space, read: Var, touched: Var) -> Var:
    kept = _is_open(clock, space, read) | _is_marked(clock, space, read, Mark.FLAG) | (touched == 0)
    return kept.select(read, clock.renewed(read, touched))


def _restamp_if_in_order(
    clock: Clock, space: Space, use: Use, stamps: _Stamps, start: Var, end: Var, done: str
) -> None:
    builder, type, otherwise = start.builder, vector(STAMPS_AT_ONCE, "i64"), start.builder.label()
    first, ramp = start & ~3, builder.literal("i64", range(0, 4 * STAMPS_AT_ONCE, 4))
    with builder.count(end - first, 4 * STAMPS_AT_ONCE) as (offset, _):
        touched, place = _touched(ramp + (first + offset), start, end), (first + offset) * 2
        write, read = (stamps.writes + place).load(type), (stamps.reads + place).load(type)
        doubt = _is_open(clock, space, write) & (write & touched != 0)
        if space is Space.LOCAL:
            doubt |= _is_marked(clock, space, write, Mark.IN_FLIGHT) & (touched != 0)
        if use >= Use.WRITE:
            doubt |= (_is_open(clock, space, read) | _is_marked(clock, space, read, Mark.FLAG)) & (read & touched != 0)
        builder.goto_if(doubt.bits() != 0, otherwise, rare=True)
        if use >= Use.WRITE:
            mark = (Mark.IN_FLIGHT if use is Use.TRANSFER else Mark.PLAIN) << MARK_SHIFT
            (stamps.writes + place).store((touched == 0).select(write, clock.renewed(write, touched) | mark))
        else:
            (stamps.reads + place).store(_new_read(clock, space, read, touched))
    builder.goto(done)
    builder.begin(otherwise)


def _examine(space: Space, use: Use) -> Routine:
    """Return the routine that checks and stamps one lane's access."""

    def body(builder: Builder, group: Var, writes: Var, reads: Var, *params: Var) -> None:
        address, size, lane, data, stride, signals, waits, site = params
        clock, first = Clock(group, signals, waits, site), address & ~3
        with builder.count(address + size - first, 4) as (offset, next_dword):
            dword = _Dword(
                clock,
                space,
                writes + (first + offset) * 2,
                reads + (first + offset) * 2,
                _touched(first + offset, address, address + size),
            )
            with builder.when(_is_marked(clock, space, dword.read, Mark.FLAG)):
                if use >= Use.WRITE:
                    dword.publish(Mark.PLAIN)
                builder.goto(next_dword)
            rival, in_flight = dword.rival(use)
            mark = builder.variable(
                address.like({Use.TRANSFER: Mark.IN_FLIGHT, Use.UPDATE: Mark.ATOMIC}.get(use, Mark.PLAIN))
            )
            with builder.when(rival != 0, rare=True):
                excused = builder.label()
                if use in (Use.WRITE, Use.TRANSFER):
                    memory = (
                        Record(group, GroupState).lds.get() + address
                        if space is Space.LOCAL
                        else address.cast("inttoptr", "ptr")
                    )
                    with builder.when(_are_equal(memory, data, stride, size)):
                        mark.set(Mark.REPEAT if use is Use.WRITE else Mark.IN_FLIGHT)
                        builder.goto(excused)
                in_memory = Problem.GLOBAL_RACE if use >= Use.WRITE else Problem.RACING_LOAD
                race = Problem.LDS_RACE if space is Space.LOCAL else in_memory
                report(
                    group,
                    in_flight.select(site.like(Problem.LDS_IN_FLIGHT), race),
                    site,
                    lane.like(1) << lane,
                    address,
                    site_of(rival),
                    rival,
                )
                builder.begin(excused)
            if use is Use.UPDATE:
                dword.publish(Mark.ATOMIC)
            elif use >= Use.WRITE:
                dword.writes.store(clock.renewed(dword.write, dword.touched) | mark.get() << MARK_SHIFT)
            else:
                dword.reads.store(_new_read(clock, space, dword.read, dword.touched))

    def flag_body(builder: Builder, group: Var, writes: Var, reads: Var, *params: Var) -> None:
        address, size, _, _, _, signals, waits, site = params
        clock, first = Clock(group, signals, waits, site), address & ~3
        with builder.count(address + size - first, 4) as (offset, _):
            place, touched = (first + offset) * 2, _touched(first + offset, address, address + size)
            _Dword(clock, space, writes + place, reads + place, touched).synchronise(writing=use is Use.WRITE_FLAG)

    params = ("ptr", "ptr", "ptr", "i64", "i64", "i64", "ptr", "i64", "i32", "i32", "i32")
    return Routine(
        f"check.lane.{space.name}.{use.name}".lower(), "void", params, flag_body if use >= Use.READ_FLAG else body
    )


class _Dword:
    """The stamps of one dword that a lane touches."""

    def __init__(self, clock: Clock, space: Space, writes: Var, reads: Var, touched: Var) -> None:
        self.clock, self.space, self.writes, self.reads, self.touched = clock, space, writes, reads, touched
        self.write, self.read = writes.load("i64"), reads.load("i64")

    def _races(self, stamp: Var) -> Var:
        return _is_open(self.clock, self.space, stamp) & (stamp & self.touched != 0) & ~self.clock.has_acquired(stamp)

    def rival(self, use: Use) -> tuple[Var, Var]:
        """Return the stamp that an access conflicts with, or 0; and whether that is a load that is in flight."""
        write = self.write
        in_flight = _is_marked(self.clock, self.space, write, Mark.IN_FLIGHT) & (write & self.touched != 0)
        if use is Use.TRANSFER:
            in_flight &= ~self.clock.is_of_wave(write)
        harmless = {Use.READ: Mark.REPEAT, Use.WIDENED_READ: Mark.REPEAT, Use.UPDATE: Mark.ATOMIC}.get(use, -1)
        with_write = in_flight | (self._races(write) & (mark_of(write) != harmless))
        with_read = self._races(self.read) & int(use >= Use.WRITE)
        return with_write.select(write, with_read.select(self.read, 0)), in_flight

    def publish(self, mark: Mark) -> None:
        self.writes.store(self.clock.renewed(self.write, self.touched) | mark << MARK_SHIFT)
        self.clock.release(self.clock.now)

    def synchronise(self, writing: bool) -> None:
        """Make this dword a flag. To see another wave's write in it is to learn that that wave has released."""
        clock, write = self.clock, self.write
        is_current = clock.is_of_group(write) if self.space is Space.LOCAL else write != 0
        with write.builder.when(is_current & ~clock.is_of_wave(write)):
            clock.release(write)
            clock.wave.synchronised.set(clock.waits + 1)
            clock.wave.acquired.set(
                clock.wave.acquired.get().intrinsic("umax", (~clock.is_of_group(write)).resize("i32"))
            )
        self.reads.store(clock.now | Mark.FLAG << MARK_SHIFT | BYTES)
        if writing:
            self.publish(Mark.PLAIN)


def _are_equal(memory: Var, data: Var, stride: Var, size: Var) -> Var:
    builder = memory.builder
    equal = builder.variable(builder.constant("i1", 1))
    with builder.count(size) as (byte, _):
        equal.set(equal.get() & ((memory + byte).load("i8") == (data + (byte >> 2) * stride + (byte & 3)).load("i8")))
    return equal.get()


def _await_transfer(group: Var, start: Var, end: Var, epoch: Var) -> None:
    wave = wave_checks(group)
    with group.builder.when(wave.transfer_count.get() == MAX_TRANSFERS, rare=True):
        land_transfers(group, epoch, everything=True)
    tool_record(group, GroupChecks).transfers.add(1)
    row = wave.transfers[wave.transfer_count.add(1) - 1]
    row.ticket.set(wave.last_ticket.get())
    row.start.set(start.resize("i32"))
    row.end.set(end.resize("i32"))


def land_transfers(group: Var, epoch: Var, everything: bool) -> None:
    """Write the call that turns the wave's complete loads to LDS into plain writes of this epoch."""
    group.builder.call(LAND, group, epoch, int(everything))


def _land(builder: Builder, group: Var, epoch: Var, everything: Var) -> None:
    wave, clock = wave_checks(group), Clock(group, epoch, epoch, epoch.like(0))
    kept, count = builder.variable(epoch.like(0)), wave.transfer_count.get().resize("i64")
    with builder.when(count != 0), builder.count(count) as (index, next_row):
        row = wave.transfers[index]
        with builder.when((row.ticket.get() > wave.complete[row.ticket.get() % MAX_QUEUES].get()) & (everything == 0)):
            wave.transfers[kept.add(1) - 1].pointer.store(row.pointer.load("i128"))
            builder.goto(next_row)
        before_lds_write(group, epoch, epoch)
        clock.checks.transfers.add(-1)
        first = (row.start.get() & ~3).resize("i64")
        with builder.count(row.end.get().resize("i64") - first, 4) as (offset, _):
            cell = clock.checks.lds_writes.get() + (first + offset) * 2
            stamp = cell.load("i64")
            cell.store(clock.is_of_wave(stamp).select(clock.now | stamp & (1 << MARK_SHIFT) - 1, stamp))
    wave.transfer_count.set(kept.get())


LAND = Routine("check.land", "void", ("ptr", "i32", "i32"), _land)


def _invalidate(builder: Builder, group: Var, epoch: Var) -> None:
    wave, checks = wave_checks(group), tool_record(group, GroupChecks)
    with builder.when(wave.acquired.get() != 0):
        wave.acquired.set(2)
        checks.acquired.set(checks.acquired.get().min(epoch))


INVALIDATE = Routine("check.invalidate", "void", ("ptr", "i32"), _invalidate)
"""The wave drops what it has cached. That makes an acquire of the last flag that it read."""


def _meet(builder: Builder, group: Var, signals: Var, waits: Var) -> None:
    clock = Clock(group, signals, waits, signals.like(0))
    clock.release(clock.now)
    clock.wave.synchronised.set(waits + 1)
    clock.wave.acquired.set(1)
    builder.call(INVALIDATE, group, signals)


MEET = Routine("check.meet", "void", ("ptr", "i32", "i32"), _meet)
"""The wave uses a barrier other than its workgroup's. That counts as both a release and an acquire."""


def _begin_wave(builder: Builder, group: Var) -> None:
    state, checks, wave = Record(group, GroupState), tool_record(group, GroupChecks), wave_checks(group)
    launch, own = Record(state.launch.get(), LaunchState), Record(state.wave.get(), WaveState)
    number = builder.constant("i64", 0)
    for axis in 2, 1, 0:
        extent = launch.clusters[axis].get() * launch.cluster[axis].get()
        number = number * extent.resize("i64") + state.registers[GroupSlot.X + axis].get().resize("i64")
    identity = number + 1 << checks.epoch_bits.get() + EPOCH_SHIFT
    with builder.when(checks.identity.get() != identity):
        checks.identity.set(identity)
        checks.acquired.set(-1)
        for cell in checks.lds_written, checks.transfers, checks.deferred_count:
            cell.set(0)
        _fill_with_ones(state, state.lds.get() + LDS_MIRROR, state.lds_bytes.get().resize("i64") - LDS_MIRROR)
    mirror = own.scratch.start.get() + scratch_mirror(own.scalars[Slot.SCRATCH_BYTES].get().resize("i64"))
    _fill_with_ones(state, mirror.cast("inttoptr", "ptr"), own.scratch.size.get())
    wave.identity.set(identity | own.scalars[Slot.WAVE_INDEX].get().resize("i64") << WAVE_SHIFT)
    for cell in wave.synchronised, wave.acquired, wave.racing_loads, wave.transfer_count:
        cell.set(0)


def _fill_with_ones(group: Record, pointer: Var, size: Var) -> None:
    builder = pointer.builder
    with builder.when(size != 0):
        group.fuel.set(group.fuel.get() - (size // _BYTES_PER_FUEL).resize("i32"))
        builder.intrinsic("void", "memset.p0.i64", pointer, builder.constant("i8", -1), size, builder.constant("i1", 0))


BEGIN_WAVE = Routine("check.begin_wave", "void", ("ptr",), _begin_wave)
"""Gives a new wave its stamp, and marks its scratch, and a new workgroup's LDS, as uninitialised."""
