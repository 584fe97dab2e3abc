"""Finds accesses by two waves to one byte, one of them a write, that nothing orders.

Each dword has the stamp of its last write, and of one read: the earliest that isn't ordered before the others. Mostly,
barriers order all the stamps that an access meets, and restamping.py replaces them with vector operations.
Otherwise `check_lane` looks at each dword, and also takes flags and atomics into account.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from roc_isa.semantics import Space
from roc_vm.native.builder import Builder, Operand, Record, Routine, Var
from roc_vm.runtime.state import GroupState
from roc_vm.tools.checks.chains import Flags, Order, order_of
from roc_vm.tools.checks.journal import note_contest
from roc_vm.tools.checks.records import NEVER, WAVE_SHIFT, Acquire, Problem, report
from roc_vm.tools.checks.stamps import BYTES, MARK_SHIFT, MOMENT_TYPES, WAVE_BITS, Clock, Mark, Moment, mark_of, site_of
from roc_vm.tools.checks.uses import Use
from roc_vm.tools.checks.visibility import complete_acquire, is_visible, published_now

_HARMLESS_WRITE = {Use.READ: Mark.REPEAT, Use.WIDENED_READ: Mark.REPEAT, Use.UPDATE: Mark.ATOMIC}
"""For each use, the mark of an earlier write that it doesn't race with."""
_NO_MARK = -1


class StampTables(NamedTuple):
    """Two pointers, from each of which `2 * address` leads to a stamp of the aligned dword at that address."""

    writes: Var
    reads: Var


class LaneAccess(NamedTuple):
    """One lane's part of an access."""

    address: Var
    size: Var
    lane: Var
    data: Var
    """A pointer to the first dword that it stores."""
    data_stride: Var
    """The bytes from there to the next."""


class Ordering(Clock):
    """A clock for one address space. Each workgroup has a new LDS, so there the stamps of others count for nothing."""

    def __init__(self, group: Var, moment: Moment, space: Space, use: Use) -> None:
        self.in_lds = space is Space.LOCAL
        # A read of LDS may be stamped long after it was made, and an atomic is part of its own release.
        super().__init__(group, moment, has_phase=use is Use.WRITE or not (use.writes or self.in_lds))

    @property
    def flags(self) -> Flags:
        return Flags(self, self.in_lds)

    def published(self) -> Operand:
        """Return how many epochs of the workgroup's stores a release would carry to other workgroups."""
        return 0 if self.in_lds else published_now(self)

    def exists(self, stamp: Var) -> Var:
        """Tell whether a stamp stands for an access."""
        return self.is_of_group(stamp) if self.in_lds else stamp != 0

    def is_concurrent(self, stamp: Var) -> Var:
        """Tell whether a stamp stands for another wave's access that no barrier orders before this one."""
        if self.in_lds:
            return self.is_since_barrier(stamp) & ((stamp ^ self.now) & WAVE_BITS != 0)
        return ~self.precedes(stamp) & self.exists(stamp)

    def has_mark(self, stamp: Var, mark: Mark) -> Var:
        if self.in_lds:
            expected = self.group_bits | mark << MARK_SHIFT
            return (stamp ^ expected) & (self.group_mask | 3 << MARK_SHIFT) == 0
        return mark_of(stamp) == mark

    def mark_of_write(self, use: Use) -> Var:
        """Return the mark that a store leaves, unless it repeats another."""
        if use is Use.WRITE and not self.in_lds:
            return (published_now(self) > self.moment.epoch).select(self.now.like(Mark.PLAIN), Mark.EARLY)
        return self.now.like(Mark.IN_FLIGHT if use is Use.TRANSFER else Mark.PLAIN)

    def after_update(self, write: Var, touched: Var) -> Var:
        """Return a dword's write stamp after an atomic. The wave's store of this epoch stays: it races with atomics."""
        stays = ((write ^ self.now) >> WAVE_SHIFT == 0) & (mark_of(write) != Mark.ATOMIC) | (touched == 0)
        return stays.select(write, self.renewed(write, touched) | Mark.ATOMIC << MARK_SHIFT)

    def after_read(self, use: Use, read: Var, touched: Var) -> Var:
        """Return a dword's read stamp after this read. A concurrent one stays, since a later write may race with it."""
        mark = Mark.IN_FLIGHT if use is Use.LASTING_READ else Mark.PLAIN
        stays = self.is_concurrent(read) | self.has_mark(read, Mark.FLAG) | (touched == 0)
        return stays.select(read, self.renewed(read, touched) | mark << MARK_SHIFT)


