"""The state that a trace is evaluated on, and the primitives that touch it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from roc_isa.semantics.evaluate import DTYPES, Array, Evaluator, lanes_of
from roc_isa.semantics.ir import Access, Fault, File, Space
from roc_vm.errors import Cause, Trap
from roc_vm.memory import Memory, widening_is_harmless


@dataclass
class Frame:
    """A wave's registers, and the memory that it sees."""

    scalars: Array
    vectors: Array
    """Registers by lanes."""
    item_ids: Array
    group: Array
    lds: Array
    memory: Memory
    pc: int = 0

    def file(self, file: File) -> Array:
        return (self.scalars, self.vectors, self.group)[file]

    def get(self, file: File, index: int) -> Array:
        if file is File.VECTOR:
            return np.array(self.item_ids if index < 0 else self.vectors[index])
        return self.file(file)[index : index + 1].copy()

    def put(self, file: File, index: int, value: Array) -> None:
        self.file(file)[index : index + 1] = value

    def load(self, access: Access, *operands: Array) -> list[Array]:
        addresses, moved = self._bytes(access, operands, writing=False)
        values = np.zeros((len(addresses), max(access.size, 4)), np.uint8)
        values[:, : access.size][moved] = self._gather(access.space, addresses[moved])
        return list(values.view(np.uint32).T.copy())

    def store(self, access: Access, *operands: Array) -> None:
        addresses, moved = self._bytes(access, operands, writing=True)
        values = np.stack([np.broadcast_to(dword, len(addresses)) for dword in operands[6:]], axis=1).view(np.uint8)
        self._scatter(access.space, addresses[moved], values[:, : access.size][moved])

    def atomic(self, access: Access, update: Evaluator, *operands: Array) -> list[Array]:
        addresses, moved = self._bytes(access, operands, writing=True)
        waiting = np.flatnonzero(moved.all(axis=1))
        for lane in waiting[addresses[waiting, 0] % access.size != 0]:
            raise Trap(Cause.MISALIGNED, access.offset, int(lane), int(addresses[lane, 0]), access.size)
        old = np.zeros(len(addresses), DTYPES[access.update.results[0].type if access.update else "i32"])
        while len(waiting):  # In each pass, the lowest lane of those that share an address takes its turn.
            turn = np.unique(addresses[waiting, 0], return_index=True)[1]
            lanes, waiting = waiting[turn], np.delete(waiting, turn)
            old[lanes] = self._gather(access.space, addresses[lanes].ravel()).view(old.dtype)
            new = np.broadcast_to(update(old, *operands[6:])[0], len(old))[lanes]
            self._scatter(access.space, addresses[lanes].ravel(), new.view(np.uint8))
        return [old]

    def load_scalar(self, access: Access, address: Array, room: Array) -> list[Array]:
        size = access.size if room[0] >= access.size else int(room[0]) & ~3
        addresses = address + np.arange(size, dtype=np.uint64)
        allowed = int(np.logical_and.accumulate(self.memory.allows(addresses, writing=False)).sum())
        if allowed < size and not widening_is_harmless(int(address[0]), size, allowed):
            raise Trap(Cause.LOAD, access.offset, None, int(address[0]), size)
        values = np.zeros(max(access.size, 4), np.uint8)
        values[:allowed] = self.memory.gather(addresses[:allowed])
        return list(values.view(np.uint32).reshape(-1, 1))

    def fault(self, fault: Fault, lanes: Array) -> None:
        mask = int(lanes[0])
        if mask:
            lane = None if mask == (1 << 64) - 1 else (mask & -mask).bit_length() - 1
            raise Trap(Cause.INSTRUCTION, fault.offset, lane, reason=fault.reason)

    def _bytes(self, access: Access, operands: tuple[Array, ...], writing: bool) -> tuple[Array, Array]:
        """Return the address of each byte of each lane, and which of them are moved."""
        base, low, high, mask, pitch, room = operands[:6]
        lanes = self.vectors.shape[1]
        first = np.broadcast_to(base + (high.astype(np.uint64) << 32 | low), lanes)[:, None]
        byte = np.arange(access.size, dtype=np.uint64)
        place = (first & 3) + byte
        addresses = first - (first & 3) + (place >> 2) * pitch.astype(np.uint64) + (place & 3)
        dword_end = np.minimum((byte | 3) + 1, access.size)
        moved = lanes_of(mask, lanes)[:, None] & (dword_end <= room[:, None])
        if access.space is Space.LOCAL:
            dword_start = (first + (byte & ~np.uint64(3))) & 0xFFFF_FFFF
            return dword_start + (byte & 3), moved & (dword_start + min(access.size, 4) <= len(self.lds))
        for lane in np.flatnonzero((moved & ~self.memory.allows(addresses, writing)).any(axis=1)):
            raise Trap(
                Cause.STORE if writing else Cause.LOAD, access.offset, int(lane), int(first[lane, 0]), access.size
            )
        return addresses, moved

    def _gather(self, space: Space, addresses: Array) -> Array:
        return self.lds[addresses] if space is Space.LOCAL else self.memory.gather(addresses)

    def _scatter(self, space: Space, addresses: Array, values: Array) -> None:
        if space is Space.LOCAL:
            self.lds[addresses] = values
        else:
            self.memory.scatter(addresses, values)
