"""A read of LDS that races or overruns, or a lane's branch on an unset value, is a finding only if it has an effect."""

import io
import random
from collections import Counter

import numpy as np
import pytest

import roc_vm
from tests.support import waves
from tests.support.checking import assembled, found, kinds
from tests.support.hip import build_hip
from tests.support.opencl import kernel

pytestmark = pytest.mark.usefixtures("tier")
on_both_wave_sizes = pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])

HIDE = '#define HIDE(x) __asm volatile("" : "+v"(x))\n'
"""The compiler must compute a hidden value where it stands, so a branch around it stays one."""
AHEAD = f"""{HIDE} kernel void k(global TYPE *out, global const int *from, global const int *keep) {{
    local volatile TYPE tile[128];
    tile[ITEM] = 1; SYNC;
    tile[ITEM] = ITEM + 2;
    int x = tile[from[INDEX]]; HIDE(x);
    if (keep[INDEX]) out[INDEX] = x; }}"""
UNSET = "local volatile int never[128]; int x = never[ITEM]; if (ITEM < n) x = in[ITEM];"


@on_both_wave_sizes
@pytest.mark.parametrize(("name", "dtype"), [("uchar", np.uint8), ("int", np.int32)])
def test_a_read_of_lds_is_reported_just_if_a_lane_keeps_what_is_not_its_waves(arch, name, dtype, rng):
    launcher, outcomes = kernel(AHEAD, arch, f"-DTYPE={name}"), []
    lanes, items = launcher.info.wave_size, np.tile(np.arange(128), 3)
    for trial in range(60):
        source, strays = items ^ rng.integers(lanes), rng.integers(384, size=3)
        source[strays] = rng.integers(128 + 8 * (trial % 2), size=3)
        keep = (rng.random(384) < 0.3).astype(np.int32)
        is_foreign = source // lanes != items // lanes
        out = np.zeros(384, dtype)
        findings = kinds(launcher, 3, 128, out, source.astype(np.int32), keep, shuffle=[None, trial][trial % 3 == 0])
        outcomes.append(bool(keep[is_foreign].any()))
        assert bool(findings) == outcomes[-1]
        assert findings <= {"race", "out of bounds", "uninitialised value"}
        np.testing.assert_array_equal(out[~is_foreign], (keep * (source + 2))[~is_foreign])
    assert 10 < sum(outcomes) < 50


@on_both_wave_sizes
@pytest.mark.parametrize(("guard", "expected"), [("next < end", set()), ("1", {"race", "out of bounds"})])
def test_a_merge_may_read_one_key_ahead(arch, guard, expected, rng):
    source = f"""kernel void k(global int *data) {{
        local int keys[512];
        for (int i = 0; i < 4; i++) keys[4 * ITEM + i] = 0;
        SYNC;
        for (int i = 0; i < 4; i++) keys[4 * ITEM + i] = data[4 * ITEM + i];
        __asm volatile("" ::: "memory");
        int first = 4 * ITEM, middle = first + 2, next = middle, end = first + 4, a = keys[first], b = keys[next];
        for (int i = 0; i < 4; i++) {{
            bool takes_b = {guard} && (first >= middle || b < a);
            data[4 * ITEM + i] = takes_b ? b : a;
            int ahead = keys[takes_b ? ++next : ++first];
            if (takes_b) b = ahead; else a = ahead;
        }} }}"""
    data = np.sort(rng.integers(1, 1000, (128, 2, 2), np.int32))
    data[:, 0, 1] = 1000  # So the second list runs out first.
    merged = np.sort(data.reshape(128, 4))
    assert kinds(kernel(source, arch), 1, 128, data) - {"uninitialised value"} == expected
    assert expected or (data.reshape(128, 4) == merged).all()