def touched_bytes(dword: Var, start: Var, end: Var) -> Var:
    """Return the mask of the bytes of an aligned dword, or of each of several, that lie from `start` up to `end`."""
    below, within = (dword.like(edge).intrinsic("usub.sat", dword).min(4) for edge in (start, end))
    return (dword.like(1) << within) - (dword.like(1) << below)


def check_lane(space: Space, use: Use) -> Routine:
    """Return the routine that checks and stamps a `LaneAccess`, given the workgroup, `StampTables` and a `Moment`."""

    def body(builder: Builder, group: Var, writes: Var, reads: Var, *params: Var) -> None:
        access, moment = _lane_and_moment(params)
        order, first, end = Ordering(group, moment, space, use), access.address & ~3, access.address + access.size
        with builder.count(end - first, 4) as (offset, next_dword):
            address = first + offset
            dword = _Dword(order, StampTables(writes, reads), address, touched_bytes(address, access.address, end))
            if use.is_of_flag:
                dword.use_as_flag(use)
            else:
                with builder.when(order.has_mark(dword.read, Mark.FLAG)):  # No access to a flag is a race.
                    if use.writes:
                        dword.release()
                    if use in (Use.WRITE, Use.TRANSFER):  # accesses.py does it for the others, once for all lanes.
                        order.flags.release(order.flags.at(address).pointer, order.published())
                    builder.goto(next_dword)
                dword.check(use, access)

    types = ("ptr", "ptr", "ptr", "i64", "i64", "i64", "ptr", "i64", *MOMENT_TYPES)
    return Routine(f"check.lane.{space.name}.{use.name}".lower(), "void", types, body)


def _lane_and_moment(params: Sequence[Var]) -> tuple[LaneAccess, Moment]:
    count = len(LaneAccess._fields)
    return LaneAccess(*params[:count]), Moment(*params[count:])


