"""Follows *transfers*: loads that write straight to LDS.

A transfer stamps its bytes as in flight, so that touching them is a missing wait. Once the wave has waited for it, it
*lands*: its stamps become those of a plain write, in the epoch of the wait.
"""

from __future__ import annotations

from roc_vm.engines.jit.probe import tool_record
from roc_vm.native.builder import Builder, Routine, Var
from roc_vm.tools.checks.deferred import before_lds_write
from roc_vm.tools.checks.records import MAX_QUEUES, MAX_TRANSFERS, GroupChecks, wave_checks
from roc_vm.tools.checks.stamps import MARK_SHIFT, Clock, Moment

_SITE_AND_BYTES = (1 << MARK_SHIFT) - 1


def begin_transfer(group: Var, start: Var, end: Var, epoch: Var) -> None:
    """Write code that notes that the wave's latest load fills LDS from `start` up to `end`."""
    wave = wave_checks(group)
    with group.builder.when(wave.transfer_count.get() == MAX_TRANSFERS, rare=True):
        land_transfers(group, epoch, everything=True)
    tool_record(group, GroupChecks).transfers_in_flight.add(1)
    row = wave.transfers[wave.transfer_count.add(1) - 1]
    row.set_fields(ticket=wave.last_ticket.get(), start=start.resize("i32"), end=end.resize("i32"))


def land_transfers(group: Var, epoch: Var, everything: bool) -> None:
    """Write the call that lands the transfers that the wave has waited for, or all of them."""
    group.builder.call(LAND, group, epoch, int(everything))


def _land(builder: Builder, group: Var, epoch: Var, everything: Var) -> None:
    moment = Moment(epoch, barriers_passed=epoch, site=epoch.like(0))
    wave, clock = wave_checks(group), Clock(group, moment)
    kept, count = builder.variable(epoch.like(0)), wave.transfer_count.get().resize("i64")
    with builder.when(count != 0), builder.count(count) as (index, next_row):
        row = wave.transfers[index]
        is_in_flight = row.ticket.get() > wave.complete[row.ticket.get() % MAX_QUEUES].get()
        with builder.when(is_in_flight & (everything == 0)):
            wave.transfers[kept.add(1) - 1].pointer.store(row.pointer.load("i128"))
            builder.goto(next_row)
        before_lds_write(group, moment)
        clock.checks.transfers_in_flight.add(-1)
        first = (row.start.get() & ~3).resize("i64")
        with builder.count(row.end.get().resize("i64") - first, 4) as (offset, _):
            cell = clock.checks.lds_writes.get() + (first + offset) * 2
            stamp = cell.load("i64")
            cell.store(clock.is_of_wave(stamp).select(clock.now | stamp & _SITE_AND_BYTES, stamp))
    wave.transfer_count.set(kept.get())
    with builder.when(everything != 0):  # That goes for the transfers out of LDS too.
        wave.read_count.set(0)


LAND = Routine("check.land", "void", ("ptr", "i32", "i32"), _land)
