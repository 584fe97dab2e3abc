"""The compiled code of one kernel. It grows a unit at a time, as waves reach code that it lacks."""

from __future__ import annotations

import ctypes
import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from roc_isa.collector import without_cycle_collection
from roc_vm.jit.host import Linked
from roc_vm.jit.library import Library, compiling
from roc_vm.state import ENTRY_HASH, START, Entry, Location

if TYPE_CHECKING:
    from roc_vm.tracer import Tracer

_OPTIMISED_AT_ONCE = 1500
"""So many of a kernel's instructions are optimised when first reached; the rest only when they prove worth it."""

_PATIENCE = 60e-6
"""The seconds that a kernel runs, for each of its quickly compiled instructions, before they are optimised."""


class EntryTable:
    """The hash table in which the scheduler looks code up. It may be read while it grows."""

    def __init__(self) -> None:
        self.known: dict[Location, tuple[int, int]] = {}
        """The function and the block for each location."""
        self._generations: list[ctypes.Array[Entry]] = []
        self._grow()

    def add(self, location: Location, function: int, block: int) -> None:
        self.known[location] = function, block
        if 2 * len(self.known) > len(self._generations[-1]):
            self._grow()
        else:
            self._insert(self._generations[-1], location)

    def _grow(self) -> None:
        size = 64 << len(self._generations)
        rows = (Entry * (size + 1))(Entry(size - 1))
        for location in self.known:
            self._insert(rows, location)
        self._generations.append(rows)
        self.address = ctypes.addressof(rows)

    def _insert(self, rows: ctypes.Array[Entry], location: Location) -> None:
        if not 0 <= location.offset < 1 << 32:
            return
        row = location.key * ENTRY_HASH >> 32
        while (entry := rows[(row & rows[0].key) + 1]).function and entry.key != location.key:
            row += 1
        entry.key, entry.block = location.key, self.known[location][1]
        entry.function = self.known[location][0]  # Last, since it marks the row as used.


@dataclass
class _LoadedUnit:
    root: Location
    code: Linked
    locations: list[Location]
    instructions: int
    optimised: bool


class Program:
    """A kernel's units for one host."""

    def __init__(self, tracer: Tracer, library: Library) -> None:
        self.table = EntryTable()
        self.successors: dict[int, int] = {}
        """For each function that was compiled again, the new one. Their blocks are numbered alike."""
        self.tracer, self.library = tracer, library
        self._units: list[_LoadedUnit] = []
        self._unoptimised: list[_LoadedUnit] = []
        self._seconds = 0.0

    def entry(self, location: Location) -> tuple[int, int]:
        """Return the function and the block that run the code at a location."""
        if location not in self.table.known:
            with compiling:
                if location not in self.table.known:
                    unit = self._cached(location, True) or self._cached(location, False) or self._compile(location)
                    self._units.append(unit)
                    self._unoptimised += [] if unit.optimised else [unit]
                    for block, each in enumerate(unit.locations):
                        if each not in self.table.known:
                            self.table.add(each, unit.code.address, block)
        return self.table.known[location]

    def has_run_for(self, seconds: float) -> None:
        """Count time in the kernel's code, and optimise what was compiled quickly once that has cost enough."""
        if not self._unoptimised:
            return
        self._seconds += seconds
        with compiling:
            while self._unoptimised and self._seconds > _PATIENCE * sum(
                unit.instructions for unit in self._unoptimised
            ):
                old = self._unoptimised[-1]
                new = self._cached(old.root, True) or self._compile(old.root, optimise=True)
                self._units.append(new)
                self._unoptimised.pop()
                self.successors[old.code.address] = new.code.address
                for block, each in enumerate(new.locations):
                    if self.table.known[each][0] == old.code.address:
                        self.table.add(each, new.code.address, block)

    def _name(self, root: Location, optimised: bool) -> str:
        identity = type(self.tracer).__name__, self.tracer.identity(starts=root.offset == START), root, optimised
        return f"unit.{hashlib.sha256(repr(identity).encode(errors='replace')).hexdigest()[:32]}"

    def _cached(self, root: Location, optimised: bool) -> _LoadedUnit | None:
        found = self.library.load(self._name(root, optimised))
        if found is None:
            return None
        code, (locations, instructions) = found
        return _LoadedUnit(root, code, [Location(*each) for each in locations], instructions, optimised)

    @without_cycle_collection()
    def _compile(self, root: Location, optimise: bool = False) -> _LoadedUnit:
        from roc_vm.jit.function import write_unit
        from roc_vm.jit.unit import Unit

        unit = Unit(self.tracer, root)
        optimise = optimise or unit.instructions + sum(each.instructions for each in self._units) <= _OPTIMISED_AT_ONCE
        module, entries = write_unit(unit, self.library.host, self._name(root, optimise), optimise), unit.entries()
        level, passes = (2, ["sroa"]) if optimise else (0, [])
        code = self.library.compile(module, level, passes, notes=[entries, unit.instructions])
        return _LoadedUnit(root, code, entries, unit.instructions, optimise)
