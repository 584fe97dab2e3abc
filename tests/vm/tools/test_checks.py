"""Each check finds its bug, names both sides of it, and is silent on the code that is right."""

import numpy as np
import pytest

import roc_isa
import roc_vm
from tests.support import waves
from tests.support.checking import TO_LDS, assembled, found, kinds
from tests.support.opencl import kernel

pytestmark = pytest.mark.usefixtures("tier")

ARCHS = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1250"]


TWO_LOADS = "global_load_dword v2, v1, s[90:91]\nglobal_load_dword v3, v1, s[90:91]\n"
LOW_HALF = "v_mov_b32 v2, 0\nglobal_load_d16_b16 v2, v1, s[90:91]\n"
HIGH_HALF = "global_load_d16_hi_b16 v2, v1, s[90:91]\n"
TWO_SCALAR_LOADS = "s_load_dword s2, s[90:91], 0\ns_load_dword s3, s[90:91], 4\n"


@pytest.mark.parametrize(
    ("arch", "body", "register"),
    [
        ("gfx942", TWO_LOADS + "v_mov_b32 v4, v2", "v2"),
        ("gfx942", TWO_LOADS + "s_waitcnt vmcnt(1)\nv_mov_b32 v4, v2", None),
        ("gfx942", TWO_LOADS + "s_waitcnt vmcnt(1)\nv_mov_b32 v4, v3", "v3"),
        ("gfx942", TWO_LOADS + "s_waitcnt lgkmcnt(0)\ns_branch next\nnext: v_mov_b32 v3, 0", "v3"),
        ("gfx942", TWO_LOADS + "global_store_dword v1, v1, s[90:91]\ns_waitcnt vmcnt(1)\nv_mov_b32 v4, v3", None),
        ("gfx1100", TWO_LOADS + "global_store_dword v1, v1, s[90:91]\ns_waitcnt vmcnt(1)\nv_mov_b32 v4, v3", "v3"),
        ("gfx1200", TWO_LOADS + "s_wait_loadcnt 1\nv_mov_b32 v4, v2", None),
        ("gfx1200", TWO_LOADS + "s_waitcnt vmcnt(1)\nv_mov_b32 v4, v3", None),
        ("gfx1200", TWO_LOADS + "s_wait_dscnt 0\nv_mov_b32 v4, v2", "v2"),
        ("gfx942", TWO_SCALAR_LOADS + "s_waitcnt lgkmcnt(1)\ns_mov_b32 s4, s2", "s2"),
        ("gfx942", TWO_SCALAR_LOADS + "s_cmp_eq_u32 0, 0\ns_cbranch_scc1 over\ns_mov_b32 s4, s2\nover:", None),
        ("gfx942", "s_load_dwordx2 vcc, s[90:91], 0\ns_mov_b32 s4, vcc_hi", "vcc_hi"),
        ("gfx1100", LOW_HALF + "ds_store_b16_d16_hi v1, v2", None),
        ("gfx1100", LOW_HALF + "ds_load_u16_d16_hi v2, v1", None),
        ("gfx1100", LOW_HALF + "ds_store_b16_d16_hi v1, v2\nds_store_b16 v1, v2", "v2"),
        ("gfx1100", LOW_HALF + "ds_store_b16_d16_hi v2, v2", "v2"),
        ("gfx1100", LOW_HALF + "v_mov_b16 v3.l, v2.h", "v2"),
        ("gfx1100", LOW_HALF + HIGH_HALF + "s_waitcnt vmcnt(1)\nds_store_b16 v1, v2", None),
        ("gfx1100", LOW_HALF + HIGH_HALF + "ds_store_b16 v1, v2", "v2"),
        ("gfx1100", TWO_LOADS + HIGH_HALF + "s_waitcnt vmcnt(3)\nds_store_b16 v1, v2", "v2"),
        ("gfx942", TO_LDS + "ds_read_b32 v2, v1", "LDS address 0x0"),
        ("gfx942", TO_LDS + "s_waitcnt vmcnt(0)\nds_read_b32 v2, v1", None),
    ],
)
def test_missing_waits(arch, body, register):
    findings = assembled(arch, body, waves.lanes_of(arch))
    assert [each.kind for each in findings] == ["missing wait"] * bool(register)
    for each in findings:
        assert f"{register} is used before" in str(each)
        assert "; the load is `" in str(each)


def test_accumulation_registers_go_by_their_own_names():
    findings = "\n".join(map(str, assembled("gfx942", "global_load_dword a0, v1, s[90:91]\nv_accvgpr_read_b32 v4, a0")))
    assert "missing wait: a0 is used before" in findings
    assert "register a0 is past the 0 that" in findings


