"""The WMMA and SWMMAC instructions of gfx1250."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from roc_arch_rdna.matrix import FP8_PAIRS, input_layout, opcode, result_layout
from roc_isa.amdgpu.extending import MIXED_FORMATS, SPARE, TYPE_BITS, Layout, MatrixShape, bits
from roc_isa.extending import Architecture

_M, _N, _K = bits("m", 32), bits("n", 16), bits("k", 128)
_HALVES = (("f32", "f16"), ("f32", "bf16"), ("f16", "f16"), ("bf16", "bf16"), ("bf16f32", "bf16"))
_BYTES = (("i32", "iu8", "iu8"), *((result, a, b) for result in ("f32", "f16") for a, b in FP8_PAIRS))


@functools.cache
def shapes(arch: Architecture) -> tuple[MatrixShape, ...]:
    """Return a processor's matrix instructions."""
    found = [shape for shape in (*_dense(), *_block_scaled()) if shape.a.type == "f32" or arch.has("wmma-n16-insts")]
    found += _sparse() if arch.has("swmmac-gfx1250-insts") else ()
    return tuple(replace(shape, saturable=shape.a.type != "f32") for shape in found)


def _dense() -> Iterator[MatrixShape]:
    rows = [("f32", "f32", "f32", 4), *((result, type, type, 32) for result, type in _HALVES)]
    rows += [(result, a, b, k) for result, a, b in _BYTES for k in (64, 128) if (a, k) != ("iu8", 128)]
    for result, a_type, b_type, k in rows:
        upper_lanes = [_K[1 if a_type == "f32" else 3]]
        a, b = input_layout(a_type, "m", k, upper_lanes), input_layout(b_type, "n", k, upper_lanes)
        c, d = map(result_layout, ("f32", "bf16") if result == "bf16f32" else (result, result))
        yield MatrixShape(opcode("wmma", result, k, a_type, b_type), 16, 16, k, a, b, c, d)


def _sparse() -> Iterator[MatrixShape]:
    """Each half of the wave has two runs of columns of A and B, but the indices of one run twice as long."""
    rows = [*((result, type, type, 64) for result, type in _HALVES), *((*types, 128) for types in _BYTES)]
    for result, a_type, b_type, k in rows:
        top = k.bit_length() - 2
        a, b = input_layout(a_type, "m", k // 2, [_K[top - 2]]), input_layout(b_type, "n", k, [_K[top - 1]])
        indices = input_layout("index", "m", k // 2, [_K[top - 1]])
        d = result_layout("f32" if result == "bf16f32" else result)
        yield MatrixShape(opcode("swmmac", result, k, a_type, b_type), 16, 16, k, a, b, d, d, indices=indices)


def _block_scaled() -> Iterator[MatrixShape]:
    d = result_layout("f32")
    for a, b in itertools.product(MIXED_FORMATS, repeat=2):
        modifiers = ("matrix_a_fmt", MIXED_FORMATS.index(a)), ("matrix_b_fmt", MIXED_FORMATS.index(b))
        inputs = _small_floats(a, "m"), _small_floats(b, "n")
        yield from _with_scales(MatrixShape("f32_16x16x128_f8f6f4", 16, 16, 128, *inputs, d, d, modifiers=modifiers))
    tall_a = Layout.of("fp4", _small_floats("fp4", "m").lanes, _K + _M)
    tall_d = Layout.of("f32", d.lanes, _M)
    b_layout = _small_floats("fp4", "n")
    yield from _with_scales(MatrixShape("f32_32x16x128_f4", 32, 16, 128, tall_a, b_layout, tall_d, tall_d))


@functools.cache
def _small_floats(type: str, axis: str) -> Layout:
    return input_layout(type, axis, 128, [_K[4 if TYPE_BITS[type] == 8 else 5]])


def _with_scales(shape: MatrixShape) -> Iterator[MatrixShape]:
    """Yield the plain and the two scaled forms of a shape whose opcode lacks its prefix."""
    yield replace(shape, opcode=f"v_wmma_{shape.opcode}")
    for prefix, block in ("v_wmma_scale", 32), ("v_wmma_scale16", 16):
        runs = _K[block.bit_length() - 1 :]
        a_scale = Layout.of("e8m0", [*bits("m", shape.m), SPARE][:5], runs)
        b_scale = Layout.of("e8m0", [*_N, SPARE], runs)
        yield replace(shape, opcode=f"{prefix}_{shape.opcode}", a_scale=a_scale, b_scale=b_scale, scale_block=block)
