"""What the checks keep in memory, and how native code reports a finding."""

from __future__ import annotations

import ctypes
import enum
from ctypes import c_int32, c_uint32, c_uint64, c_void_p

from roc_isa.semantics import GroupSlot, Slot
from roc_isa.semantics.ir import FILE_SIZES, File
from roc_vm.engines.jit.probe import tool_record
from roc_vm.native.builder import Builder, Operand, Record, Routine, Var
from roc_vm.runtime.state import NOWHERE, RANGE_HINTS, WAVE_TOOL, WAVE_TOOL_BYTES, GroupState, WaveState

MAX_FINDINGS = 64
MAX_QUEUES = 32
MAX_TRANSFERS = 8192
MAX_DEFERRED_READS = 1024
WATCHED_REGISTERS = FILE_SIZES[File.SCALAR] + FILE_SIZES[File.VECTOR]


class Problem(enum.IntEnum):
    """What a finding is."""

    REGISTER_IN_FLIGHT = 1
    LDS_IN_FLIGHT = enum.auto()
    LDS_RACE = enum.auto()
    GLOBAL_RACE = enum.auto()
    RACING_LOAD = enum.auto()
    """A global race that counts only if the value can have an effect: Triton's spare waves load, and stop."""
    UNDEFINED_STORE = enum.auto()
    UNDEFINED_ADDRESS = enum.auto()
    UNDEFINED_BRANCH = enum.auto()
    PAST_LDS = enum.auto()
    PAST_BUFFER = enum.auto()
    PAST_REGISTERS = enum.auto()
    TOO_MANY_BARRIERS = enum.auto()


class Finding(ctypes.Structure):
    """The first time that one problem showed between two instructions, and how often it has."""

    _fields_ = (
        ("problem", c_uint32),
        ("site", c_uint32),
        ("other_site", c_uint32),
        ("lane", c_int32),
        ("wave", c_uint32),
        ("workgroup", c_uint32 * 3),
        ("detail", c_uint64),  # An address or a register.
        ("stamp", c_uint64),  # Of the other access.
        ("count", c_uint64),
        ("has_effect", c_uint64),  # Whether a wave has written something after this racing load.
    )


class Watched(ctypes.Structure):
    """A range of global memory, with two stamps for each dword that it touches if it can be written."""

    _fields_ = (("start", c_uint64), ("size", c_uint64), ("writes", c_void_p), ("reads", c_void_p))


class DeferredRead(ctypes.Structure):
    """The arguments of a call to `watch` that has been put off."""

    _fields_ = (
        ("watch", c_void_p),
        ("wave", c_void_p),
        ("mask", c_uint64),
        ("signals", c_uint32),
        ("waits", c_uint32),
        ("site", c_uint32),
        ("offsets", c_uint32 * 64),
    )


class GroupChecks(ctypes.Structure):
    """The tool record of a workgroup."""

    _fields_ = (
        ("findings", c_void_p),  # These five are the launch's.
        ("watched", c_void_p),
        ("watched_count", c_uint64),
        ("releases", c_void_p),  # For each workgroup, how many of its epochs it has released.
        ("epoch_bits", c_uint64),
        ("lds_writes", c_void_p),
        ("lds_reads", c_void_p),
        ("identity", c_uint64),  # The current workgroup's bits of a stamp.
        ("acquired", c_uint32),  # The first epoch in which one of its waves acquired from another workgroup.
        ("lds_written", c_uint32),  # One more than the last epoch in which LDS was.
        ("transfers", c_uint32),  # Those of all its waves that are in flight.
        ("deferred_count", c_uint32),
        ("hints", Watched * RANGE_HINTS),
        ("deferred", DeferredRead * MAX_DEFERRED_READS),
    )


class Transfer(ctypes.Structure):
    """LDS that a load has yet to fill."""

    _fields_ = (("ticket", c_uint64), ("start", c_uint32), ("end", c_uint32))


class WaveChecks(ctypes.Structure):
    """The tool record of a wave. A *ticket* is an event's place in its queue, times `MAX_QUEUES`, plus the queue."""

    _fields_ = (
        ("identity", c_uint64),
        ("synchronised", c_uint32),  # One more than its barrier waits when it last read another wave's flag.
        ("acquired", c_uint32),  # 1 when it has read another workgroup's flag, and 2 once it has invalidated too.
        ("racing_loads", c_uint64),  # A bit for each such finding since its last write.
        ("last_ticket", c_uint64),
        ("awaited", c_uint32),  # A bit for each queue that has yet to fill a register or LDS.
        ("transfer_count", c_uint32),
        ("issued", c_uint64 * MAX_QUEUES),  # The last ticket of each queue, and the last that is complete.
        ("complete", c_uint64 * MAX_QUEUES),
        ("needed", c_uint64 * MAX_QUEUES),  # The last that fills something.
        ("tickets", c_uint64 * 2 * WATCHED_REGISTERS),  # What is to fill each register; a flat load joins two queues.
        ("sites", c_uint32 * WATCHED_REGISTERS),
        ("transfers", Transfer * MAX_TRANSFERS),
    )


assert ctypes.sizeof(WaveChecks) <= WAVE_TOOL_BYTES


def wave_checks(group: Var) -> Record:
    """Return the record of the wave whose turn it is."""
    return Record(Record(group, GroupState).wave.get() + WAVE_TOOL, WaveChecks)


def report(
    group: Var,
    problem: Operand,
    site: Operand,
    lanes: Operand,
    detail: Operand = 0,
    other_site: Operand = NOWHERE,
    stamp: Operand = 0,
) -> None:
    """Write the report of a finding in some lanes; in the wave as a whole if that mask is 0."""
    group.builder.call(REPORT, group, problem, site, lanes, detail, other_site, stamp)


def confirm_racing_loads(group: Var) -> None:
    """Write what happens when a wave writes: all that it has loaded may have an effect."""
    builder, racing = group.builder, wave_checks(group).racing_loads
    with builder.when(racing.get() != 0, rare=True):
        with builder.each_bit(racing.get()) as (index, _):
            _findings(group)[index].has_effect.set(1)
        racing.set(0)


def _findings(group: Var) -> Record:
    return Record(tool_record(group, GroupChecks).findings.get(), Finding * MAX_FINDINGS)


def _report(
    builder: Builder, group: Var, problem: Var, site: Var, lanes: Var, detail: Var, other_site: Var, stamp: Var
) -> None:
    state, findings = Record(group, GroupState), _findings(group)
    with builder.count(MAX_FINDINGS) as (index, _):
        row = findings[index]
        with builder.when(row.count.get() == 0):
            wave = Record(state.wave.get(), WaveState).scalars[Slot.WAVE_INDEX].get()
            lane = (lanes == 0).select(-1, lanes.lowest_bit().resize("i32"))
            for name, value in zip(Finding._fields_, (problem, site, other_site, lane, wave), strict=False):
                getattr(row, name[0]).set(value)
            row.workgroup.pointer.store(state.registers[GroupSlot.X].pointer.load("<3 x i32>"))
            row.detail.set(detail)
            row.stamp.set(stamp)
        with builder.when(
            (row.problem.get() == problem) & (row.site.get() == site) & (row.other_site.get() == other_site)
        ):
            row.count.add(1)
            with builder.when(problem == Problem.RACING_LOAD):
                racing = wave_checks(group).racing_loads
                racing.set(racing.get() | lanes.like(1) << index.resize("i64"))
            builder.ret()


REPORT = Routine("check.report", "void", ("ptr", "i32", "i32", "i64", "i64", "i32", "i64"), _report)
