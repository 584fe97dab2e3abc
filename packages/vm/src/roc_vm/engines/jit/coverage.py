"""What a kernel's units hold already, which keeps the total of compiled code in proportion to the kernel's size.

A new unit stops where an earlier one can be entered. It must still repeat code that it enters in the middle of an
earlier unit. The second copy is compiled as the first was. The third can be entered every few instructions, so that
there is never a fourth of more than those few.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from roc_vm.runtime.state import Location


class Span(NamedTuple):
    """The code that one block was traced from."""

    start: int
    end: int
    mode: int


class Coverage:
    """For each location, the numbers of the units that hold its code, and of the first that can be entered there."""

    def __init__(self) -> None:
        self.units = 0
        self._holders: dict[tuple[int, int], list[int]] = defaultdict(list)
        self._entered_by: dict[Location, int] = {}
        self._unlisted: list[tuple[int, Iterable[Span]]] = []
        """Most kernels have one unit, or have all in the cache, so spans are listed only when they are asked about."""

    def add(self, entries: Iterable[Location], spans: Iterable[Span]) -> None:
        """Record the next unit."""
        for location in entries:
            self._entered_by.setdefault(location, self.units)
        self._unlisted.append((self.units, spans))
        self.units += 1

    def can_enter(self, location: Location, before: int) -> bool:
        """Tell whether a unit with a number below `before` can be entered at a location."""
        return self._entered_by.get(location, before) < before

    def copies(self, location: Location, before: int) -> int:
        """Return how many of the units with numbers below `before` hold the code at a location."""
        while self._unlisted:
            number, spans = self._unlisted.pop()
            for start, end, mode in spans:
                for offset in range(start, end, 4):
                    self._holders[offset, mode].append(number)
        return sum(number < before for number in self._holders.get(location, ()))
