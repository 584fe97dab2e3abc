"""Lists a whole section, decoding each distinct encoding once."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from operator import length_hint
from typing import Any

from roc_isa.amdgpu.encoding.form import Form
from roc_isa.errors import InvalidInstruction
from roc_isa.listing import Listing

Identify = Callable[[int, int], tuple[Form, int, int, str]]


def list_code(identify: Identify, longest: int, data: bytes, starts: Sequence[int]) -> Listing:
    """List code whose `starts` are all multiples of 4, and whose instructions have at most `longest` bytes."""
    lister = _Lister(identify, longest, data)
    for start, end in zip(starts, [*starts[1:], len(data)], strict=True):
        lister.walk(start, end - end % 4)
    if len(data) % 4:
        lister.listing.line_kinds.append(lister.listing.add_kind(data[-(len(data) % 4) :]))
    return lister.listing


class _Lister:
    """Keeps a tree of the words of the encodings so far, with each one's kind at its leaf."""

    def __init__(self, identify: Identify, longest: int, data: bytes) -> None:
        self.listing = Listing()
        self._identify, self._longest = identify, longest
        self._data = data
        self._tree: dict[int | None, Any] = {}
        self._unsettled: dict[bytes, int] = {}

    def walk(self, start: int, end: int) -> None:
        """Add the lines for some of the data.

        This loop runs once for every instruction, and an iterator takes half the time of an index.
        """
        count = (end - start) // 4
        cursor: Any = iter((*struct.unpack_from(f"<{count}I", self._data, start), None))
        find, lines, encodings = self._tree.get, self.listing.line_kinds, self.listing.encodings
        for word in cursor:
            node, taken = find(word), 1
            while type(node) is dict:
                node = node.get(next(cursor))
                taken += 1
            if node is None:
                place = count + 1 - length_hint(cursor) - taken
                if place == count:
                    return
                node = self._learn(start + 4 * place, end)
                cursor.__setstate__(place + len(encodings[node]) // 4)
            lines.append(node)

    def _learn(self, offset: int, end: int) -> int:
        """Decode an instruction that the tree lacks, and return its kind."""
        window = self._data[offset : min(offset + self._longest, end)]
        try:
            form, word, size, text = self._identify(int.from_bytes(window, "little"), len(window))
        except InvalidInstruction:
            return self._outside_tree(window[:4])
        if "prefix" in form.flags:
            return self._outside_tree(window[:size], text, form.opcode)
        kind = self.listing.add_kind(window[:size], text, form.opcode)
        if form.branch:
            self.listing.branch_offsets[kind] = form.branch.distance(word)
        node = self._tree
        while size > 4:
            node = node.setdefault(word & 0xFFFFFFFF, {})
            word >>= 32
            size -= 4
        node[word] = kind
        return kind

    def _outside_tree(self, encoding: bytes, text: str = "", opcode: str | None = None) -> int:
        """Return the kind of words that, with other words after them, may be the start of something longer."""
        if encoding not in self._unsettled:
            self._unsettled[encoding] = self.listing.add_kind(encoding, text, opcode)
        return self._unsettled[encoding]
