"""What a launch keeps in memory besides its workgroups. A later launch with such workgroups reuses it."""

from __future__ import annotations

import ctypes
import math
from typing import TYPE_CHECKING

from roc_isa.amdgpu.abi import DISPATCH_PACKET_BYTES, Dim3, LaunchAbi, dispatch_packet, grid_dimensions, queue
from roc_isa.amdgpu.objects import KernelInfo
from roc_isa.amdgpu.registers import LAUNCH_STATE_BYTES, PRIVATE_BASE, SHARED_BASE
from roc_isa.semantics import GroupSlot
from roc_vm.device.image import Image
from roc_vm.device.memory import Array, Region, allocate, merged
from roc_vm.runtime.grid import Geometry
from roc_vm.runtime.state import CLUSTER_STATE_BYTES, LaunchState, Range
from roc_vm.runtime.workgroup import Blueprint, Workgroup

if TYPE_CHECKING:
    from roc_vm.device.device import Device
    from roc_vm.device.hostcall import Services

UNDECLARED_KERNARG_BYTES = 4096
"""The room for the arguments of a kernel that doesn't say how much it needs."""

KERNARG_PADDING = 64
"""A scalar load may be widened past the last argument."""

_GRID_ARGUMENTS = [f"hidden_{name}_{axis}" for axis in "xyz" for name in ("block_count", "remainder")]

_MOST_SCRATCH_TO_CLEAR = 1 << 20
"""A workgroup with more scratch than this is quicker to allocate again than to clear."""


