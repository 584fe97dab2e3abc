"""The tensor data mover, which copies a tile of up to five dimensions between global memory and LDS.

A trace has no loops, so the instruction runs again and again. Each step has the lanes move a block of pieces of rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from roc_arch_gfx1250.semantics.movers import arrive
from roc_isa.amdgpu.semantics.extending import PROGRESS, AmdDefinitions, Wave, excess
from roc_isa.extending import (
    U32,
    U64,
    Address,
    Bool,
    Instruction,
    Space,
    Stop,
    join,
    lane_id,
    leading_zeros,
    maximum,
    minimum,
    select,
)

DEFINITIONS = AmdDefinitions()
DEFINITIONS.exclude("privileged", "tensor_save", "tensor_stop")

_MOST_STEPS = 1 << 24


@dataclass(frozen=True)
class _Axis:
    """A dimension above the first, counted in elements."""

    tile: U32
    """The tile's extent; 0 if the tensor doesn't have the dimension."""
    tensor: U32
    stride: U64

    def holds(self, index: U32) -> Bool:
        return (self.tile == 0) | (index < self.tensor)


class _Descriptor:
    """The 20 dwords that describe a move. Its fields are given by their first bit, counted through all of them."""

    def __init__(self, m: Wave, inst: Instruction) -> None:
        groups = [inst.operands.get(role) for role in ("vaddr", "vaddr1", "vaddr2", "vaddr3")]
        self.words = [word for group in groups for word in (m.read(group) if group else [U32(0)] * 4)]
        bits, wide = self.bits, self.wide_bits
        self.is_valid, self.gathers, self.has_wide_indices = bits(0, 2) != 0, bits(31, 1) != 0, bits(30, 1) != 0
        self.lds_start, self.global_start = bits(32, 32), wide(64, 57)
        self.size_log2 = bits(144, 2)
        self.arrives, self.barrier = bits(146, 1) != 0, bits(160, 16) << 3
        self.iterates = (bits(147, 1) != 0) & ~self.gathers
        self.pad_interval_log2 = bits(150, 3) + 3
        self.pad_bytes = (bits(153, 7) + 1 << 2) * bits(148, 1)
        self.row_bytes = bits(240, 16) << self.size_log2
        self.bytes_in_tensor = minimum(bits(240, 16), bits(176, 32)) << self.size_log2
        self.rows = _Axis(bits(256, 16), bits(208, 32), wide(288, 48))
        self.planes = [
            _Axis(select(self.gathers, 0, bits(272, 16)), bits(384, 32), wide(336, 48)),
            _Axis(select(self.gathers | self.iterates, 0, bits(496, 16)), bits(416, 32), wide(448, 48)),
            _Axis(select(self.gathers, 0, bits(592, 16)), bits(560, 32), wide(512, 48)),
        ]
        self.iterations = select(self.iterates, bits(496, 16), 0) + 1
        self.lds_increment, self.global_increment = bits(416, 32), wide(448, 48)

    def wide_bits(self, start: int, count: int) -> U64:
        word = start // 32
        return join(self.words[word], self.words[word + 1], U64).field(start % 32, count)

    def bits(self, start: int, count: int) -> U32:
        if start % 32 + count > 32:
            return self.wide_bits(start, count).to(U32)
        return self.words[start // 32].field(start % 32, count)

    def tensor_row(self, row: U32) -> U32:
        """Return the row of the tensor that a row of the tile stands for: itself, or one from the list to gather."""
        word, listed = select(self.has_wide_indices, row, row >> 1), U32(0)
        for index, indices in enumerate(self.words[12:]):
            listed = select(word == index, indices, listed)
        listed = select(self.has_wide_indices, listed, listed >> (row << 4) & 0xFFFF)
        return select(self.gathers, listed, row)


def _digits(number: U32, bases: list[U32]) -> tuple[list[U32], U64]:
    """Return a number's digits in mixed bases, the lowest first, and how many such numbers there are."""
    digits, count = [], U64(1)
    for base in bases:
        digits.append(number % base)
        number //= base
        count = minimum(count * base.to(U64), _MOST_STEPS)
    return digits, count


