"""Moves the lanes of a checked access, a chunk at a time, by the quickest pattern that their addresses fit.

Gathers and scatters are the slowest thing that a CPU does, so each chunk is first tested for consecutive addresses
and for a single one. Scattered lanes are moved as whole rows, which are then transposed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from roc_vm.jit.builder import Builder, Var, concatenate, mangled, vector


class Layout(NamedTuple):
    """Lane `l` is at `pointer + (offsets[l] + shift)`, a 32-bit sum. `data` has each dword for all lanes in turn."""

    pointer: Var
    offsets: Var
    shift: Var
    pitch: Var | None
    """None where it is always 4."""
    data: Var
    size: int
    lanes: int

    @property
    def dwords(self) -> int:
        return -(-self.size // 4)

    @property
    def element(self) -> str:
        return f"i{8 * min(self.size, 4)}"

    def register(self, dword: int, lane: Var) -> Var:
        return self.data + lane * 4 + 4 * self.lanes * dword

    def memory(self, lane: Var) -> Var:
        return self.pointer + ((self.offsets + lane * 4).load("i32") + self.shift)

    def step(self, dword: int) -> Var | int:
        return 4 * dword if self.pitch is None else self.pitch.resize("i64") * dword


class _Chunk:
    """Some adjacent lanes, of which at least one is active."""

    def __init__(self, layout: Layout, first: Var, bits: Var, width: int, done: str) -> None:
        self.layout, self.first, self.bits, self.width, self.done = layout, first, bits, width, done
        self.active = bits.lanes(width)
        self.leader = bits.lowest_bit()
        self.offsets = (layout.offsets + first * 4).load(vector(width, "i32"))
        self.leader_offset = (layout.offsets + (first + self.leader) * 4).load("i32")
        self.leader_pointer = layout.pointer + (self.leader_offset + layout.shift)

    @contextlib.contextmanager
    def with_stride(self, stride: int) -> Iterator[Var]:
        """Write what to do if the active lanes lie so many bytes apart. Give the address that the first would have."""
        builder, skipped = self.bits.builder, self.leader * stride
        # The sum saturates, so that offsets which only fit by wrapping around don't.
        ramp = builder.literal("i32", [lane * stride for lane in range(self.width)])
        start = self.leader_offset - skipped.resize("i32")
        differs = (self.offsets - ramp != start).bits() & self.bits
        fits = (
            differs == 0
            if not stride
            else (differs == 0) & (self.leader_offset + self.layout.shift < -stride * self.width)
        )
        with builder.when(fits):
            yield self.leader_pointer + (skipped.like(0) - skipped)
            builder.goto(self.done)

    @property
    def is_full(self) -> Var:
        return self.bits == (1 << self.width) - 1


def _has_masked_moves(builder: Builder, size: int) -> bool:
    return builder.host.vector_bits == 512 or (size >= 4 and "avx2" in builder.host.features)


def _chunk_bits(builder: Builder, mask: Var, first: Var) -> Var:
    return mask >> first & (1 << builder.host.chunk) - 1


def load(builder: Builder, layout: Layout, mask: Var) -> None:
    """Load the lanes of a mask, and zero the others."""
    width, dwords = builder.host.chunk, range(layout.dwords)
    type = vector(width, layout.element)
    with builder.count(layout.lanes, width) as (first, done):

        def give(values: list[Var], active: Var | None = None) -> None:
            for dword, value in enumerate(values):
                layout.register(dword, first).store((active.select(value, 0) if active else value).resize("i32"))

        bits = _chunk_bits(builder, mask, first)
        with builder.when(bits == 0):
            give([builder.constant(type, 0) for _ in dwords])
            builder.goto(done)
        chunk = _Chunk(layout, first, bits, width, done)
        if layout.dwords == 1 or layout.pitch:
            with _if_simple(builder, chunk), chunk.with_stride(min(layout.size, 4)) as start:
                give([_load_run(chunk, start + layout.step(dword), type) for dword in dwords])
        with chunk.with_stride(0) as start:
            give([(start + layout.step(dword)).load(layout.element).splat(width) for dword in dwords], chunk.active)
        held = builder.stack(4 * width)  # Inactive lanes read what the leader does.
        held.store(chunk.active.select(chunk.offsets, chunk.leader_offset) + layout.shift)
        builder.emit(f'call void asm sideeffect "", "r,~{{memory}}"({held})')  # Reloading beats extracting.
        pointers = [layout.pointer + (held + 4 * lane).load("i32") for lane in range(width)]
        if layout.dwords > 1 and layout.pitch:
            with builder.when(layout.pitch != 4, rare=True):
                with builder.count(layout.dwords) as (dword, _):
                    column = _gather([pointer + dword * layout.pitch.resize("i64") for pointer in pointers], "i32")
                    (layout.register(0, first) + dword * (4 * layout.lanes)).store(chunk.active.select(column, 0))
                builder.goto(done)
        give(
            _columns(pointers, layout.dwords) if layout.dwords > 1 else [_gather(pointers, layout.element)],
            chunk.active,
        )


def _if_simple(builder: Builder, chunk: _Chunk) -> contextlib.AbstractContextManager[None]:
    """Without masked moves, only a whole chunk can be moved as a run."""
    return contextlib.nullcontext() if _has_masked_moves(builder, chunk.layout.size) else builder.when(chunk.is_full)


def _load_run(chunk: _Chunk, pointer: Var, type: str) -> Var:
    builder = pointer.builder
    if not _has_masked_moves(builder, chunk.layout.size):
        return pointer.load(type)
    return builder.intrinsic(type, f"masked.load.{mangled(type)}.p0", pointer, chunk.active, builder.constant(type, 0))


def _gather(pointers: list[Var], element: str) -> Var:
    gathered = pointers[0].builder.constant(vector(len(pointers), element), 0)
    for lane, pointer in enumerate(pointers):
        gathered = gathered.insert(pointer.load(element), lane)
    return gathered


def _columns(pointers: list[Var], dwords: int) -> list[Var]:
    """Load a row of dwords at each pointer, and return the columns."""
    width = len(pointers)
    if dwords == 2:
        pairs = _gather(pointers, "i64").view(vector(2 * width, "i32"))
        return [pairs.shuffle(range(dword, 2 * width, 2)) for dword in range(2)]
    rows = [pointer.load(vector(dwords, "i32")).shuffle([0, 1, 2, dwords - 1]) for pointer in pointers]
    return _transposed([concatenate(rows[start::4]) for start in range(4)])[:dwords]


def _transposed(vectors: list[Var]) -> list[Var]:
    """Transpose each 4 x 4 block of four vectors, by moves that stay within 128 bits."""
    width = vectors[0].width

    def mix(a: Var, b: Var, pattern: tuple[int, ...]) -> Var:
        return a.shuffle(
            [block + index % 4 + index // 4 * width for block in range(0, width, 4) for index in pattern], b
        )

    pairs = [[mix(*vectors[at : at + 2], pattern) for at in (0, 2)] for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(a, b, pattern) for a, b in pairs for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


def store(builder: Builder, layout: Layout, mask: Var) -> None:
    """Store the lanes of a mask, in rising order."""
    width, dwords = builder.host.chunk, range(layout.dwords)
    with builder.count(layout.lanes, width) as (first, done):
        bits = _chunk_bits(builder, mask, first)
        builder.goto_if(bits == 0, done)
        chunk = _Chunk(layout, first, bits, width, done)
        columns = [layout.register(dword, first).load(vector(width, "i32")) for dword in dwords]
        if layout.dwords == 1 or layout.pitch:
            # Lanes that are a dword apart overlap unless their dwords are interleaved.
            apart = (
                builder.when(layout.pitch >= 4 * width)
                if layout.pitch and layout.dwords > 1
                else contextlib.nullcontext()
            )
            with apart, _if_simple(builder, chunk), chunk.with_stride(min(layout.size, 4)) as start:
                for dword, column in enumerate(columns):
                    _store_run(chunk, start + layout.step(dword), column.resize(layout.element))
        with builder.when(chunk.is_full & (layout.pitch == 4) if layout.pitch else chunk.is_full):
            rows = _rows(layout, first, columns)
            for lane, row in enumerate(rows):
                layout.memory(first + lane).store(row)
            builder.goto(done)
        with builder.each_bit(bits) as (index, _):
            pointer = layout.memory(first + index)
            for dword in dwords:
                (pointer + layout.step(dword)).store(layout.register(dword, first + index).load(layout.element))


def _store_run(chunk: _Chunk, pointer: Var, values: Var) -> None:
    builder = pointer.builder
    if _has_masked_moves(builder, chunk.layout.size):
        with builder.when(~chunk.is_full):
            builder.intrinsic("void", f"masked.store.{mangled(values.type)}.p0", values, pointer, chunk.active)
        with builder.when(chunk.is_full):  # A later load can take its data from this store, but not from a masked one.
            pointer.store(values)
    else:
        pointer.store(values)


def _rows(layout: Layout, first: Var, columns: list[Var]) -> Iterator[Var]:
    """Yield each lane's bytes."""
    width = columns[0].width
    if layout.dwords > 2:
        blocks = _transposed([*columns, columns[0]][:4])
        yield from (blocks[lane % 4].shuffle(range(lane & ~3, (lane & ~3) + layout.dwords)) for lane in range(width))
    elif layout.dwords == 2:
        yield from (columns[0].shuffle([lane, width + lane], columns[1]) for lane in range(width))
    else:
        yield from (layout.register(0, first + lane).load(layout.element) for lane in range(width))
