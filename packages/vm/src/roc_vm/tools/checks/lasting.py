"""Follows the reads of LDS that are still in flight at a barrier, or when their wave overwrites LDS.

A read lasts until it is waited for. One that may last that long is logged. At each barrier, those in flight are stamped
again, in the new epoch, so that they race with the next writes. The wave's own writes are compared with the log.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from roc_vm.engines.jit.operands import addresses_of, lanes_with_room
from roc_vm.native.builder import Builder, Record, Routine, Var, vector
from roc_vm.tools.checks.records import MAX_LASTING_READS, MAX_QUEUES, LastingRead, Problem, report, wave_checks
from roc_vm.tools.checks.stamps import Moment
from roc_vm.tools.checks.uses import WaveAccess


def logging_read(restamp: Routine, size: int, lanes: int, is_transfer: bool) -> Routine:
    """Return a routine that logs the wave's latest event as a read. `restamp` has the same parameters."""

    def body(builder: Builder, group: Var, *params: Var) -> None:
        (read, moment), wave = WaveAccess.with_moment(params), wave_checks(group)
        mask = lanes_with_room(read.mask, read.room, size, lanes)
        with builder.when(wave.read_count.get() == MAX_LASTING_READS, rare=True), _reads_in_flight(group):
            pass
        with builder.when((mask != 0) & (wave.read_count.get() < MAX_LASTING_READS)):
            row = wave.reads[wave.read_count.add(1) - 1]
            row.offsets.pointer.store(addresses_of(read.base, read.low, read.high, lanes).resize("i32"))
            row.set_fields(restamp=builder.function(restamp), ticket=wave.last_ticket.get(), mask=mask)
            row.set_fields(site=moment.site, size=size, is_transfer=int(is_transfer))

    return Routine(f"{restamp.name}.logged.{int(is_transfer)}", "void", restamp.params, body)


@contextmanager
def _reads_in_flight(group: Var) -> Iterator[Record]:
    """Write a loop over the logged reads that have not been waited for. It drops the others from the log."""
    builder, wave = group.builder, wave_checks(group)
    kept = builder.variable(builder.constant("i64", 0))
    with builder.count(wave.read_count.get().resize("i64")) as (index, next_row):
        row = wave.reads[index]
        builder.goto_if(row.ticket.get() <= wave.complete[row.ticket.get() % MAX_QUEUES].get(), next_row)
        with builder.when(kept.add(1) - 1 != index):
            whole = vector(ctypes.sizeof(LastingRead) // 8, "i64")
            wave.reads[kept.get() - 1].pointer.store(row.pointer.load(whole))
        yield row
    wave.read_count.set(kept.get().resize("i32"))


def _prolong(builder: Builder, group: Var, epoch: Var) -> None:
    null, base, pitch = builder.constant("ptr", 0), builder.constant("i64", 0), builder.constant("i32", 4)
    with builder.when(wave_checks(group).read_count.get() != 0), _reads_in_flight(group) as row:
        read = WaveAccess(
            low=row.offsets.pointer, high=null, room=null, data=null, base=base, mask=row.mask.get(), pitch=pitch
        )
        moment = Moment(epoch, barriers_passed=epoch, site=row.site.get())
        builder.call_pointer("void", row.restamp.get().ref, [group, *read, *moment])


PROLONG = Routine("check.prolong", "void", ("ptr", "i32"), _prolong)
"""The wave has arrived at its barrier, which begins this epoch."""


def check_overwrite(group: Var, start: Var, end: Var, site: Var, is_transfer: bool) -> None:
    """Write code that reports the wave's own reads in flight of the LDS from `start` up to `end`."""
    with group.builder.when(wave_checks(group).read_count.get() != 0):
        group.builder.call(_OVERWRITE, group, start.resize("i32"), end.resize("i32"), site, int(is_transfer))


def _overwrite(builder: Builder, group: Var, start: Var, end: Var, site: Var, is_transfer: Var) -> None:
    """LDS instructions keep their order, and so do the transfers of one queue. Any other pair may not."""
    queue = wave_checks(group).last_ticket.get() % MAX_QUEUES
    with _reads_in_flight(group) as row:
        may_pass = (is_transfer != 0).select(row.ticket.get() % MAX_QUEUES != queue, row.is_transfer.get() != 0)
        offsets = row.offsets.pointer.load(vector(64, "i32"))
        lanes = ((offsets < end) & (offsets + row.size.get() > start)).bits() & row.mask.get()
        with builder.when(may_pass & (lanes != 0), rare=True):
            address = row.offsets[lanes.lowest_bit()].get().intrinsic("umax", start).resize("i64")
            report(group, Problem.LDS_READ_IN_FLIGHT, site, detail=address, other_site=row.site.get())


_OVERWRITE = Routine("check.overwrite", "void", ("ptr", "i32", "i32", "i32", "i32"), _overwrite)
