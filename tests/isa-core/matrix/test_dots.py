"""Dot products within a lane, against NumPy."""

import numpy as np
import pytest

from tests.support import rdna_sums
from tests.support.matrices import DTYPES, Array, execute, packed, unpacked

ENGINES = pytest.mark.parametrize("engine", ["numpy", "jit"])


def lanes_of(target: str) -> int:
    return 64 if target.startswith("gfx9") else 32


def integers(dwords: Array, width: int, signed: bool) -> Array:
    fields = dwords[:, None].astype(np.int64) >> np.arange(0, 32, width) & (1 << width) - 1
    return fields - signed * (fields >> width - 1 << width)


@pytest.mark.parametrize(
    ("target", "text", "width", "signs"),
    [
        *[("gfx942", f"v_dot{32 // bits}_i32_i{bits} v2, v0, v1, v2", bits, (1, 1, 1)) for bits in (4, 8, 16)],
        *[("gfx1030", f"v_dot{32 // bits}_u32_u{bits} v2, v0, v1, v2", bits, (0, 0, 0)) for bits in (4, 8, 16)],
        *[("gfx908", f"v_dot{32 // bits}c_i32_i{bits}_e32 v2, v0, v1", bits, (1, 1, 1)) for bits in (4, 8, 16)],
        ("gfx1100", "v_dot4_i32_iu8 v2, v0, v1, v2", 8, (0, 0, 1)),
        ("gfx1200", "v_dot4_i32_iu8 v2, v0, v1, v2 neg_lo:[1,0,0]", 8, (1, 0, 1)),
        ("gfx1250", "v_dot8_i32_iu4 v2, v0, v1, v2 neg_lo:[0,1,0]", 4, (0, 1, 1)),
    ],
)
def test_integer_dots_wrap_or_clamp(target: str, text: str, width: int, signs: tuple[bool, bool, bool]) -> None:
    inputs = np.random.default_rng(width).integers(1 << 32, size=(3, lanes_of(target)), dtype="u4")
    inputs[2, :16] = [0x7FFF_FFF0, 0x8000_0005, 0xFFFF_FFF0, 3] * 4
    a, b, c = map(integers, inputs, (width, width, 32), signs)
    exact, limits = (a * b).sum(axis=1) + c[:, 0], np.iinfo("i4" if signs[2] else "u4")
    np.testing.assert_array_equal(execute(target, text, {0: inputs})[2], exact % 2**32)
    if "_e32" not in text:
        clamped = exact.clip(limits.min, limits.max)
        assert (clamped != exact).any()
        np.testing.assert_array_equal(execute(target, f"{text} clamp", {0: inputs}, engine="jit")[2], clamped % 2**32)


@ENGINES
@pytest.mark.parametrize(
    ("target", "text", "types", "signs"),
    [
        ("gfx90a", "v_dot2_f32_f16 v2, v0, v1, v2", "f16 f16 f32", (1, 1, 1)),
        ("gfx1030", "v_dot2_f32_f16 v2, v0, v1, v2 neg_lo:[1,0,1]", "f16 f16 f32", (-1, 1, -1)),
        ("gfx942", "v_dot2c_f32_f16 v2, v0, v1", "f16 f16 f32", (1, 1, 1)),
        ("gfx950", "v_dot2c_f32_bf16 v2, v0, v1", "bf16 bf16 f32", (1, 1, 1)),
        ("gfx1100", "v_dot2acc_f32_f16 v2, v0, v1", "f16 f16 f32", (1, 1, 1)),
        ("gfx1100", "v_dual_dot2acc_f32_bf16 v2, v0, v1 :: v_dual_mov_b32 v5, v7", "bf16 bf16 f32", (1, 1, 1)),
        ("gfx1200", "v_dot2_f32_bf16 v2, v0, v1, v2 neg_hi:[0,1,0]", "bf16 bf16 f32", (1, -1, 1)),
        ("gfx1100", "v_dot2_f16_f16 v2.l, -v0, v1, v2.l", "f16 f16 f16", (-1, -1, 1)),
        ("gfx1200", "v_dot2_bf16_bf16 v2.l, v0, v1, -v2.l", "bf16 bf16 bf16", (1, 1, -1)),
        ("gfx1170", "v_dot4_f32_bf8_bf8 v2, v0, v1, v2", "bf8 bf8 f32", (1, 1, 1, 1, 1)),
        ("gfx1200", "v_dot4_f32_fp8_bf8 v2, v0, v1, v2", "fp8 bf8 f32", (1, 1, 1, 1, 1)),
        ("gfx1200", "v_dot4_f32_bf8_fp8 v2, v0, v1, v2 neg_lo:[0,0,1]", "bf8 fp8 f32", (1, 1, 1, 1, -1)),
    ],
)
def test_float_dots(target: str, text: str, types: str, signs: tuple[int, ...], engine: str) -> None:
    random, dtypes = np.random.default_rng(0), [DTYPES[type] for type in types.split()]
    counts = len(signs) - 1, len(signs) - 1, 1
    a, b, c = (random.integers(-7, 8, (lanes_of(target), count)) / 4 for count in counts)
    inputs = {
        index: packed(values.astype(dtype), 8 * np.dtype(dtype).itemsize)
        for index, (values, dtype) in enumerate(zip((a, b, c), dtypes, strict=True))
    }
    result = unpacked(execute(target, text, inputs, engine=engine)[2], 8 * np.dtype(dtypes[2]).itemsize, dtypes[2])
    expected = np.hstack([a * b, c]) @ signs
    if target == "gfx1100":  # Its sums are inexact even for small integers.
        lanes = zip((a * signs[:2]).tolist(), b.tolist(), (c[:, 0] * signs[2]).tolist(), strict=True)
        expected = [rdna_sums.step(target, types.split(), *terms) for terms in lanes]
    np.testing.assert_array_equal(result[:, 0].astype(float), expected)


@pytest.mark.parametrize("target", ["gfx90a", "gfx1030", "gfx1200"])
def test_neg_hi_takes_the_accumulator_s_absolute_value(target: str) -> None:
    c = np.arange(lanes_of(target), dtype="f4") - 9
    text = "v_dot2_f32_f16 v3, v0, v1, v2 neg_hi:[0,0,1]\nv_dot2_f32_f16 v4, v0, v1, v2 neg_lo:[0,0,1] neg_hi:[0,0,1]"
    np.testing.assert_array_equal(execute(target, text, {2: c})[3:5].view("f4"), [abs(c), -abs(c)])
