"""VINTERP against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

import roc_vm
from tests.support import waves
from tests.support.alu import Bench, rounded


@pytest.mark.parametrize("engine", ["jit", "numpy"])
@pytest.mark.parametrize(("arch", "lanes"), [("gfx1100", 32), ("gfx1201", 64)])
def test_both_passes_read_their_group_of_four_even_where_it_is_inactive(arch, lanes, engine, rng):
    singles, weights = rng.normal(size=(2, lanes)).astype(np.float32)
    halves = rng.normal(size=(lanes, 2)).astype(np.float16)
    active, first = rng.random(lanes) < 0.6, np.arange(lanes) & ~3
    body = """
        v_interp_p10_f32 v4, -v0, v1, v0
        v_interp_p2_f32 v5, v0, v1, v1 clamp
        v_interp_p10_f16_f32 v6, v2.h, v1, v2.l
        v_interp_p10_rtz_f16_f32 v7, v2.h, v1, v2.l
        v_interp_p2_f16_f32 v8.h, v2.l, v1, v0
        v_interp_p2_rtz_f16_f32 v8.l, v2.l, v1, v0"""
    state = waves.run(arch, body, engine, v={0: singles, 1: weights, 2: halves}, active=active, lanes=lanes)

    def expected(factors, addends, dtype=np.float32, direction=0):
        terms = zip(factors.tolist(), weights.tolist(), addends.tolist(), strict=True)
        return [rounded(Fraction(a) * Fraction(b) + Fraction(c), dtype, direction) for a, b, c in terms] * active

    low, high = halves.T
    np.testing.assert_array_equal(
        [*np.ascontiguousarray(state.v[4:8]).view(np.float32), *state.bytes_of(8).view(np.float16).T],
        [
            expected(-singles[first + 1], singles[first]),
            expected(singles[first + 2], weights).clip(0, 1),
            expected(high[first + 1], low[first]),
            expected(high[first + 1], low[first], direction=3),
            expected(low[first + 2], singles, np.float16, direction=3),
            expected(low[first + 2], singles, np.float16),
        ],
    )


def test_the_older_interpolation_needs_a_rasterizer():
    with pytest.raises(roc_vm.KernelFault, match="v_interp_p2_f32_e32 is a graphics"):
        Bench("gfx1030").run("v_interp_p2_f32 v0, v1, attr0.x")
