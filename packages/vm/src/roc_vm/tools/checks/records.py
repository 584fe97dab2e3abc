"""What the checks keep in memory, and how native code reports a finding.

A *site* is an instruction's address in the code object. stamps.py explains *stamps* and *epochs*, waits.py *queues*
and *tickets*, transfers.py *transfers*, chains.py *links*, and visibility.py *settled* and *published* stores.
"""

from __future__ import annotations

import ctypes
import enum
import itertools
from collections.abc import Iterable
from ctypes import c_int32, c_uint8, c_uint32, c_uint64, c_void_p
from typing import TypeVar

from roc_isa import Architecture
from roc_isa.amdgpu.registers import SCALAR_NAMES, locate_register, vector_name
from roc_isa.semantics import GroupSlot, Slot
from roc_isa.semantics.ir import FILE_SIZES, File
from roc_vm.engines.jit.probe import tool_record
from roc_vm.native.builder import Builder, Operand, Record, Routine, Var
from roc_vm.runtime.state import NOWHERE, RANGE_HINTS, WAVE_TOOL, WAVE_TOOL_BYTES, GroupState, WaveState

MAX_FINDINGS = 1024
STORE_SLOTS = 1 << 13
SPILLED = 1 << 32
"""In `GroupChecks.storing_waves`: the instruction has stored to scratch."""
MAX_QUEUES = 32
MAX_TRANSFERS = 8192
MAX_DEFERRED_READS = 1024
MAX_LASTING_READS = 128
MAX_LINKS = 1 << 20
SAVED_BYTES, MAX_SAVED_LINES, RECENT_LINES = 64, 1 << 22, 1 << 11
MAX_CONTESTS = 1 << 22
FLAG_SLOTS, LDS_FLAG_SLOTS, REACHED_SLOTS = 1_048_573, 251, 1 << 14
"""Flags share these, by their addresses, and workgroups by their numbers."""
NEVER = -1
"""An epoch later than any other, as they are unsigned."""
WAVE_SHIFT, MAX_WAVES = 26, 32
"""Where a stamp has its wave's index, and how many of those there can be."""
_Site = TypeVar("_Site", int, Var)
_REGISTERS = FILE_SIZES[File.SCALAR] + FILE_SIZES[File.VECTOR]


class Problem(enum.IntEnum):
    """What a finding is."""

    REGISTER_IN_FLIGHT = 1
    LDS_IN_FLIGHT = enum.auto()
    LDS_READ_IN_FLIGHT = enum.auto()
    OVERLAPPING_TRANSFERS = enum.auto()
    """Two of one wave. It counts only if they may land out of order."""
    LDS_RACE = enum.auto()
    RACING_LDS_READ = enum.auto()
    """A read after a write that it races with."""
    OVERWRITTEN_LDS_READ = enum.auto()
    """The same race, where the write came second."""
    GLOBAL_RACE = enum.auto()
    RACING_LOAD = enum.auto()
    """A load after a store that it races with. It counts only if its value is used: see influence.py."""
    OVERWRITTEN_LOAD = enum.auto()
    """The same race, where the store came second."""
    STALE_LOAD = enum.auto()
    """A load after a store, with a barrier or flag between that lacks what the memory model asks for."""
    STALE_STORE = enum.auto()
    UNDEFINED_STORE = enum.auto()
    UNDEFINED_PART = enum.auto()
    """A store whose unset bytes lie as a structure's padding does. It counts unless it is a copy: see padding.py."""
    UNDEFINED_ADDRESS = enum.auto()
    UNDEFINED_BRANCH = enum.auto()
    EFFECT_IN_DOUBT = enum.auto()
    """In a replay: unset bits decide whether a lane writes global memory, or whether a wave ends or meets others."""
    LOST_LOAD = enum.auto()
    """In a replay: a load that may fault has an unset address."""
    UNWRITTEN_LOAD = enum.auto()
    """Of global memory. It is no finding, but says where the value of an UNDEFINED problem may come from."""
    UNWRITTEN_UPDATE = enum.auto()
    PAST_LDS = enum.auto()
    READ_PAST_LDS = enum.auto()
    PAST_BUFFER = enum.auto()
    IN_GAP = enum.auto()
    """Between the elements of a strided view. It is found after the launch, by gaps.py."""
    PAST_REGISTERS = enum.auto()
    TOO_MANY_BARRIERS = enum.auto()
    TOO_MANY_FINDINGS = enum.auto()


ARBITRARY_READS = Problem.RACING_LDS_READ, Problem.OVERWRITTEN_LDS_READ, Problem.READ_PAST_LDS
SUSPECTS = *ARBITRARY_READS, Problem.UNDEFINED_ADDRESS, Problem.UNDEFINED_BRANCH
"""The problems that a replay may show to be harmless."""


