"""Gives a replay copies of the global memory that the launch wrote, as it was before, and sends accesses there."""

from __future__ import annotations

import ctypes

import numpy as np

from roc_vm.device.memory import RUNTIME_MEMORY, Array, Region, allocate, host_bytes
from roc_vm.engines.jit.operands import addresses_of
from roc_vm.engines.jit.ranges import search_table
from roc_vm.native.builder import Builder, Routine, Var, vector
from roc_vm.tools.checks.accesses import find_buffer
from roc_vm.tools.checks.records import SAVED_BYTES, Journal, SavedLine, StampedBuffer
from roc_vm.tools.checks.replay.records import Stretch, replay_of
from roc_vm.tools.checks.unwritten import unwritten_bits


class Copies:
    """The saved lines, and those next to them, so that any access that meets a saved line lies within the copies."""

    def __init__(self, journal: Journal, buffers: ctypes.Array[StampedBuffer]) -> None:
        saved = np.frombuffer(journal.lines, np.dtype(SavedLine), journal.line_count)
        written, earliest = np.unique(saved["address"].astype(np.int64) // SAVED_BYTES, return_index=True)
        near = np.sort(np.concatenate([written - 1, written, written + 1]), kind="stable")
        writable, is_mapped = [each for each in buffers if each.writes], np.zeros(len(near), bool)
        for buffer in writable:
            is_mapped[_meets(near, buffer)] = True
        lines = near[is_mapped & (np.diff(near, prepend=-1) != 0)]

        self._memory = allocate(2 * SAVED_BYTES * len(lines))
        data, marks = self._memory.reshape(2, len(lines), SAVED_BYTES)
        restored = lines.searchsorted(written)
        for buffer in writable:
            part, own = _meets(lines, buffer), _meets(written, buffer)
            if part.start < part.stop:
                data[part] = _lines_at(lines[part], 0)
            if part.start < part.stop and buffer.marks:
                marks[part] = _lines_at(lines[part], buffer.marks)
                marks[restored[own]] = np.ctypeslib.as_array(journal.marks)[earliest[own]]
        data[restored] = saved["data"][earliest]

        start = self._memory.ctypes.data
        self.region = Region(start, start + data.nbytes, True, RUNTIME_MEMORY)
        self.to_marks: int = data.nbytes
        firsts = np.flatnonzero(np.diff(lines, prepend=-2) != 1)
        self.stretches = np.empty(len(firsts), np.dtype(Stretch))
        self.stretches["start"], self.stretches["copy"] = lines[firsts] * SAVED_BYTES, start + firsts * SAVED_BYTES
        self.stretches["size"] = np.diff(firsts, append=len(lines)) * SAVED_BYTES


def _meets(lines: Array, buffer: StampedBuffer) -> slice:
    """Return the part of some sorted numbers of lines that have a byte of a buffer."""
    return slice(*lines.searchsorted([buffer.start // SAVED_BYTES, -(-(buffer.start + buffer.size) // SAVED_BYTES)]))


def _lines_at(numbers: Array, distance: int) -> Array:
    """Return the bytes that are at a distance from some lines, given their sorted numbers."""
    first, count = int(numbers[0]), int(numbers[-1] - numbers[0]) + 1
    span = host_bytes((first * SAVED_BYTES + distance) % (1 << 64), count * SAVED_BYTES)
    return span.reshape(count, SAVED_BYTES).take(numbers - first, axis=0)


def redirect(size: int, lanes: int, writes: bool) -> Routine:
    """Return the routine that gives each lane of an access its address in the replay, as two dwords.

    For a load, the bits of each dword that were never written follow. A write to memory that has no copy gets the
    address 0, and so ends the replay with a fault.
    """
    dwords = -(-size // 4)

    def body(builder: Builder, group: Var, low: Var, high: Var, results: Var, base: Var, mask: Var, site: Var) -> None:
        replay, row_bytes = replay_of(group), 4 * lanes
        (addresses := builder.stack(8 * lanes)).store(addresses_of(base, low, high, lanes))
        if not writes:
            (results + 2 * row_bytes).store(builder.constant(vector(lanes * dwords, "i32"), 0))
        with builder.each_bit(mask) as (lane, _):
            address = (addresses + lane * 8).load("i64")
            place, to_marks = (
                builder.variable(address.like(0) if writes else address),
                builder.variable(builder.constant("ptr", 0)),
            )
            with search_table(replay.stretches.get(), replay.stretch_count.get(), Stretch, address) as stretch:
                offset = address - stretch.start.get()
                with builder.when(offset + size <= stretch.size.get()):
                    place.set(stretch.copy.get() + offset)
                    to_marks.set(replay.to_marks.get())
            (addresses + lane * 8).store(place.get())
            if not writes:
                with builder.when(to_marks.get() == 0):
                    buffer = find_buffer(group, address, site)
                    with builder.when((buffer.writes.get() != 0) & (address + size <= buffer.end.get())):
                        to_marks.set(buffer.marks.get())
            with builder.when(to_marks.get() != 0):
                if writes:
                    (to_marks.get() + place.get()).store(builder.constant(f"i{8 * size}", 0))
                for dword in range(0 if writes else dwords):
                    bits = unwritten_bits(to_marks.get(), place.get() + 4 * dword, address.like(size))
                    (results + (2 + dword) * row_bytes + lane * 4).store(bits)
        places = addresses.load(vector(lanes, "i64"))
        results.store(places.resize("i32"))
        (results + row_bytes).store((places >> 32).resize("i32"))

    name = f"check.redirect.{size}.{lanes}.{int(writes)}"
    return Routine(name, "void", ("ptr", "ptr", "ptr", "ptr", "i64", "i64", "i32"), body)
