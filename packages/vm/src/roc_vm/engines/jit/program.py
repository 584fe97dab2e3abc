"""The compiled code of one kernel. It grows a unit at a time, as waves reach code that it lacks."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from roc_isa.collector import without_cycle_collection
from roc_isa.locks import shared_state
from roc_vm.engines.jit.coverage import Coverage, Span
from roc_vm.native.library import Library
from roc_vm.native.linker import Linked
from roc_vm.runtime.entries import EntryPoint, EntryTable
from roc_vm.runtime.state import START, Location

if TYPE_CHECKING:
    from roc_vm.runtime.tracer import Tracer

_OPTIMISED_AT_ONCE = 1500
"""So many of a kernel's instructions are optimised when first reached; the rest only when they prove worth it."""

_PATIENCE = 60e-6
"""The seconds that a kernel runs, for each of its quickly compiled instructions, before they are optimised."""


@dataclass
class _LoadedUnit:
    number: int
    """How many units the program had before it. One that is compiled again keeps its number."""
    code: Linked
    entries: list[Location]
    """Where it can be entered, by the number of the block. The first is its root."""
    spans: list[Span]
    instructions: int
    optimised: bool


class Program:
    """A kernel's units for one host."""

    def __init__(self, tracer: Tracer, library: Library) -> None:
        self.table = EntryTable()
        self.superseded: set[int] = set()
        """The functions that have been compiled again. They still work, but the table leads to better ones."""
        self.tracer, self.library = tracer, library
        self._coverage = Coverage()
        self._code: list[Linked] = []
        self._unoptimised: list[_LoadedUnit] = []
        self._instructions = self._unoptimised_instructions = 0
        self._seconds = 0.0

    def entry(self, location: Location) -> EntryPoint:
        """Return the function and the block that run the code at a location."""
        if location not in self.table.known:
            with shared_state:
                if location not in self.table.known:
                    self._add_unit(location)
        return self.table.known[location]

    def _add_unit(self, root: Location) -> None:
        number = self._coverage.units
        unit = self._cached(root, number, True) or self._cached(root, number, False) or self._compile(root, number)
        self._code.append(unit.code)
        self._instructions += unit.instructions
        if not unit.optimised:
            self._unoptimised.append(unit)
            self._unoptimised_instructions += unit.instructions
        for block, each in enumerate(unit.entries):
            if each not in self.table.known:
                self.table.add(each, unit.code.address, block)
        self._coverage.add(unit.entries, unit.spans)

    def has_run_for(self, seconds: float) -> None:
        """Count time in the kernel's code, and optimise one quickly compiled unit if those have cost enough."""
        if not self._unoptimised:
            return
        self._seconds += seconds
        if self._seconds > _PATIENCE * self._unoptimised_instructions:
            with shared_state:
                if self._unoptimised:
                    self._optimise_last()

    def _optimise_last(self) -> None:
        old = self._unoptimised[-1]
        root = old.entries[0]
        new = self._cached(root, old.number, True) or self._compile(root, old.number, optimise=True)
        self._code.append(new.code)
        self._unoptimised_instructions -= self._unoptimised.pop().instructions
        for block, each in enumerate(new.entries):
            if each not in self.table.known or self.table.known[each].function == old.code.address:
                self.table.add(each, new.code.address, block)
        self.superseded.add(old.code.address)

    def _name(self, root: Location, optimised: bool) -> str:
        identity = type(self.tracer).__name__, self.tracer.identity(starts=root.offset == START), root, optimised
        return f"unit.{hashlib.sha256(repr(identity).encode(errors='replace')).hexdigest()[:32]}"

    def _cached(self, root: Location, number: int, optimised: bool) -> _LoadedUnit | None:
        """Another run may have cut the code into other units. Any with the same root will do."""
        found = self.library.load(self._name(root, optimised))
        if found is None:
            return None
        code, (entries, spans, instructions) = found
        return _LoadedUnit(number, code, list(map(Location._make, entries)), spans, instructions, optimised)

    @without_cycle_collection()
    def _compile(self, root: Location, number: int, optimise: bool = False) -> _LoadedUnit:
        from roc_vm.engines.jit.function import write_unit
        from roc_vm.engines.jit.unit import Unit

        unit = Unit(self.tracer, root, self._coverage, number)
        optimise = optimise or unit.instructions + self._instructions <= _OPTIMISED_AT_ONCE
        module = write_unit(unit, self.library.host, self._name(root, optimise), optimise)
        level, passes = (2, ["sroa"]) if optimise else (0, [])
        notes = unit.entries(), unit.spans(), unit.instructions
        return _LoadedUnit(number, self.library.compile(module, level, passes, notes), *notes, optimise)