class Finding(ctypes.Structure):
    """The first time that one problem showed between two instructions, and how often it has."""

    _fields_ = (
        ("problem", c_uint32),
        ("site", c_uint32),
        ("other_site", c_uint32),
        ("lane", c_int32),
        ("wave", c_uint32),
        ("workgroup", c_uint32 * 3),
        ("detail", c_uint64),  # An address, or a `register_number`. For PAST_REGISTERS, the limit is in its top half.
        ("stamp", c_uint64),  # Of the other access.
        ("count", c_uint64),
        ("loading_waves", c_uint64),  # In a race with a load, a bit for the index of each wave that made the load.
    )


class StampedBuffer(ctypes.Structure):
    """A range of global memory, and its stamps. These are null if it is read-only, since it then has no races."""

    _fields_ = (
        ("start", c_uint64),
        ("size", c_uint64),
        ("end", c_uint64),  # No access that starts in it may go further.
        ("writes", c_void_p),  # The stamps of its dwords,
        ("reads", c_void_p),
        ("line_writes", c_void_p),  # and those of its lines.
        ("line_reads", c_void_p),
        ("marks", c_void_p),  # With an address added, this leads to that byte in `Block.marks`. It may be null.
    )


class SavedLine(ctypes.Structure):
    """What some aligned bytes of global memory held."""

    _fields_ = (("address", c_uint64), ("data", c_uint8 * SAVED_BYTES))


class Contest(ctypes.Structure):
    """Bytes of LDS that one wave writes while others read them."""

    _fields_ = (
        ("time", c_uint64),  # The workgroup and the epoch of the read, as its stamp has them.
        ("start", c_uint32),
        ("end", c_uint32),
        ("writer", c_uint32),  # That wave's index.
        ("is_met", c_uint32),  # Whether the replay has made such a read too.
    )


class Journal(ctypes.Structure):
    """What a launch keeps for a replay. A table that is full may lack rows."""

    _fields_ = (
        ("workgroups", c_uint64),  # How many have begun,
        ("first_workgroup", c_uint64),  # and how many of those it has forgotten.
        ("is_kept", c_uint32),  # Whether it forgets no more.
        ("line_count", c_uint32),
        ("contest_count", c_uint32),
        ("recent", c_uint32 * RECENT_LINES),  # By a hash of a line's address, the row that may have it already.
        ("lines", SavedLine * MAX_SAVED_LINES),
        ("marks", c_uint8 * SAVED_BYTES * MAX_SAVED_LINES),  # Of those lines that have any.
        ("contests", Contest * MAX_CONTESTS),
    )


class DeferredRead(ctypes.Structure):
    """An LDS read whose check has been put off: the routine that checks it, and that routine's arguments."""

    _fields_ = (
        ("check", c_void_p),
        ("wave", c_void_p),
        ("mask", c_uint64),
        ("epoch", c_uint32),
        ("barriers_passed", c_uint32),
        ("site", c_uint32),
        ("offsets", c_uint32 * 64),
    )


class LastingRead(ctypes.Structure):
    """An LDS read that may be in flight, and the routine that stamps it."""

    _fields_ = (
        ("restamp", c_void_p),
        ("ticket", c_uint64),
        ("mask", c_uint64),
        ("site", c_uint32),
        ("size", c_uint32),
        ("is_transfer", c_uint32),  # Whether it is part of a copy to global memory.
        ("offsets", c_uint32 * 64),
    )


class Release(ctypes.Structure):
    """What a workgroup has released, through any flag."""

    _fields_ = (
        ("accesses", c_uint32),  # How many of its epochs it has released,
        ("stores", c_uint32),  # and of how many the stores were published.
        ("known", c_uint32),  # A link to the flags that its waves have read.
    )


class Link(ctypes.Structure):
    """A release, or else just the sum of some earlier links."""

    _fields_ = (
        ("stamp", c_uint64),  # Of the release, or 0.
        ("last_reader", c_uint64),  # The `stamp_bits` of a wave that has it already.
        ("earlier", c_uint32 * 3),
        ("barriers_passed", c_uint32),  # By the releasing wave.
        ("published", c_uint32),  # How many epochs of its workgroup's stores were.
        ("search", c_uint32),  # The last that queued it,
        ("next_queued", c_uint32),  # and the link after it in that queue.
    )


class Reached(ctypes.Structure):
    """The most that a search has found among one workgroup's releases."""

    _fields_ = (
        ("search", c_uint32),
        ("barriers_passed", c_uint32),
        ("published", c_uint32),
        ("waves", c_uint64 * MAX_WAVES),  # The time of each one's latest release.
    )


