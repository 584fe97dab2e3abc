"""Loads that transpose a matrix on its way into registers.

Each lane loads a row of `n` elements. Then `n` consecutive lanes get the `n` columns of `n` such rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from roc_isa.amdgpu.semantics.memory.access import Locate
from roc_isa.amdgpu.semantics.memory.flat import in_global
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, funnel_shift, lane_id, per_lane, permute, select, shared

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
def transposed(dwords: list[U32], tile: Tile) -> list[U32]:
    """Return the columns, given the rows that the lanes have loaded."""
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


def load_transposed(locate: Locate, tile: Tile, m: Wave, inst: Instruction) -> None:
    """Execute a load that transposes."""
    size, target = tile.bits * tile.count // 8, inst.operands["vdst"]
    (address,) = locate(m, inst, size)
    if 4 * target.width == size:
        m.write(target, transposed(m.load(address, size), tile))
        return
    # This wave64 loads no more than a wave32 does, and its upper lanes take the second half of each column.
    is_lower, lower = lane_id() < 32, lane_id() & 31
    dwords = transposed(m.load(replace(address, active=m.active & is_lower), size), tile)
    halves = zip(dwords[: target.width], dwords[target.width :], strict=True)
    m.write(target, [select(is_lower, first, permute(second, lower)) for first, second in halves])


WMMA_TILES = {
    16: Tile(16, 8, lambda run, row: 8 * run + row),
    8: Tile(8, 8, lambda run, row: 16 * (run // 2) + 4 * (run % 2) + 8 * (row // 4) + row % 4),
    6: Tile(6, 16, lambda run, row: 4 * run + 8 * (row // 4) + row % 4),
    4: Tile(4, 16, lambda run, row: 8 * run + 16 * (row // 8) + row % 8),
}
"""The tiles that WMMA operands are loaded in, by the width of an element."""

DEFINITIONS.define("global_load_tr_b128")(partial(load_transposed, in_global, WMMA_TILES[16]))
DEFINITIONS.define("global_load_tr_b64")(partial(load_transposed, in_global, WMMA_TILES[8]))