def _step(tile: _Descriptor, step: U32, pads: bool) -> tuple[Address, Address, U64]:
    """Return the global and the LDS side of one step, whose `room` has the bytes to move, and the number of steps."""
    pad_bytes = tile.pad_bytes if pads else U32(0)
    # A piece is 16 bytes, or less if that would straddle padding, or if a row or the tensor ends inside a dword.
    in_dwords = (tile.row_bytes | tile.bytes_in_tensor) & 3 == 0
    unbroken = (pad_bytes == 0) | ((tile.pad_interval_log2 >= 4) & (tile.row_bytes & 15 == 0))
    piece_log2 = select(in_dwords, select(unbroken, U32(4), 2), 0)
    last_piece = maximum(tile.row_bytes, 1) - 1 >> piece_log2
    across_log2 = minimum(32 - leading_zeros(last_piece), 5)
    rows, planes = maximum(tile.rows.tile, 1), [maximum(axis.tile, 1) for axis in tile.planes]
    blocks = (last_piece >> across_log2) + 1, (rows - 1 >> 5 - across_log2) + 1
    (right, down, *indices, iteration), steps = _digits(step, [*blocks, *planes, tile.iterations])

    start, plane, inside = iteration.to(U64) * tile.global_increment, U32(0), Bool(True)
    for axis, extent, index in reversed(list(zip(tile.planes, planes, indices, strict=True))):
        start += index.to(U64) * axis.stride
        plane = plane * extent + index
        inside &= axis.holds(index)

    column = (right << across_log2 | lane_id() & (U32(1) << across_log2) - 1) << piece_log2
    row = down << 5 - across_log2 | lane_id() >> across_log2
    exists = tile.is_valid & (row < select(tile.gathers, tile.rows.tile, rows))
    piece = select(exists, U32(1) << piece_log2, 0)
    tensor_row = tile.tensor_row(row)
    in_tensor = select(inside & tile.rows.holds(tensor_row), excess(tile.bytes_in_tensor, column), 0)
    in_global = Address(
        Space.GLOBAL,
        tile.global_start + (start << tile.size_log2),
        tensor_row.to(U64) * (tile.rows.stride << tile.size_log2) + column.to(U64),
        in_dwords,
        room=minimum(in_tensor, piece),
    )
    unpadded = (plane * rows + row) * tile.row_bytes + column
    in_lds = Address(
        Space.LOCAL,
        (tile.lds_start + (iteration * tile.lds_increment << tile.size_log2)).to(U64),
        unpadded + (unpadded >> tile.pad_interval_log2) * pad_bytes,
        in_dwords,
        room=minimum(excess(tile.row_bytes, column), piece),
    )
    return in_global, in_lds, steps


def _move(loads: bool, m: Wave, inst: Instruction) -> None:
    tile, step = _Descriptor(m, inst), m.scalar(PROGRESS)
    in_global, in_lds, steps = _step(tile, step, pads=loads)
    source, target = (in_global, in_lds) if loads else (in_lds, in_global)
    m.fault("the tile of a tensor move is far larger than LDS", tile.is_valid & (steps == _MOST_STEPS))
    m.store(target, 16, m.load(source, 16))
    bytewise = ~source.active
    m.store(replace(target, active=bytewise), 1, m.load(replace(source, active=bytewise), 1))

    again = tile.is_valid & (step + 1 < steps.to(U32))
    arrives = (lane_id() == 0) & (tile.is_valid & tile.arrives & ~again)
    m.atomic(Address(Space.LOCAL, tile.barrier.to(U64), U32(0), arrives), arrive, U64(1))
    m.set_scalar(PROGRESS, select(again, step + 1, 0))
    m.retry(Stop.JUMP, again)


DEFINITIONS.actions |= {"tensor_load_to_lds": partial(_move, True), "tensor_store_from_lds": partial(_move, False)}
