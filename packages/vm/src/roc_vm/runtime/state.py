"""The records that Python and native code share. Both engines run on them, so either can take over a wave."""

from __future__ import annotations

import ctypes
import enum
from ctypes import c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple, TypeVar

from roc_isa.semantics.ir import FILE_SIZES, File, Stop

QUANTUM = 20_000
"""The fuel that a wave gets for one turn. An ordinary instruction burns one unit."""

RANGE_HINTS = 32
NEW = len(Stop)
"""In place of a `Stop`: the wave has not begun."""

STORED_REGISTERS = {file: size * (1 if file is File.GROUP else 2) for file, size in FILE_SIZES.items()}
"""A wave's files are followed by shadows of the same size, for the checks. Only what is touched takes memory."""

Words3 = c_uint32 * 3


class Status(enum.IntEnum):
    """Why the native scheduler returns to Python."""

    DONE = 0
    OUT_OF_BUDGET = 1
    NO_CODE = 2
    """The current wave has reached code that isn't compiled."""
    FAULT = 3
    DEADLOCK = 4
    SPINNING = 5


class Range(ctypes.Structure):
    """Host memory that a kernel may touch."""

    _fields_ = [("start", c_uint64), ("size", c_uint64)]


class Entry(ctypes.Structure):
    """A row of the open hash table of compiled code."""

    _fields_ = [("key", c_uint64), ("function", c_void_p), ("block", c_uint64)]


class WaveState(ctypes.Structure):
    """A wave. Its vector registers follow, at `VECTORS`, and before them its work-item ids."""

    _fields_ = [
        ("function", c_void_p),  # The compiled code to resume in, or null to look `offset` up.
        ("block", c_uint32),
        ("stop", c_uint32),
        ("offset", c_uint64),  # Of its next instruction, in the code object.
        ("signature", c_uint32),  # Slot.POLL_SIGNATURE when the scheduler last looked.
        ("to_replay", c_uint32),  # Not zero from when Python has taken its turn until the scheduler has seen that.
        ("scratch", Range),
        ("_to_cache_line", c_uint64 * 2),
        ("scalars", c_uint32 * STORED_REGISTERS[File.SCALAR]),
    ]


VECTORS = 2048
WAVE_TOOL = VECTORS + STORED_REGISTERS[File.VECTOR] * 64 * 4
"""Where a tool may keep `WAVE_TOOL_BYTES` for each wave."""
WAVE_TOOL_BYTES = 1 << 18
WAVE_STRIDE = WAVE_TOOL + WAVE_TOOL_BYTES + 256  # Not a multiple of a page, so that waves spread over the cache.

CLUSTER_STATE_BYTES = 64
"""What each cluster has for its barrier."""

LDS_MIRROR = 1 << 20
"""How far after its LDS a mirrored workgroup has as much again."""

MASKED_OFFSETS = range(1 << 31, (1 << 31) + (1 << 16))
"""Compilers turn a lane of a buffer instruction off by giving it the offset 2**31, which no descriptor allows."""

N = TypeVar("N", bound=Any)


def scratch_mirror(scratch_bytes: N) -> N:
    """Return how far after its scratch a mirrored workgroup has as much again, given a work-item's share.

    That leaves room for 1,024 work-items and the gaps between their waves. Integers and traced values both work.
    """
    distance: N = (scratch_bytes << 10) + (64 << 20)
    return distance


class LaunchState(ctypes.Structure):
    """What all workgroups of a launch share."""

    _fields_ = [
        ("next_id", c_uint64),
        ("_own_cache_line", c_uint64 * 8),
        ("total", c_uint64),
        ("batch", c_uint64),  # How many workgroups to claim at once.
        ("items", Words3),
        ("block", Words3),
        ("clusters", Words3),
        ("cluster", Words3),
        ("shuffle_factor", c_uint64),  # Cluster n takes the place (n * factor + offset) % their number.
        ("shuffle_offset", c_uint64),
        ("cluster_states", c_uint64),
        ("mode", c_uint32),
        ("start_block", c_uint32),
        ("strict_buffers", c_uint32),  # Whether a lane that fails a range check faults, unless it is masked.
        ("start_function", c_void_p),
        ("entries", c_void_p),  # An Entry whose key is the table's mask, and then the table.
        ("ranges", c_void_p * 2),  # Sorted and disjoint: what may be read, and what may be written.
        ("range_counts", c_uint64 * 2),
    ]


class FaultRecord(ctypes.Structure):
    """The first fault of a workgroup; see `Trap`."""

    _fields_ = [
        ("cause", c_uint32),
        ("offset", c_uint32),
        ("lane", c_int32),
        ("size", c_uint32),
        ("address", c_uint64),
        ("reason", ctypes.c_char_p),
    ]


class GroupState(ctypes.Structure):
    """A place for one workgroup after another."""

    _fields_ = [
        ("launch", c_void_p),
        ("waves", c_void_p),
        ("wave", c_void_p),  # The one whose turn it is.
        ("origin", c_uint64),  # The address of the code object's image.
        ("lds", c_void_p),
        ("lds_bytes", c_uint32),
        ("fuel", c_int32),
        ("next_id", c_uint64),  # The ids that it has claimed and not begun.
        ("end_id", c_uint64),
        ("may_claim", c_uint32),
        ("live", c_uint32),  # Waves that have not ended.
        ("finished", c_uint64),  # Workgroups.
        ("shape", c_uint32),  # The size of workgroup that the waves' ids and masks are set for.
        ("level", c_int32),  # How often the barrier has completed.
        ("next_level", c_int32),
        ("burnt", c_int64),  # Fuel, in this round of turns.
        ("stuck", c_uint32),  # Rounds in a row in which no wave got anywhere.
        ("repeats", c_uint32),  # Polls in a row that saw nothing new, and the fuel burnt since the first.
        ("idle", c_int64),
        ("advances", c_uint64),  # Grows whenever a wave is seen not to be spinning.
        ("random", c_uint64),  # The state that picks the order of a shuffled launch's turns.
        ("tool", c_void_p),  # The record of the tool that watches the launch.
        ("mirror", Range),  # The scratch's.
        ("fault", FaultRecord),
        ("hints", Range * RANGE_HINTS * 2),  # The range that some instructions last read, and last wrote.
        ("last_addresses", c_uint64 * RANGE_HINTS * 4),  # What they last accessed, in each kind of routine.
        ("registers", c_uint32 * FILE_SIZES[File.GROUP]),
        ("spare", c_uint64 * 8),  # Where a scalar load that isn't wholly in range is put together.
    ]


TEMPORARIES = 4096
"""Where, after a `GroupState`, compiled code keeps the values that wait between the steps of a block."""
TEMPORARY_BYTES = 4 << 20

START = -1
"""In place of an offset: what sets a new wave's registers, and then goes to the kernel's first instruction."""

NOWHERE = (1 << 32) - 1
"""In place of a fault's offset: outside the code object."""


class Location(NamedTuple):
    """An address in the code object, with the MODE register that the code there is traced for."""

    offset: int
    mode: int

    @property
    def key(self) -> int:
        """Its key in the table of compiled code."""
        return self.mode << 32 | self.offset


ENTRY_HASH = 0x9E37_79B9_7F4A_7C15
"""A key's first row is the top 32 bits of its product with this, under the mask."""