@pytest.mark.parametrize(
    ("order", "kind"), [("{wait}\ns_barrier", None), ("s_barrier\n{wait}", "race"), ("s_barrier", "missing wait")]
)
def test_load_to_lds_must_land_before_the_barrier(order, kind):
    load = "v_readfirstlane_b32 s2, v1\ns_mov_b32 m0, s2\nglobal_load_lds_dword v1, s[90:91]\n"
    findings = assembled(
        "gfx942", load + order.format(wait="s_waitcnt vmcnt(0)") + "\nv_xor_b32 v1, 256, v1\nds_read_b32 v2, v1", 128
    )
    assert (kind in {each.kind for each in findings}) if kind else not findings


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("shuffle", [None, 1])
@pytest.mark.parametrize("missing", ["FIRST", "SECOND", None])
def test_missing_barrier(arch, shuffle, missing):
    source = """kernel void k(global int *out) {
        local int tile[128];
        tile[ITEM] = ITEM + 1; FIRST;
        int seen = tile[127 - ITEM]; SECOND;
        tile[ITEM] = -seen; SYNC;
        out[INDEX] = tile[ITEM ^ 1]; }"""
    defines = [f"-D{name}={'' if name == missing else 'SYNC'}" for name in ("FIRST", "SECOND")]
    races = [
        each
        for each in found(kernel(source, arch, "-g", *defines), 3, 128, np.zeros(384, np.int32), shuffle=shuffle)
        if each.kind == "race"
    ]
    assert bool(races) == bool(missing)
    assert all(str(each).count("`ds_") == str(each).count("<stdin>:") == 2 and each.lane is not None for each in races)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    ("statement", "racy"),
    [
        ("p[ITEM] = GROUP", True),
        ("p[ITEM] = 7", False),
        ("p[ITEM % 4] = ITEM % 32", False),
        ("p[ITEM % 4] = ITEM % 32 == 31 ? GROUP : 0", True),
        ("p[ITEM] = 7; SYNC; q[INDEX] = p[ITEM ^ 64]", False),
        ("p[INDEX] = p[INDEX + 1] + 1", True),
        ("p[INDEX + 1] = p[INDEX] + 1", True),
        ("p[INDEX] = INDEX + 1; q[INDEX] = p[INDEX ^ 64]", True),
        ("p[INDEX] = INDEX + 1; SYNC; q[INDEX] = p[INDEX ^ 64]", False),
        ("p[INDEX] = INDEX + 1; SYNC; q[INDEX] = p[INDEX ^ 128]", True),
        ("((global uchar *)p)[ITEM * 3 + GROUP] = GROUP + 1", False),
        ("ADD(p + ITEM % 4, 1)", False),
        ("if (!p[GROUP]) p[GROUP] = ITEM / 64 + 1", True),
        ("q[INDEX] = ADD(p, 1)", False),
        ("if (GROUP == 0 && ITEM == 0) *p = 5; else ADD(p, 1)", True),
    ],
)
def test_global_races(arch, statement, racy):
    launcher = kernel(f"kernel void k(global int *p, global int *q) {{ {statement}; }}", arch)
    findings = found(launcher, 3, 128, np.zeros(512, np.int32), np.zeros(512, np.int32))
    assert {each.kind for each in findings} == ({"race"} if racy else set())
    assert all("of argument 0" in str(each) and "the other access is" in str(each) for each in findings)


@pytest.mark.parametrize("memory", ["local int all[1]; local int *total = all", "global int *total = p + 128"])
@pytest.mark.parametrize("first", [0, 64])
@pytest.mark.parametrize("barrier", ["SYNC", ""])
def test_a_sum_is_cleared_before_a_barrier(memory, first, barrier):
    source = f"""kernel void k(global int *p) {{ {memory};
        if (ITEM == {first}) *total = 0;
        {barrier}; __sync_fetch_and_add(total, p[ITEM]); SYNC; p[ITEM] = *total; }}"""
    assert ("race" in kinds(kernel(source), 1, 128, np.ones(129, np.int32))) == (not barrier)


@pytest.mark.parametrize(("modifiers", "racy"), [("sc0 nt", True), ("sc0", False), ("sc0 sc1 nt", False)])
def test_a_streaming_store_is_no_flag(modifiers, racy):
    body = f"v_and_b32 v1, 255, v1\nglobal_store_dword v1, v60, s[90:91] {modifiers}"
    assert {each.kind for each in assembled("gfx942", body, 128)} == ({"race"} if racy else set())


