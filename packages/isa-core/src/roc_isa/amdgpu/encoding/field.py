"""Bit fields of an instruction, which is held as one little-endian integer."""

from __future__ import annotations

import functools

from roc_isa.integers import signed


class Field:
    """A value whose bits may lie in several runs.

    It is spelt `low:width,low:width...` from the value's lowest bit up. A width of 1 may be left out, and `@first`
    says which bit of the value a run starts at, where that is not the next one.
    """

    __slots__ = ("mask", "runs", "values", "width")

    def __init__(self, text: str) -> None:
        self.runs: list[tuple[int, int, int]] = []
        first = 0
        for run in filter(None, text.split(",")):
            place, _, start = run.partition("@")
            low, _, width = place.partition(":")
            first = int(start or first)
            self.runs.append((int(low), (1 << int(width or 1)) - 1, first))
            first += int(width or 1)
        self.width = first
        self.values = sum(ones << first for _, ones, first in self.runs)
        """The bits of the value that it holds."""
        self.mask = self.put(self.values)
        """The bits of the instruction that it takes."""

    def get(self, word: int) -> int:
        """Return its value in an instruction."""
        value = 0
        for low, ones, first in self.runs:
            value |= (word >> low & ones) << first
        return value

    def get_signed(self, word: int) -> int:
        """Return its value as a two's complement number."""
        return signed(self.get(word), self.width)

    def put(self, value: int) -> int:
        """Return the instruction bits for a value. Bits that the field doesn't hold are dropped."""
        bits = 0
        for low, ones, first in self.runs:
            bits |= (value >> first & ones) << low
        return bits


field = functools.cache(Field)


def fits(value: int, width: int) -> bool:
    """Tell whether a value has that many bits, as either a signed or an unsigned number."""
    return -(1 << width - 1) <= value < 1 << width