class Workspace:
    """A `LaunchState`, the kernarg segment, the dispatch packet and a first workgroup."""

    def __init__(self, image: Image, info: KernelInfo, abi: LaunchAbi, geometry: Geometry, mirrored: bool) -> None:
        self.image, self.info, self.abi, self.geometry = image, info, abi, geometry
        self.total = 0
        """The number of workgroups."""
        self.device: Device | None = None
        """The device whose memory the current launch may touch too."""
        self.state = state = LaunchState(mode=abi.mode(info.descriptor))
        state.block[:], state.cluster[:] = geometry.block, geometry.cluster
        self.addresses: dict[GroupSlot, int] = {}
        """The pointers that waves start with, by the pair of workgroup registers that holds each."""
        self.regions: list[Region] = []
        """All that the current launch may touch, but for scratch."""
        self.argument_regions: list[Region] | None = None
        """The part of `regions` that came with the launch's arguments."""
        self.fingerprint: bytes | None = None
        """That of the last launch, if that may be repeated."""
        self.services: Services | None = None
        """Those of the last launch, which can serve the next one of the same grid."""
        self._own_regions, self._own_memory = list(image.regions), list[Array]()

        declared = max([info.descriptor.kernarg_size, *(arg.offset + arg.size for arg in info.args)])
        size = declared or (0 if info.metadata else UNDECLARED_KERNARG_BYTES)
        self._kernarg = self._map(GroupSlot.KERNARG, size + KERNARG_PADDING, "the kernel's arguments").data
        self._hidden = {arg.value_kind: arg for arg in info.args if arg.hidden}
        self._packet = self._map(GroupSlot.DISPATCH, DISPATCH_PACKET_BYTES, "the dispatch packet").data
        queue_record = queue(SHARED_BASE, PRIVATE_BASE)
        self._map(GroupSlot.QUEUE, len(queue_record), "the queue").data[:] = queue_record
        self.set_hidden(
            {
                "hidden_dynamic_lds_size": geometry.lds_bytes - info.descriptor.group_segment_fixed_size,
                "hidden_private_base": PRIVATE_BASE >> 32,
                "hidden_shared_base": SHARED_BASE >> 32,
                "hidden_queue_ptr": self.addresses[GroupSlot.QUEUE],
                **{f"hidden_group_size_{axis}": size for axis, size in zip("xyz", geometry.block, strict=True)},
            }
        )
        for argument, offset in geometry.local_offsets:
            self._set_argument(argument.offset, argument.size, offset)
        self.set_grid(geometry.items)
        self._to_clear = (
            [self._map(GroupSlot.LAUNCH_STATE, LAUNCH_STATE_BYTES, "the global data share", writable=True)]
            if abi.arch.has("gds") or abi.arch.has("gws")
            else []
        )
        if math.prod(geometry.cluster) > 1:
            self._to_clear.append(
                self._map(
                    GroupSlot.CLUSTER_STATE,
                    CLUSTER_STATE_BYTES * math.prod(state.clusters),
                    "cluster barriers",
                    writable=True,
                )
            )
            state.cluster_states = self.addresses[GroupSlot.CLUSTER_STATE]
        self._blueprint = Blueprint(info, abi, geometry, state, image.base, self.addresses, mirrored)
        self.first_workgroup = Workgroup(self._blueprint)
        self.spare_workgroups: list[Workgroup] = []
        """Workgroups that workers have finished with, for the next launch."""
        self.is_reusable = not mirrored and geometry.scratch_bytes * math.prod(geometry.block) <= _MOST_SCRATCH_TO_CLEAR

    def _map(self, slot: GroupSlot, size: int, name: str, writable: bool = False) -> Array:
        """Allocate memory that the kernel may reach, through the pointer in a pair of workgroup registers."""
        memory = allocate(size)
        self._own_memory.append(memory)
        self.addresses[slot] = memory.ctypes.data
        self._own_regions.append(Region(memory.ctypes.data, memory.ctypes.data + size, writable, name))
        return memory

    def set_grid(self, items: Dim3) -> None:
        """Change the number of work-items. That needs no new memory, unless the launch has clusters."""
        geometry = self.geometry = self.geometry._replace(items=items)
        self.services = None
        (x, y, z), cluster, state = geometry.grid, geometry.cluster, self.state
        state.total = self.total = x * y * z
        state.items[:], state.clusters[:] = items, (x // cluster[0], y // cluster[1], z // cluster[2])
        addresses = self.image.base + self.info.descriptor_address, self.addresses[GroupSlot.KERNARG]
        self._packet[:] = dispatch_packet(items, geometry.block, geometry.scratch_bytes, geometry.lds_bytes, *addresses)
        if self._hidden:
            counts = [count for pair in map(divmod, items, geometry.block) for count in pair]
            self.set_hidden(dict(zip(_GRID_ARGUMENTS, counts, strict=True), hidden_grid_dims=grid_dimensions(items)))
        self._fresh_kernarg = bytes(self._kernarg)

    def set_device(self, device: Device | None) -> None:
        """Let the launch reach a device's memory, and read its clock."""
        if device is not self.device:
            self.device, self.state.address_tables = device, ctypes.addressof(device.memory.tables) if device else None

    def all_regions(self) -> list[Region]:
        """Return `regions` and the device's blocks. That takes as long as there are blocks."""
        return self.regions + self.device.memory.regions() if self.device else self.regions

    def _set_argument(self, offset: int, size: int, value: int) -> None:
        self._kernarg[offset : offset + size] = (value % (1 << 8 * size)).to_bytes(size, "little")

    def set_hidden(self, values: dict[str, int]) -> None:
        """Set the hidden arguments of these kinds. The others are zero."""
        for kind, value in values.items():
            if argument := self._hidden.get(kind):
                self._set_argument(argument.offset, argument.size, value)

    def another_workgroup(self) -> Workgroup:
        """Return a workgroup that is as good as new."""
        if not (self.spare_workgroups and self.is_reusable):
            return Workgroup(self._blueprint)
        group = self.spare_workgroups.pop()
        group.reset()
        return group

    def reset(self) -> None:
        """Forget the last launch."""
        self.state.next_id = 0
        self._kernarg[:] = self._fresh_kernarg
        self.first_workgroup.reset()
        for memory in self._to_clear:
            memory.fill(0)

    def rewind(self, finished: int) -> None:
        """Get ready to run the last launch again with its arguments, as if some workgroups had finished."""
        self.state.next_id, self.first_workgroup = finished, Workgroup(self._blueprint)

    def set_arguments(self, fields: list[tuple[int, bytes]], regions: list[Region]) -> None:
        """Write bytes at offsets of the kernarg segment, and let the kernel reach some regions."""
        kernarg = self._kernarg
        for offset, data in fields:
            kernarg[offset : offset + len(data)] = data
        if regions != self.argument_regions:
            self.argument_regions, self.regions = list(regions), regions + self._own_regions
            self._write_range_tables()

    def _write_range_tables(self) -> None:
        """Write the tables against which native code checks addresses: one for reading, then one for writing."""
        readable, writable = merged(self.regions, writing=False), merged(self.regions, writing=True)
        words = [word for start_and_size in readable + writable for word in start_and_size]
        self._range_tables = (ctypes.c_uint64 * len(words))(*words)
        start = ctypes.addressof(self._range_tables)
        self.state.ranges[:] = start, start + ctypes.sizeof(Range) * len(readable)
        self.state.range_counts[:] = len(readable), len(writable)
