"""The state that a trace is evaluated on, and the operations that touch it.

An access gets its operands by their names in the table of operations: `where` has those that say where it goes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from roc_isa.semantics.evaluate import DTYPES, Array, Evaluator, lanes_of
from roc_isa.semantics.ir import Access, Fault, File, Space
from roc_vm.device.memory import Memory
from roc_vm.errors import Cause, Trap
from roc_vm.runtime.state import MASKED_OFFSETS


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
    strict_buffers: bool = False

    def file(self, file: File) -> Array:
        return (self.scalars, self.vectors, self.group)[file]

    def get(self, file: File, index: int) -> Array:
        if file is File.VECTOR:
            return np.array(self.item_ids if index < 0 else self.vectors[index])
        return self.file(file)[index : index + 1].copy()

    def put(self, file: File, index: int, value: Array) -> None:
        self.file(file)[index : index + 1] = value

    def load(self, access: Access, **where: Array) -> list[Array]:
        addresses, moved = self._bytes(access, where, writing=False)
        values = np.zeros((len(addresses), max(access.size, 4)), np.uint8)
        values[:, : access.size][moved] = self._gather(access.space, addresses[moved])
        return list(values.view(np.uint32).T.copy())

    def store(self, access: Access, data: Sequence[Array], **where: Array) -> None:
        addresses, moved = self._bytes(access, where, writing=True)
        values = np.stack([np.broadcast_to(dword, len(addresses)) for dword in data], axis=1).view(np.uint8)
        self._scatter(access.space, addresses[moved], values[:, : access.size][moved])

    def atomic(self, access: Access, update: Evaluator, data: Sequence[Array], **where: Array) -> list[Array]:
        addresses, moved = self._bytes(access, where, writing=True)
        waiting = np.flatnonzero(moved.any(axis=1) if access.size == 4 else moved.all(axis=1))
        for lane in waiting[addresses[waiting, 0] % access.size != 0]:
            raise Trap(Cause.MISALIGNED, access.offset, int(lane), int(addresses[lane, 0]), access.size)
        old = np.zeros(moved.shape, np.uint8)
        elements = old.view(DTYPES[access.update.results[0].type if access.update else "i32"])[:, 0]
        while len(waiting):  # In each pass, the lowest lane of those that share an address takes its turn.
            turn = np.unique(addresses[waiting, 0], return_index=True)[1]
            now, waiting = np.isin(np.arange(len(old)), waiting[turn])[:, None], np.delete(waiting, turn)
            old[now & moved] = self._gather(access.space, addresses[now & moved])
            new = np.resize(update(elements, *data)[0], len(old)).view(np.uint8).reshape(old.shape)
            for lane in np.flatnonzero((now & ~moved & (new != 0)).any(axis=1)):
                raise Trap(Cause.STORE, access.offset, int(lane), int(addresses[lane, 0]), access.size)
            self._scatter(access.space, addresses[now & moved], new[now & moved])
        return [elements]

    def load_scalar(self, access: Access, address: Array, room: Array) -> list[Array]:
        """Compilers round an aligned scalar load up to a dword or a power of two. What they add may be unmapped."""
        size = access.size if room[0] >= access.size else int(room[0]) & ~3
        addresses = address + np.arange(size, dtype=np.uint64)
        allowed = self.memory.allows(addresses, writing=False)
        if size > 4:
            allowed = np.logical_and.accumulate(allowed)
        widened = size >= 4 and not int(address[0]) & size - 1 and allowed.sum() > (size // 2 if size > 4 else 0)
        if not (allowed.all() or widened):
            raise Trap(Cause.LOAD, access.offset, None, int(address[0]), size)
        values = np.zeros(max(access.size, 4), np.uint8)
        values[:size][allowed] = self.memory.gather(addresses[allowed])
        return list(values.view(np.uint32).reshape(-1, 1))

    def fault(self, fault: Fault, mask: Array) -> None:
        if bits := int(mask[0]):
            lane = None if bits == (1 << 64) - 1 else (bits & -bits).bit_length() - 1
            raise Trap(Cause.INSTRUCTION, fault.offset, lane, reason=fault.reason)

    def _bytes(self, access: Access, where: Mapping[str, Array], writing: bool) -> tuple[Array, Array]:
        """Return the address of each byte of each lane, and which of them are moved."""
        base, low, mask, room = where["base"], where["low"], where["mask"], where["room"]
        lanes = self.vectors.shape[1]
        first = np.broadcast_to(base + (where["high"].astype(np.uint64) << 32 | low), lanes)[:, None]
        byte = np.arange(access.size, dtype=np.uint64)
        place = (first & 3) + byte
        addresses = first - (first & 3) + (place >> 2) * where["pitch"].astype(np.uint64) + (place & 3)
        dword_end = np.minimum((byte | 3) + 1, access.size)
        moved = lanes_of(mask, lanes)[:, None] & (dword_end <= room[:, None])
        if access.space is Space.LOCAL:
            if not len(self.lds) and moved.any():
                raise Trap(Cause.NO_LDS, access.offset, int(moved.any(axis=1).argmax()))
            dword_start = (first + (byte & ~np.uint64(3))) & 0xFFFF_FFFF
            return dword_start + (byte & 3), moved & (dword_start + min(access.size, 4) <= len(self.lds))
        if self.strict_buffers and access.in_buffer:
            masked = low - np.uint32(MASKED_OFFSETS.start) < len(MASKED_OFFSETS)
            for lane in np.flatnonzero(lanes_of(mask, lanes) & (room < access.size) & ~masked):
                address = int(base[0]) + int(np.broadcast_to(low.view(np.int32), lanes)[lane])
                raise Trap(Cause.PAST_DESCRIPTOR, access.offset, int(lane), address % (1 << 64), access.size)
        allowed = self.memory.allows(addresses, writing)
        if access.size == 4 and (access.update or not writing):  # It may stand for a narrower access; see MAPPED_BITS.
            moved &= allowed | (first % 4 != 0) | ~allowed.any(axis=1, keepdims=True)
        for lane in np.flatnonzero((moved & ~allowed).any(axis=1)):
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
