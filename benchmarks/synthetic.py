"""Wraps generated assembly in a kernel."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

import roc_isa
from roc_isa.amdgpu.assembler import assemble_code_object

LOADED = 80
"""The body finds data in so many VGPRs. It has the buffer's address in s[90:91], the scalar arguments in s92 and s93,
and 16 times the lane's number in v120. What it leaves in v121 is stored."""

_SOURCE = """
.text
.globl synthetic
.p2align 8
.type synthetic,@function
synthetic:
  s_load_dwordx2 s[90:91], s[0:1], 0
  s_load_dwordx2 s[92:93], s[0:1], 8
  v_lshlrev_b32 v120, 4, v0
{body}
done:
  global_store_dword v120, v121, s[90:91]
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel synthetic
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_kernarg_size 16
  .amdhsa_group_segment_fixed_size 8192
  .amdhsa_next_free_vgpr {vgprs}
  .amdhsa_next_free_sgpr 96
  .amdhsa_float_denorm_mode_32 3
  {directives}
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {{.name: synthetic, .symbol: synthetic.kd, .kernarg_segment_size: 16, .kernarg_segment_align: 8,
     .group_segment_fixed_size: 8192, .private_segment_fixed_size: 0, .wavefront_size: {lanes}, .sgpr_count: 96,
     .vgpr_count: {vgprs}, .max_flat_workgroup_size: 64,
     .args: [{{.size: 8, .offset: 0, .value_kind: global_buffer}}, {{.size: 4, .offset: 8, .value_kind: by_value}},
             {{.size: 4, .offset: 12, .value_kind: by_value}}]}}
.end_amdgpu_metadata
"""


def code_object(target: str, body: Iterable[str]) -> bytes:
    """Return a code object whose kernel, `synthetic`, takes `buffer()` and two uint32. It has no waits."""
    arch = roc_isa.get_architecture(target)
    loads = (
        f"global_load_dwordx4 v[{first}:{first + 3}], v120, s[90:91] offset:{first}" for first in range(0, LOADED, 4)
    )
    directives = ".amdhsa_accum_offset 128" if arch.has("gfx90a-insts") else ""
    if len(arch.wave_sizes) > 1:
        directives = ".amdhsa_wavefront_size32 1"
    text = _SOURCE.format(body="\n".join([*loads, *body]), vgprs=256, directives=directives, lanes=arch.wave_sizes[0])
    return assemble_code_object(text, target)


def buffer() -> np.ndarray:
    """Return dwords that are ordinary numbers as f16, bf16, f32 and f64 alike, from the start of a page."""
    data = np.random.default_rng(0).integers(0x3C00, 0x4000, 1 << 14, np.uint16).view(np.uint32)
    return data[-data.ctypes.data % 4096 // 4 :]
