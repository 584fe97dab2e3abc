"""Checks a wave's access to global memory or LDS: that it is in bounds, and that it is part of no race.

Each run of lanes is held to its buffer, and then stamped in the quickest way that serves: by lines, by dwords, or else
lane by lane. An access with many short runs is first tried as a whole.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from roc_isa.semantics import GroupSlot, Space
from roc_vm.engines.jit.probe import tool_record
from roc_vm.engines.jit.ranges import search_table
from roc_vm.native.builder import Builder, Operand, Record, Routine, Var, mangled, vector
from roc_vm.runtime.state import RANGE_HINTS, GroupState
from roc_vm.tools.checks.deferred import before_lds_write
from roc_vm.tools.checks.journal import SAVE_RUN, save_lanes
from roc_vm.tools.checks.lasting import check_overwrite
from roc_vm.tools.checks.lines import LINE_BYTES, Lines
from roc_vm.tools.checks.races import LaneAccess, Ordering, StampTables, changes_nothing, check_lane
from roc_vm.tools.checks.records import GroupChecks, Problem, StampedBuffer, note_store, report
from roc_vm.tools.checks.restamping import Restamper
from roc_vm.tools.checks.runs import Lanes, Run
from roc_vm.tools.checks.stamps import MOMENT_TYPES
from roc_vm.tools.checks.transfers import begin_transfer
from roc_vm.tools.checks.unwritten import Touch, any_marked, touch_run
from roc_vm.tools.checks.uses import WAVE_ACCESS_TYPES, Use, WaveAccess

_RUN_FUEL, _LANE_FUEL = 2, 4
"""The checks burn fuel for their own work, so that the scheduler returns to Python as often as without them."""
_FEW_RUNS = 3
MASKED_OFF = range((1 << 31) - (1 << 16), (1 << 31) + (1 << 20))
"""Triton turns a lane off by giving it the LDS address 0x7fffffff."""


def check_access(
    space: Space, use: Use, size: int, lanes: int, touch: Touch | None = None, is_scalar: bool = False
) -> Routine:
    """Return the routine that is called before an access, with the workgroup, a `WaveAccess` and a `Moment`.

    With a `touch`, it also follows which bytes were never written. A load then leaves their bits in its `data`.
    """

    def body(builder: Builder, group: Var, *params: Var) -> None:
        access, moment = WaveAccess.with_moment(params)
        if touch is Touch.LOAD:
            access.data.store(builder.constant(vector(lanes * -(-size // 4), "i32"), 0))
        count, mask = 1 if is_scalar else lanes, builder.variable(access.mask)
        with builder.when(access.room != 0):
            mask.set(access.mask & (access.room.load(vector(count, "i32")) >= size).bits())
        with builder.when(mask.get() == 0):
            builder.ret()
        if use.writes:
            note_store(group, moment.site, is_spill=access.pitch != 4)
        with builder.when(access.pitch != 4):  # Scratch is a wave's own, so it has no races.
            builder.ret()
        where = Lanes(access._replace(mask=mask.get()), size, count, space is Space.LOCAL)
        Record(group, GroupState).fuel.add(where.run_count.resize("i32") * -_RUN_FUEL)
        check = _Check(Ordering(group, moment, space, use), use, where, lanes)
        if use in (Use.UPDATE, Use.WRITE_FLAG):
            check.release(check.order.published())
        if space is Space.LOCAL:
            check.in_lds()
        else:
            with check.perhaps_releasing() if use is Use.WRITE else nullcontext():
                check.in_global_memory(touch)

    name = f"check.{space.name}.{use.name}.{size}.{lanes}{f'.{touch.name}' if touch else ''}{'.scalar' * is_scalar}"
    return Routine(name.lower(), "void", ("ptr", *WAVE_ACCESS_TYPES, *MOMENT_TYPES), body)


class _Check:
    """Writes the check of one access that has some active lanes."""

    def __init__(self, order: Ordering, use: Use, lanes: Lanes, wave_size: int) -> None:
        self.order, self.use, self.lanes, self.wave_size = order, use, lanes, wave_size
        self.group, self.moment, self.builder = order.group, order.moment, order.group.builder
        self.restamper = Restamper(order, use)
        self.is_plain = not use.is_of_flag and (order.in_lds or use is not Use.UPDATE)
        """Whether stamping is all that it needs, if it meets no rival."""

    def release(self, published: Operand) -> None:
        """Release through the flag that all lanes write. If they write several, it counts for every flag."""
        flags, lanes, lane = self.order.flags, self.lanes, self.lanes.mask.lowest_bit()
        is_single = lanes.have_one_address()
        with self.builder.count(is_single.select(lane.like(lanes.size), 1), 4) as (offset, _):
            flag = flags.at(lanes.address_of(lane) + offset)
            flags.release(is_single.select(flag.pointer, flags.every.pointer), published)

    @contextmanager
    def perhaps_releasing(self) -> Iterator[None]:
        """Wrap the check of a store. Where a release needs no write-back, it may look like any store after a wait.

        So one to a single address counts as a release. That has no effect unless its dword proves to be a flag.
        """
        order, builder = self.order, self.builder
        has_waited = order.wave.has_unsettled.get() | order.checks.needs_write_back.get() == 0
        phase = order.wave.phase.get()
        yield
        if self.lanes.size <= 8:
            is_known_flag = order.wave.phase.get() != phase  # Then it has released already.
            with builder.when(has_waited & ~is_known_flag), builder.when(self.lanes.have_one_address()):
                self.release(published=self.moment.epoch + 1)

    def in_lds(self) -> None:
        builder, group, order, use, checks = self.builder, self.group, self.order, self.use, self.order.checks
        if not (is_read := use in (Use.READ, Use.LASTING_READ)):
            before_lds_write(group, self.moment)
        if use is Use.UPDATE:
            order.release(order.now, published=0)
        stamps = StampTables(checks.lds_writes.get(), checks.lds_reads.get())
        end = Record(group, GroupState).registers[GroupSlot.LDS_BYTES].get().resize("i64")
        if self._may_scatter() and use is not Use.TRANSFER:
            _, offsets = self._scattered_lanes(by_runs := builder.label())
            builder.goto_if(_extreme("umax", offsets) + self.lanes.size > end, by_runs)
            if use is Use.WRITE:
                builder.goto_if(order.wave.read_count.get() != 0, by_runs)
            self.restamper.scattered(stamps, offsets, self.lanes.size // 4, by_runs)
            builder.ret()
            builder.begin(by_runs)
        with self.lanes.each_run() as (run, next_run):
            by_lanes = builder.label()
            with builder.when(run.end > end, rare=True):
                with builder.when(run.start - MASKED_OFF.start >= len(MASKED_OFF)):
                    self._report_overhang(Problem.READ_PAST_LDS if is_read else Problem.PAST_LDS, run, end)
                # Such a read may prove harmless, so its lanes that are in range must be checked for races too.
                builder.goto(by_lanes if use is Use.READ else next_run)
            if use in (Use.WRITE, Use.TRANSFER):
                check_overwrite(group, run.start, run.end, self.moment.site, is_transfer=use is Use.TRANSFER)
            if use is Use.TRANSFER:
                begin_transfer(group, run.start, run.end, self.moment.epoch)
            if self.is_plain:
                self.restamper.run(stamps, run, by_lanes)
                builder.goto(next_run)
                builder.begin(by_lanes)
            self._by_lanes(stamps, run, end)

    def in_global_memory(self, touch: Touch | None) -> None:
        builder, use, lanes = self.builder, self.use, self.lanes
        if use is Use.WRITE:
            self.order.wave.has_unsettled.set(self.order.checks.has_model.get())
        if self._may_scatter():
            self._scatter_over_buffer(touch, by_runs := builder.label())
            builder.ret()
            builder.begin(by_runs)
        with lanes.each_run() as (run, next_run):
            buffer = find_buffer(self.group, run.start, self.moment.site)
            with builder.when(run.end > buffer.end.get(), rare=True):
                if use in (Use.READ, Use.WRITE):
                    self._report_overhang(Problem.PAST_BUFFER, run, buffer.end.get())
                builder.goto(next_run)
            builder.goto_if(buffer.writes.get() == 0, next_run)
            if use.writes:
                builder.call(SAVE_RUN, self.group, buffer.marks.get(), run.start, run.end)
            if touch:
                with builder.when(buffer.marks.get() != 0):
                    touch_run(self.group, touch, lanes, run, buffer.marks.get(), self.moment.site, self.wave_size)
            lines = Lines.of(self.group, buffer)
            if use is Use.WRITE:
                self.restamper.changes_nothing = self._stores_back(lines, run)
            if self.is_plain:
                lines.restamp(self.restamper, run, lanes.size * lanes.count, by_lanes := builder.label())
                builder.goto(next_run)
                builder.begin(by_lanes)
            lines.split(run.start, run.end)
            self._by_lanes(lines.of_dwords, run)

    def _may_scatter(self) -> bool:
        return self.is_plain and self.lanes.size in (4, 8, 12, 16) and self.lanes.count > 1

    def _scattered_lanes(self, otherwise: str) -> tuple[Var, Var]:
        """Return `Lanes.offsets` if the runs are many and short. If not, go to the label."""
        runs, moved = self.lanes.run_count, self.lanes.mask.intrinsic("ctpop") * self.lanes.size
        self.builder.goto_if((runs <= _FEW_RUNS) | (moved >= runs * LINE_BYTES), otherwise)
        return self.lanes.offsets(otherwise)

    def _scatter_over_buffer(self, touch: Touch | None, otherwise: str) -> None:
        builder, size = self.builder, self.lanes.size
        origin, offsets = self._scattered_lanes(otherwise)
        buffer = find_buffer(self.group, origin + _extreme("umin", offsets), self.moment.site)
        is_within = origin + _extreme("umax", offsets) + size <= buffer.start.get() + buffer.size.get()
        builder.goto_if(~is_within, otherwise, rare=True)
        with builder.when(buffer.writes.get() != 0):
            if touch:
                with builder.when(buffer.marks.get() != 0):
                    builder.goto_if(any_marked(buffer.marks.get() + origin, offsets, size), otherwise)
            if self.use.writes:
                save_lanes(self.group, buffer.marks.get(), origin, offsets, size)
            Lines.of(self.group, buffer).split_lanes(origin, offsets, size)
            stamps = StampTables(buffer.writes.get() + origin * 2, buffer.reads.get() + origin * 2)
            self.restamper.scattered(stamps, offsets, size // 4, otherwise)

    def _by_lanes(self, stamps: StampTables, run: Run, end: Var | None = None) -> None:
        """Check a run one lane at a time, but for the lanes that pass an end."""
        builder, space = self.builder, Space.LOCAL if self.order.in_lds else Space.GLOBAL
        with builder.count(run.last_lane - run.first_lane + 1) as (index, next_lane):
            Record(self.group, GroupState).fuel.add(-_LANE_FUEL)
            lane = self._lane(run.first_lane + index)
            if end is not None:
                builder.goto_if(lane.address + lane.size > end, next_lane)
            if self.use is Use.WRITE:  # Of the lanes that store to one address, only the last has an effect.
                sharing = self.lanes.sharing(lane.lane)
                builder.goto_if(sharing.lowest_bit() != lane.lane, next_lane)
                lane = lane._replace(data=self._lane(sharing.intrinsic("ctlz", flag="true") ^ 63).data)
            builder.call(check_lane(space, self.use), self.group, *stamps, *lane, *self.moment)

    def _lane(self, lane: Var) -> LaneAccess:
        lanes = self.lanes
        data, stride = lanes.data + lane * 4, lane.like(4 * self.wave_size)
        return LaneAccess(lanes.address_of(lane), lane.like(lanes.size), lane, data, stride)

    def _stores_back(self, lines: Lines, run: Run) -> Var:
        """Tell whether a run leaves memory as it is, where its workgroup has loaded it: as a filter in place may."""
        builder, done = self.builder, self.builder.label()
        result = builder.variable(builder.constant("i1", 0))
        builder.goto_if(~self.order.is_of_group(lines.read_stamp(run.start)), done)
        with builder.count(run.last_lane - run.first_lane + 1) as (index, _):
            builder.goto_if(~changes_nothing(self.order, self._lane(run.first_lane + index)), done)
        result.set(1)
        builder.begin(done)
        return result.get()

    def _report_overhang(self, problem: Problem, run: Run, end: Var) -> None:
        lanes = self.lanes
        rest = run.first_lane.like(-1) << run.first_lane & lanes.mask
        lane = (rest & (lanes.addresses() + lanes.size > end).bits()).lowest_bit()
        report(self.group, problem, self.moment.site, lanes=lane.like(1) << lane, detail=lanes.address_of(lane))


def _extreme(which: str, offsets: Var) -> Var:
    name = f"vector.reduce.{which}.{mangled(offsets.type)}"
    return offsets.builder.intrinsic("i32", name, offsets).resize("i64")


def find_buffer(group: Var, address: Var, site: Var) -> Record:
    """Return the `StampedBuffer` that holds an address. If none does, it is one with no stamps and no end."""
    builder, checks = group.builder, tool_record(group, GroupChecks)
    hint: Record = checks.hints[site >> 2 & RANGE_HINTS - 1]
    with builder.when(address - hint.start.get() >= hint.size.get(), rare=True):
        hint.set_fields(start=address, size=1, end=-1, writes=0)
        with search_table(checks.buffers.get(), checks.buffer_count.get(), StampedBuffer, address) as row:
            hint.pointer.store(row.pointer.load(vector(ctypes.sizeof(StampedBuffer) // 8, "i64")))
    return hint