@on_both_wave_sizes
@pytest.mark.parametrize(
    "body",
    [
        "int r = 3; if (x > 5) { r = in[ITEM ^ 1]; HIDE(r); } HIDE(r); if (HAS_ITEM) out[ITEM] = r",
        "int r = 3; if (x == 5) { r = 4; HIDE(r); r += in[0]; } HIDE(r); if (HAS_ITEM) out[ITEM] = r",
        "int r; if (x & 4) { r = in[0]; HIDE(r); } else { r = in[ITEM] * 7; HIDE(r); r++; } HIDE(r);"
        "out[128 + ITEM] = 1; if (HAS_ITEM) out[ITEM] = r",
        "int r = 1; for (int i = x & 7; i > 0; i--) { r = r * r + 3; HIDE(r); } HIDE(r);"
        "out[128 + ITEM] = 1; if (HAS_ITEM) out[ITEM] = r",
        "int r = 1, s = 1, t = 1, i = x & 7; do { r = s; s = t; t++; HIDE(r); } while (i--); HIDE(r);"
        "if (HAS_ITEM) out[ITEM] = r",
        "if (x > 5) { HIDE(x); if (HAS_ITEM) out[ITEM] = 1; }",
        "if (x > 5) { if (HAS_ITEM) out[ITEM] = 1; else { x *= in[0]; HIDE(x); } } HIDE(x); if (!n) out[128] = 1",
        "if (x > 5) { if (HAS_ITEM) { out[ITEM] = 1; HIDE(x); } else never[ITEM] = 1; } if (!n) out[128] = 1",
        "int r = 0; if (x > 5) for (int i = 0; i <= ITEM % 5; i++) r += in[i ^ ITEM]; HIDE(r);"
        "if (HAS_ITEM) out[ITEM] = r",
        "int at = 0; for (int step = 64; step; step /= 2) { at += in[at + step] <= x ? step : 0; HIDE(at); }"
        "if (HAS_ITEM) out[ITEM] = at",
        "volatile int own[2] = {4, 5}; int r = own[x > 5]; if (HAS_ITEM) out[ITEM] = r",
        "if (x > 5 && in[ITEM] < m) out[ITEM] = 1",
        "if (x > 5) { HIDE(x); if (HAS_ITEM) __sync_fetch_and_add(out, 1); }",
        "local volatile int tile[128]; tile[ITEM] = 0; if (x > 5) tile[ITEM] = 1; SYNC;"
        "int r = tile[ITEM ^ 1]; if (HAS_ITEM) out[ITEM] = r",
        "local volatile int tile[128]; tile[ITEM] = ITEM; SYNC; int r = tile[x & 127]; if (HAS_ITEM) out[ITEM] = r",
    ],
)
def test_a_lane_with_no_item_may_follow_an_unset_value_if_nothing_comes_of_it(arch, body):
    source = f"{HIDE} kernel void k(global int *out, global const int *in, int n, int m) {{ {UNSET} {body}; }}"
    launcher, items = kernel(source, arch, "-DHAS_ITEM=ITEM < m"), np.arange(128, dtype=np.int32)
    for count in 0, 10, 64, 70:
        assert not found(launcher, 1, 128, np.zeros(256, np.int32), items, count, count)
        assert kinds(launcher, 1, 128, np.zeros(256, np.int32), items, count, count + 1) == {"uninitialised value"}


@on_both_wave_sizes
@pytest.mark.parametrize("load", ["r = in[x]", "if (x < 100) { r = in[x]; HIDE(r); }"])
def test_a_load_that_might_fault_is_reported_though_its_result_is_dropped(arch, load):
    source = f"""{HIDE} kernel void k(global int *out, global const int *in, int n) {{ {UNSET}
        int r = 0; {load}; HIDE(r); if (ITEM < n) out[ITEM] = r; }}"""
    findings = found(kernel(source, arch), 1, 128, *np.zeros((2, 128), np.int32), 70)
    assert any("is used as an address" in str(each) for each in findings)


@on_both_wave_sizes
@pytest.mark.parametrize(("candidates", "is_wrong"), [("ITEM < n", False), ("1", True)])
def test_lanes_with_no_item_may_lose_an_election(arch, candidates, is_wrong, rng):
    source = f"""
        #define VOTE(condition) __builtin_amdgcn_uicmp(condition, 0, 33)
        kernel void k(global int *bins, global const int *in, int n, int bits) {{ {UNSET}
            if (x >= 0 && x < 1 << bits) {{
                ulong peers = VOTE({candidates});
                for (int bit = 0; bit < bits; bit++) peers &= VOTE(x >> bit & 1) ^ (x >> bit & 1) - 1L;
                if (peers && !__builtin_amdgcn_mbcnt_hi(peers >> 32, __builtin_amdgcn_mbcnt_lo(peers, 0)))
                    __sync_fetch_and_add(&bins[x], __builtin_popcountl(peers));
            }} }}"""
    items, bins = rng.integers(-2, 20, 128, np.int32), np.zeros(16, np.int32)
    assert kinds(kernel(source, arch), 1, 128, bins, items, 40, 4) == ({"uninitialised value"} if is_wrong else set())
    assert is_wrong or list(bins) == [np.count_nonzero(items[:40] == each) for each in range(16)]


