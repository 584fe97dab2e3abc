"""The text of a whole section of code."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from roc_isa.lazy import cached_property

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_LEAST_PADDING = 8


@dataclass
class Listing:
    """A line for each instruction, and a data directive for each word that is none.

    Real code repeats itself, so what follows from an instruction's bytes is held once for each *kind*: each distinct
    encoding.
    """

    line_kinds: list[int] = field(default_factory=list)
    encodings: list[bytes] = field(default_factory=list)
    """Each kind's bytes."""
    texts: list[str] = field(default_factory=list)
    opcodes: list[str | None] = field(default_factory=list)
    """Each kind's opcode, or None for data."""
    branch_offsets: dict[int, int] = field(default_factory=dict)
    """`Instruction.branch_offset` of the kinds that have one."""

    def __len__(self) -> int:
        return len(self.line_kinds)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        return zip(self.offsets.tolist(), self.lines(), strict=True)

    def add_kind(self, encoding: bytes, text: str = "", opcode: str | None = None) -> int:
        """Return the number of a new kind. One with no text is data."""
        self.encodings.append(encoding)
        self.texts.append(text or data_directive(encoding))
        self.opcodes.append(opcode)
        return len(self.texts) - 1

    @cached_property
    def kinds(self) -> NDArray[np.intp]:
        """`line_kinds`, as an array."""
        import numpy as np

        return np.array(self.line_kinds, dtype=np.intp)

    @cached_property
    def offsets(self) -> NDArray[np.intp]:
        """Where each line's bytes start."""
        import numpy as np

        sizes = np.array(list(map(len, self.encodings)), dtype=np.intp)[self.kinds]
        return np.cumsum(sizes) - sizes

    def lines(self, padding: bool = True) -> list[str]:
        """Return the text of each line. Without `padding`, leave out runs of 8 or more zero bytes, as objdump does."""
        texts = self.texts
        return [texts[kind] for kind in (self.line_kinds if padding else self._without_padding())]

    def _without_padding(self) -> list[int]:
        kinds, zero = self.line_kinds, bytes(4)
        kept: list[int] = []
        start = end = 0
        with contextlib.suppress(ValueError):
            zero_kind = self.encodings.index(zero)
            while True:
                first = end = kinds.index(zero_kind, end)
                while end < len(kinds) and kinds[end] == zero_kind:
                    end += 1
                if (end - first) * len(zero) >= _LEAST_PADDING:
                    kept += kinds[start:first]
                    start = end
        return kept + kinds[start:]

    def branches(self) -> dict[int, int]:
        """Return the offset that each direct branch or call goes to, by the number of its line."""
        import numpy as np

        lines = np.flatnonzero(np.isin(self.kinds, list(self.branch_offsets)))
        places = zip(lines.tolist(), self.offsets[lines].tolist(), self.kinds[lines].tolist(), strict=True)
        return {line: offset + self.branch_offsets[kind] for line, offset, kind in places}


def data_directive(data: bytes) -> str:
    """Return the line for bytes that are not an instruction."""
    if len(data) == 4:
        return f".long {int.from_bytes(data, 'little'):#010x}"
    return ".byte " + ", ".join(f"{byte:#04x}" for byte in data)
