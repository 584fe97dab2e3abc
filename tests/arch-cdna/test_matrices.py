"""What is particular to CDNA's matrix and dot instructions, against NumPy and the manuals."""

import itertools

import numpy as np
import pytest

import roc_isa
from tests.support.matrices import (
    execute,
    shapes_of,
)
from tests.support.products import EXTRA, case


@pytest.mark.parametrize(
    ("blgp", "sources"), [*enumerate(["0123", "0101", "2323", "1230", "0000", "1111", "2222", "3333"])]
)
def test_lane_groups_of_b_are_permuted(blgp: int, sources: str) -> None:
    one = case("gfx90a", "v_mfma_f32_16x16x1f32")
    one.check(one.a @ one.b[list(map(int, sources))] + one.c, one.text(f"blgp:{blgp}"))


@pytest.mark.parametrize(("target", "flushes"), [("gfx908", False), ("gfx90a", True), ("gfx942", False)])
def test_subnormal_halves_are_flushed_on_cdna2_only(target: str, flushes: bool) -> None:
    one = case(target, "v_mfma_f32_16x16x16f16")
    one.a, one.c = one.a * 2.0**-20, one.c * 0
    one.check(one.c if flushes else one.product(), mode=0)


def test_op_sel_picks_the_byte_of_a_scale() -> None:
    one = case("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", types=("fp8", "fp4"))
    inputs = one.inputs()
    inputs[EXTRA] &= 0x0000_FF00
    inputs[EXTRA + 2] &= 0x00FF_0000
    one.check(text=one.text("op_sel:[1,0,0] op_sel_hi:[0,1,0]"), inputs=inputs)


def test_scales_may_cancel_beyond_the_range_of_f32_or_be_nan() -> None:
    one = case("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", types=("fp4", "fp4"))
    one.a_scale, one.b_scale = one.a_scale * 2.0**126, one.b_scale * 2.0**-126
    one.a_scale[0, 2, :32] = np.nan
    one.check()


def test_a_constant_scale_on_cdna4_is_a_float() -> None:
    one = case("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", types=("fp4", "fp4"))
    words = np.frombuffer(roc_isa.assemble(one.text(), "gfx950"), "u4").copy()
    words[1] = words[1] >> 18 << 18 | 240 << 9 | 246  # 0.5 and 4.0, which LLVM's syntax doesn't allow here.
    one.check(2 * one.a @ one.b + one.c, f".long {', '.join(map(str, words))}")


@pytest.mark.parametrize("target", ["gfx908", "gfx90a", "gfx942"])
def test_cdna_lanes_hold_runs_of_columns(target: str) -> None:
    for shape in shapes_of(target):
        run = shape.k * shape.n * shape.blocks // 64
        for block, k, n in itertools.product({0, shape.blocks - 1}, range(shape.k), (1, shape.n - 2)):
            lane = n + shape.n * (block + shape.blocks * (k // run))
            assert shape.b.place({"block": block, "k": k, "n": n}) == (lane, k % run), shape.opcode


@pytest.mark.parametrize("mode", [0, 0xF0])
@pytest.mark.parametrize("text", ["v_dot2_f32_f16 v2, v0, v1, v2", "v_dot2c_f32_f16 v2, v0, v1"])
@pytest.mark.parametrize(("target", "expected"), [("gfx90a", 0), ("gfx950", 0xAC80_0000)])
def test_only_cdna2_flushes_a_subnormal_half(target: str, expected: int, text: str, mode: int) -> None:
    inputs = np.array([[0x8001], [0x0400]], "u4").repeat(64, axis=1)
    assert execute(target, text, {0: inputs}, mode)[2, 0] == expected
