"""The records in GPU memory that Python and the generated code share."""

from __future__ import annotations

import ctypes
import enum
from ctypes import c_int32, c_uint32, c_uint64

from roc_isa.semantics.ir import FILE_SIZES, File

ENTRY = "run"
"""The name of the CUDA kernel."""
WARP = 32
HINTS = 1024

# A block's shared memory has the workgroup's registers, their lock, the LDS, and then each wave's matrix operands.
LOCK_OFFSET = 4 * FILE_SIZES[File.GROUP]
LDS_OFFSET = LOCK_OFFSET + 16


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
        ("size", c_uint64),
        ("shift", c_uint64),  # Added to such an address, this gives the address on the GPU.
        ("was_used", c_uint64),  # Set by the kernel, so that only what it wrote is copied back.
    ]


class Report(ctypes.Structure):
    """The first reason that any wave had to end the launch. All waves end once they see that `cause` isn't 0."""

    _fields_ = [
        ("cause", c_uint32),
        ("offset", c_uint32),
        ("lane", c_int32),
        ("detail", c_uint32),  # The size of an access, or else the number of one of the program's reasons.
        ("address", c_uint64),
        ("block", c_uint32),
        ("wave", c_uint32),
    ]


class Launch(ctypes.Structure):
    """The kernel's one parameter points to this. The tables of rows follow it."""

    _fields_ = [
        ("empty_row", Row),  # Where a hint of 0 leads.
        ("report", Report),
        ("_own_cache_line", c_uint64 * 8),
        ("stop_flag", c_uint64),  # The address of a word in the host's memory.
        ("origin", c_uint64),  # The address of the code object's image.
        ("scratch", c_uint64),  # Where on the GPU the waves' scratch is, end to end.
        ("scratch_start", c_uint64),  # Where the first wave of any workgroup sees its own,
        ("scratch_stride", c_uint64),  # and how much later each next wave does.
        ("item_scratch", c_uint32),
        ("wave_scratch", c_uint32),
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