class Chains(ctypes.Structure):
    """A launch's links, and the state of the latest search among them."""

    _fields_ = (
        ("link_count", c_uint32),
        ("search", c_uint32),  # Its number.
        ("roots", c_uint64),  # The two links that it began with.
        ("last_queued", c_uint32),
        ("last_visited", c_uint32),
        ("steps_taken", c_uint64),  # By all searches.
        ("steps_earned", c_uint64),
        ("links", Link * MAX_LINKS),  # The first only heads the queue.
        ("flags", c_uint32 * (FLAG_SLOTS + 1)),  # Each one's latest link.
        ("reached", Reached * REACHED_SLOTS),
    )


class Shared(ctypes.Structure):
    """Links that barriers hand from one wave to the rest of its workgroup."""

    _fields_ = (
        ("epoch", c_uint32),  # The last in which one was added.
        ("latest", c_uint32),  # All of them,
        ("earlier", c_uint32),  # and those from before that epoch.
    )


class WaveStores(ctypes.Structure):
    """What a workgroup knows of one wave's stores."""

    _fields_ = (
        ("settled", c_uint32 * 2),  # Its settled epochs at the last even and odd barrier: it may be one ahead.
        ("ended", c_uint32),  # The epoch in which it ended, or NEVER.
    )


class GroupChecks(ctypes.Structure):
    """What the checks know of a workgroup. The first ten fields are the same for the whole launch."""

    _fields_ = (
        ("findings", c_void_p),
        ("buffers", c_void_p),  # A sorted table of StampedBuffer.
        ("buffer_count", c_uint64),
        ("stamped_pages", c_void_p),  # `StampMemory.page_flags`, for the buffers' stamps.
        ("releases", c_void_p),  # A Release for each workgroup.
        ("chains", c_void_p),
        ("storing_waves", c_void_p),  # By `store_slot`, a bit for the index of each wave that has stored there.
        ("journal", c_void_p),
        ("births", c_void_p),  # The launch's Births, if it looks for NaNs.
        ("epoch_bits", c_uint64),  # How many of a stamp's bits hold the epoch.
        ("replay", c_void_p),  # Null in the first run.
        ("lds_writes", c_void_p),  # The stamps of LDS.
        ("lds_reads", c_void_p),
        ("stamp_bits", c_uint64),  # The part of a stamp that names the current workgroup.
        ("first_acquire", c_uint32),  # The first epoch in which one of its waves acquired from another workgroup.
        ("first_flag_read", c_uint32),  # The first in which one read another workgroup's flag.
        ("flags_read", Shared),
        ("flags_acquired", Shared),
        ("lds_flags", c_uint32 * (LDS_FLAG_SLOTS + 1)),  # Each one's latest link.
        ("published", c_uint32),  # How many epochs of its stores are.
        ("has_model", c_uint32),  # Whether the processor has a memory model,
        ("needs_write_back", c_uint32),  # whether a release must write a cache back,
        ("is_spread", c_uint32),  # and whether even the waves of one workgroup need a release and an acquire.
        ("waves", WaveStores * MAX_WAVES),
        ("lds_quiet_from", c_uint32),  # The epoch after that of the last write to LDS, or 0.
        ("transfers_in_flight", c_uint32),  # Of all its waves.
        ("deferred_count", c_uint32),
        ("hints", StampedBuffer * RANGE_HINTS),  # The buffer that an instruction last touched, by a hash of its site.
        ("deferred", DeferredRead * MAX_DEFERRED_READS),
    )


class Transfer(ctypes.Structure):
    """LDS that a load has yet to fill."""

    _fields_ = (("ticket", c_uint64), ("start", c_uint32), ("end", c_uint32))


class Acquire(enum.IntEnum):
    """How far a wave has come in acquiring what other workgroups have released."""

    NOT_BEGUN = 0
    FLAG_READ = 1
    """It has read a flag that another workgroup wrote, but its cache may still hold older data."""
    COMPLETE = 2
    """It has invalidated its cache since."""


class WaveChecks(ctypes.Structure):
    """What the checks know of a wave."""

    _fields_ = (
        ("stamp_bits", c_uint64),  # The part of a stamp that names its workgroup and itself.
        ("phase", c_uint64),  # The epoch of its last release and the phase that this began, as a stamp has them.
        ("flags_read", c_uint32),  # A link to the releases of those that it has read,
        ("flags_acquired", c_uint32),  # and to those from before it last invalidated its caches.
        ("last_flag_read", c_uint32),  # 1 + the barriers it had passed when it last read another's flag, or 0.
        ("acquire", c_uint32),  # An Acquire.
        ("invalidated", c_uint32),  # A bit for each cache that it has invalidated for that.
        ("refreshed", c_uint32),  # The barriers it had passed when it last invalidated its nearest cache.
        ("has_unsettled", c_uint32),  # Whether it has stored since it last waited for stores.
        ("settled", c_uint32),  # How many epochs of its stores are,
        ("written_back", c_uint32),  # and how many it has begun to write back.
        ("read_count", c_uint32),
        ("last_ticket", c_uint64),  # Of its latest event, in any queue.
        ("awaited", c_uint32),  # A bit for each queue that has yet to fill a register or LDS.
        ("transfer_count", c_uint32),
        ("issued", c_uint64 * MAX_QUEUES),  # For each queue: the last ticket,
        ("complete", c_uint64 * MAX_QUEUES),  # the last that is known to be complete,
        ("needed", c_uint64 * MAX_QUEUES),  # and the last that fills a register or LDS.
        ("tickets", c_uint64 * 2 * 2 * _REGISTERS),  # Of the last load to each half of each. A flat load has two.
        ("sites", c_uint32 * 2 * _REGISTERS),  # Of that load.
        ("reads", LastingRead * MAX_LASTING_READS),
        ("transfers", Transfer * MAX_TRANSFERS),
    )


