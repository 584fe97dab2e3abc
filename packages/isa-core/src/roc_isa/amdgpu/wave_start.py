"""The registers that an AMD GPU gives a new wave."""

from __future__ import annotations

from roc_isa.amdgpu.objects import KernelInfo
from roc_isa.amdgpu.objects.descriptor import USER_SGPRS, KernelDescriptor
from roc_isa.amdgpu.registers import EXEC, KEEPS_HALF, TTMP
from roc_isa.semantics import ITEM_ID, U32, File, GroupSlot, Machine, Slot, split
from roc_isa.target import target

_AXES = GroupSlot.X, GroupSlot.Y, GroupSlot.Z
_CLUSTER_AXES = GroupSlot.CLUSTER_X, GroupSlot.CLUSTER_Y, GroupSlot.CLUSTER_Z


def start_wave(wave: Machine, kernel: KernelInfo) -> None:
    """Set the user and system SGPRs, the work-item ids and EXEC."""
    descriptor = kernel.descriptor
    wave.set_scalar(KEEPS_HALF, -("sramecc-" in kernel.code_object.target))
    for index, value in enumerate(_user_sgprs(wave, descriptor)):
        wave.set_scalar(index, value)
    for index, value in enumerate(_system_sgprs(wave, descriptor), descriptor.user_sgpr_count):
        wave.set_scalar(index, value)
    if wave.arch.has("architected-sgprs"):
        _set_trap_temporaries(wave)
    item = wave.vector(ITEM_ID)
    axes = min(descriptor.system_vgpr_workitem_id + 1, 3)
    if wave.arch.has("packed-tid"):
        wave.put(File.VECTOR, 0, item.field(0, 10 * axes))
    else:
        for axis in range(axes):
            wave.put(File.VECTOR, axis, item.field(10 * axis, 10))
    wave.set_pair(EXEC, wave.pair(Slot.LANES))


def _user_sgprs(wave: Machine, descriptor: KernelDescriptor) -> list[U32]:
    kernarg = wave.pair(GroupSlot.KERNARG, File.GROUP)
    values = {
        "user_sgpr_private_segment_buffer": _scratch_resource(wave),
        "user_sgpr_dispatch_ptr": split(wave.pair(GroupSlot.DISPATCH, File.GROUP), U32),
        "user_sgpr_queue_ptr": split(wave.pair(GroupSlot.QUEUE, File.GROUP), U32),
        "user_sgpr_kernarg_segment_ptr": split(kernarg, U32),
        "user_sgpr_private_segment_size": [wave.scalar(Slot.SCRATCH_BYTES)],
    }
    registers = []
    for name, count in USER_SGPRS.items():
        if getattr(descriptor, name):
            registers += values.get(name, [U32(0)] * count)
    first, count = descriptor.user_sgpr_kernarg_preload_offset, descriptor.user_sgpr_kernarg_preload_length
    for dword in range(first, first + min(count, 32), 16):
        registers += wave.load_scalar(kernarg + 4 * dword, 4 * min(first + count - dword, 16))
    return registers


def _scratch_resource(wave: Machine) -> list[U32]:
    """Return a buffer descriptor that interleaves the lanes' dwords, as the scratch instructions do."""
    low, high = split(wave.pair(Slot.SCRATCH), U32)
    flags, *rest = target(wave.arch).generation.buffer_descriptor().of_scratch(wave.lanes)
    return [low, high | flags, *map(U32, rest)]


def _system_sgprs(wave: Machine, descriptor: KernelDescriptor) -> list[U32]:
    wanted = [getattr(descriptor, f"system_sgpr_workgroup_id_{axis}") for axis in "xyz"]
    registers = [wave.get(File.GROUP, axis) for axis, is_wanted in zip(_AXES, wanted, strict=True) if is_wanted]
    if descriptor.system_sgpr_workgroup_info:
        index = wave.scalar(Slot.WAVE_INDEX)
        registers.append((index == 0).to(U32) << 31 | index << 20 | wave.get(File.GROUP, GroupSlot.WAVES))
    if descriptor.system_sgpr_private_segment_wavefront_offset:
        registers.append(U32(0))
    return registers


def _set_trap_temporaries(wave: Machine) -> None:
    place = [wave.get(File.GROUP, axis) for axis in _AXES]
    if wave.arch.has("clusters"):
        sizes = [wave.get(File.GROUP, axis) for axis in _CLUSTER_AXES]
        within = sizes[0] * sizes[1] * sizes[2] - 1 << 24
        for axis, size in enumerate(sizes):
            within |= place[axis] % size << 4 * axis | size - 1 << 12 + 4 * axis
            place[axis] //= size
        wave.set_scalar(TTMP + 6, within)
    y_and_z_are_valid = 1 << 30
    wave.set_scalar(TTMP + 7, place[1] | place[2] << 16)
    wave.set_scalar(TTMP + 8, wave.scalar(Slot.WAVE_INDEX) << 25 | y_and_z_are_valid)
    wave.set_scalar(TTMP + 9, place[0])
