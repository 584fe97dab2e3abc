"""Cuts code objects into the regions that one decoder can list at once."""

from __future__ import annotations

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

from roc_isa import Decoder
from roc_isa.amdgpu.names import matching, no_such_name
from roc_isa.listing import Listing

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import CodeObject, CodeSection, Symbol

_ADDRESS = attrgetter("address")


@dataclass
class Region:
    """Adjacent instructions of one wave size, or data that lies among them."""

    decoder: Decoder
    address: int
    data: memoryview
    symbols: Sequence[Symbol] = ()
    code_object: CodeObject | None = None
    is_data: bool = False

    def decode(self) -> Listing:
        """Return a line for each instruction or word."""
        if self.is_data:
            return _data_listing(self.data)
        return self.decoder.listing(self.data, self._starts)

    @cached_property
    def listing(self) -> Listing:
        """The same, but that the zeros between a code object's functions are one line of data."""
        listing = self.decode()
        return listing if self.code_object is None else _folding_padding(listing, self._starts)

    @cached_property
    def _starts(self) -> list[int]:
        return [symbol.address - self.address for symbol in self.symbols]

    @cached_property
    def offsets(self) -> list[int]:
        """Where each line starts, and then where the last one ends."""
        return [*self.listing.offsets.tolist(), len(self.data)]

    @cached_property
    def functions(self) -> list[Symbol]:
        """The symbols that begin a function, one for an address. Hand-written code may have only labels."""
        functions = [symbol for symbol in self.symbols if symbol.kind != "label" or symbol.exported]
        return list({symbol.address: symbol for symbol in functions or self.symbols[:1]}.values())

    def line_at(self, address: int) -> int | None:
        """Return the number of the line that starts at an address."""
        line = bisect_left(self.offsets, address - self.address)
        return line if line < len(self.listing) and self.offsets[line] == address - self.address else None


def regions_of(
    code_objects: Iterable[CodeObject], wanted: str | None, wave_size: int | None, label: str
) -> Iterator[Region]:
    """Yield all the code in order, or only that of the functions with a name."""
    seen: list[str] = []
    found = False
    for code_object in code_objects:
        for section in code_object.code_sections:
            spans = [(section.address, section.address + len(section.data))]
            if wanted is not None:
                seen += (symbol.name for symbol in section.symbols if symbol.kind == "function")
                spans = _spans_named(section, wanted)
            for start, end in spans:
                found = True
                yield from _cut(code_object, section, start, end, wave_size)
    if wanted is not None and not found:
        raise no_such_name(wanted, seen, label)


def _spans_named(section: CodeSection, wanted: str) -> list[tuple[int, int]]:
    """Return where each function of that name starts and ends. One with no size reaches to the next."""
    names = set(matching([symbol.name for symbol in section.symbols if symbol.kind != "object"], wanted))
    limit = section.address + len(section.data)
    starts = [*(symbol.address for symbol in section.symbols if symbol.kind == "function" or symbol.exported), limit]
    return [
        (
            each.address,
            min(each.address + each.size, limit) if each.size else starts[bisect_right(starts, each.address)],
        )
        for each in section.symbols
        if each.name in names and each.address < limit
    ]


def _cut(
    code_object: CodeObject, section: CodeSection, start: int, end: int, wave_size: int | None
) -> Iterator[Region]:
    changes = _wave_size_changes(code_object, _symbols_in(section, start, end), start, wave_size)
    for (low, size), (high, _) in itertools.pairwise([*changes, (end, None)]):
        data = section.data[low - section.address : high - section.address]
        decoder = Decoder(code_object.arch, size or None)
        yield Region(decoder, low, data, _symbols_in(section, low, high), code_object, is_data=size == 0)


def _wave_size_changes(
    code_object: CodeObject, symbols: list[Symbol], start: int, wave_size: int | None
) -> list[tuple[int, int]]:
    """Return each address from which code has another wave size, with that size. It is 0 for data."""
    sizes: dict[int, int] = {}
    if wave_size is None and len(code_object.arch.wave_sizes) > 1:
        sizes = {kernel.entry: kernel.wave_size for kernel in code_object.kernels.values()}
    # Only kernels state a wave size. A function has its callers', which is known if they all agree.
    used = set(sizes.values())
    usual = used.pop() if len(used) == 1 else Decoder(code_object.arch, wave_size).wave_size
    marks, current = {start: usual}, usual
    for symbol in symbols:
        if symbol.kind == "function" or symbol.address in sizes:
            current = sizes.get(symbol.address, usual)
        marks[symbol.address] = 0 if symbol.kind == "object" else current
    return [next(run) for _, run in itertools.groupby(marks.items(), key=lambda mark: mark[1])]


def _symbols_in(section: CodeSection, start: int, end: int) -> list[Symbol]:
    symbols = section.symbols
    return symbols[bisect_left(symbols, start, key=_ADDRESS) : bisect_left(symbols, end, key=_ADDRESS)]


def _data_listing(data: memoryview) -> Listing:
    listing = Listing()
    listing.line_kinds += [listing.add_kind(bytes(data[offset : offset + 4])) for offset in range(0, len(data), 4)]
    return listing


def _folding_padding(listing: Listing, starts: list[int]) -> Listing:
    """Return a listing in which each run of zero words, up to the next symbol, is a `.zero` directive."""
    if bytes(4) not in listing.encodings:
        return listing
    import numpy as np

    zero = listing.kinds == listing.encodings.index(bytes(4))
    continues = np.append(False, zero[:-1] & zero[1:]) & ~np.isin(listing.offsets, starts)
    kept = np.flatnonzero(~continues)
    kinds, words = listing.kinds[kept], np.diff(kept, append=len(listing))
    for count in set(words[words > 1].tolist()):
        kinds[words == count] = listing.add_kind(bytes(4 * count), f".zero {4 * count}")
    return replace(listing, line_kinds=kinds.tolist())
