"""DPP, permutes and the other moves between lanes."""

import numpy as np
import pytest

from tests.support.alu import TEN, Bench

OLD = 9999
LANES = np.arange(64)
ROWS, NONE = LANES.reshape(4, 16), np.full((4, 16), -1)

# For each control, the lane that each lane reads, or -1.
COMMON = {
    "quad_perm:[3,0,0,2]": LANES.reshape(16, 4)[:, [3, 0, 0, 2]],
    "row_shl:3": np.hstack([ROWS[:, 3:], NONE[:, :3]]),
    "row_shr:5": np.hstack([NONE[:, :5], ROWS[:, :-5]]),
    "row_ror:7": np.roll(ROWS, 7, axis=1),
    "row_mirror": ROWS[:, ::-1],
    "row_half_mirror": LANES.reshape(8, 8)[:, ::-1],
}
CDNA = {
    "wave_shl:1": np.append(LANES[1:], -1),
    "wave_shr:1": np.append(-1, LANES[:-1]),
    "wave_rol:1": np.roll(LANES, -1),
    "wave_ror:1": np.roll(LANES, 1),
    "row_bcast:15": np.repeat([-1, 15, 31, 47], 16),
    "row_bcast:31": np.repeat([-1, 31], 32),
    "row_newbcast:9": np.repeat(ROWS[:, 9], 16),
}
RDNA = {"row_share:9": np.repeat(ROWS[:, 9], 16), "row_xmask:10": LANES ^ 10}
CONTROLS = [
    *(("gfx942", 64, *item) for item in (COMMON | CDNA).items()),
    *((arch, lanes, *item) for arch, lanes in (("gfx1030", 64), ("gfx1250", 32)) for item in (COMMON | RDNA).items()),
]


def numbered(arch, lanes=None):
    """Return a wave with some lanes off, the lane numbers plus 100 in v1, and the mask of the active lanes."""
    bench = Bench(arch, lanes)
    active = np.random.default_rng(3).random(bench.lanes) < 0.7
    bench.v[0], bench.v[1], bench.v[2], bench.wave.exec = OLD, bench.lane + 100, 1000, bench.mask(active)
    return bench, active


@pytest.mark.parametrize(
    ("arch", "lanes", "control", "sources"), CONTROLS, ids=lambda x: x if isinstance(x, str) else ""
)
def test_dpp16(arch, lanes, control, sources):
    sources = sources.ravel()[:lanes]
    enabled = np.outer([1, 1, 0, 1], np.repeat([0, 1, 1, 1], 4)).ravel()[:lanes].astype(bool)
    for options in "", "bound_ctrl:1", *(["fi:1", "bound_ctrl:1 fi:1"] if arch != "gfx942" else []):
        bench, active = numbered(arch, lanes)
        found = (sources >= 0) & (active[sources] | ("fi" in options))
        written = active & enabled & (found | ("bound" in options))
        bench.run(f"v_xor_b32 v0, v1, v2 {control} row_mask:0xb bank_mask:0xe {options}")
        np.testing.assert_array_equal(bench.v[0], np.where(written, np.where(found, sources + 100, 0) ^ 1000, OLD))


@pytest.mark.parametrize("fetches_inactive", [0, 1])
def test_dpp8(fetches_inactive):
    bench, active = numbered("gfx1100", 64)
    sources = LANES.reshape(8, 8)[:, [7, 0, 0, 3, 1, 6, 2, 2]].ravel()
    bench.run(f"v_add3_u32 v0, v1, v2, 1 dpp8:[7,0,0,3,1,6,2,2] fi:{fetches_inactive}")
    fetched = np.where(active[sources] | bool(fetches_inactive), sources + 100, 0)
    np.testing.assert_array_equal(bench.v[0], np.where(active, fetched + 1001, OLD))


