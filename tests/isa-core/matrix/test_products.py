"""Every matrix instruction against NumPy's product, and each modifier against what it is to do to the operands."""

from __future__ import annotations

import numpy as np
import pytest

import roc_vm
from roc_isa.amdgpu.matrix import MatrixShape
from tests.support.matrices import (
    KEEP_SUBNORMALS,
    SATURATE,
    execute,
    positions,
    shapes_of,
    unpacked,
)
from tests.support.products import EXTRA, C, Case, D, case, name

TARGETS = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1170", "gfx1200", "gfx1250")


def every_shape() -> list[tuple[str, MatrixShape]]:
    """Of the 25 pairs of formats that an opcode may take, five: each format once on each side."""
    return [
        (target, shape)
        for target in TARGETS
        for shape in shapes_of(target)
        if not shape.modifiers or (shape.modifiers[1][1] - shape.modifiers[0][1]) % 5 == 2
    ]


@pytest.mark.parametrize(("target", "shape"), every_shape(), ids=name)
def test_every_shape(target: str, shape: MatrixShape) -> None:
    Case(target, shape).check()


@pytest.mark.parametrize(("target", "shape"), every_shape()[::13], ids=name)
def test_a_sample_of_shapes_on_the_jit(target: str, shape: MatrixShape) -> None:
    Case(target, shape).check(engine="jit")


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_the_engines_round_alike(target: str) -> None:
    one = case(target, "v_mfma_f32_32x32x8f16" if target == "gfx942" else "v_wmma_f32_16x16x16_f16")
    inputs = {first: one.random.integers(1 << 32, size=rows.shape, dtype="u4") for first, rows in one.inputs().items()}
    np.testing.assert_array_equal(*(execute(target, one.text(), inputs, engine=engine) for engine in ("numpy", "jit")))


@pytest.mark.parametrize(
    ("target", "opcode"),
    [
        ("gfx942", "v_mfma_f32_16x16x16f16"),
        ("gfx942", "v_mfma_f64_16x16x4f64"),
        ("gfx942", "v_mfma_f64_4x4x4f64"),
        ("gfx1100", "v_wmma_f16_16x16x16_f16"),
        ("gfx1200", "v_wmma_f16_16x16x16_f16"),
        ("gfx1200", "v_wmma_bf16_16x16x16_bf16"),
        ("gfx1250", "v_wmma_bf16_16x16x32_bf16"),
        ("gfx1250", "v_wmma_bf16f32_16x16x32_bf16"),
    ],
)
def test_a_constant_is_every_element_of_c(target: str, opcode: str) -> None:
    one = case(target, opcode)
    one.c[:] = 2
    one.check(text=one.text(c="2.0"), inputs={**one.inputs(), C: np.zeros(one.shape.wave_size, "u4")})


def test_exec_is_ignored() -> None:
    one = case("gfx942", "v_mfma_f32_16x16x16f16")
    one.check(text="s_mov_b64 exec, 5\n" + one.text())


@pytest.mark.parametrize(
    ("opcode", "cbsz", "abid"),
    [("v_mfma_f32_32x32x1f32", 1, 1), ("v_mfma_f32_16x16x4f16", 1, 0), ("v_mfma_i32_4x4x4i8", 3, 5)],
)
def test_blocks_of_a_are_broadcast(opcode: str, cbsz: int, abid: int) -> None:
    one = case("gfx942", opcode)
    sources = (np.arange(one.shape.blocks) >> cbsz << cbsz) + abid
    one.check(one.a[sources] @ one.b + one.c, one.text(f"cbsz:{cbsz} abid:{abid}"))


def test_a_broadcast_beyond_the_blocks_is_a_fault() -> None:
    one = case("gfx942", "v_mfma_f32_32x32x1f32")
    with pytest.raises(roc_vm.KernelFault, match="cbsz:2"):
        one.check(text=one.text("cbsz:2"))


@pytest.mark.parametrize("signs", [(1, 0, 0), (0, 1, 1), (1, 1, 0)])
def test_blgp_negates_doubles(signs: tuple[int, int, int]) -> None:
    one = case("gfx942", "v_mfma_f64_16x16x4f64")
    a, b, c = (matrix * (-1) ** sign for matrix, sign in zip((one.a, one.b, one.c), signs, strict=True))
    one.check(a @ b + c, one.text(f"neg:{list(signs)}"))


