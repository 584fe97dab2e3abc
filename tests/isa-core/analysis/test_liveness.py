"""Liveness, against a search of the paths and on the cases that EXEC makes."""

import random

import pytest

from roc_isa import Unsupported
from roc_isa.analysis import liveness
from tests.support.listings import graph_of


def live_at_entry(text, arch="gfx942", prefix="v"):
    graph = graph_of(arch, text)
    return {name for name in liveness(graph).live_in(graph.entry) if name[0] == prefix and name[1].isdigit()}


@pytest.mark.parametrize("seed", range(20))
def test_a_register_is_live_where_some_path_reads_it_before_writing_it(seed):
    rng = random.Random(seed)
    lines, facts = [], []
    for index in range(25):
        written, *read = (f"s{rng.randrange(8)}" for _ in range(3))
        if rng.random() < 0.25:
            target = rng.randrange(26)
            lines.append(f"l{index}: s_cbranch_scc1 l{target}")
            facts.append((None, [], [index + 1, target]))
        else:
            lines.append(f"l{index}: s_mul_i32 {written}, {read[0]}, {read[1]}")
            facts.append((written, read, [index + 1]))
    facts.append((None, [], []))

    def is_read(register, index, seen):
        if index in seen:
            return False
        seen.add(index)
        written, read, following = facts[index]
        return register in read or (register != written and any(is_read(register, each, seen) for each in following))

    live = liveness(graph_of("gfx1030", "\n".join([*lines, "l25:"])))
    for index, (_, _, following) in enumerate(facts):
        expected = {f"s{n}" for n in range(8) if any(is_read(f"s{n}", each, set()) for each in following)}
        assert live.live_after(4 * index) - {"scc"} == expected


NARROW = "s_and_saveexec_b64 s[0:1], vcc"
WIDEN = "s_or_b64 exec, exec, s[0:1]"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v_mov_b32 v1, v0; v_mov_b32 v2, v1", {"v0"}),
        (f"{NARROW}; v_mov_b32 v1, 0; {WIDEN}; v_mov_b32 v2, v1", {"v1"}),
        (f"{NARROW}; v_mov_b32 v1, 0; v_mov_b32 v2, v1; {WIDEN}", set()),
        (f"{NARROW}; v_mov_b32 v1, 0; v_readlane_b32 s4, v1, 3", {"v1"}),
        (f"{NARROW}; {WIDEN}; v_mov_b32 v1, 0; {NARROW}; v_mov_b32 v2, v1", set()),
        (f"{NARROW}; s_mov_b32 s1, 0; {WIDEN}; v_mov_b32 v1, 0; s_mov_b64 exec, -1; v_mov_b32 v2, v1", {"v1"}),
        ("v_writelane_b32 v1, s0, 0; v_mov_b32 v2, v1", {"v1"}),
        ("ds_read_u16_d16_hi v1, v0; v_mov_b32 v2, v1", {"v0", "v1"}),
        ("v_fmac_f32 v1, v2, v3", {"v1", "v2", "v3"}),
        ("s_set_gpr_idx_on s0, gpr_idx(SRC0); v_mov_b32 v1, v253; s_set_gpr_idx_off", {"v253", "v254", "v255"}),
        ("s_swappc_b64 s[30:31], s[4:5]; v_mov_b32 v7, 0", {"v7"}),
    ],
)
def test_only_a_write_to_every_lane_that_is_read_ends_a_life(text, expected):
    assert live_at_entry(text) == expected


def test_special_registers_are_followed():
    graph = graph_of("gfx1100", "s_cmp_eq_u32 s0, 0; s_cselect_b32 vcc_lo, 1, 0; v_cndmask_b32 v0, 0, v1, vcc_lo")
    live = liveness(graph)
    assert "scc" in live.live_after(0)
    assert "vcc" in live.live_after(4)
    assert live.live_in(graph.entry) == {"s0", "v1", "exec_lo"}
    assert not live.live_out(graph.entry)


def test_high_registers():
    assert live_at_entry("s_set_vgpr_msb 0x42; v_mov_b32 v1, v2; s_set_vgpr_msb 1; v_mov_b32 v0, v1", "gfx1250") == {
        "v514"
    }
    with pytest.raises(Unsupported, match="depend on the path"):
        live_at_entry("s_cbranch_scc0 past; s_set_vgpr_msb 1; past: v_mov_b32 v0, v1", "gfx1250")
