"""The kernel descriptor. One table of its fields serves the reader and the assembler."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from roc_isa.architecture import Architecture

DESCRIPTOR_SIZE = 64
ENTRY_OFFSET_BYTE = 16
_RSRC3, _RSRC1, _RSRC2, _PROPERTIES, _PRELOAD = 44 * 8, 48 * 8, 52 * 8, 56 * 8, 58 * 8


class Field(NamedTuple):
    """A run of bits in the descriptor, named as its `.amdhsa_` directive is."""

    name: str
    position: int
    width: int
    default: int = 0
    granule: int = 0
    """If not zero, the bits hold the number of such granules that cover the value, less one."""

    @property
    def maximum(self) -> int:
        """The largest value that fits."""
        return self.granule << self.width if self.granule else (1 << self.width) - 1

    def decode(self, descriptor: int) -> int:
        """Return the value that a descriptor holds, rounded up to its granule."""
        bits = descriptor >> self.position & (1 << self.width) - 1
        return (bits + 1) * self.granule if self.granule else bits

    def encode(self, value: int) -> int:
        """Return the bits of a descriptor that hold the value."""
        return (max(value - 1, 0) // self.granule if self.granule else value) << self.position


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
_WAVE32 = Field("wavefront_size32", _PROPERTIES + 10, 1, default=1)


def _vgpr_granule(arch: Architecture, wave_size: int) -> int:
    if arch.has("gfx90a-insts"):
        return 8
    return (8 if wave_size == 32 else 4) * (2 if arch.has("1024-addressable-vgprs") else 1)


@functools.cache
def fields(arch: Architecture, wave_size: int) -> Mapping[str, Field]:
    """Return the fields that a processor's descriptors have."""
    major, gfx1250 = arch.version[0], arch.has("gfx1250-insts")
    own_scratch = arch.has("architected-flat-scratch")
    scratch_sgprs = ("user_sgpr_private_segment_buffer", "user_sgpr_flat_scratch_init")
    table = [
        (True, Field("group_segment_fixed_size", 0, 32)),
        (True, Field("private_segment_fixed_size", 32, 32)),
        (True, Field("kernarg_size", 64, 32)),
        (arch.has("gfx90a-insts"), Field("accum_offset", _RSRC3, 6, granule=4)),
        (major in (10, 11), Field("shared_vgpr_count", _RSRC3, 4)),
        (major >= 11, Field("inst_pref_size", _RSRC3 + 4, 6 if major == 11 else 8)),
        (gfx1250, Field("named_barrier_count", _RSRC3 + 14, 3)),
        (arch.has("gfx90a-insts"), Field("tg_split", _RSRC3 + 16, 1)),
        (True, Field("next_free_vgpr", _RSRC1, 6, granule=_vgpr_granule(arch, wave_size))),
        (major < 10, Field("next_free_sgpr", _RSRC1 + 6, 4, granule=8)),
        (True, Field("float_round_mode_32", _RSRC1 + 12, 2)),
        (True, Field("float_round_mode_16_64", _RSRC1 + 14, 2)),
        (True, Field("float_denorm_mode_32", _RSRC1 + 16, 2)),
        (True, Field("float_denorm_mode_16_64", _RSRC1 + 18, 2, default=3)),
        (major < 12, Field("dx10_clamp", _RSRC1 + 21, 1, default=1)),
        (major >= 12, Field("round_robin_scheduling", _RSRC1 + 21, 1)),
        (major < 12, Field("ieee_mode", _RSRC1 + 23, 1, default=1)),
        (True, Field("fp16_overflow", _RSRC1 + 26, 1)),
        (major >= 10 and not gfx1250, Field("workgroup_processor_mode", _RSRC1 + 29, 1, default=1)),
        (major >= 10, Field("memory_ordered", _RSRC1 + 30, 1, default=1)),
        (major >= 10, Field("forward_progress", _RSRC1 + 31, 1, default=1)),
        (own_scratch, Field("enable_private_segment", _RSRC2, 1)),
        (not own_scratch, Field("system_sgpr_private_segment_wavefront_offset", _RSRC2, 1)),
        (True, Field("user_sgpr_count", _RSRC2 + 1, 6 if gfx1250 else 5)),
        (True, Field("system_sgpr_workgroup_id_x", _RSRC2 + 7, 1, default=1)),
        (True, Field("system_sgpr_workgroup_id_y", _RSRC2 + 8, 1)),
        (True, Field("system_sgpr_workgroup_id_z", _RSRC2 + 9, 1)),
        (True, Field("system_sgpr_workgroup_info", _RSRC2 + 10, 1)),
        (True, Field("system_vgpr_workitem_id", _RSRC2 + 11, 2)),
        *((True, Field(f"exception_{name}", _RSRC2 + 24 + bit, 1)) for bit, name in enumerate(_EXCEPTIONS)),
        *(
            (not (own_scratch and name in scratch_sgprs), Field(name, _PROPERTIES + bit, 1))
            for bit, name in enumerate(USER_SGPRS)
        ),
        (major >= 10, _WAVE32),
        (True, Field("uses_dynamic_stack", _PROPERTIES + 11, 1)),
        (arch.has("kernarg-preload"), Field("user_sgpr_kernarg_preload_length", _PRELOAD, 7)),
        (arch.has("kernarg-preload"), Field("user_sgpr_kernarg_preload_offset", _PRELOAD + 7, 9)),
    ]
    return {field.name: field for present, field in table if present}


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
    return 32 if _WAVE32.decode(int.from_bytes(data, "little")) else 64


def descriptor_entry_offset(data: bytes) -> int:
    """Return the distance from a descriptor to its kernel's first instruction."""
    return int.from_bytes(data[ENTRY_OFFSET_BYTE : ENTRY_OFFSET_BYTE + 8], "little", signed=True)
