"""The text of a whole section of code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Listing:
    """A line for each instruction, and a data directive for each word that is none.

    Real code repeats itself, so what follows from an instruction's bytes is held once for each distinct encoding.
    """

    offsets: NDArray[np.intp]
    """Where each line's bytes start. They end where the next line's start."""
    kinds: NDArray[np.intp]
    """For each line, its place in `texts`, `opcodes` and `branch_offsets`."""
    texts: list[str]
    opcodes: list[str | None]
    """None for data."""
    branch_offsets: dict[int, int]
    """`Instruction.branch_offset` of the kinds that have one."""

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        return zip(self.offsets.tolist(), self.lines(), strict=True)

    def lines(self) -> list[str]:
        """Return the text of each line."""
        import numpy as np

        lines: list[str] = np.array(self.texts, dtype=object)[self.kinds].tolist()
        return lines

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
