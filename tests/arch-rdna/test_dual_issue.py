"""VOPD: two instructions that read together and then write together."""

import numpy as np
import pytest

import roc_isa
from tests.support.alu import Bench

pytestmark = pytest.mark.parametrize("arch", ["gfx1100", "gfx1150", "gfx1200"])

SELECT_PAIR = "v_dual_cndmask_b32 v7, v7, v9 :: v_dual_cndmask_b32 v6, v6, v8"

# (a + b) % MODULUS for 64-bit values in v[6:7] and v[8:9], as a compiler wrote it.
MODULUS = 0xFF65_CF7B
MODULAR_SUM = [
    f"s_mov_b64 s[0:1], {MODULUS - 1:#x}",
    "v_add_co_u32 v6, vcc_lo, v8, v6",
    "v_add_co_ci_u32 v7, vcc_lo, v9, v7, vcc_lo",
    "v_cmp_lt_u64 s0, s[0:1], v[6:7]",
    f"v_add_co_u32 v8, s1, {2**32 - MODULUS:#x}, v6",
    "v_add_co_ci_u32 v9, null, -1, v7, s1",
    "v_add_co_u32 v0, s1, s2, v0",
    "s_or_b32 vcc_lo, vcc_lo, s0",
    "v_add_co_ci_u32 v1, null, s3, v1, s1",
    SELECT_PAIR,
]
A = np.array([0, 1, 2, MODULUS - 1, MODULUS - 2, 1071215583, 2142431166, 3213646750, MODULUS - 4])
B = np.array([0, 1, 2, MODULUS - 1, MODULUS - 2, 1071215588, 2142431165, 3213646748, 4])


def test_fma_rounds_once_beside_a_legacy_multiply(arch):
    bench = Bench(arch)
    values = bench.v.view(np.float32)
    values[0], values[1], values[2], values[3] = 1 + 2**-23, 1 - 2**-24, np.nan, [0.0, -0.0] * 16
    bench.v[4:6] = 0xDEAD_BEEF
    bench.run("v_dual_fmaak_f32 v4, v0, v1, 0xbf800000 :: v_dual_mul_dx9_zero_f32 v5, v2, v3")
    assert (values[4] == 2**-24 - 2**-47).all()
    assert (bench.v[5] == 0).all()


def test_both_selects_read_vcc(arch):
    bench = Bench(arch)
    bench.v[6:10], bench.wave.vcc = np.arange(128).reshape(4, 32), 0xAAAA_AAAA
    expected = np.where(bench.lane % 2, bench.v[8:10], bench.v[6:8])
    bench.run(SELECT_PAIR)
    np.testing.assert_array_equal(bench.v[6:8], expected)


def test_each_half_reads_what_the_other_overwrites(arch):
    bench = Bench(arch)
    bench.v[:2] = [[5], [6]]
    bench.run("v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v1, v0")
    assert bench.v[:2, 0].tolist() == [6, 5]


@pytest.mark.parametrize("from_memory", [False, True])
def test_selects_follow_a_mask_that_the_scalar_unit_merged(arch, from_memory):
    bench = Bench(arch)
    bench.wave.exec, bench.s[:2] = 0x1FF, (0xAAAA_AAAA, 0xBBBB_BBBB)
    bench.v[6, :9], bench.v[8, :9] = A, B
    bench.unit.memory.write(0, roc_isa.assemble("\n".join(MODULAR_SUM), arch))
    states = []
    for line in MODULAR_SUM:
        bench.unit.step() if from_memory else bench.run(line)
        states.append((bench.wave.pc, bench.pair(0), bench.wave.vcc))
    addresses, first_pair, vcc = zip(*states, strict=True)
    wrapped = bench.mask(A + B >= MODULUS)
    assert addresses == (8, 16, 20, 28, 40, 48, 56, 60, 68, 76)
    assert (first_pair[0], vcc[2], first_pair[3] % 2**32) == (MODULUS - 1, 0, wrapped)
    assert vcc[7:] == (wrapped,) * 3
    np.testing.assert_array_equal(bench.v[6:8, :9], [(A + B) % MODULUS, [0] * 9])
