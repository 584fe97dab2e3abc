"""The shipped examples, against NumPy and llvm-mc."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.kgraph import ARCHS, assert_llvm_agrees, example, run


def tile_double_add(rng):
    a = rng.standard_normal((37, 44)).astype(np.float16)[:, ::2]
    b = rng.standard_normal((22, 37)).astype(np.float16).T
    return {"a": a, "b": b}, "d", (a + a) + (b + b), 0


def softmax(rng):
    x = 20 * rng.standard_normal((11, 131)).astype(np.float32)
    e = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return {"x": x}, "y", (e / e.sum(axis=1, keepdims=True)).astype(np.float32), 1e-5


def collatz(rng):
    def steps(x):
        return 0 if x <= 1 else 1 + steps(3 * x + 1 if x % 2 else x // 2)

    start = rng.integers(0, 2000, 301, dtype=np.uint32)
    return {"start": start}, "steps", np.array([steps(int(x)) for x in start], np.int32), 0


def gemm(rng):
    a, b = (rng.integers(-8, 8, shape).astype(np.float16) for shape in ((131, 107), (107, 136)))
    return {"a": a, "b": b}, "d", a.astype(np.float32) @ b.astype(np.float32), 0


def gemm_fused(rng):
    x, weights = ((rng.standard_normal(shape) / 3).astype(np.float16) for shape in ((67, 75), (70, 75)))
    bias = rng.standard_normal(70).astype(np.float32)
    z = x.astype(np.float64) @ weights.T + bias
    y = z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)))
    return {"x": x, "weights": weights, "bias": bias}, "y", y.astype(np.float16), 2e-3


def gemm_scaled(rng):
    a = rng.integers(-4, 4, (37, 288)).astype(ml_dtypes.float8_e4m3fn)
    codes = rng.integers(0, 16, (45, 288), dtype=np.uint8)
    a_scale, b_scale = (rng.integers(125, 130, (rows, 9), dtype=np.uint8) for rows in (37, 45))
    left = a.astype(np.float64) * np.repeat(2.0 ** (a_scale - 127.0), 32, axis=1)
    right = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64) * np.repeat(2.0 ** (b_scale - 127.0), 32, axis=1)
    inputs = {"a": a, "b": codes[:, ::2] | codes[:, 1::2] << 4, "a_scale": a_scale, "b_scale": b_scale}
    return inputs, "d", (left @ right.T).astype(np.float32), 0


CASES = [(case, arch) for case in (tile_double_add, softmax, collatz, gemm, gemm_fused) for arch in ARCHS]


@pytest.mark.parametrize(("case", "arch"), [*CASES, (gemm_scaled, "gfx950"), (gemm_scaled, "gfx1250")])
def test_example(case, arch):
    inputs, name, expected, tolerance = case(np.random.default_rng(5))
    kernel, result = example(case.__name__).compile(arch), np.zeros_like(expected)
    run(kernel, **inputs, **{name: result})
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=1e-7 if tolerance else 0)
    assert_llvm_agrees(kernel)
