"""A copy on the GPU of the host memory that a launch may touch. Regions that overlap share one copy."""

from __future__ import annotations

import bisect
import ctypes
from typing import Any, NamedTuple

import numpy as np

from roc_nvidia.driver import PINNED_BYTES, Gpu
from roc_nvidia.errors import NeedsCpu
from roc_nvidia.reach import Reach
from roc_nvidia.records import Launch, Row
from roc_vm.extending import host_bytes, merged

_ALIGNMENT = 256
"""A copy's address is the same as the original's, modulo this."""
_SMALL_BYTES = 1 << 16


class _Copy(NamedTuple):
    """A stretch of the host's memory, and its offset in the launch's GPU memory."""

    start: int
    size: int
    offset: int


def _aligned(offset: int, like: int = 0) -> int:
    return offset + (like - offset) % _ALIGNMENT


class Mirror:
    """The launch's GPU memory: the `Launch`, its rows, the copies from small to large, and scratch.

    Its *head*, which ends with the small copies, travels in one piece through pinned memory.
    """

    def __init__(self, gpu: Gpu, reach: Reach, scratch_bytes: int) -> None:
        self._gpu, self._merges = gpu, reach.has_other_writers
        self._originals: dict[_Copy, np.ndarray[Any, Any]] = {}
        """If others may write too: what each copy began as, so that only the kernel's changes are copied back."""
        copied = [merged(reach.copied, writing) for writing in (False, True)]
        in_place = [merged(reach.in_place, writing) for writing in (False, True)]
        readable, self._unmoved = copied[0], {0, *(start for table in in_place for start, _ in table)}
        tables = [sorted([(0, 0), *own, *other]) for own, other in zip(copied, in_place, strict=True)]  # Never empty.
        rows_offset, row_count = _aligned(ctypes.sizeof(Launch)), sum(map(len, tables))
        end = self._head_bytes = rows_offset + ctypes.sizeof(Row) * row_count
        if end > PINNED_BYTES:
            raise NeedsCpu(f"it has {len(readable)} separate buffers")
        self._copies: list[_Copy] = []
        for start, size in sorted(readable, key=lambda stretch: stretch[1]):
            self._copies.append(_Copy(start, size, _aligned(end, like=start)))
            end = self._copies[-1].offset + size
            if size <= _SMALL_BYTES and end <= PINNED_BYTES:
                self._head_bytes = end
        self._copies.sort()
        self.address, self._pinned = gpu.memory(_aligned(end) + scratch_bytes), gpu.pinned.ctypes.data
        ctypes.memset(self._pinned, 0, rows_offset)
        self.launch = launch = Launch.from_address(self._pinned)
        launch.scratch = self.address + _aligned(end)
        launch.tables[:] = rows_offset, rows_offset + ctypes.sizeof(Row) * len(tables[0])
        launch.row_counts[:] = list(map(len, tables))
        rows = (Row * row_count).from_address(self._pinned + rows_offset)
        rows[:] = [Row(start, size, self._shift(start)) for table in tables for start, size in table]
        self._writable_rows = [row for row in rows[len(tables[0]) :] if row.start not in self._unmoved]

    def _copy_at(self, address: int) -> _Copy:
        return self._copies[bisect.bisect_right(self._copies, address, key=lambda copy: copy.start) - 1]

    def _shift(self, address: int) -> int:
        if address in self._unmoved:
            return 0
        copy = self._copy_at(address)
        return (self.address + copy.offset - copy.start) % (1 << 64)

    def upload(self) -> None:
        gpu = self._gpu
        for copy in self._copies:
            start, size, offset = copy
            if self._merges:
                self._originals[copy] = host_bytes(start, size).copy()
                start = self._originals[copy].ctypes.data
            if offset < self._head_bytes:
                ctypes.memmove(self._pinned + offset, start, size)
            else:
                gpu.call("cuMemcpyHtoDAsync", self.address + offset, start, size, gpu.stream)
        gpu.call("cuMemcpyHtoDAsync", self.address, self._pinned, self._head_bytes, gpu.stream)

    def fetch_head(self) -> None:
        """Have `launch` and the rows brought up to date, once the work that is queued has ended."""
        self._gpu.call("cuMemcpyDtoHAsync", self._pinned, self.address, self._head_bytes, self._gpu.stream)

    def write_back(self) -> None:
        """Copy to the host the stretches that the kernel wrote to. The head must have been fetched."""
        for row in self._writable_rows:
            if row.was_used and self._merges:
                copy, result = self._copy_at(row.start), np.empty(row.size, np.uint8)
                self._download(row, result.ctypes.data)
                changed = result != self._originals[copy][row.start - copy.start :][: row.size]
                np.copyto(host_bytes(row.start, row.size), result, where=changed)
            elif row.was_used:
                self._download(row, row.start)

    def _download(self, row: Row, destination: int) -> None:
        gpu, offset = self._gpu, (row.start + row.shift - self.address) % (1 << 64)
        if offset < self._head_bytes:
            ctypes.memmove(destination, self._pinned + offset, row.size)
        else:
            gpu.call("cuMemcpyDtoHAsync", destination, self.address + offset, row.size, gpu.stream)
            gpu.wait()