@pytest.mark.parametrize(("writers", "racy"), [("v_cmpx_gt_u32 vcc, 64, v60", False), ("", True)])
def test_a_load_that_its_wave_drops_is_no_race(writers, racy):
    load = "v_and_b32 v1, 255, v1\nglobal_load_dword v2, v1, s[90:91]\ns_waitcnt vmcnt(0)\nv_add_u32 v2, 1, v2"
    store = "v_and_b32 v3, 64, v60\nv_lshl_add_u32 v1, v3, 2, v1\nglobal_store_dword v1, v2, s[90:91]"
    assert {each.kind for each in assembled("gfx942", f"{load}\n{writers}\n{store}", 128)} == (
        {"race"} if racy else set()
    )


@pytest.mark.parametrize(("arch", "owner"), [("gfx942", 0), ("gfx1100", 1)])
@pytest.mark.parametrize(
    ("more", "racy"),
    [("q[ITEM] = ITEM", False), ("q[ITEM] = x", True), ("if (x > 2) q[ITEM] = 1", True), ("q[x & 63] = 1", True)],
)
def test_a_spare_wave_may_compute_with_what_it_drops(arch, owner, more, racy):
    source = f"""kernel void k(global int *p, global int *q) {{
        int x = p[ITEM % 32];
        while (x > 3) x = x % 2 ? x - 1 : x / 2;
        __asm volatile("" : "+v"(x));
        if (ITEM / 32 == {2 * owner}) p[ITEM % 32] = x;
        {more}; }}"""
    buffers = np.arange(40, 72, dtype=np.int32), np.zeros(128, np.int32)
    assert kinds(kernel(source, arch), 1, 128, *buffers) == ({"race"} if racy else set())


@pytest.mark.parametrize(
    ("side", "after", "racy"),
    [
        ("v_mov_b32 v3, 1", "", False),
        ("s_cmp_eq_u32 s2, 5\ns_cbranch_scc1 join\nv_mov_b32 v3, 1", "", False),
        ("v_mov_b32 v3, 1", "global_store_dword v4, v4, s[90:91] offset:1024", False),
        ("v_mov_b32 v3, 1", "global_store_dword v4, v3, s[90:91] offset:1024", True),
        ("global_store_dword v4, v4, s[90:91] offset:1024", "", True),
        ("s_endpgm", "", True),
    ],
)
def test_a_spare_wave_may_branch_on_what_it_drops_if_both_sides_only_compute(side, after, racy):
    body = f"""v_mov_b32 v4, v1
        v_and_b32 v1, 255, v1
        global_load_dword v2, v1, s[90:91]
        v_mov_b32 v3, 0
        s_waitcnt vmcnt(0)
        v_readfirstlane_b32 s2, v2
        s_cmp_lt_u32 s2, 1000
        s_cbranch_scc1 join
        {side}
        join: {after}
        v_cmpx_gt_u32 vcc, 64, v60
        global_store_dword v1, v3, s[90:91]"""
    assert {each.kind for each in assembled("gfx942", body, 128)} == ({"race"} if racy else set())


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("order", ["__ATOMIC_ACQUIRE", "__ATOMIC_RELAXED"])
@pytest.mark.parametrize("writer", [0, 1])
def test_message_needs_an_acquire(arch, order, writer):
    source = f"""kernel void k(global int *data, global int *flag, global int *out) {{
        if (GROUP == {writer}) {{ data[ITEM] = ITEM + 1; SYNC; if (!ITEM) STORE(flag, 1); return; }}
        if (!ITEM) while (!__scoped_atomic_load_n(flag, {order}, __MEMORY_SCOPE_DEVICE));
        SYNC; out[ITEM] = data[127 - ITEM]; }}"""
    buffers = [np.zeros(size, np.int32) for size in (128, 1, 128)]
    assert kinds(kernel(source, arch), 2, 128, *buffers) == ({"race"} if "RELAXED" in order else set())


@pytest.mark.parametrize("arch", ARCHS)
def test_message_through_lds(arch):
    source = """kernel void k(global int *out) {
        local int flag, data; if (!ITEM) flag = 0; SYNC;
        if (ITEM == 64) { data = 5; __scoped_atomic_store_n(&flag, 1, __ATOMIC_RELEASE, __MEMORY_SCOPE_WRKGRP); }
        if (ITEM == 0) { while (!__scoped_atomic_load_n(&flag, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_WRKGRP));
                         *out = data; } }"""
    assert not found(kernel(source, arch), 1, 128, np.zeros(1, np.int32))


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("memory", ["local volatile int a[64]", "volatile int a[64]"])
def test_unset_memory(arch, memory):
    source = (
        f"kernel void k(global int *out, int n) {{ {memory}; a[ITEM] = 1; a[40] = a[50]; out[INDEX] = a[ITEM + n]; }}"
    )
    launcher, out = kernel(source, arch), np.zeros(16, np.int32)
    assert not found(launcher, 2, 8, out, 0)
    assert kinds(launcher, 2, 8, out, 40) == {"uninitialised value"}


