"""What is particular to RDNA's matrix and dot instructions, against NumPy."""

import numpy as np
import pytest

from tests.support.matrices import (
    DTYPES,
    execute,
    packed,
)
from tests.support.products import A, case


def test_neg_applies_to_even_and_odd_columns_and_to_c() -> None:
    one = case("gfx1200", "v_wmma_f32_16x16x16_bf16")
    even = np.where(np.arange(16) % 2, 1, -1)
    one.check((one.a * even) @ (one.b * -even[:, None]) - abs(one.c), one.text("neg_lo:[1,0,1] neg_hi:[0,1,1]"))


def test_each_half_of_an_rdna3_wave_uses_its_own_copy() -> None:
    one = case("gfx1100", "v_wmma_f32_16x16x16_f16")
    inputs = one.inputs()
    inputs[A][:, 16:] ^= 0x8000_8000
    one.a = np.where(np.arange(16)[:, None] % 2, -one.a, one.a)
    one.check(inputs=inputs)


@pytest.mark.parametrize(
    ("text", "type", "expected"),
    [
        ("v_dot2acc_f32_f16 v2, 2.0, v0", "f16", 8),
        ("v_dot2_f32_f16 v2, 2.0, v0, 0", "f16", 2),
        ("v_dot2_f32_f16 v2, 2.0, v0, 0 op_sel_hi:[0,1,1]", "f16", 8),
        ("v_dot2_f32_bf16 v2, 2.0, v0, 0", "bf16", 8),
    ],
)
def test_inline_constants_on_rdna3(text: str, type: str, expected: float) -> None:
    pairs = packed(np.tile(np.array([1, 3], DTYPES[type]), (32, 1)), 16)
    assert execute("gfx1100", text, {0: pairs})[2].view("f4")[0] == expected
