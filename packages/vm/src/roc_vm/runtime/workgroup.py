"""The memory in which workgroups run, one after another."""

from __future__ import annotations

import ctypes
import math
from typing import TYPE_CHECKING

import numpy as np

from roc_isa.amdgpu.registers import AGPR_BASE
from roc_isa.semantics import GroupSlot, Slot
from roc_vm.device.memory import Array, Region, allocate
from roc_vm.runtime.state import (
    LDS_MIRROR,
    QUANTUM,
    TEMPORARIES,
    TEMPORARY_BYTES,
    VECTORS,
    WAVE_STRIDE,
    GroupState,
    Range,
    WaveState,
    scratch_mirror,
)

if TYPE_CHECKING:
    from roc_vm.runtime.workspace import Workspace

_SCRATCH_GAP = 1 << 20
"""Unmapped bytes before each wave's scratch and after the last, so that an overflow reaches nobody else's."""


class Workgroup:
    """A `GroupState`, its LDS, its waves and their scratch."""

    def __init__(self, workspace: Workspace) -> None:
        geometry, info, granule = workspace.geometry, workspace.info, workspace.abi.lds_granule
        self.lanes = lanes = info.wave_size
        count = -(-math.prod(geometry.block) // lanes)
        lds_bytes = geometry.lds_bytes + -geometry.lds_bytes % granule
        scratch_bytes = geometry.scratch_bytes * lanes
        scratch_stride = scratch_bytes + -scratch_bytes % 4096 + _SCRATCH_GAP if scratch_bytes else 0
        scratch_size = count * scratch_stride + _SCRATCH_GAP
        mirrors_scratch = workspace.mirrored and scratch_bytes
        lds_bytes += LDS_MIRROR * workspace.mirrored
        sizes = [TEMPORARIES + TEMPORARY_BYTES, lds_bytes, count * WAVE_STRIDE, scratch_size]
        memory = allocate(sum(sizes) + (scratch_mirror(geometry.scratch_bytes) if mirrors_scratch else 0))
        header, self.lds, waves, scratch, _ = np.split(memory, np.cumsum(sizes))
        self.address: int = header.ctypes.data
        self.wave_memory = waves.reshape(count, WAVE_STRIDE)
        self.state = state = GroupState.from_buffer(header.data)
        self.waves = [WaveState.from_buffer(row.data) for row in self.wave_memory]
        self.scratch_area = Region(scratch.ctypes.data, scratch.ctypes.data + len(scratch), False, "scratch")
        state.launch, state.origin = ctypes.addressof(workspace.state), workspace.image.base
        state.waves, state.lds, state.lds_bytes = waves.ctypes.data, self.lds.ctypes.data, lds_bytes
        state.fuel, state.may_claim = QUANTUM, 1
        if mirrors_scratch:
            state.mirror = Range(self.scratch_area.start + scratch_mirror(geometry.scratch_bytes), scratch_size)
        self.registers: Array = np.ctypeslib.as_array(state.registers)
        self.registers[GroupSlot.LDS_BYTES] = geometry.lds_bytes
        self.registers[[GroupSlot.CLUSTER_X, GroupSlot.CLUSTER_Y, GroupSlot.CLUSTER_Z]] = geometry.cluster
        for slot, address in workspace.addresses.items():
            self.registers[slot : slot + 2] = address & 0xFFFF_FFFF, address >> 32
        for index, wave in enumerate(self.waves):
            start = self.scratch_area.start + _SCRATCH_GAP * bool(scratch_bytes) + index * scratch_stride
            wave.scratch = Range(start, scratch_bytes)
            wave.scalars[Slot.WAVE_INDEX], wave.scalars[Slot.SCRATCH_BYTES] = index, geometry.scratch_bytes
            wave.scalars[Slot.SCRATCH : Slot.SCRATCH + 2] = start & 0xFFFF_FFFF, start >> 32
        self._header, self._fresh_header = header[: ctypes.sizeof(GroupState)].data, bytes(state)
        used, scalars = 4 * lanes * info.descriptor.next_free_vgpr, WaveState.scalars.offset
        banks = [0, AGPR_BASE] if info.metadata.get(".agpr_count", 1) and workspace.abi.arch.has("mai-insts") else [0]
        leftovers = [
            self.lds,
            self.wave_memory[:, scalars : scalars + 4 * Slot.WAVE_INDEX],
            *(self.wave_memory[:, VECTORS + 4 * lanes * bank :][:, :used] for bank in banks),
            scratch[_SCRATCH_GAP:].reshape(count, -1)[:, :scratch_bytes],
        ]
        self._leftovers = [part for part in leftovers if part.size]

    def reset(self) -> None:
        """Forget the last launch, so that none depends on those before it."""
        self._header[:] = self._fresh_header
        for part in self._leftovers:
            part.fill(0)

    @property
    def current(self) -> int:
        """The number of the wave whose turn it is."""
        return int(self.state.wave - self.state.waves) // WAVE_STRIDE

    @property
    def place(self) -> tuple[int, int, int]:
        """Where in the grid the current workgroup is."""
        x, y, z = self.registers[GroupSlot.X : GroupSlot.Z + 1].tolist()
        return x, y, z

    @property
    def scratch_regions(self) -> list[Region]:
        return [
            Region(wave.scratch.start, wave.scratch.start + wave.scratch.size, True, "scratch") for wave in self.waves
        ]