STORE_V2 = "\nglobal_store_dword v1, v2, s[90:91]"


@pytest.mark.parametrize(
    ("body", "use"),
    [
        ("v_add_f32 v2, v9, v1" + STORE_V2, "is stored"),
        ("v_mov_b32 v2, v9\nv_add_f32 v3, v2, v2\nds_write_b32 v1, v3\nscratch_store_dword off, v3, off", None),
        ("v_and_b32 v2, 0, v9" + STORE_V2, None),
        ("v_lshlrev_b32 v2, 16, v9\nglobal_store_short v1, v2, s[90:91]", None),
        ("v_lshlrev_b32 v2, 15, v9\nglobal_store_short v1, v2, s[90:91]", "is stored"),
        ("s_mov_b64 exec, 1\nv_mov_b32 v2, 0" + STORE_V2, None),
        (
            "s_mov_b64 exec, 1\nv_mov_b32 v2, 0\ns_mov_b64 exec, 5" + STORE_V2,
            "lane 2: uninitialised value: it is stored",
        ),
        ("s_mov_b64 vcc, -1\nv_cndmask_b32 v2, v9, v1, vcc" + STORE_V2, None),
        ("v_writelane_b32 v9, 5, 3\nv_readlane_b32 s2, v9, 3\nv_mov_b32 v2, s2" + STORE_V2, None),
        ("v_writelane_b32 v9, 5, 3\nv_readlane_b32 s2, v9, 4\nv_mov_b32 v2, s2" + STORE_V2, "is stored"),
        ("v_mfma_f32_4x4x1_16b_f32 v[2:5], v1, v1, v[2:5]" + STORE_V2, "is stored"),
        ("v_and_b32 v2, 4, v9\nglobal_load_dword v3, v2, s[90:91]", "is used as an address"),
        ("s_cmp_eq_u32 s20, 0\ns_cbranch_scc1 over\nover:", "decides a branch"),
        ("s_or_b32 s20, s20, 1\ns_cmp_eq_u32 s20, 0\ns_cbranch_scc1 over\nover:", None),
        ("v_cmp_eq_u32 vcc, 0, v9\ns_and_saveexec_b64 s[2:3], vcc", "decides a branch"),
    ],
)
def test_unset_registers(body, use):
    findings = assembled("gfx942", body)
    assert len(findings) == bool(use)
    assert all(use in str(each) for each in findings)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (f"ds_write_b8 v1, v1 offset:{waves.LDS_BYTES - 253}", None),
        (f"ds_write_b16 v1, v1 offset:{waves.LDS_BYTES - 253}", "lane 63: out of bounds: LDS address 0x7ff"),
        ("v_mov_b32 v2, 0x7fffffff\nds_write_b32 v2, v1", None),
        ("v_mov_b32 v127, 0", None),
        ("v_mov_b32 v128, 0", "register v128 is past the 128"),
    ],
)
def test_bounds(body, problem):
    findings = assembled("gfx942", body)
    assert len(findings) == bool(problem)
    assert all(problem in str(each) for each in findings)


def test_overhanging_load():
    launcher = kernel("kernel void k(global int *p, global int *q) { q[ITEM] = p[ITEM]; }")
    assert kinds(launcher, 1, 2, np.zeros(7, np.uint8), np.zeros(2, np.int32)) == {"out of bounds"}


def test_repeats_are_folded_and_the_environment_turns_checks_on(monkeypatch):
    racy = kernel("kernel void k(global int *p) { *p = GROUP; }")
    racy.launch(50, 1, [np.zeros(1, np.int32)])
    monkeypatch.setenv("ROC_CHECK", "1")
    with pytest.raises(
        roc_vm.KernelFault, match=r"(?m)workgroup \(1, 0, 0\).*by workgroup \(0, 0, 0\), wave 0 \[49 times\]$"
    ):
        racy.launch(50, 1, [np.zeros(1, np.int32)])
    racy.launch(50, 1, [np.zeros(1, np.int32)], check=False)


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [("True", {}, "race"), ("maybe", {}, "ROC_CHECK is 'maybe'"), ("1", {"profile": True}, "can't be checked")],
)
def test_the_environment_is_never_passed_over(value, options, message, monkeypatch):
    monkeypatch.setenv("ROC_CHECK", value)
    with pytest.raises(roc_isa.RocError, match=message):
        kernel("kernel void k(global int *p) { *p = GROUP; }").launch(2, 1, [np.zeros(1, np.int32)], **options)