@on_both_wave_sizes
@pytest.mark.parametrize("order", ["ITEM == 0", "ITEM == 127"])
@pytest.mark.parametrize(
    "use",
    [
        "if (x == 12345) out[ITEM] = 1",
        "if (x == 12345) __sync_fetch_and_add(out, 1)",
        "if (__builtin_amdgcn_readfirstlane(x) == 12345) out[ITEM] = 1",
        "int r = 0; if (x == 12345) { r = 1; HIDE(r); } out[ITEM] = r",
        "int y = out[x & 1]; HIDE(y)",
        "out[ITEM] = __builtin_amdgcn_ds_permute(4 * x, ITEM)",
        "volatile int own[4] = {}; own[x & 3] = 1; out[ITEM] = own[3]",
        "local volatile int next[128]; next[ITEM] = x; SYNC; out[ITEM] = next[127 - ITEM]",
        "if (x == 12345) __builtin_trap(); out[ITEM] = 1",
    ],
)
def test_a_race_is_reported_though_this_order_gives_the_right_result(arch, order, use):
    source = f"""{HIDE} kernel void k(global volatile int *out) {{
        local volatile int shared;
        if (ITEM == 0) shared = 0;
        SYNC; if ({order}) shared = 2;
        int x = shared; {use}; }}"""
    assert "race" in kinds(kernel(source, arch), 1, 128, np.zeros(128, np.int32))


def test_one_racing_lane_spoils_a_product_of_any_kind():
    body = """v_mov_b32 v3, 0
        ds_write_b32 v1, v3
        s_waitcnt lgkmcnt(0)
        s_barrier
        ds_write_b32 v1, v60
        v_min_u32 v2, 504, v1
        ds_read_b32 v2, v2 offset:4
        s_waitcnt lgkmcnt(0)
        v_mfma_i32_16x16x32_i8 v[4:7], v[2:3], v[2:3], 0
        global_store_dword v1, v4, s[90:91]"""
    assert [each.kind for each in assembled("gfx942", body, 128)] == ["race"]


@pytest.mark.parametrize(("lanes", "expected"), [(62, []), (63, ["race"])])
def test_lanes_in_range_are_checked_for_races_beside_one_that_is_not(lanes, expected):
    body = f"""v_and_b32 v3, 255, v1
        v_mov_b32 v4, {waves.LDS_BYTES - 8}
        ds_write_b32 v3, v3 offset:{waves.LDS_BYTES - 256}
        s_waitcnt lgkmcnt(0)
        s_barrier
        v_cmp_gt_u32 vcc, 64, v60
        s_cbranch_vccnz reader
        v_mov_b32 v4, {waves.LDS_BYTES - 4}
        ds_write_b32 v4, v4
        s_endpgm
        reader: ds_read_b32 v2, v3 offset:{waves.LDS_BYTES - 252}
        s_waitcnt lgkmcnt(0)
        v_cmpx_gt_u32 vcc, {lanes}, v60
        global_store_dword v1, v2, s[90:91]"""
    assert [each.kind for each in assembled("gfx942", body, 128) if each.kind != "out of bounds"] == expected


@on_both_wave_sizes
@pytest.mark.parametrize("first_racing", [0, 4])
@pytest.mark.parametrize("place", ["INDEX", "INDEX * 37 % 768"])
@pytest.mark.parametrize("is_used", [False, True])
def test_a_replay_starts_from_the_same_memory_and_leaves_no_trace(arch, first_racing, place, is_used):
    """Each work-item turns its own flag over, so a replay on the final memory would come to the opposite verdict."""
    source = f"""{HIDE} kernel void k(global int *flags, global int *out, global int *count, int first_racing) {{
        local volatile int tile[128];
        tile[ITEM] = 0; SYNC; tile[ITEM] = 1;
        int x = tile[GROUP < first_racing ? ITEM : 127 - ITEM], flag = flags[{place}]; HIDE(x);
        flags[{place}] = !flag;
        if (flag) out[INDEX] = x;
        __sync_fetch_and_add(count, 1); }}"""
    flags, out, count = np.full(769, is_used, np.int32)[1:], np.zeros(768, np.int32), np.zeros(1, np.int32)
    assert kinds(kernel(source, arch), 6, 128, flags, out, count, first_racing) == ({"race"} if is_used else set())
    assert (flags == (not is_used)).all()
    assert count[0] == 768


