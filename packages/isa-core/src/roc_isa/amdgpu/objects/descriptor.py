"""The kernel descriptor. One table of its fields serves the reader and the assembler."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from roc_isa.amdgpu.generation import PRELOAD, PROPERTIES, RSRC1, RSRC2, DescriptorField
from roc_isa.architecture import Architecture
from roc_isa.target import target

DESCRIPTOR_SIZE = 64
ENTRY_OFFSET_BYTE = 16

USER_SGPRS = {
    "user_sgpr_private_segment_buffer": 4,
    "user_sgpr_dispatch_ptr": 2,
    "user_sgpr_queue_ptr": 2,
    "user_sgpr_kernarg_segment_ptr": 2,
    "user_sgpr_dispatch_id": 2,
    "user_sgpr_flat_scratch_init": 2,
    "user_sgpr_private_segment_size": 1,
}
"""How many registers each takes, in the order in which a wave receives them."""

_EXCEPTIONS = (
    "fp_ieee_invalid_op",
    "fp_denorm_src",
    "fp_ieee_div_zero",
    "fp_ieee_overflow",
    "fp_ieee_underflow",
    "fp_ieee_inexact",
    "int_div_zero",
)


@functools.cache
def fields(arch: Architecture, wave_size: int) -> Mapping[str, DescriptorField]:
    """Return the fields that a processor's descriptors have, in the order of their bits."""
    generation, own_scratch = target(arch).generation, arch.has("architected-flat-scratch")
    scratch_switch = "enable_private_segment" if own_scratch else "system_sgpr_private_segment_wavefront_offset"
    unused = ("user_sgpr_private_segment_buffer", "user_sgpr_flat_scratch_init") if own_scratch else ()
    table = [
        DescriptorField("group_segment_fixed_size", 0, 32),
        DescriptorField("private_segment_fixed_size", 32, 32),
        DescriptorField("kernarg_size", 64, 32),
        DescriptorField("next_free_vgpr", RSRC1, 6, granule=generation.vgpr_granules[wave_size]),
        DescriptorField("float_round_mode_32", RSRC1 + 12, 2),
        DescriptorField("float_round_mode_16_64", RSRC1 + 14, 2),
        DescriptorField("float_denorm_mode_32", RSRC1 + 16, 2),
        DescriptorField("float_denorm_mode_16_64", RSRC1 + 18, 2, default=3),
        DescriptorField("fp16_overflow", RSRC1 + 26, 1),
        DescriptorField(scratch_switch, RSRC2, 1),
        DescriptorField("user_sgpr_count", RSRC2 + 1, 5),
        DescriptorField("system_sgpr_workgroup_id_x", RSRC2 + 7, 1, default=1),
        DescriptorField("system_sgpr_workgroup_id_y", RSRC2 + 8, 1),
        DescriptorField("system_sgpr_workgroup_id_z", RSRC2 + 9, 1),
        DescriptorField("system_sgpr_workgroup_info", RSRC2 + 10, 1),
        DescriptorField("system_vgpr_workitem_id", RSRC2 + 11, 2),
        *(DescriptorField(f"exception_{name}", RSRC2 + 24 + bit, 1) for bit, name in enumerate(_EXCEPTIONS)),
        *(DescriptorField(name, PROPERTIES + bit, 1) for bit, name in enumerate(USER_SGPRS) if name not in unused),
        DescriptorField("uses_dynamic_stack", PROPERTIES + 11, 1),
    ]
    if arch.has("kernarg-preload"):
        table.append(DescriptorField("user_sgpr_kernarg_preload_length", PRELOAD, 7))
        table.append(DescriptorField("user_sgpr_kernarg_preload_offset", PRELOAD + 7, 9))
    ordered = sorted([*table, *generation.descriptor_fields], key=lambda field: field.position)
    return {field.name: field for field in ordered}


class KernelDescriptor:
    """A kernel's 64-byte descriptor, with an attribute for each `.amdhsa_` directive.

    A field that the processor lacks is 0. Register counts are rounded up to their granule, and `next_free_sgpr`
    includes VCC and the other reserved registers.
    """

    group_segment_fixed_size = private_segment_fixed_size = kernarg_size = uses_dynamic_stack = 0
    next_free_vgpr = next_free_sgpr = accum_offset = shared_vgpr_count = named_barrier_count = 0
    float_round_mode_32 = float_round_mode_16_64 = float_denorm_mode_32 = float_denorm_mode_16_64 = 0
    dx10_clamp = ieee_mode = fp16_overflow = wavefront_size32 = inst_pref_size = tg_split = 0
    round_robin_scheduling = workgroup_processor_mode = memory_ordered = forward_progress = 0
    enable_private_segment = system_sgpr_private_segment_wavefront_offset = 0
    system_sgpr_workgroup_id_x = system_sgpr_workgroup_id_y = system_sgpr_workgroup_id_z = 0
    system_sgpr_workgroup_info = system_vgpr_workitem_id = 0
    user_sgpr_count = user_sgpr_kernarg_preload_length = user_sgpr_kernarg_preload_offset = 0
    user_sgpr_private_segment_buffer = user_sgpr_dispatch_ptr = user_sgpr_queue_ptr = 0
    user_sgpr_kernarg_segment_ptr = user_sgpr_dispatch_id = user_sgpr_flat_scratch_init = 0
    user_sgpr_private_segment_size = 0
    exception_fp_ieee_invalid_op = exception_fp_denorm_src = exception_fp_ieee_div_zero = 0
    exception_fp_ieee_overflow = exception_fp_ieee_underflow = exception_fp_ieee_inexact = exception_int_div_zero = 0

    def __init__(self, data: bytes, arch: Architecture) -> None:
        bits = int.from_bytes(data, "little")
        self.data = data
        self.wave_size = descriptor_wave_size(data, arch)
        self.entry_offset = descriptor_entry_offset(data)
        self.directives = {name: field.decode(bits) for name, field in fields(arch, self.wave_size).items()}
        """The fields that the processor has, by name."""
        vars(self).update(self.directives)


def descriptor_wave_size(data: bytes, arch: Architecture) -> int:
    """Return the wave size that a descriptor asks for."""
    if len(arch.wave_sizes) == 1:
        return arch.wave_sizes[0]
    return 32 if fields(arch, 32)["wavefront_size32"].decode(int.from_bytes(data, "little")) else 64


def descriptor_entry_offset(data: bytes) -> int:
    """Return the distance from a descriptor to its kernel's first instruction."""
    return int.from_bytes(data[ENTRY_OFFSET_BYTE : ENTRY_OFFSET_BYTE + 8], "little", signed=True)
