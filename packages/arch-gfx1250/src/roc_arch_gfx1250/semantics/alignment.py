"""The alignment that gfx1250-strict needs of the LDS instructions with two addresses."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import partial

from roc_isa.amdgpu.semantics.extending import AmdDefinitions, Wave
from roc_isa.extending import Definitions, Instruction

_TWO_ADDRESSES = re.compile(r"ds_(?:read|write|wrxchg)2\w*_b(32|64)")


def aligned_pairs(tables: Iterable[Definitions]) -> Definitions:
    """Return those instructions of some tables, changed to fault unless the address suits the size of an element."""
    aligned = AmdDefinitions()
    for table in tables:
        for opcode, action in table.actions.items():
            if match := _TWO_ADDRESSES.fullmatch(opcode):
                aligned.define(opcode)(partial(_if_aligned, int(match[1]) // 8, action))
    return aligned


def _if_aligned(size: int, action: Callable[[Wave, Instruction], None], m: Wave, inst: Instruction) -> None:
    (address,) = m.read(inst.operands["addr"])
    reason = f"on {m.arch.name}, {inst.mnemonic} needs an address that is a multiple of {size}"
    m.fault(reason, m.active & (address & size - 1 != 0))
    action(m, inst)
