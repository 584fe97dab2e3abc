"""Lists a whole section, decoding each distinct encoding once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from roc_isa.encodings import Bytes
from roc_isa.errors import InvalidInstruction
from roc_isa.listing import Listing, data_directive

if TYPE_CHECKING:
    from roc_isa.amdgpu.encoding.codec import AmdCodec


class _Kinds:
    """The distinct encodings so far, and a tree of their words with each one's number at its leaf."""

    def __init__(self, codec: AmdCodec, data: Bytes) -> None:
        self.tree: dict[int, Any] = {}
        self.texts: list[str] = []
        self.opcodes: list[str | None] = []
        self.sizes: list[int] = []
        self.branch_offsets: dict[int, int] = {}
        self._codec = codec
        self._data = data
        self._by_text: dict[tuple[str, int], int] = {}

    def learn(self, offset: int, end: int) -> int:
        """Decode the instruction at an offset, which the tree lacks, and return its number."""
        window = self._data[offset : offset + 20 if offset + 20 < end else end]
        bits = int.from_bytes(window, "little")
        try:
            form, word, size, text = self._codec.identify(bits, len(window))
        except InvalidInstruction:
            return self._outside_tree(data_directive(bytes(window[:4])), None, min(len(window), 4))
        if "prefix" in form.flags:  # with other words after it, it is the start of something longer
            return self._outside_tree(text, form.opcode, size)
        kind = len(self.texts)
        self.texts.append(text)
        self.opcodes.append(form.opcode)
        self.sizes.append(size)
        if form.branch:
            self.branch_offsets[kind] = form.branch.distance(word)
        node = self.tree
        while size > 4:
            node = node.setdefault(word & 0xFFFFFFFF, {})
            word >>= 32
            size -= 4
        node[word] = kind
        return kind

    def _outside_tree(self, text: str, opcode: str | None, size: int) -> int:
        if (text, size) not in self._by_text:
            self._by_text[text, size] = len(self.texts)
            self.texts.append(text)
            self.opcodes.append(opcode)
            self.sizes.append(size)
        return self._by_text[text, size]


def list_code(codec: AmdCodec, data: Bytes, starts: Sequence[int]) -> Listing:
    """List code whose `starts` are all multiples of 4."""
    words = memoryview(np.frombuffer(data, "<u4", len(data) // 4).astype(np.uint32, copy=False))
    kinds = _Kinds(codec, data)
    tree, sizes, learn = kinds.tree, kinds.sizes, kinds.learn
    lines: list[int] = []
    add = lines.append
    for start, end in zip(starts, [*starts[1:], len(data)], strict=True):
        place, stop = start // 4, end // 4
        while place < stop:
            node = tree.get(words[place])
            after = place + 1
            while node.__class__ is dict:
                node = node.get(words[after]) if after < stop else None
                after += 1
            if node is None:
                node = learn(4 * place, end)
                after = place + (sizes[node] >> 2)
            add(node)
            place = after
    if len(data) % 4:
        add(learn(len(data) & ~3, len(data)))
    line_kinds = np.array(lines, dtype=np.intp)
    line_sizes = np.array(sizes, dtype=np.intp)[line_kinds]
    return Listing(np.cumsum(line_sizes) - line_sizes, line_kinds, kinds.texts, kinds.opcodes, kinds.branch_offsets)
