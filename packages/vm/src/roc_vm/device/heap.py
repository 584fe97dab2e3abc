"""The memory behind `malloc` and `new` in kernels. As on a GPU, there is one heap, and it outlives launches."""

from __future__ import annotations

import bisect

from roc_isa.locks import shared_state
from roc_vm.device.memory import RUNTIME_MEMORY, Region, allocate

HEAP_BYTES = 256 << 20
_TABLE_BYTES = 128 << 10
_PAGE, _SLAB = 4 << 10, 2 << 20


class Heap:
    """Hands out blocks. The device library cuts small objects from slabs by itself, and keeps its books in `table`."""

    def __init__(self, size: int = HEAP_BYTES) -> None:
        self.table = allocate(_TABLE_BYTES)
        self.memory = allocate(size + 2 * _SLAB)[_SLAB:-_SLAB]  # An overrun of a neighbouring array must not reach it.
        start = self.memory.ctypes.data
        self.used = Region(start, start, True, RUNTIME_MEMORY)
        """The part that has ever been handed out."""
        self._gaps = [(start, start + size)]
        self._ends: dict[int, int] = {}

    def allocate(self, size: int) -> int:
        """Return the address of a new block, or 0 if there is no room."""
        alignment = _SLAB if size == _SLAB else _PAGE  # The library tells what a pointer is from its low bits.
        with shared_state:
            for index, (low, high) in enumerate(self._gaps):
                start = low + -low % alignment
                end = start + max(size + -size % _PAGE, _PAGE)
                if end <= high:
                    self._gaps[index : index + 1] = [gap for gap in ((low, start), (end, high)) if gap[0] < gap[1]]
                    self._ends[start] = end
                    self.used = self.used._replace(end=max(self.used.end, end))
                    return start
        return 0

    def free(self, start: int) -> bool:
        """Take a block back. Return whether there was one."""
        with shared_state:
            end = self._ends.pop(start, None)
            if end is None:
                return False
            first = last = bisect.bisect(self._gaps, (start,))
            if last < len(self._gaps) and self._gaps[last][0] == end:
                end, last = self._gaps[last][1], last + 1
            if first and self._gaps[first - 1][1] == start:
                start, first = self._gaps[first - 1][0], first - 1
            self._gaps[first:last] = [(start, end)]
        return True


_heap: Heap | None = None


def device_heap() -> Heap:
    """Return the process's heap."""
    global _heap
    with shared_state:
        _heap = _heap or Heap()
    return _heap


def heap_regions() -> list[Region]:
    """Return the memory that kernels have allocated. Any other kernel may be given a pointer into it."""
    return [_heap.used] if _heap else []
