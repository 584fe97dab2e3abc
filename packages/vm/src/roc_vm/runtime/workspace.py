"""What a launch keeps in memory besides its workgroups. The next launch of the same shape reuses it."""

from __future__ import annotations

import ctypes
import math

from roc_isa.amdgpu.abi import LaunchAbi, dispatch_packet, grid_dimensions, queue
from roc_isa.amdgpu.objects import KernelInfo
from roc_isa.amdgpu.registers import LAUNCH_STATE_BYTES, PRIVATE_BASE, SHARED_BASE
from roc_isa.semantics import GroupSlot
from roc_vm.device.image import Image
from roc_vm.device.memory import Array, Region, allocate, merged
from roc_vm.launch.arguments import UNDECLARED_KERNARG_BYTES, Arguments
from roc_vm.launch.geometry import Geometry
from roc_vm.runtime.state import LaunchState
from roc_vm.runtime.workgroup import Workgroup

_KERNARG_PADDING = 64
"""A scalar load may be widened past the last argument."""

_MOST_SCRATCH_TO_CLEAR = 1 << 18


class Workspace:
    """A `LaunchState`, the kernarg segment, the dispatch packet and a first workgroup."""

    def __init__(self, image: Image, info: KernelInfo, abi: LaunchAbi, geometry: Geometry, mirrored: bool) -> None:
        self.mirrored = mirrored
        """Whether its workgroups have a second LDS and scratch, for the checks."""
        self.image, self.info, self.abi, self.geometry = image, info, abi, geometry
        self.total = math.prod(geometry.grid)
        self.state = state = LaunchState(total=self.total, mode=abi.mode(info.descriptor))
        state.items[:], state.block[:], state.cluster[:] = geometry.items, geometry.block, geometry.cluster
        state.clusters[:] = [groups // size for groups, size in zip(geometry.grid, geometry.cluster, strict=True)]
        self.addresses: dict[GroupSlot, int] = {}
        self.regions: list[Region] = []
        """All that the current launch may touch, but for scratch."""
        self.argument_regions: list[Region] | None = None
        self._own_regions, self._own_memory = list(image.regions), list[Array]()

        declared = max([info.descriptor.kernarg_size, *(arg.offset + arg.size for arg in info.args)])
        size = declared or (0 if info.metadata else UNDECLARED_KERNARG_BYTES)
        self._kernarg = self._map(GroupSlot.KERNARG, size + _KERNARG_PADDING, "the kernel's arguments").data
        self.set_hidden(self._hidden_values_for_packet())
        for argument, offset in geometry.local_offsets:
            self._set(argument.offset, argument.size, offset)
        self._fresh_kernarg = bytes(self._kernarg)
        self._shared = (
            [self._map(GroupSlot.LAUNCH_STATE, LAUNCH_STATE_BYTES, "the global data share", True)]
            if abi.arch.has("gds") or abi.arch.has("gws")
            else []
        )
        if math.prod(geometry.cluster) > 1:
            self._shared.append(
                self._map(GroupSlot.CLUSTER_STATE, 64 * math.prod(state.clusters), "cluster barriers", True)
            )
            state.cluster_states = self.addresses[GroupSlot.CLUSTER_STATE]
        self.first_workgroup = Workgroup(self)
        self.spare_workgroups: list[Workgroup] = []
        """Those that the other threads have finished with."""
        self.is_reusable = not mirrored and geometry.scratch_bytes * math.prod(geometry.block) <= _MOST_SCRATCH_TO_CLEAR

    def _map(self, slot: GroupSlot, size: int, name: str, writable: bool = False) -> Array:
        memory = allocate(size)
        self._own_memory.append(memory)
        self.addresses[slot] = memory.ctypes.data
        self._own_regions.append(Region(memory.ctypes.data, memory.ctypes.data + size, writable, name))
        return memory

    def _hidden_values_for_packet(self) -> dict[str, int]:
        """Write the dispatch packet and the queue, and return the hidden arguments that say the same."""
        geometry, info = self.geometry, self.info
        sizes = geometry.items, geometry.block, geometry.scratch_bytes, geometry.lds_bytes
        packet = dispatch_packet(*sizes, self.image.base + info.descriptor_address, self.addresses[GroupSlot.KERNARG])
        for slot, data, name in (
            (GroupSlot.DISPATCH, packet, "the dispatch packet"),
            (GroupSlot.QUEUE, queue(SHARED_BASE, PRIVATE_BASE), "the queue"),
        ):
            self._map(slot, len(data), name).data[:] = data
        values = {
            "hidden_grid_dims": grid_dimensions(geometry.items),
            "hidden_dynamic_lds_size": geometry.lds_bytes - info.descriptor.group_segment_fixed_size,
            "hidden_private_base": PRIVATE_BASE >> 32,
            "hidden_shared_base": SHARED_BASE >> 32,
            "hidden_queue_ptr": self.addresses[GroupSlot.QUEUE],
        }
        for axis, items, size in zip("xyz", geometry.items, geometry.block, strict=True):
            values[f"hidden_block_count_{axis}"], values[f"hidden_remainder_{axis}"] = divmod(items, size)
            values[f"hidden_group_size_{axis}"] = size
        return values

    def _set(self, offset: int, size: int, value: int) -> None:
        self._kernarg[offset : offset + size] = (value % (1 << 8 * size)).to_bytes(size, "little")

    def set_hidden(self, values: dict[str, int]) -> None:
        """Set the hidden arguments of these kinds. The others are zero."""
        for argument in self.info.args:
            if argument.value_kind in values:
                self._set(argument.offset, argument.size, values[argument.value_kind])

    def another_workgroup(self) -> Workgroup:
        """Return a workgroup that is as good as new."""
        if not (self.spare_workgroups and self.is_reusable):
            return Workgroup(self)
        group = self.spare_workgroups.pop()
        group.reset()
        return group

    def reset(self) -> None:
        """Forget the last launch."""
        self.state.next_id = 0
        self._kernarg[:] = self._fresh_kernarg
        self.first_workgroup.reset()
        for memory in self._shared:
            memory.fill(0)

    def set_arguments(self, arguments: Arguments) -> None:
        kernarg = self._kernarg
        for offset, data in arguments.fields:
            kernarg[offset : offset + len(data)] = data
        if arguments.regions != self.argument_regions:
            self.argument_regions, self.regions = list(arguments.regions), arguments.regions + self._own_regions
            readable, writable = (merged(self.regions, writing) for writing in (False, True))
            self._tables = (ctypes.c_uint64 * (2 * len(readable) + 2 * len(writable)))(
                *[x for row in readable + writable for x in row]
            )
            start = ctypes.addressof(self._tables)
            self.state.ranges[:], self.state.range_counts[:] = (
                (start, start + 16 * len(readable)),
                (len(readable), len(writable)),
            )
