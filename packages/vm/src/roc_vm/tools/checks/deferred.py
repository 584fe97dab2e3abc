"""Puts off the check of an LDS read for as long as it can't be part of a race.

Most kernels write LDS between some barriers and read it between others. While every write so far is behind a barrier,
a read is only logged. The next write checks and stamps the logged reads that aren't behind one by then, if any.
"""

from __future__ import annotations

from roc_isa.semantics import GroupSlot
from roc_vm.engines.jit.probe import tool_record
from roc_vm.native.builder import Builder, Record, Routine, Var, vector
from roc_vm.runtime.state import GroupState
from roc_vm.tools.checks.records import MAX_DEFERRED_READS, GroupChecks


def deferring(watch: Routine, size: int, lanes: int) -> Routine:
    """Return a routine that stands in for one that watches an LDS read with no `high` and no `room`."""

    def body(builder: Builder, group: Var, *params: Var) -> None:
        low, _, _, _, base, mask, _, signals, waits, site = params
        state, checks = Record(group, GroupState), tool_record(group, GroupChecks)
        offsets = low.load(vector(lanes, "i32")) + base.resize("i32")
        outside = (offsets >= state.registers[GroupSlot.LDS_BYTES].get().intrinsic("usub.sat", size - 1)).bits()
        with builder.when((outside & mask != 0) | (checks.lds_written.get() > waits) | (checks.transfers.get() != 0)):
            builder.call(watch, group, *params, tail=True)
        with builder.when(checks.deferred_count.get() == MAX_DEFERRED_READS, rare=True):
            builder.call(_CATCH_UP, group, waits)
        row = checks.deferred[checks.deferred_count.add(1) - 1]
        row.offsets.pointer.store(offsets)
        for cell, value in zip(
            (row.watch, row.wave, row.mask, row.signals, row.waits, row.site),
            (builder.function(watch), state.wave.get(), mask, signals, waits, site),
            strict=True,
        ):
            cell.set(value)

    return Routine(f"{watch.name}.deferred", "void", watch.params, body)


def before_lds_write(group: Var, signals: Var, waits: Var) -> None:
    """Write what must happen before LDS is written, or stamped as written."""
    checks = tool_record(group, GroupChecks)
    checks.lds_written.set(checks.lds_written.get().intrinsic("umax", signals + 1))
    with group.builder.when(checks.deferred_count.get() != 0):
        group.builder.call(_CATCH_UP, group, waits)


def _catch_up(builder: Builder, group: Var, waits: Var) -> None:
    state, checks = Record(group, GroupState), tool_record(group, GroupChecks)
    current, null = state.wave.get(), builder.constant("ptr", 0)
    with builder.count(checks.deferred_count.get().resize("i64")) as (index, _):
        row = checks.deferred[index]
        with builder.when(row.signals.get() >= waits):
            state.wave.set(row.wave.get())
            access = row.offsets.pointer, null, null, null, index.like(0), row.mask.get(), waits.like(4)
            builder.call_pointer(
                "void", row.watch.get().ref, [group, *access, row.signals.get(), row.waits.get(), row.site.get()]
            )
    state.wave.set(current)
    checks.deferred_count.set(0)


_CATCH_UP = Routine("check.catch_up", "void", ("ptr", "i32"), _catch_up)
