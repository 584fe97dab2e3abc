"""The table from locations in a kernel to the compiled code that runs them."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from roc_vm.runtime.state import ENTRY_HASH, Entry, Location


class EntryPoint(NamedTuple):
    """Where compiled code is entered: the address of a function, and the number of one of its blocks."""

    function: int
    block: int


class EntryTable:
    """The hash table in which the scheduler looks code up. It may be read while it grows."""

    def __init__(self) -> None:
        self.known: dict[Location, EntryPoint] = {}
        self._tables: list[ctypes.Array[Entry]] = []
        """The last is current. Older ones are kept, since another thread may still be reading one."""
        self._grow()

    def add(self, location: Location, function: int, block: int) -> None:
        self.known[location] = EntryPoint(function, block)
        if 2 * len(self.known) > len(self._tables[-1]):
            self._grow()
        else:
            self._insert(self._tables[-1], location)

    def _grow(self) -> None:
        size = 64 << len(self._tables)
        rows = (Entry * (size + 1))(Entry(size - 1))
        for location in self.known:
            self._insert(rows, location)
        self._tables.append(rows)
        self.address = ctypes.addressof(rows)

    def _insert(self, rows: ctypes.Array[Entry], location: Location) -> None:
        if not 0 <= location.offset < 1 << 32:
            return
        row = location.key * ENTRY_HASH >> 32
        while (entry := rows[(row & rows[0].key) + 1]).function and entry.key != location.key:
            row += 1
        entry.key, entry.block = location.key, self.known[location].block
        entry.function = self.known[location].function  # Last, since it marks the row as used.