assert ctypes.sizeof(WaveChecks) <= WAVE_TOOL_BYTES


def filled(findings: Iterable[Finding]) -> list[Finding]:
    """Return the rows of a table of findings that are in use."""
    return list(itertools.takewhile(lambda row: row.count, findings))


def register_number(name: str) -> int | None:
    """Return a register's row in `WaveChecks.tickets`, where the vector file follows the scalar one."""
    place = locate_register(name)
    return None if place is None else place.index_in_file + place.is_vector * FILE_SIZES[File.SCALAR]


def register_name(number: int, arch: Architecture) -> str:
    """Return the name that `register_number` was given."""
    first_vector = FILE_SIZES[File.SCALAR]
    return SCALAR_NAMES[number] if number < first_vector else vector_name(number - first_vector, arch)


def wave_checks(group: Var) -> Record:
    """Return the record of the wave whose turn it is."""
    return Record(Record(group, GroupState).wave.get() + WAVE_TOOL, WaveChecks)


def journal_of(group: Var) -> Record:
    return Record(tool_record(group, GroupChecks).journal.get(), Journal)


def report(
    group: Var,
    problem: Operand,
    site: Operand,
    *,
    lanes: Operand = 0,
    detail: Operand = 0,
    other_site: Operand = NOWHERE,
    stamp: Operand = 0,
) -> None:
    """Write the report of a finding in some lanes; in the wave as a whole if that mask is 0."""
    group.builder.call(REPORT, group, problem, site, lanes, detail, other_site, stamp)


def wave_of(stamp: Var) -> Var:
    """Return the index of a stamp's wave in its workgroup."""
    return stamp >> WAVE_SHIFT & MAX_WAVES - 1


def store_slot(site: _Site) -> _Site:
    """Return an instruction's place in `GroupChecks.storing_waves`. Instructions that are far apart may share one."""
    return site >> 2 & STORE_SLOTS - 1


def note_store(group: Var, site: Var, is_spill: Var) -> None:
    """Write code that notes that the wave stores something at a site."""
    cell = tool_record(group, GroupChecks).storing_waves.get() + store_slot(site).resize("i64") * 8
    index = wave_of(wave_checks(group).stamp_bits.get())
    cell.store(cell.load("i64") | is_spill.select(index.like(SPILLED), index.like(1) << index))


def _findings(group: Var) -> Record:
    return Record(tool_record(group, GroupChecks).findings.get(), Finding * MAX_FINDINGS)


def _report(
    builder: Builder, group: Var, problem: Var, site: Var, lanes: Var, detail: Var, other_site: Var, stamp: Var
) -> None:
    """Count a finding in the row that has it already, or else in the first free row."""
    state, findings = Record(group, GroupState), _findings(group)
    with builder.count(MAX_FINDINGS) as (index, _):
        row = findings[index]
        with builder.when(row.count.get() == 0):
            wave = Record(state.wave.get(), WaveState).scalars[Slot.WAVE_INDEX].get()
            lane = (lanes == 0).select(-1, lanes.lowest_bit().resize("i32"))
            row.set_fields(problem=problem, site=site, other_site=other_site, lane=lane, wave=wave)
            row.workgroup.pointer.store(state.registers[GroupSlot.X].pointer.load("<3 x i32>"))
            row.set_fields(detail=detail, stamp=stamp)
            journal_of(group).is_kept.raise_to(problem.like(sum(1 << each for each in SUSPECTS)) >> problem & 1)
        with builder.when(
            (row.problem.get() == problem) & (row.site.get() == site) & (row.other_site.get() == other_site)
        ):
            row.count.add(1)
            loader = (problem == Problem.OVERWRITTEN_LOAD).select(stamp, wave_checks(group).stamp_bits.get())
            row.loading_waves.set(row.loading_waves.get() | stamp.like(1) << wave_of(loader))
            builder.ret()


REPORT = Routine("check.report", "void", ("ptr", "i32", "i32", "i64", "i64", "i32", "i64"), _report)
