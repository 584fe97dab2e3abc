"""Triton has its own tables of layouts, so what it compiles checks ours."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest

import roc_isa
import roc_vm
from tests.support.matrices import DTYPES, Array

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")

POINTEES = {"f64": "fp64", "f32": "fp32", "f16": "fp16", "bf16": "bf16", "i8": "i8", "i32": "i32", "u8": "u8"}
POINTEES |= {"fp8": "fp8e4nv", "bf8": "fp8e5", "fp8fnuz": "fp8e4b8", "bf8fnuz": "fp8e5b16"}
SCALED_FORMATS = {"fp8": "e4m3", "bf8": "e5m2", "fp4": "e2m1", "bf16": "bf16"}
SIDE, DEPTH = 32, 128


@triton.jit
def tile(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def dot(out, a, b):
    product = tl.dot(tl.load(a + tile(32, 128)), tl.load(b + tile(128, 32)), out_dtype=out.dtype.element_ty)
    tl.store(out + tile(32, 32), product)


@triton.jit
def scaled_dot(out, a, a_scales, b, b_scales, A: tl.constexpr, B: tl.constexpr):
    A_DEPTH: tl.constexpr = 64 if A == "e2m1" else 128
    B_DEPTH: tl.constexpr = 64 if B == "e2m1" else 128
    left, right = tl.load(a + tile(32, A_DEPTH)), tl.load(b + tile(B_DEPTH, 32))
    left_scales = None if A == "bf16" else tl.load(a_scales + tile(32, 4))
    tl.store(out + tile(32, 32), tl.dot_scaled(left, left_scales, A, right, tl.load(b_scales + tile(32, 4)), B))


@triton.jit
def cast(out, values):
    tl.store(out + tl.arange(0, 1024), tl.load(values + tl.arange(0, 1024)).to(out.dtype.element_ty))


def run(function: Any, target: str, arrays: list[tuple[str, Array]], side: int = 0, **constants: str) -> str:
    """Launch one workgroup on arrays of the types named, and return the assembly."""
    from triton.backends.compiler import GPUTarget

    types = [*(f"*{POINTEES[type]}" for type, _ in arrays), *["constexpr"] * len(constants)]
    source = triton.compiler.ASTSource(function, dict(zip(function.arg_names, types, strict=True)), constants)
    lanes = roc_isa.get_architecture(target).wave_sizes[0]
    options = {"num_warps": 4, "matrix_instr_nonkdim": side}
    compiled = triton.compile(source, target=GPUTarget("hip", target, lanes), options=options)
    arguments = [*(array.view(np.uint8) for _, array in arrays), None, None]
    kernel = roc_vm.load(compiled.asm["hsaco"])[compiled.name]
    kernel.launch(1, 4 * lanes, arguments, shared_bytes=compiled.metadata.shared)
    return compiled.asm["amdgcn"]


def matrices(*types: str) -> list[Array]:
    random, values = np.random.default_rng(0), [-6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6]
    shapes = (SIDE, DEPTH), (DEPTH, SIDE)
    return [random.choice(values, shape).astype(DTYPES[type]) for type, shape in zip(types, shapes, strict=True)]


@pytest.mark.parametrize(
    ("target", "a_type", "b_type", "side", "instruction"),
    [
        ("gfx908", "bf16", "bf16", 32, "v_mfma_f32_32x32x4bf16"),
        ("gfx90a", "f64", "f64", 16, "v_mfma_f64_16x16x4f64"),
        ("gfx942", "fp8fnuz", "bf8fnuz", 16, "v_mfma_f32_16x16x32_bf8_fp8"),
        ("gfx950", "f16", "f16", 16, "v_mfma_f32_16x16x32_f16"),
        ("gfx950", "bf16", "bf16", 32, "v_mfma_f32_32x32x16_bf16"),
        ("gfx950", "i8", "i8", 16, "v_mfma_i32_16x16x64_i8"),
        ("gfx950", "i8", "i8", 32, "v_mfma_i32_32x32x32_i8"),
        ("gfx1100", "i8", "i8", 0, "v_wmma_i32_16x16x16_iu8"),
        ("gfx1200", "fp8", "bf8", 0, "v_wmma_f32_16x16x16_bf8_fp8"),
        ("gfx1250", "f32", "f32", 0, "v_wmma_f32_16x16x4_f32"),
        ("gfx1250", "bf16", "bf16", 0, "v_wmma_f32_16x16x32_bf16"),
        ("gfx1250", "i8", "i8", 0, "v_wmma_i32_16x16x64_iu8"),
        ("gfx1250", "fp8", "fp8", 0, "v_wmma_f32_16x16x128_fp8_fp8"),
    ],
)
def test_products(target: str, a_type: str, b_type: str, side: int, instruction: str) -> None:
    a, b = matrices(a_type, b_type)
    result_type = {"i8": "i32", "f64": "f64"}.get(a_type, "f32")
    out = np.zeros((SIDE, SIDE), DTYPES[result_type])
    assert instruction in run(dot, target, [(result_type, out), (a_type, a), (b_type, b)], side)
    np.testing.assert_array_equal(out, a.astype(float) @ b.astype(float))


def stored(type: str, matrix: Array, k_axis: int) -> tuple[str, Array]:
    """Two fp4 that are neighbours along k share a byte."""
    if type != "fp4":
        return type, matrix
    low, high = (matrix.view(np.uint8).take(range(first, DEPTH, 2), k_axis) for first in (0, 1))
    return "u8", low | high << 4


@pytest.mark.parametrize(
    ("target", "a_type", "b_type", "side", "instruction"),
    [
        ("gfx950", "fp8", "fp4", 16, "v_mfma_scale_f32_16x16x128_f8f6f4"),
        ("gfx950", "fp4", "bf8", 32, "v_mfma_scale_f32_32x32x64_f8f6f4"),
        ("gfx950", "bf16", "fp4", 16, "v_cvt_scalef32_pk_bf16_fp4"),
        ("gfx950", "bf16", "fp8", 16, "v_cvt_scalef32_pk_bf16_fp8"),
        ("gfx1250", "fp8", "fp4", 0, "v_wmma_scale_f32_16x16x128_f8f6f4"),
        ("gfx1250", "fp4", "fp4", 0, "v_wmma_scale_f32_"),
        ("gfx1250", "bf16", "fp4", 0, "v_cvt_scale_pk8_bf16_fp4"),
        ("gfx1250", "bf16", "fp8", 0, "v_cvt_scale_pk8_bf16_fp8"),
    ],
)
def test_scaled_products(target: str, a_type: str, b_type: str, side: int, instruction: str) -> None:
    (a, b), out = matrices(a_type, b_type), np.zeros((SIDE, SIDE), np.float32)
    exponents = np.random.default_rng(1).integers(125, 130, (2, SIDE, 4), np.uint8)
    arrays = [("f32", out), stored(a_type, a, 1), ("u8", exponents[0]), stored(b_type, b, 0), ("u8", exponents[1])]
    assert instruction in run(scaled_dot, target, arrays, side, A=SCALED_FORMATS[a_type], B=SCALED_FORMATS[b_type])
    a_scales, b_scales = 2.0 ** (exponents.repeat(32, axis=2) - 127.0)
    left = a.astype(float) * (1 if a_type == "bf16" else a_scales)
    np.testing.assert_array_equal(out, left @ (b.astype(float) * b_scales.T))


@pytest.mark.parametrize(
    ("target", "wide", "small"),
    [
        ("gfx942", "f32", "fp8fnuz"),
        ("gfx942", "f16", "bf8fnuz"),
        ("gfx950", "bf16", "fp8"),
        ("gfx950", "f32", "bf8"),
        ("gfx1200", "f32", "fp8"),
        ("gfx1250", "f32", "fp8"),
        ("gfx1250", "f16", "bf8"),
    ],
)
def test_casts(target: str, wide: str, small: str) -> None:
    random = np.random.default_rng(0)
    values = (random.uniform(-1, 1, 1024) * 2.0 ** random.integers(-18, 8, 1024)).astype(DTYPES[wide])
    narrowed, widened = np.zeros(1024, DTYPES[small]), np.zeros_like(values)
    run(cast, target, [(small, narrowed), (wide, values)])
    run(cast, target, [(wide, widened), (small, narrowed)])
    np.testing.assert_array_equal(narrowed.view("u1"), values.astype(DTYPES[small]).view("u1"))
    np.testing.assert_array_equal(widened.astype(float), narrowed.astype(float))
