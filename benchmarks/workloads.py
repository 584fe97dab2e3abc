"""The suite's problems: for each kernel a small and a large input, and the result that NumPy gives."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import roc_isa
from benchmarks.toolchain import Build, Toolchain

f16, f32, u32 = np.float16, np.float32, np.uint32
Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Problem:
    """One launch. The kernel's first argument is its output, which starts as zeros, and `inputs` are the others."""

    grid: tuple[int, int]
    inputs: list[Any]
    expected: Array
    tolerance: float = 0
    twin: str | None = None
    """The host function, if it isn't named as the workload is."""

    def arguments(self) -> list[Any]:
        return [np.zeros_like(self.expected), *self.inputs]

    def check(self, output: Array) -> None:
        np.testing.assert_allclose(output, self.expected, rtol=self.tolerance, atol=self.tolerance)


class Sizes(NamedTuple):
    small: int
    large: int


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: Sizes
    problem: Callable[[int, str], Problem]
    """Gives the problem of a size, for a target."""

    build: Callable[[Toolchain, str], Build]


WORKLOADS: dict[str, Workload] = {}


def _workload(
    small: int, large: int, build: Callable[[Toolchain, str], Build] | None = None
) -> Callable[[Callable[[int, str], Problem]], None]:
    """Register a function that makes problems. Its kernel is the OpenCL one of its name, unless `build` says not."""

    def register(problem: Callable[[int, str], Problem]) -> None:
        name, sizes = problem.__name__, Sizes(small, large)
        WORKLOADS[name] = Workload(name, sizes, problem, build or (lambda tools, target: tools.opencl(name, target)))

    return register


def _triton(kernel: str, *pointee_types: str) -> Callable[[Toolchain, str], Build]:
    return lambda tools, target: tools.triton(kernel, target, *pointee_types)


def _normal(count: int, *shape: int) -> Array:
    return np.random.default_rng(0).standard_normal((count, *shape), f32)


def _integers(limit: int, *shape: int, dtype: type[np.integer[Any]] = u32) -> Array:
    return np.random.default_rng(1).integers(limit, size=shape, dtype=dtype)