@pytest.mark.parametrize("mode", [0, KEEP_SUBNORMALS])
def test_subnormal_singles_follow_the_mode(mode: int) -> None:
    one = case("gfx942", "v_mfma_f32_16x16x4f32")
    one.a, one.c = one.a * 2.0**-140, one.c * 2.0**-140
    one.check(one.product() if mode else one.c, mode=mode)


def test_xf32_keeps_ten_bits() -> None:
    one = case("gfx942", "v_mfma_f32_16x16x8_xf32")
    expected = one.product()
    one.a = one.a * (1 + 2.0**-12)
    one.check(expected)


@pytest.mark.parametrize(
    ("target", "opcode", "large", "largest"),
    [
        ("gfx1200", "v_wmma_f16_16x16x16_f16", 2.0**10, 65504),
        ("gfx942", "v_mfma_f32_16x16x16bf16_1k", 2.0**100, float(np.finfo("f4").max)),
    ],
)
def test_the_overflow_mode_saturates_but_keeps_true_infinities(
    target: str, opcode: str, large: float, largest: float
) -> None:
    one = case(target, opcode)
    one.a, one.b, one.c = abs(one.a) * large, abs(one.b) * large, one.c * 0
    one.c[0, 3, 5] = np.inf
    exact = one.a @ one.b + one.c
    one.check(np.where(exact > largest, np.inf, exact))
    one.check(np.where(np.isinf(exact), exact, exact.clip(max=largest)), mode=KEEP_SUBNORMALS | SATURATE)


@pytest.mark.parametrize("opcode", ["v_wmma_i32_16x16x16_iu8", "v_wmma_i32_16x16x16_iu4"])
@pytest.mark.parametrize("signs", [(1, 0), (0, 1), (1, 1)])
def test_neg_makes_integers_signed(opcode: str, signs: tuple[int, int]) -> None:
    one = case("gfx1100", opcode)
    top = 1 << one.shape.a.bits
    a, b = (matrix - sign * top * (matrix >= top // 2) for matrix, sign in zip((one.a, one.b), signs, strict=True))
    one.check(a @ b + one.c, one.text(f"neg_lo:{[*signs, 0]}"))


def test_op_sel_picks_a_half_and_keeps_the_other() -> None:
    one = case("gfx1100", "v_wmma_f16_16x16x16_f16")
    inputs = one.inputs()
    inputs[C], inputs[D] = inputs[C] & 0xFFFF_0000, np.full_like(inputs[C], 0x1234_5678)
    halves = unpacked(execute("gfx1100", one.text("op_sel:[0,0,1]"), inputs)[D : D + 8], 16, np.float16)
    np.testing.assert_array_equal(halves[:, 1::2], one.product()[positions(one.shape.d, "block", "m", "n")][:, 1::2])
    assert (halves[:, ::2].view("u2") == 0x5678).all()


@pytest.mark.parametrize(
    ("target", "opcode", "lanes", "modifiers", "mask"),
    [
        ("gfx942", "v_smfmac_f32_16x16x32_f16", 64, "abid:2", 0x00FF_0000),
        ("gfx942", "v_smfmac_f32_16x16x32_f16", 64, "cbsz:1 abid:2", 0x0000_00FF),
        ("gfx942", "v_smfmac_i32_32x32x32_i8", 64, "abid:1", 0xFFFF_0000),
        ("gfx950", "v_smfmac_f32_16x16x64_bf16", 64, "abid:1", 0xFFFF_0000),
        ("gfx1200", "v_swmmac_f32_16x16x32_f16", 32, "index_key:1", 0xFFFF_0000),
        ("gfx1200", "v_swmmac_f32_16x16x32_fp8_bf8", 64, "index_key:3", 0xFF00_0000),
    ],
)
def test_a_set_of_indices_is_chosen(target: str, opcode: str, lanes: int, modifiers: str, mask: int) -> None:
    one = case(target, opcode, lanes)
    inputs = one.inputs()
    inputs[EXTRA] &= mask
    one.check(text=one.text(modifiers), inputs=inputs)


def test_rows_of_b_that_are_not_selected_may_hold_anything() -> None:
    one = case("gfx942", "v_smfmac_f32_32x32x16_f16")
    one.b = np.where(one.random.random(one.b.shape) < 0.1, one.random.choice([np.inf, -np.inf, np.nan], 32), one.b)
    one.a[0, 3, 2] = np.inf
    expected = one.product()
    assert all(test(expected).any() for test in (np.isfinite, np.isnan, np.isposinf, np.isneginf))
    one.check(expected)
