"""The WMMA and SWMMAC instructions of RDNA 3 and 4."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from roc_arch_rdna.summation import RDNA3_DOTS, RDNA4_DOTS
from roc_isa.amdgpu.extending import COPY, SPARE, TYPE_BITS, Bit, Layout, MatrixShape, SaturatingSum, Summation, bits
from roc_isa.extending import Architecture

FP8_PAIRS = tuple(itertools.product(("fp8", "bf8"), repeat=2))
_M, _N, _K = bits("m", 16), bits("n", 16), bits("k", 64)
_TYPES = (("f32", "f16"), ("f32", "bf16"), ("f16", "f16"), ("bf16", "bf16"), ("i32", "iu8"), ("i32", "iu4"))

# What lane bits 4 and 5 stand for in RDNA 4's A and B, by element width and by the number of columns that are stored.
_DENSE_LANES = {(16, 16): (_K[2], _K[3]), (8, 16): (_K[3], _K[2]), (4, 16): (_K[3], SPARE), (4, 32): (_K[4], _K[3])}
_SPARSE_B_LANES = {(16, 32): (_K[3], _K[4]), (8, 32): (_K[4], _K[3]), (4, 32): (_K[4], _K[3]), (4, 64): (_K[5], _K[4])}


@functools.cache
def shapes(arch: Architecture) -> tuple[MatrixShape, ...]:
    """Return a processor's matrix instructions, in each wave size."""
    if not arch.has("gfx11-insts"):
        return ()
    generation = rdna4_shapes if arch.has("gfx12-insts") or arch.has("gfx11-7-insts") else _rdna3
    found = (shape for wave_size in arch.wave_sizes for shape in generation(wave_size // 32))
    return tuple(replace(shape, saturable=shape.d.type == "f16", summation=_summation(arch, shape)) for shape in found)


def _summation(arch: Architecture, shape: MatrixShape) -> Summation | None:
    """A step is one dot product on RDNA 3, and two side by side on RDNA 4. Nobody has measured gfx117x."""
    width, integers = shape.a.bits, shape.d.type == "i32"
    if arch.has("gfx12-insts"):
        if integers:
            return SaturatingSum(shape.k // (4 if shape.sparse else 2))
        return replace(RDNA4_DOTS[width], products=2 * RDNA4_DOTS[width].products, groups=2)
    if arch.has("gfx11-7-insts"):
        return None
    return SaturatingSum(16 // width) if integers else RDNA3_DOTS[width]


def opcode(kind: str, result: str, k: int, a: str, b: str) -> str:
    """Return the name of a 16 x 16 instruction."""
    return f"v_{kind}_{result}_16x16x{k}_{f'{a}_{b}' if (a, b) in FP8_PAIRS else a}"


def input_layout(type: str, axis: str, k: int, upper_lanes: Sequence[Bit]) -> Layout:
    """Return the layout of A or B: a row or column for each of 16 lanes, and `k` in order within a lane."""
    return Layout.of(type, [*bits(axis, 16), *upper_lanes], bits("k", k))


def result_layout(type: str, upper_bits: int = 1) -> Layout:
    """Return the layout of C and D from RDNA 4 on, for a wave with so many lane bits above the first four."""
    return Layout.of(type, _N + [_M[3], _M[2]][:upper_bits], _M)


def _rdna3(upper_bits: int) -> Iterator[MatrixShape]:
    """Every 16 lanes hold all of A and B. A 16-bit result takes half of each register."""
    for result, type in _TYPES:
        a, b = (input_layout(type, axis, 16, [COPY] * upper_bits) for axis in "mn")
        d = Layout.of(result, _N + _M[:upper_bits], [SPARE] * (TYPE_BITS[result] == 16) + _M)
        yield MatrixShape(opcode("wmma", result, 16, type, type), 16, 16, 16, a, b, d, d)


def rdna4_shapes(upper_bits: int) -> Iterator[MatrixShape]:
    """Yield the shapes of RDNA 4 and gfx117x, for a wave with so many lane bits above the first four."""
    rows = [(result, type, type, 16) for result, type in _TYPES]
    rows += [("i32", "iu4", "iu4", 32), *(("f32", a, b, 16) for a, b in FP8_PAIRS)]
    for result, a_type, b_type, k in rows:
        width, d = TYPE_BITS[a_type], result_layout(result, upper_bits)
        upper_lanes = _DENSE_LANES[width, k][:upper_bits]
        a, b = input_layout(a_type, "m", k, upper_lanes), input_layout(b_type, "n", k, upper_lanes)
        yield MatrixShape(opcode("wmma", result, k, a_type, b_type), 16, 16, k, a, b, d, d)
        b = input_layout(b_type, "n", 2 * k, _SPARSE_B_LANES[width, 2 * k][:upper_bits])
        indices = input_layout("index", "m", k, upper_lanes)
        yield MatrixShape(opcode("swmmac", result, 2 * k, a_type, b_type), 16, 16, 2 * k, a, b, d, d, indices=indices)
