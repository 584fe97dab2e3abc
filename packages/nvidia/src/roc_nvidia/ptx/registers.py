"""Where a wave's registers are: in variables that LLVM makes SSA values of, or in an array if they are indexed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from roc_isa.semantics import ITEM_ID, File, GroupSlot, Slot
from roc_isa.semantics.ir import FILE_SIZES, Register
from roc_nvidia.ptx.halting import Fuel
from roc_nvidia.ptx.warp import Warp
from roc_nvidia.records import LDS_OFFSET, LOCK_OFFSET, WARP, Launch
from roc_vm.extending import TICKS_PER_SECOND, Var

_LOCK_TRY_COST = 50


def item_id(item: Any, sizes: Sequence[Any]) -> Any:
    """Return `ITEM_ID` for a work-item's number in its workgroup, as a `Var` or as an array."""
    row = item // sizes[0]
    return item % sizes[0] | row % sizes[1] << 10 | row // sizes[1] << 20


class Registers:
    """One wave's registers. Making this writes the start of the kernel, which gives them their first values."""

    def __init__(self, warp: Warp, lanes: int, used: set[Register], arrays: Mapping[File, int], shared: set[int]):
        """`arrays` has the size of each file that is indexed, and `shared` the group's registers that change."""
        self._warp, self._lanes, self.shared = warp, lanes, shared
        self._widths = {File.SCALAR: 1, File.GROUP: 1, File.VECTOR: lanes // WARP}
        self._arrays = {file: warp.stack(4 * size * self._widths[file]) for file, size in arrays.items()}
        for file, size in arrays.items():
            with warp.count(size * self._widths[file]) as (index, _):
                warp.set_element(self._arrays[file], index, warp.i32(0))
        self._cells = {
            (file, index): [warp.variable(self._first_value(file, index)) for _ in range(self._widths[file])]
            for file, index in sorted(used)
            if file not in arrays or index == ITEM_ID
        }

    def _first_value(self, file: File, index: int) -> Var:
        return self._warp.field("registers", index) if file is File.GROUP else self._warp.i32(0)

    def start_wave(self, place: Sequence[Var], mode: int) -> None:
        """Set the registers that depend on the wave and on its workgroup's place, and clear its memory."""
        warp, lanes, block = self._warp, self._lanes, self._warp.shape.block
        sizes = [
            warp.i32(block[axis])
            if block
            else (warp.field("items", axis) - place[axis] * warp.field("block", axis)).min(warp.field("block", axis))
            for axis in range(3)
        ]
        items = sizes[0] * sizes[1] * sizes[2]
        waves = (items + (lanes - 1)) // lanes
        group = dict(zip((GroupSlot.X, GroupSlot.Y, GroupSlot.Z, GroupSlot.WAVES), [*place, waves], strict=True))
        self._fill_shared_memory(group)
        if not block:  # The last workgroup on an axis may be partial.
            warp.ptx([], "@$0 exit", warp.any(warp.wave >= waves))
        if warp.shape.has_scratch:
            self._clear_scratch()
        present = (items - warp.wave * lanes).min(lanes).resize("i64")
        scalars = {
            Slot.MODE: warp.i32(mode),
            Slot.WAVE_INDEX: warp.wave,
            Slot.SCRATCH_BYTES: warp.field("item_scratch"),
        }
        pairs = {Slot.LANES: present.like(-1) >> present.like(64) - present, Slot.SCRATCH: warp.scratch_start}
        values: dict[Register, list[Var]] = {(File.GROUP, slot): [value] for slot, value in group.items()}
        values |= {(File.SCALAR, slot): [value] for slot, value in scalars.items()}
        for slot, pair in pairs.items():
            values |= {(File.SCALAR, slot + half): [(pair >> 32 * half).resize("i32")] for half in (0, 1)}
        values[File.VECTOR, ITEM_ID] = []
        for half in range(lanes // WARP):
            item = warp.wave * lanes + warp.lane + WARP * half
            values[File.VECTOR, ITEM_ID].append((item < items).select(item_id(item, sizes), 0))
        for (file, index), value in values.items():
            if (file, index) in self._cells or (file in self._arrays and index != ITEM_ID):
                self.set(file, index, value)

    def _fill_shared_memory(self, group: Mapping[GroupSlot, Var]) -> None:
        warp = self._warp
        if self.shared:
            with self._in_turn(warp.i32(LDS_OFFSET), 4) as at:
                source = warp.launch + Launch.registers.offset + at.resize("i64")
                word = functools.reduce(
                    lambda word, slot: (at == 4 * slot).select(group[slot], word),
                    group,
                    warp.read(source, 4, at < 4 * FILE_SIZES[File.GROUP])[0],
                )
                warp.write(warp.shared + at, 4, [word])
        if warp.shape.lds_bytes != 0:
            with self._in_turn(warp.lds_bytes(), 16) as at:
                warp.write(warp.shared + LDS_OFFSET + at, 16, [warp.i32(0)] * 4)
        if self.shared or warp.shape.lds_bytes != 0:
            warp.ptx([], "barrier.sync 0")

    def _clear_scratch(self) -> None:
        warp = self._warp
        length = warp.field("wave_scratch").resize("i64")
        with warp.count(length, 16 * WARP) as (first, _):
            at = first + warp.lane.resize("i64") * 16
            warp.write(warp.scratch_home + at, 16, [warp.i32(0)] * 4, at < length)
        warp.sync()

    @contextlib.contextmanager
    def _in_turn(self, end: Var, step: int) -> Iterator[Var]:
        """Share out the offsets below `end` among the block's threads."""
        warp = self._warp
        with warp.count(end.resize("i64"), warp.special("ntid.x").resize("i64") * step) as (first, _):
            at = first.resize("i32") + warp.thread * step
            with warp.when(at < end):
                yield at

    def clock(self) -> list[Var]:
        """Return the two dwords of `GroupSlot.TIME`. The device's clock goes on at the pace of the GPU's."""

        def body(warp: Warp) -> None:
            now, ticks = warp.nanoseconds(), warp.field("ticks")
            text = "mov.b64 $0, 0; @$3 atom.global.cas.b64 $0, [$1], 0, $2"
            (first,) = warp.ptx(
                ["i64"], text, warp.launch + Launch.first_time.offset, now, (warp.lane == 0) & (ticks != 0)
            )
            elapsed = ((first != 0) & (first < now)).select(now - first, 0)
            time = ticks + elapsed // (10**9 // TICKS_PER_SECOND)
            warp.ret(warp.pack([warp.from_thread((time >> shift).resize("i32"), warp.i32(0)) for shift in (0, 32)]))

        return self._warp.unpack(self._warp.outline("clock", "{i32, i32}", body), ["i32", "i32"])

    def is_shared(self, file: File, index: int | Var) -> bool:
        """Tell whether a register is in shared memory, so that the wave needs the lock to touch it."""
        return file is File.GROUP and (isinstance(index, Var) or index in self.shared)

    def get(self, file: File, index: int | Var) -> list[Var]:
        warp = self._warp
        if self.is_shared(file, index):
            return warp.read(warp.shared + index * 4, 4)
        if isinstance(index, int) and (file, index) in self._cells:
            return [cell.get() for cell in self._cells[file, index]]
        return [warp.element(self._arrays[file], "i32", place) for place in self._places(file, index)]

    def set(self, file: File, index: int | Var, value: Sequence[Var]) -> None:
        warp = self._warp
        if self.is_shared(file, index):
            warp.write(warp.shared + index * 4, 4, value[:1])
        elif isinstance(index, int) and (file, index) in self._cells:
            for cell, half in zip(self._cells[file, index], value, strict=False):
                cell.set(half)
        else:
            for place, half in zip(self._places(file, index), value, strict=False):
                warp.set_element(self._arrays[file], place, half)

    def _places(self, file: File, index: int | Var) -> list[Var]:
        width = self._widths[file]
        return [self._warp.i32(half) + index * width for half in range(width)]

    def lock(self, fuel: Fuel, offset: int) -> None:
        """Wait until no other wave of the workgroup is using the shared registers."""
        warp = self._warp
        with warp.loop() as tries:
            text = "mov.b32 $0, 1; @$2 atom.acquire.cta.shared.exch.b32 $0, [$1], 1"
            (was_held,) = warp.ptx(["i32"], text, warp.shared + LOCK_OFFSET, warp.lane == 0)
            warp.goto_if(warp.any(was_held == 0), tries.done)
            fuel.burn(_LOCK_TRY_COST)
            fuel.poll_if_empty(warp.i32(offset))
        warp.sync()

    def unlock(self) -> None:
        warp = self._warp
        warp.sync()
        warp.ptx([], "@$1 st.release.cta.shared.b32 [$0], 0", warp.shared + LOCK_OFFSET, warp.lane == 0)