def _random_code(rng, depth):
    """Return statements that change `a`, `b` and `c`, with branches and loops on them."""
    lines = []
    for _ in range(rng.randint(1, 3)):
        to, left, right = (rng.choice("abc") for _ in range(3))
        condition = rng.choice([f"{left} < {right}", f"{left} & {rng.choice([1, 2, 4])}", f"{left} == 7", "ITEM & 1"])
        match rng.randrange(6 if depth else 2):
            case 0:
                lines.append(f"{to} = {left} {rng.choice('+^&|')} {rng.choice([right, 1, 6])}; HIDE({to});")
            case 1:
                lines.append(f"{to} = {rng.choice(['ITEM', 3, 'given[ITEM ^ 1]'])}; HIDE({to});")
            case 2 | 3:
                other = f"else {{ {_random_code(rng, depth - 1)} }}" * rng.randrange(2)
                lines.append(f"if ({condition}) {{ {_random_code(rng, depth - 1)} }} {other}")
            case 4:
                lines.append(f"for (int i = {left} & 3; i > 0; i--) {{ {_random_code(rng, depth - 1)} }}")
            case 5:
                lines.append(f"if ({condition} && keep[ITEM]) out[128 + ITEM] = {right};")
    return "\n".join(lines)


def _verdicts(arch, seed, rng):
    """Yield, for some inputs of a random kernel, whether a racing value changes its output, and if that is reported."""
    source = f"""{HIDE} kernel void k(global int *out, global const int *given, global const int *keep,
                                      global const int *from, global const int *instead) {{
        local volatile int tile[128];
        tile[ITEM] = -1; SYNC; tile[ITEM] = given[ITEM];
        int a = tile[from[ITEM]], b = given[ITEM], c = 5;
        if (instead) a = instead[ITEM];
        {_random_code(random.Random(seed), 3)}
        HIDE(a); HIDE(b); HIDE(c);
        if (keep[ITEM]) out[ITEM] = {"abc"[seed % 3]}; }}"""
    launcher, items = kernel(source, arch), np.arange(128, dtype=np.int32)
    for trial in range(12):
        given, keep = rng.integers(8, size=128, dtype=np.int32), np.ones(128, np.int32)
        is_racing = items // 64 == trial % 2 if trial % 4 < 2 else items == rng.integers(128)
        source_of, outputs = np.where(is_racing, items ^ 64, items), set()
        keep[is_racing] = trial > 3
        for other in range(-1, 9):
            out = np.zeros(256, np.int32)
            launcher.launch(1, 128, [out, given, keep, items, np.where(is_racing, other, given).astype(np.int32)])
            outputs.add(out.tobytes())
        findings = kinds(launcher, 1, 128, np.zeros(256, np.int32), given, keep, source_of, None)
        yield len(outputs) > 1, "race" in findings


@on_both_wave_sizes
def test_a_race_is_never_cleared_if_another_value_changes_the_output(arch, rng):
    verdicts = Counter(each for seed in range(10) for each in _verdicts(arch, seed, rng))
    assert not verdicts[True, False]
    assert min(verdicts[True, True], verdicts[False, False]) > 10


@pytest.mark.parametrize(("records", "expected"), [(4 * 63, []), (4 * 64, ["race"])])
def test_a_buffer_descriptor_may_drop_the_lane_that_read_ahead(records, expected):
    body = f"""s_mov_b64 s[4:5], s[90:91]
        s_mov_b32 s6, {records}
        s_mov_b32 s7, 0x20000
        buffer_load_dword v3, v1, s[4:7], 0 offen
        ds_write_b32 v1, v1
        s_waitcnt vmcnt(0) lgkmcnt(0)
        s_barrier
        ds_write_b32 v1, v60
        ds_read_b32 v2, v1 offset:4
        s_waitcnt lgkmcnt(0)
        v_add_u32 v2, v2, v3
        buffer_store_dword v2, v1, s[4:7], 0 offen"""
    assert [each.kind for each in assembled("gfx942", body, 128)] == expected


def test_a_replay_prints_nothing():
    source = """KERNEL k(int *out) {
        __attribute__((shared)) volatile int tile[128];
        tile[ITEM] = 0; __builtin_amdgcn_s_barrier(); tile[ITEM] = 1;
        int x = tile[127 - ITEM];
        if (ITEM == 5) printf("once\\n");
        out[ITEM] = x; }"""
    launcher, output = roc_vm.load(build_hip(source, "gfx942"))["k"], io.StringIO()
    assert "race" in kinds(launcher, 1, 128, np.zeros(128, np.int32), output=output)
    assert output.getvalue() == "once\n"