def _softmax(rows: Array) -> Array:
    weights = np.exp(rows - rows.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@_workload(1 << 12, 1 << 23)
def triad(n: int, _: str) -> Problem:
    x, y = _normal(2, n)
    return Problem((n // 256, 1), [x, y, u32(n)], x + 3 * y, 1e-5)


@_workload(256, 8192)
def nbody(n: int, _: str) -> Problem:
    (x,), others = _normal(1, n), min(n // 4, 2048)
    distance = x[:others] - x[:, None]
    return Problem((n // 256, 1), [x, u32(others), u32(n)], (distance / (distance**2 + 0.25) ** 1.5).sum(axis=1), 2e-3)


@_workload(256, 1 << 17)
def collatz(n: int, _: str) -> Problem:
    values, steps = np.arange(1, n + 1, dtype=np.uint64), np.zeros(n, u32)
    for _step in range(200):
        steps += values != 1
        values = np.where(values == 1, values, np.where(values & 1, 3 * values + 1, values >> 1))
    return Problem((n // 256, 1), [u32(n)], steps)


@_workload(70, 2500)
def stencil(side: int, _: str) -> Problem:
    (x,) = _normal(1, side, side)
    inner = 0.5 * x[1:-1, 1:-1] + 0.125 * (x[1:-1, :-2] + x[1:-1, 2:] + x[:-2, 1:-1] + x[2:, 1:-1])
    return Problem((-(-side // 256), side), [x, u32(side)], np.pad(inner, 1), 1e-5)


@_workload(64, 2080)
def transpose(side: int, _: str) -> Problem:
    (x,) = _normal(1, side, side)
    return Problem((side // 32, side // 32), [x, u32(side)], x.T.copy())


@_workload(1 << 13, 1 << 20)
def sort(n: int, _: str) -> Problem:
    keys = _integers(1 << 32, n // 512, 512)
    return Problem((n // 512, 1), [keys, u32(n)], np.sort(keys))


@_workload(1 << 12, 1 << 23)
def scan(n: int, _: str) -> Problem:
    x = _integers(1000, n // 1024, 1024)
    return Problem((n // 1024, 1), [x, u32(n)], x.cumsum(axis=1, dtype=u32))


@_workload(1 << 13, 1 << 23)
def histogram(n: int, _: str) -> Problem:
    x = _integers(256, n, dtype=np.uint8)
    return Problem((n // 4096, 1), [x, u32(n)], np.bincount(x, minlength=256).astype(u32))


@_workload(512, 1 << 18)
def spmv(n: int, _: str) -> Problem:
    values, columns = _normal(16, n), _integers(n, 16, n)
    x = values[0].copy()
    return Problem((n // 256, 1), [values, columns, x, u32(n)], (values * x[columns]).sum(axis=0), 1e-4)


@_workload(256, 1 << 18)
def newton(n: int, _: str) -> Problem:
    x = np.linspace(0.5, 50, n)
    return Problem((n // 256, 1), [x, u32(n)], np.sqrt(np.cbrt(x)), 1e-13)


@_workload(256, 1 << 14)
def buckets(n: int, _: str) -> Problem:
    states, counts = np.arange(n, dtype=u32), np.zeros((n, 256), u32)
    for _throw in range(512):
        states = states * 1664525 + 1013904223
        counts[np.arange(n), states >> 24] += 1
    return Problem((n // 256, 1), [u32(n)], (counts * 256 + np.arange(256, dtype=u32)).max(axis=1))


@_workload(256, 1 << 16, lambda tools, target: tools.opencl("crc", target, "-O0"))
def crc(n: int, _: str) -> Problem:
    x = _integers(1 << 32, n)
    return Problem((n // 256, 1), [x, u32(n)], np.array([zlib.crc32(dword) for dword in x], u32))


def _matmul(a: Array, b: Array, result: type[np.generic], tolerance: float, twin: str | None = None) -> Problem:
    side, expected = len(a), (a.astype(np.float64) @ b.astype(np.float64)).astype(result)
    inputs = [x if x.dtype.kind == "i" or x.itemsize > 1 else x.view(np.uint8) for x in (a, b)]
    return Problem((side // 128, side // 64), [*inputs, u32(side)], expected, tolerance, twin)


@_workload(128, 896, _triton("matmul", "fp32", "fp16", "fp16"))
def matmul_f16(side: int, _: str) -> Problem:
    a, b = _normal(2, side, side).astype(f16)
    return _matmul(a, b, f32, 1e-3 * max(side / 896, 1))  # RDNA 3 cuts its terms, so its error grows with the side.


def _has_fnuz(target: str) -> bool:
    return any(shape.a.type == "fp8fnuz" for shape in roc_isa.target(target).matrix_shapes)


def _build_fp8_matmul(tools: Toolchain, target: str) -> Build:
    return tools.triton("matmul", target, "fp32", *["fp8e4b8" if _has_fnuz(target) else "fp8e4nv"] * 2)


@_workload(128, 896, _build_fp8_matmul)
def matmul_fp8(side: int, target: str) -> Problem:
    a, b = _normal(2, side, side).astype(ml_dtypes.float8_e4m3fnuz if _has_fnuz(target) else ml_dtypes.float8_e4m3fn)
    return _matmul(a, b, f32, 1e-3, "matmul_fp8fnuz" if _has_fnuz(target) else None)


@_workload(128, 896, _triton("matmul", "i32", "i8", "i8"))
def matmul_int8(side: int, _: str) -> Problem:
    a, b = _integers(256, 2, side, side, dtype=np.uint8).view(np.int8)
    return _matmul(a, b, np.int32, 0)


@_workload(128, 1536, _triton("attention", "fp32", "fp16", "fp16", "fp16"))
def attention(length: int, _: str) -> Problem:
    inputs = _normal(3, length, 64).astype(f16)
    queries, keys, values = inputs.astype(f32)
    return Problem((length // 64, 1), [*inputs, u32(length)], _softmax(queries @ keys.T * f32(0.125)) @ values, 1e-3)


@_workload(16, 4096, _triton("softmax", "fp32", "fp32"))
def softmax(rows: int, _: str) -> Problem:
    x = _normal(rows, 1000)
    return Problem((rows, 1), [x, u32(rows)], _softmax(x), 1e-6)


@_workload(16, 2048, _triton("layer_norm", "fp16", "fp16", "fp32"))
def layer_norm(rows: int, _: str) -> Problem:
    x, gain = _normal(rows, 2048).astype(f16), np.linspace(0.5, 2, 2048, dtype=f32)
    centred = x - x.mean(axis=1, keepdims=True, dtype=f32)
    expected = centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5) * gain
    return Problem((rows, 1), [x, gain, u32(rows)], expected.astype(f16), 2e-3)


@_workload(1 << 10, 1 << 20, _triton("libm", "fp32", "fp32"))
def libm(n: int, _: str) -> Problem:
    x = np.random.default_rng(0).uniform(0.01, 30, n).astype(f32)
    return Problem((n // 256, 1), [x, u32(n)], np.sin(x) + np.log(x) * np.tanh(x) + x ** f32(0.3), 1e-5)
