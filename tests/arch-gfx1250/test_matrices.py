"""gfx1250's scaled products and conversions, against NumPy."""

import numpy as np
import pytest

from roc_isa.amdgpu.matrix import TYPE_BITS
from tests.support.matrices import (
    DTYPES,
    execute,
    packed,
    positions,
    registers_text,
    unpacked,
)
from tests.support.products import EXTRA, case


def test_integers_wrap_unless_clamped() -> None:
    one = case("gfx1250", "v_wmma_i32_16x16x64_iu8")
    one.a[0, 0], one.b[0, :, 0] = 255, 255
    one.c = one.c + (2**31 - 1_000_000)
    one.check((one.product() + 2**31) % 2**32 - 2**31)
    one.check(one.product().clip(max=2**31 - 1), one.text("clamp"))


def test_an_inline_zero_is_the_neutral_scale_on_gfx1250() -> None:
    one = case("gfx1250", "v_wmma_scale_f32_16x16x128_f8f6f4", types=("fp8", "fp4"))
    one.check(one.a @ one.b + one.c, one.text(scales="0, 0"))
    one.check(4 * one.a @ one.b + one.c, "s_mov_b32 s4, 0x3381\n" + one.text(scales="s4, 0"))


def test_scales_in_the_upper_lanes_and_in_e4m3() -> None:
    one = case("gfx1250", "v_wmma_scale16_f32_16x16x128_f8f6f4", types=("fp4", "fp4"))
    one.a_scale = one.a_scale * 1.5
    inputs = one.inputs()
    assert one.shape.a_scale
    inputs[EXTRA] = packed(one.a_scale[positions(one.shape.a_scale, "block", "m", "k")].astype(DTYPES["fp8"]), 8)
    inputs[EXTRA][:, :16] = inputs[EXTRA + 2][:, 16:] = 0
    one.check(text=one.text("matrix_a_scale:MATRIX_SCALE_ROW1 matrix_a_scale_fmt:MATRIX_SCALE_FMT_E4M3"), inputs=inputs)


@pytest.mark.parametrize(
    ("small", "choice", "first_lane", "bytes"),
    [
        ("fp4", 0, 0, (0, 1)),
        ("fp4", 3, 16, (2, 3)),
        ("fp4", 6, 0, (1, 3)),
        ("fp8", 5, 16, (1, 1)),
        ("fp8", 8, 0, (0, 1)),
    ],
)
def test_scales_come_from_half_of_the_wave(small: str, choice: int, first_lane: int, bytes: tuple[int, int]) -> None:
    exponents = np.random.default_rng(0).integers(100, 150, (32, 4), dtype="u1")
    ones = packed(np.ones((32, 8), DTYPES[small]), TYPE_BITS[small])
    text = f"v_cvt_scale_pk8_f32_{small} v[8:15], {registers_text(0, len(ones))}, v4 scale_sel:{choice}"
    results = execute("gfx1250", text, {0: ones, 4: packed(exponents, 8)})[8].view("f4")
    chosen = exponents[first_lane : first_lane + 16, bytes].T.ravel()
    np.testing.assert_array_equal(results, 2.0 ** (chosen - 127.0))


@pytest.mark.parametrize("engine", ["numpy", "jit"])
@pytest.mark.parametrize(
    ("width", "operands"), [(4, "v[8:9], v1, v0"), (6, "v[8:10], v2, v[0:1]"), (8, "v[8:11], v[2:3], v[0:1]")]
)
def test_nibbles_are_looked_up(width: int, operands: str, engine: str) -> None:
    random = np.random.default_rng(width)
    table, indices = (random.integers(limit, size=(32, 16), dtype="u1") for limit in (1 << width, 16))
    inputs = {0: packed(table, width), 4: packed(indices, 4)}
    after = execute("gfx1250", f"v_perm_pk16_b{width}_u4 {operands}, v[4:5]", inputs, engine=engine)
    np.testing.assert_array_equal(
        unpacked(after[8 : 8 + width // 2], width, "u1"), np.take_along_axis(table, indices, 1)
    )
