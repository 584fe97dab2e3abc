"""Prints each instruction of the watched waves with the values that it wrote."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

import numpy as np

from roc_isa.amdgpu.registers import EXEC, SCALAR_NAMES, VCC, vector_name
from roc_isa.semantics import File, Slot, Space
from roc_vm.device.memory import Array
from roc_vm.tools.debugging.engine import Watcher
from roc_vm.tools.debugging.selection import Numbers, Selection, Workgroups
from roc_vm.tools.debugging.wave import Store, WatchedWave

_SCALAR_NAMES = {**SCALAR_NAMES, Slot.SCC: "scc", Slot.MODE: "mode"}
_MASKS = {EXEC: "exec", VCC: "vcc"}
_FLOATS = {"f32": "f4", "v2f32": "f4", "f64": "f8", "v2f16": "f2"}
_TEXT_WIDTH = 48


class Trace(Watcher):
    """For `launch(trace=...)`: writes a line for each instruction, to standard output unless given a `file`."""

    def __init__(
        self, workgroup: Workgroups = None, wave: Numbers = None, lane: Numbers = None, file: TextIO | None = None
    ) -> None:
        super().__init__(Selection(workgroup, wave, lane))
        self._file = file
        self._last: tuple[WatchedWave, str] | None = None

    def started(self, wave: WatchedWave) -> None:
        self._shown = np.isin(np.arange(wave.size), list(self.only.lanes or range(wave.size)))
        self._active = wave.exec
        self._print(wave, "start", list(self._registers(wave, None)))

    def before(self, wave: WatchedWave) -> None:
        self._active = wave.exec

    def after(self, wave: WatchedWave) -> None:
        inst, source = wave.instruction, wave.source
        assert inst is not None
        if source and self._last != (wave, str(source)):
            self._last = wave, str(source)
            self._print(wave, f"; {_printable(str(source).rpartition('/')[2])}", [])
        types = {part.operands["vdst"].type for part in inst.parts or (inst,) if "vdst" in part.operands}
        float_type = _FLOATS.get(types.pop()) if len(types) == 1 else None
        stores = [text for store in wave.effects.stores for text in self._store(wave, store)]
        self._print(wave, f"{wave.pc:#x}  {inst}", [*self._registers(wave, float_type), *stores])

    def _print(self, wave: WatchedWave, text: str, changes: list[str]) -> None:
        text = f"{text:{_TEXT_WIDTH}}  {'; '.join(changes)}" if changes else text
        (self._file or sys.stdout).write(f"{','.join(map(str, wave.workgroup))} w{wave.index}  {text}\n")

    def _registers(self, wave: WatchedWave, float_type: str | None) -> Iterator[str]:
        written = wave.effects.overwritten
        scalars, vectors = (
            [index for of, index in sorted(written) if of is file] for file in (File.SCALAR, File.VECTOR)
        )
        if vectors:
            lanes = np.uint64(self._active) >> np.arange(wave.size, dtype=np.uint64) & 1 != 0
            for index in vectors:  # A few instructions write lanes that are off.
                lanes |= written[File.VECTOR, index] != wave.vgpr[index]
            width = 2 if float_type == "f8" else 1
            for index in vectors[::width] if (lanes & self._shown).any() else ():
                values = wave.vgpr[index : index + width].T[lanes & self._shown].copy()
                yield f"{vector_name(index, wave.arch, width)} = {self._by_lane(lanes, _numbers(values, float_type))}"
        for index in scalars:
            if index & ~1 in _MASKS and (wave.size == 64 or index in _MASKS):
                if index in _MASKS or index - 1 not in scalars:
                    name = _MASKS[index & ~1]
                    yield f"{name} = {getattr(wave, name):#x}"
            elif index in _SCALAR_NAMES:
                yield f"{_SCALAR_NAMES[index]} = {int(wave.sgpr[index]):{'d' if index == Slot.SCC else '#x'}}"

    def _store(self, wave: WatchedWave, store: Store) -> Iterator[str]:
        data = np.zeros((wave.size, max(store.moved.shape[1], 4)), np.uint8)
        data[:, : store.moved.shape[1]][store.moved] = wave.effects.stored(store)
        first, sizes, pending = store.addresses[:, 0], store.moved.sum(axis=1), store.moved.any(axis=1) & self._shown
        while pending.any():
            name, start, end, offset_of = _memory_at(wave, store.space, int(first[pending][0]))
            lanes = pending & (first >= start) & (first < end)
            offsets = [f"{offset_of(address - start):#x}" for address in first[lanes].tolist()]
            rows = zip(data[lanes].view(np.uint32).tolist(), sizes[lanes].tolist(), strict=True)
            values = [" ".join(map(hex, row[: -(-size // 4)])) for row, size in rows]
            yield f"{name} at {self._by_lane(lanes, offsets)} = {self._by_lane(lanes, values)}"
            pending &= ~lanes

    def _by_lane(self, lanes: Array, texts: Sequence[str]) -> str:
        """Give a value once if all have it. If not, list them, with `_` for a lane that takes no part."""
        if len(set(texts)) == 1:
            return texts[0]
        rest = iter(texts)
        listed = ", ".join([next(rest) if on else "_" for on in lanes[self._shown].tolist()])
        return f"[{listed.rstrip('_, ')}]"


def _numbers(dwords: Array, float_type: str | None) -> list[str]:
    if float_type is None:
        return list(map(hex, dwords.ravel().tolist()))
    return list(map(" ".join, dwords.view(float_type).astype(str).tolist()))


def _memory_at(wave: WatchedWave, space: Space, address: int) -> tuple[str, int, int, Callable[[int], int]]:
    """Return the name and bounds of some memory, and how a distance from its start is shown."""
    if space is Space.LOCAL:
        return "lds", 0, 1 << 32, int
    if wave.scratch.start <= address < wave.scratch.end:
        return "scratch", *wave.scratch[:2], lambda distance: distance // (4 * wave.size) * 4 + distance % 4
    for region in wave.regions:
        if region.start <= address < region.end:
            return _printable(region.name), region.start, region.end, int
    return "memory", 0, (1 << 64) - 1, int


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)