def test_shuffle_is_another_order_and_repeats():
    drawing = kernel(
        "kernel void k(global uint *next, global uint *out) { if (ITEM % 64 == 0) out[INDEX / 64] = ADD(next, 1); }"
    )

    def order(seed, engine="jit"):
        out = np.zeros((12, 4), np.uint32)
        drawing.launch(12, 256, [np.zeros(1, np.uint32), out], shuffle=seed, engine=engine, threads=1)
        assert sorted(out.ravel()) == list(range(48))
        return out

    plain, first = order(None), order(1)
    np.testing.assert_array_equal(first, order(1))
    np.testing.assert_array_equal(first, order(1, "numpy"))
    assert (first != order(2)).any()
    assert (first.argsort(axis=1) != plain.argsort(axis=1)).any()
    assert (first[:, 0].argsort() != plain[:, 0].argsort()).any()


@pytest.mark.parametrize("statement", ["p[at[ITEM]] = 1", "at[ITEM] = p[at[ITEM]]"])
@pytest.mark.parametrize(("name", "dtype"), [("int", np.int32), ("short", np.int16)])
def test_the_gaps_of_a_view_are_out_of_bounds(statement, name, dtype):
    launcher = kernel(f"kernel void k(global {name} *p, global int *at) {{ {statement}; }}")
    rng, whole = np.random.default_rng(1), np.arange(5 * 6 * 7, dtype=dtype).reshape(5, 6, 7)
    for _ in range(40):
        cuts = tuple(slice(rng.integers(2), None, rng.integers(1, 4)) for _ in range(3))
        view = whole.copy()[cuts].transpose(rng.permutation(3))
        elements = view.ravel() - view.min()
        chosen = rng.choice(elements, 2), rng.integers(elements.max() + 1, size=2)
        for at in chosen:
            expected = set() if np.isin(at, elements).all() else {"out of bounds"}
            assert kinds(launcher, 1, 2, view, at.astype(np.int32)) == expected


def test_a_gap_that_another_argument_fills_is_in_bounds():
    launcher, pairs = kernel("kernel void k(global int *p, global int *q) { p[ITEM] = 1; }"), np.zeros(8, np.int32)
    assert not found(launcher, 1, 7, pairs[::2], pairs[1::2])
    (finding,) = found(launcher, 1, 7, pairs[::2], None)
    assert "at offset 4 of argument 0" in str(finding)
    assert finding.instruction.startswith("global_store")


def test_a_launch_finds_the_same_whatever_came_before_it(rng):
    source = """kernel void k(global int *data, global int *at, int use) {
        global int *p = data + at[GROUP] + ITEM;
        if (use == 0) *p = GROUP + at[2]; else if (use == 1) at[3 + INDEX] = *p; else ADD(p, 1); }"""
    launcher, data = kernel(source), np.zeros(1 << 12, np.int32)
    for trial in range(100):
        places, use = np.zeros(131, np.int32), rng.integers(3)
        places[:3] = *(1024 * rng.integers(1, 3, 2) - rng.integers(100, size=2)), 2 * trial + 1
        is_racy = use == 0 and abs(places[0] - places[1]) < 64
        assert kinds(launcher, 2, 64, data, places, np.int32(use)) == ({"race"} if is_racy else set())


@pytest.mark.parametrize(
    ("fill", "change", "is_wrong"),
    [
        ("ds_write_b32 v2, v1\nds_write_b8 v2, v1 offset:4", "", False),
        ("ds_write_b16 v2, v1\nds_write_b32 v2, v1 offset:4", "", False),
        ("ds_write_b32 v2, v1", "", False),
        ("ds_write_b32 v2, v1", "v_add_u32 v5, 1, v5", True),
        ("ds_write_b32 v2, v1 offset:4", "", True),
        ("ds_write_b32 v2, v1\nv_cmpx_ne_u32 vcc, 9, v60\nds_write_b32 v2, v1 offset:4", "", True),
        ("", "", True),
    ],
)
def test_a_copy_of_structures_may_carry_their_padding(fill, change, is_wrong):
    body = f"""v_lshlrev_b32 v2, 1, v1\n{fill}\ns_mov_b64 exec, -1
        ds_read_b64 v[4:5], v2\ns_waitcnt lgkmcnt(0)\n{change}\nglobal_store_dwordx2 v2, v[4:5], s[90:91]"""
    assert [each.kind for each in assembled("gfx942", body)] == ["uninitialised value"] * is_wrong