class _Dword:
    """The two stamps of one dword that a lane touches."""

    def __init__(self, order: Ordering, stamps: StampTables, address: Var, touched: Var) -> None:
        self.order, self.address, self.touched, self.builder = order, address, touched, address.builder
        self.write_pointer, self.read_pointer = stamps.writes + address * 2, stamps.reads + address * 2
        self.write, self.read = self.write_pointer.load("i64"), self.read_pointer.load("i64")

    def check(self, use: Use, access: LaneAccess) -> None:
        """Report a race with either stamp, and then stamp the access."""
        builder, order = self.builder, self.order
        if use is Use.LASTING_READ:
            self.read_pointer.store(order.after_read(use, self.read, self.touched))
            return
        rival, problem = self._conflict(use)
        mark = builder.variable(order.mark_of_write(use))
        with builder.when(rival != 0, rare=True):
            harmless = builder.label()
            if use in (Use.WRITE, Use.TRANSFER):
                with builder.when(changes_nothing(order, access)):
                    mark.set(Mark.REPEAT if use is Use.WRITE else Mark.IN_FLIGHT)
                    builder.goto(harmless)
            lanes, site = access.lane.like(1) << access.lane, order.moment.site
            report(
                order.group, problem, site, lanes=lanes, detail=access.address, other_site=site_of(rival), stamp=rival
            )
            if order.in_lds and use.writes:
                with builder.when(problem == Problem.OVERWRITTEN_LDS_READ):
                    note_contest(order.group, self.address, read=rival, write=order.now | self.touched)
            elif order.in_lds:
                with builder.when(problem == Problem.RACING_LDS_READ):
                    note_contest(order.group, self.address, read=order.now, write=rival)
            builder.begin(harmless)
        if use is Use.UPDATE:
            self.release()
            self.write_pointer.store(order.after_update(self.write, self.touched))
        elif use.writes:
            self.write_pointer.store(order.renewed(self.write, self.touched) | mark.get() << MARK_SHIFT)
        else:
            self.read_pointer.store(order.after_read(use, self.read, self.touched))

    def release(self) -> None:
        """Stamp a write that also releases what the workgroup has done so far."""
        self.write_pointer.store(self.order.renewed(self.write, self.touched) | Mark.ATOMIC << MARK_SHIFT)
        self.order.release(self.order.now, self.order.published())

    def use_as_flag(self, use: Use) -> None:
        """Mark the dword as a flag. If another wave wrote it last, that wave has released, and this one acquires."""
        order, write = self.order, self.write
        has_released = mark_of(write) == Mark.ATOMIC  # A plain store wasn't known to be a release when it was made.
        with self.builder.when(order.exists(write) & ~order.is_of_wave(write)):
            epochs = order.epoch_of(write) + (mark_of(write) != Mark.EARLY).resize("i32")
            order.release(write, published := (has_released | int(order.in_lds)).select(0, epochs))
            order.note_flag_read()
            with self.builder.when(~has_released):
                order.flags.release_late(self.address, write, published)
        with self.builder.when(order.exists(write)):
            order.flags.read(self.address)
        if order.in_lds:  # The writer may have acquired for its workgroup.
            with self.builder.when(order.exists(write) & (order.checks.first_acquire.get() != NEVER)):
                complete_acquire(order.group, order.moment.epoch, order.moment.barriers_passed)
        else:
            # An atomic passes on the releases before it, so even the workgroup's own may bring those of others.
            with self.builder.when(order.exists(write) & (has_released | ~order.is_of_group(write))):
                order.wave.acquire.raise_to(Acquire.FLAG_READ)
                order.checks.first_flag_read.set(order.checks.first_flag_read.get().min(order.moment.epoch))
                with self.builder.when(order.checks.has_model.get() == 0):
                    complete_acquire(order.group, order.moment.epoch, order.moment.barriers_passed)
        self.read_pointer.store(order.now | Mark.FLAG << MARK_SHIFT | BYTES)
        if use.writes:
            self.release()

    def _order_of(self, use: Use, stamp: Var, matters: Var, is_store: bool) -> Var:
        """Return the `Order` that flags give an earlier access. It is the highest if they need give none."""
        builder, order, to_store = self.builder, self.order, use is Use.WRITE
        found = builder.variable(builder.constant("i32", Order.PUBLISHED))
        with builder.when(matters & order.is_concurrent(stamp) & (stamp & self.touched != 0)):
            found.set(Order.NONE)
            with builder.when(order.may_have_acquired(stamp, to_store)):
                is_far = ~order.is_of_group(stamp)
                must_publish = is_far & (mark_of(stamp) != Mark.ATOMIC) & int(is_store)
                wanted = must_publish.select(Order.PUBLISHED, builder.constant("i32", Order.RELEASED))
                reached = order_of(order, stamp, wanted, needs_acquire=is_far & int(not to_store))
                found.set((reached == wanted).select(Order.PUBLISHED, reached))
        return found.get()

    def _conflict(self, use: Use) -> tuple[Var, Var]:
        """Return the stamp that an access conflicts with, or 0; and the `Problem` that this is."""
        order, write, read = self.order, self.write, self.read
        overlaps = write & self.touched != 0
        matters = mark_of(write) != _HARMLESS_WRITE.get(use, _NO_MARK)
        of_write = self._order_of(use, write, matters, is_store=True)
        with_write = of_write == Order.NONE
        with_read = self._order_of(use, read, matters.like(int(use.writes)), is_store=False) == Order.NONE
        if order.in_lds:
            is_in_flight = order.has_mark(write, Mark.IN_FLIGHT) & overlaps
            is_own_transfer = order.is_of_wave(write) & int(use is Use.TRANSFER)
            cases = [
                (is_in_flight & ~is_own_transfer, write, Problem.LDS_IN_FLIGHT),
                (with_write, write, Problem.LDS_RACE if use.writes else Problem.RACING_LDS_READ),
                (with_read & (mark_of(read) == Mark.IN_FLIGHT), read, Problem.LDS_READ_IN_FLIGHT),
                (with_read, read, Problem.OVERWRITTEN_LDS_READ),
                (is_in_flight, write, Problem.OVERLAPPING_TRANSFERS),
            ]
        else:
            is_stale = overlaps & matters & ~order.is_of_wave(write) & ~is_visible(order, write, not use.writes)
            is_stale |= of_write == Order.RELEASED
            cases = [
                (with_write, write, Problem.GLOBAL_RACE if use.writes else Problem.RACING_LOAD),
                (is_stale, write, Problem.STALE_STORE if use.writes else Problem.STALE_LOAD),
                (with_read, read, Problem.OVERWRITTEN_LOAD),
            ]
        rival, problem = write.like(0), order.moment.site.like(0)
        for holds, stamp, name in reversed(cases):
            rival, problem = holds.select(stamp, rival), holds.select(name, problem)
        return rival, problem


def changes_nothing(order: Ordering, access: LaneAccess) -> Var:
    """Tell whether a lane's store writes just what memory holds already."""
    builder = access.address.builder
    if order.in_lds:
        memory = Record(order.group, GroupState).lds.get() + access.address
    else:
        memory = access.address.cast("inttoptr", "ptr")
    equal, done = builder.variable(builder.constant("i1", 1)), builder.label()
    for size in 1, 2:
        with builder.when(access.size == size):
            equal.set(memory.load(f"i{8 * size}") == access.data.load(f"i{8 * size}"))
            builder.goto(done)
    with builder.count(access.size >> 2) as (dword, _):
        equal.set(
            equal.get() & ((memory + dword * 4).load("i32") == (access.data + dword * access.data_stride).load("i32"))
        )
    builder.begin(done)
    return equal.get()
