"""Loads that transpose a matrix on its way into registers.

Each lane loads a row of `n` elements. Then `n` consecutive lanes get the `n` columns of `n` such rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from roc_isa.amdgpu.semantics.memory.access import Locate
from roc_isa.amdgpu.semantics.memory.flat import in_global
from roc_isa.amdgpu.semantics.memory.lds import in_lds
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, Address, Space, funnel_shift, lane_id, per_lane, permute, select, shared

DEFINITIONS = AmdDefinitions()


@dataclass(frozen=True)
class Tile:
    """The shape of a transposition."""

    bits: int
    """The width of an element."""
    count: int
    """The elements of a row."""
    source: Callable[[int, int], int]
    """Given the number of a run of `count` lanes and that of a row, the lane that loads the row."""


@shared
def _transposed(dwords: list[U32], tile: Tile) -> list[U32]:
    rows = per_lane(U32, lambda lane: tile.source(*divmod(lane, tile.count)))
    dwords = [permute(dword, rows) for dword in dwords]
    if tile.bits == 6:
        return _repacked(_swap_blocks(_repacked(dwords, 6, 8), 8), 8, 6)
    return _swap_blocks(dwords, tile.bits)


def _swap_blocks(dwords: list[U32], bits: int) -> list[U32]:
    """Transpose by swapping the off-diagonal blocks of 2, 4, 8... rows and columns."""
    dwords, distance = list(dwords), 1
    while (span := distance * bits) < 32 * len(dwords):
        partner, is_upper = lane_id() ^ distance, lane_id() & distance != 0
        if span < 32:
            even = sum((1 << span) - 1 << start for start in range(0, 32, 2 * span))
            kept, turn = select(is_upper, ~U32(even), even), select(is_upper, U32(span), 32 - span)
            others = [permute(dword, partner) for dword in dwords]
            dwords = [x & kept | funnel_shift(y, y, turn) & ~kept for x, y in zip(dwords, others, strict=True)]
        else:
            for low in (index for index in range(len(dwords)) if not index & span // 32):
                a, b = dwords[low], dwords[low + span // 32]
                received = permute(select(is_upper, a, b), partner)
                dwords[low], dwords[low + span // 32] = select(is_upper, received, a), select(is_upper, b, received)
        distance *= 2
    return dwords


def _repacked(dwords: list[U32], old_bits: int, new_bits: int) -> list[U32]:
    """Move sixteen 6-bit elements to places of another width."""
    result = [U32(0)] * (new_bits // 2 + 1)
    for index in range(16):
        word, start = divmod(index * old_bits, 32)
        element = funnel_shift([*dwords, U32(0)][word + 1], dwords[word], start) & 63
        word, start = divmod(index * new_bits, 32)
        result[word] |= element << start
        if start + 6 > 32:
            result[word + 1] |= element >> 32 - start
    return result[:-1]


def _load(locate: Locate, tile: Tile, m: Wave, inst: Instruction) -> None:
    size, target = tile.bits * tile.count // 8, inst.operands["vdst"]
    (address,) = locate(m, inst, size)
    if 4 * target.width == size:
        m.write(target, _transposed(m.load(address, size), tile))
        return
    # RDNA's wave64 loads no more than a wave32 does, and its upper lanes take the second half of each column.
    is_lower, lower = lane_id() < 32, lane_id() & 31
    dwords = _transposed(m.load(replace(address, active=m.active & is_lower), size), tile)
    halves = zip(dwords[: target.width], dwords[target.width :], strict=True)
    m.write(target, [select(is_lower, first, permute(second, lower)) for first, second in halves])


def _load_in_all_lanes(tile: Tile, m: Wave, inst: Instruction) -> None:
    """Load from LDS as gfx1250 does: in every lane, unless none is active."""
    (offset,), active = m.read(inst.operands["addr"]), m.exec != 0
    address = Address(Space.LOCAL, inst.modifiers.get("offset", 0), offset, active)
    m.write(inst.operands["vdst"], _transposed(m.load(address, tile.bits * tile.count // 8), tile), active)


def _consecutive(count: int, run: int, row: int) -> int:
    return count * run + row


_WMMA = {
    16: Tile(16, 8, partial(_consecutive, 8)),
    8: Tile(8, 8, lambda run, row: 16 * (run // 2) + 4 * (run % 2) + 8 * (row // 4) + row % 4),
    6: Tile(6, 16, lambda run, row: 4 * run + 8 * (row // 4) + row % 4),
    4: Tile(4, 16, lambda run, row: 8 * run + 16 * (row // 8) + row % 8),
}
_FROM_LDS = {
    "ds_read_b64_tr_b16": Tile(16, 4, lambda run, row: 16 * (run // 4) + run % 4 + 4 * row),
    "ds_read_b64_tr_b8": Tile(8, 8, lambda run, row: 16 * (run // 2) + run % 2 + 2 * row),
    "ds_read_b96_tr_b6": Tile(6, 16, partial(_consecutive, 16)),
    "ds_read_b64_tr_b4": Tile(4, 16, partial(_consecutive, 16)),
}
_FROM_LDS_IN_ALL_LANES = {f"ds_load_tr{bits}_b{bits * tile.count}": tile for bits, tile in _WMMA.items()}
_FROM_GLOBAL = {
    "global_load_tr_b128": _WMMA[16],
    "global_load_tr_b64": _WMMA[8],
    "global_load_tr6_b96": _WMMA[6],
    "global_load_tr4_b64": _WMMA[4],
}
DEFINITIONS.actions |= {opcode: partial(_load, in_lds, tile) for opcode, tile in _FROM_LDS.items()}
DEFINITIONS.actions |= {opcode: partial(_load_in_all_lanes, tile) for opcode, tile in _FROM_LDS_IN_ALL_LANES.items()}
DEFINITIONS.actions |= {opcode: partial(_load, in_global, tile) for opcode, tile in _FROM_GLOBAL.items()}