@pytest.mark.parametrize("text", ["v_cmp_lt_u32 vcc_lo, v1, v2", "v_cmpx_lt_u32 v1, v2"])
def test_a_dpp_compare_gives_zero_in_masked_and_inactive_lanes(text):
    bench, active = numbered("gfx1100")
    bench.wave.vcc = -1
    bench.run(f"{text} row_shr:1 row_mask:0x1 bank_mask:0xd fi:1")
    takes_part = active & (bench.lane > 0) & (bench.lane < 16) & (bench.lane // 4 != 1)
    assert (bench.wave.exec if "cmpx" in text else bench.wave.vcc) == bench.mask(takes_part)


def test_dpp_moves_both_dwords_and_then_negates():
    bench = Bench("gfx942")
    bench.v[2:4] = np.arange(64.0).view(np.uint32).reshape(64, 2).T + 1
    bench.run("v_cvt_f32_f64 v0, -v[2:3] row_newbcast:3")
    expected = -np.ascontiguousarray(bench.v[2:4].T).view(np.float64)[np.repeat(ROWS[:, 3], 16), 0]
    np.testing.assert_array_equal(bench.v[0].view(np.float32), expected.astype(np.float32))


def test_a_dpp_source_above_v255():
    bench = Bench("gfx1250")
    bench.v[1], bench.v[513] = OLD, bench.lane
    bench.run("s_set_vgpr_msb 0x42", "v_mov_b32 v0, v1 row_xmask:1")
    np.testing.assert_array_equal(bench.v[256], bench.lane ^ 1)


@pytest.mark.parametrize("arch", TEN)
def test_single_lanes_ignore_exec(arch):
    bench, active = numbered(arch)
    off = int(np.flatnonzero(~active)[-1])
    bench.s[5] = off + 128
    bench.run("v_readlane_b32 s0, v1, s5", "v_readfirstlane_b32 s1, v1", "v_writelane_b32 v0, 7, s5")
    bench.wave.exec = 1 << 20
    bench.run("v_readfirstlane_b32 s2, v1")
    bench.wave.exec = 0
    bench.run("v_readfirstlane_b32 s3, v1")
    assert bench.s[:4].tolist() == [off + 100, active.argmax() + 100, 120, 100]
    np.testing.assert_array_equal(bench.v[0], np.where(bench.lane == off, 7, OLD))


@pytest.mark.parametrize("lanes", [32, 64])
def test_mbcnt_counts_the_lanes_below(lanes):
    bench, chosen = numbered("gfx1100", lanes)
    bench.set_pair(0, bench.mask(chosen) | (2**64 - 2**lanes))
    bench.wave.exec = -1
    bench.run("v_mbcnt_lo_u32_b32 v0, s0, 5", "v_mbcnt_hi_u32_b32 v0, s1, v0")
    np.testing.assert_array_equal(bench.v[0], 5 + np.cumsum(chosen) - chosen)


@pytest.mark.parametrize("other_row", [False, True])
@pytest.mark.parametrize(("fetches_inactive", "zero_fills"), [(0, 0), (0, 1), (1, 0)])
def test_permlane16(other_row, fetches_inactive, zero_fills, rng):
    columns = rng.integers(16, size=16)
    sources = ROWS[[1, 0, 3, 2] if other_row else slice(None)][:, columns].ravel()
    for form in "b32 v0, v1, s0, s1", "var_b32 v0, v1, v2":
        bench, active = numbered("gfx1200", 64)
        bench.set_pair(0, int("".join(f"{column:x}" for column in columns[::-1]), 16))
        bench.v[2] = np.tile(columns, 4) + 48
        bench.run(f"v_permlane{'x' * other_row}16_{form} op_sel:[{fetches_inactive},{zero_fills}]")
        found = active[sources] | bool(fetches_inactive)
        expected = np.where(found, sources + 100, 0 if zero_fills else OLD)
        np.testing.assert_array_equal(bench.v[0], np.where(active, expected, OLD))


@pytest.mark.parametrize("lanes", [32, 64])
def test_permlane64(lanes):
    bench, active = numbered("gfx1100", lanes)
    bench.run("v_permlane64_b32 v0, v1")
    np.testing.assert_array_equal(bench.v[0], np.where(active & (lanes == 64), np.roll(bench.v[1], 32), OLD))


@pytest.mark.parametrize(("arch", "size"), [("gfx950", 16), ("gfx950", 32), ("gfx1250", 16)])
def test_row_swaps_transpose_pairs_of_rows(arch, size):
    bench, active = numbered(arch)
    bench.v[0] = bench.lane
    before = bench.v[:2].copy()
    bench.run(f"v_permlane{size}_swap_b32 v0, v1")
    transposed = before.reshape(2, -1, 2, size).swapaxes(0, 2).reshape(2, -1)
    np.testing.assert_array_equal(bench.v[:2], np.where(active, transposed, before))


@pytest.mark.parametrize("size", [2, 8, 32])
@pytest.mark.parametrize("amount", [0, 3, 9, 40])
def test_permutes_within_groups(size, amount):
    groups = np.arange(32).reshape(-1, size)
    down, up, shift = groups.copy(), groups.copy(), min(amount, size)
    down[:, : size - shift], up[:, shift:] = groups[:, shift:], groups[:, : size - shift]
    partners = np.where(groups ^ amount <= groups[:, -1:], groups ^ amount, groups)
    broadcast = np.repeat(groups[:, amount % size], size)
    for name, sources in {"down": down, "up": up, "xor": partners, "bcast": broadcast}.items():
        bench, active = numbered("gfx1250")
        bench.run(f"v_permlane_{name}_b32 v0, v1, {amount}, {size}")
        np.testing.assert_array_equal(bench.v[0], np.where(active, sources.ravel() + 100, OLD), name)
    bench.v[2] = amount
    bench.run(f"v_permlane_idx_gen_b32 v3, v2, {size}")
    np.testing.assert_array_equal(bench.v[3], active * 4 * broadcast)
