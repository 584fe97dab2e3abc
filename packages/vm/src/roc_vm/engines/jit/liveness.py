"""Which registers a trace needs. A set of registers is an int, with a bit for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from roc_isa.semantics import File, Machine, Slot
from roc_isa.semantics.ir import Node, Register
from roc_vm.runtime.state import STORED_REGISTERS

# One spare bit lies between the files, for the vector register -1 that holds the work-item's id.
_FIRST_BIT = {file: sum(STORED_REGISTERS[lower] + 1 for lower in File if lower < file) for file in File}


def bit(register: Register) -> int:
    """Return the set of one register."""
    file, index = register
    return 1 << _FIRST_BIT[file] + index


def _whole_file(file: File) -> int:
    return (1 << STORED_REGISTERS[file]) - 1 << _FIRST_BIT[file]


ALL_REGISTERS = -1
ALWAYS_LIVE = _whole_file(File.GROUP) | sum(
    bit((File.SCALAR, slot)) for slot in (Slot.MODE, Slot.SIGNALS, Slot.WAITS, Slot.POLLED, Slot.POLL_SIGNATURE)
)
"""The registers that the scheduler or other waves read."""


class _Write(NamedTuple):
    register: int
    sources: int
    """The registers that the new value is computed from."""


class RegisterUse:
    """What one trace reads and writes."""

    def __init__(self, trace: Machine, operations: Sequence[Node]) -> None:
        sources: dict[Node, int] = {}
        for node in operations:
            read = bit(node.attr) if node.op == "get" else _whole_file(node.attr) if node.op == "get_indexed" else 0
            for arg in node.args:
                read |= sources[arg]
            sources[node] = read
        self._always_read = 0
        for node in trace.roots():
            self._always_read |= sources[node]
        self._writes = [_Write(bit(register), sources[node]) for register, node in trace.writes.items()]

    def live_before(self, live_after: int) -> int:
        """Return the registers that matter before the trace. A write's sources matter only if its register does."""
        written, needed = 0, self._always_read
        for register, sources in self._writes:
            written |= register
            if register & live_after:
                needed |= sources
        return needed | (live_after & ~written)
