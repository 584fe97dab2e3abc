"""Runs one instruction on given vector registers, on either engine, and packs matrices into registers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

import roc_isa
import roc_vm
from roc_isa.amdgpu.assembler import assemble_code_object
from roc_isa.amdgpu.matrix import Layout, MatrixShape

Array = np.ndarray[Any, Any]
KEEP_SUBNORMALS, SATURATE = 0xF0, 1 << 23
REGISTERS = 112
DTYPES: dict[str, Any] = {
    "f64": np.float64,
    "f32": np.float32,
    "xf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8": ml_dtypes.float8_e4m3fn,
    "bf8": ml_dtypes.float8_e5m2,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "fp8fnuz": ml_dtypes.float8_e4m3fnuz,
    "bf8fnuz": ml_dtypes.float8_e5m2fnuz,
    "fp6": ml_dtypes.float6_e2m3fn,
    "bf6": ml_dtypes.float6_e3m2fn,
    "fp4": ml_dtypes.float4_e2m1fn,
    "i32": np.int32,
    "i8": np.int8,
    "iu8": np.uint8,
    "iu4": np.uint8,
    "index": np.uint8,
}
_KERNEL = """
.text
.globl one
.p2align 8
.type one,@function
one:
  s_load_dwordx2 s[0:1], s[0:1], 0
  v_lshlrev_b32 v120, 9, v0
  s_waitcnt lgkmcnt(0)
{loads}
  s_waitcnt vmcnt(0)
  s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 24), {mode}
  {text}
{stores}
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel one
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_kernarg_size 8
  .amdhsa_next_free_vgpr 128
  .amdhsa_next_free_sgpr 8
  {directive}
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {{.name: one, .symbol: one.kd, .kernarg_segment_size: 8, .kernarg_segment_align: 8, .group_segment_fixed_size: 0,
     .private_segment_fixed_size: 0, .wavefront_size: {lanes}, .sgpr_count: 8, .vgpr_count: 128,
     .max_flat_workgroup_size: 64, .args: [{{.size: 8, .offset: 0, .value_kind: global_buffer}}]}}
.end_amdgpu_metadata
"""


def shapes_of(target: str) -> list[MatrixShape]:
    return list(roc_isa.target(target).matrix_shapes)


def execute(
    target: str, text: str, inputs: Mapping[int, Array], mode: int = KEEP_SUBNORMALS, engine: str = "numpy"
) -> Array:
    """Return the VGPRs, by lanes, after some assembly. `inputs` has rows of registers, by their first number."""
    lanes = next(iter(inputs.values())).shape[-1]
    registers = np.zeros((REGISTERS, lanes), np.uint32)
    for first, rows in inputs.items():
        rows = np.atleast_2d(rows)
        registers[first : first + len(rows)] = rows.view(np.uint32)
    return (_step if engine == "numpy" else _launch)(target, text, registers, mode)


def _step(target: str, text: str, registers: Array, mode: int) -> Array:
    lanes = registers.shape[1]
    unit = roc_vm.ComputeUnit(target, lanes)
    wave = unit.dispatch_wave()
    wave.vgpr[:REGISTERS], wave.mode = registers, mode
    code = roc_isa.assemble(text, target, lanes)
    while wave.pc < len(code):
        unit.execute(unit.decoder.decode(code, wave.pc), wave)
    return wave.vgpr[:REGISTERS].copy()


def _launch(target: str, text: str, registers: Array, mode: int) -> Array:
    arch, lanes = roc_isa.get_architecture(target), registers.shape[1]
    runs = [(f"v[{first}:{first + 3}]", f"s[0:1] offset:{4 * first}") for first in range(0, REGISTERS, 4)]
    directive = ".amdhsa_accum_offset 128" if arch.has("gfx90a-insts") else ""
    if len(arch.wave_sizes) > 1:
        directive = f".amdhsa_wavefront_size32 {int(lanes == 32)}"
    source = _KERNEL.format(
        loads="\n".join(f"global_load_dwordx4 {run}, v120, {place}" for run, place in runs),
        stores="\n".join(f"global_store_dwordx4 v120, {run}, {place}" for run, place in runs),
        mode=mode,
        text=text,
        directive=directive,
        lanes=lanes,
    )
    if arch.has("gfx12-insts"):
        source = source.replace("s_waitcnt lgkmcnt(0)", "s_wait_kmcnt 0").replace(
            "s_waitcnt vmcnt(0)", "s_wait_loadcnt 0"
        )
    memory = np.zeros((lanes, 128), np.uint32)
    memory[:, :REGISTERS] = registers.T
    roc_vm.load(assemble_code_object(source, target))["one"].launch(grid=(1, 1, 1), block=(lanes, 1, 1), args=[memory])
    return memory[:, :REGISTERS].T.copy()


def packed(elements: Array, width: int) -> Array:
    """Return the registers, by lanes, that hold each lane's row of elements. Bits left over are zero."""
    as_bytes = np.ascontiguousarray(elements)[..., None].view(np.uint8)
    bits = np.unpackbits(as_bytes, axis=-1, bitorder="little")[..., :width].reshape(len(elements), -1)
    bits = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 32)))
    return np.packbits(bits, axis=-1, bitorder="little").view(np.uint32).T.copy()


def unpacked(registers: Array, width: int, dtype: Any) -> Array:
    """Return each lane's row of the elements that some registers hold."""
    bits = np.unpackbits(np.atleast_2d(registers).T.copy().view(np.uint8), axis=-1, bitorder="little")
    return np.packbits(bits.reshape(len(bits), -1, width), axis=-1, bitorder="little").view(dtype)[..., 0]


def positions(layout: Layout, *axes: str) -> tuple[Array, ...]:
    """Return an index that picks each lane's row of elements from a matrix with these axes."""
    by_lane = [layout.coordinates(lane, 0) for lane in range(1 << len(layout.lanes))]
    by_element = [layout.coordinates(0, element) for element in range(layout.count)]
    return tuple(np.add.outer([at[axis] for at in by_lane], [at[axis] for at in by_element]) for axis in axes)


def registers_text(first: int, count: int, bank: str = "v") -> str:
    return f"{bank}{first}" if count == 1 else f"{bank}[{first}:{first + count - 1}]"
