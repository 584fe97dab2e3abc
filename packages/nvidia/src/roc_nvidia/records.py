"""The records that Python and the generated code share."""

from __future__ import annotations

import ctypes
import enum
from ctypes import c_int32, c_uint8, c_uint32, c_uint64
from typing import NamedTuple

from roc_isa.semantics.ir import FILE_SIZES, File

ENTRY = "run"
"""The name of the CUDA kernel."""
WARP = 32
HINTS = 1024
WINDOWS = 64
KERNARG_BYTES = 512

# A block's shared memory has the workgroup's registers, their lock, the LDS, and then each wave's matrix operands.
LOCK_OFFSET = 4 * FILE_SIZES[File.GROUP]
LDS_OFFSET = LOCK_OFFSET + 16


class Shape(NamedTuple):
    """The workgroups that a program is compiled for. What is None, it reads from the `Launch`."""

    most_waves: int
    block: tuple[int, int, int] | None = None
    """The size of every workgroup, so that none is partial."""
    lds_bytes: int | None = None
    has_scratch: bool = True


class Program(NamedTuple):
    """What the driver loads, and what a launch needs to know of it."""

    ptx: str
    is_worth_optimising: bool
    staging_bytes: int
    """The shared memory that each wave needs for matrix operands."""
    windows: list[tuple[int, bool, int]]
    """For each of `Parameters.windows`: a pointer's offset among the arguments, whether it writes, and how much."""
    reasons: list[str]
    """The texts that a `Report` may refer to."""
    reads_clock: bool
    uses_launch_state: bool
    """Whether it touches the global data share or the global wave sync."""
    has_atomics: bool
    indexes_scratch: bool
    """Whether lanes may be at different places in their scratch, which is slow unless that stays in the cache."""
    may_wait: bool
    """Whether it has a loop in which a workgroup may wait for another."""
    may_give_up: bool
    """Whether it may end with `Halt.NEEDS_CPU`, other than for an atomic that lies partly outside its buffer."""


class Halt(enum.IntEnum):
    """Why a launch ended early, besides the VM's `Cause`s."""

    STOPPED = 100
    """The host raised the stop flag."""
    NEEDS_CPU = 101
    """A wave came to something that only the CPU engines can do."""


class Row(ctypes.Structure):
    """A stretch of the addresses that a kernel may use."""

    _fields_ = [
        ("start", c_uint64),
        ("end", c_uint64),
        ("shift", c_uint64),  # Added to such an address, this gives the address on the GPU.
        ("is_unwritten", c_uint64),  # Cleared by the kernel, so that only what it wrote is copied back.
    ]


EMPTY_ROW = Row(start=1 << 12, end=1 << 11)
"""Taking an access's size from its end doesn't wrap around."""


class Window(ctypes.Structure):
    """The row that a pointer argument is in, as accesses of one size need it."""

    _fields_ = [
        ("start", c_uint64),
        ("places", c_uint64),  # At how many addresses from there on such an access may begin.
        ("shift", c_uint64),
    ]


class Report(ctypes.Structure):
    """The first reason that any wave had to end the launch. All waves end once they see that `cause` isn't 0."""

    _fields_ = [
        ("cause", c_uint32),
        ("offset", c_uint32),
        ("lane", c_int32),
        ("detail", c_uint32),  # The size of an access, or else the number of one of the program's reasons.
        ("address", c_uint64),
        ("block", c_uint32 * 3),
        ("wave", c_uint32),
    ]


class Signals(ctypes.Structure):
    """Words in the host's memory, which running kernels see at the same address."""

    _fields_ = [
        ("stop", c_uint32),  # Raised by the host.
        ("has_news", c_uint32),  # Raised by a kernel that changes its `Report`, or clears a row's `is_unwritten`.
        ("newest_block", c_uint32),  # If the program `may_wait`: the number of the block that began last,
        ("all_have_begun", c_uint32),  # and whether the grid's last workgroup has.
    ]


class Parameters(ctypes.Structure):
    """The CUDA kernel's parameter. The GPU keeps it in constant memory, where reading it costs nothing."""

    _fields_ = [
        ("launch", c_uint64),  # The address of the `Launch`.
        ("first", c_uint32 * 3),  # The place in the grid of the first block's workgroup.
        ("_padding", c_uint32),
        ("kernarg", c_uint8 * KERNARG_BYTES),  # The start of the kernel's arguments.
        ("windows", Window * WINDOWS),  # The rows that some of those point into.
    ]


class Launch(ctypes.Structure):
    """A launch's record in the GPU's global memory. The tables of rows follow it."""

    _fields_ = [
        ("empty_row", Row),  # Where a hint of 0 leads.
        ("report", Report),
        ("last_look", c_uint32),  # When a wave last looked at the stop flag.
        ("first_time", c_uint64),  # The GPU's own time, when a wave first read the clock.
        ("_own_cache_line", c_uint64 * 5),
        ("ticks", c_uint64),  # The device's clock as the launch began, or 0 if it has no device.
        ("signals", c_uint64),
        ("origin", c_uint64),  # The address of the code object's image.
        ("scratch", c_uint64),  # Where on the GPU the waves' scratch is, end to end.
        ("scratch_start", c_uint64),  # Where the first wave of any workgroup sees its own,
        ("scratch_stride", c_uint64),  # and how much later each next wave does.
        ("item_scratch", c_uint32),
        ("wave_scratch", c_uint32),  # What each wave has on the GPU, which may be only the start of its scratch.
        ("lds_bytes", c_uint32),
        ("staging_bytes", c_uint32),  # Each wave's shared memory for matrix operands.
        ("strict_buffers", c_uint32),
        ("items", c_uint32 * 3),  # Work-items in the grid,
        ("block", c_uint32 * 3),  # and in a workgroup.
        ("grid", c_uint32 * 3),
        ("tables", c_uint32 * 2),  # The offsets of the sorted rows that may be read, and of those that may be written.
        ("row_counts", c_uint32 * 2),
        ("registers", c_uint32 * FILE_SIZES[File.GROUP]),  # What a workgroup's registers start as.
        ("hints", c_uint32 * HINTS),  # For each access in the code, the offset of the row that it last hit.
    ]
