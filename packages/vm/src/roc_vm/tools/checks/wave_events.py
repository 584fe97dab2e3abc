"""What the checks do when a wave begins, or uses a named or cluster barrier."""

from __future__ import annotations

from roc_isa.semantics import GroupSlot, Slot
from roc_vm.engines.jit.probe import tool_record
from roc_vm.native.builder import Builder, Record, Routine, Var
from roc_vm.runtime.state import LDS_MIRROR, GroupState, LaunchState, WaveState, scratch_mirror
from roc_vm.tools.checks.chains import give_up
from roc_vm.tools.checks.journal import begin_workgroup
from roc_vm.tools.checks.records import NEVER, WAVE_SHIFT, Acquire, GroupChecks, wave_checks
from roc_vm.tools.checks.stamps import EPOCH_SHIFT, Clock, Moment
from roc_vm.tools.checks.visibility import complete_acquire

_BYTES_PER_FUEL = 256


def _begin_wave(builder: Builder, group: Var) -> None:
    state, checks, wave = Record(group, GroupState), tool_record(group, GroupChecks), wave_checks(group)
    launch, own = Record(state.launch.get(), LaunchState), Record(state.wave.get(), WaveState)
    number = builder.constant("i64", 0)
    for axis in 2, 1, 0:
        extent = launch.clusters[axis].get() * launch.cluster[axis].get()
        number = number * extent.resize("i64") + state.registers[GroupSlot.X + axis].get().resize("i64")
    group_bits = number + 1 << checks.epoch_bits.get() + EPOCH_SHIFT
    with builder.when(checks.stamp_bits.get() != group_bits):  # This is the first wave of its workgroup.
        checks.set_fields(stamp_bits=group_bits, first_acquire=NEVER, first_flag_read=NEVER, published=0)
        checks.set_fields(lds_quiet_from=0, transfers_in_flight=0, deferred_count=0)
        begin_workgroup(group)
        for record in checks.flags_read, checks.flags_acquired, checks.lds_flags:
            record.clear()
        _mark_uninitialised(state, state.lds.get() + LDS_MIRROR, state.lds_bytes.get().resize("i64") % LDS_MIRROR)
    mirror = own.scratch.start.get() + scratch_mirror(own.scalars[Slot.SCRATCH_BYTES].get().resize("i64"))
    _mark_uninitialised(state, mirror.cast("inttoptr", "ptr"), own.scratch.size.get())
    wave.stamp_bits.set(group_bits | own.scalars[Slot.WAVE_INDEX].get().resize("i64") << WAVE_SHIFT)
    wave.set_fields(last_flag_read=0, acquire=Acquire.NOT_BEGUN, transfer_count=0, read_count=0)
    wave.set_fields(phase=0, flags_read=0, flags_acquired=0)


def _mark_uninitialised(group: Record, mirror: Var, size: Var) -> None:
    builder = mirror.builder
    with builder.when(size != 0):
        group.fuel.set(group.fuel.get() - (size // _BYTES_PER_FUEL).resize("i32"))
        builder.intrinsic("void", "memset.p0.i64", mirror, builder.constant("i8", -1), size, builder.constant("i1", 0))


BEGIN_WAVE = Routine("check.begin_wave", "void", ("ptr",), _begin_wave)
"""Gives a new wave its bits of a stamp, and marks its scratch, and a new workgroup's LDS, as uninitialised."""


def _other_barrier(builder: Builder, group: Var, epoch: Var, barriers_passed: Var) -> None:
    clock = Clock(group, Moment(epoch, barriers_passed, site=epoch.like(0)))
    clock.release(clock.now, published=epoch + 1)
    give_up(group)
    clock.note_flag_read()
    complete_acquire(group, epoch, barriers_passed)


OTHER_BARRIER = Routine("check.other_barrier", "void", ("ptr", "i32", "i32"), _other_barrier)
"""The wave uses a barrier other than its workgroup's. That counts as both a release and an acquire."""
