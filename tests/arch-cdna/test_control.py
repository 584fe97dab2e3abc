"""CDNA's branch stack and VSKIP."""

import numpy as np

from tests.support.waves import run


def test_the_branch_stack_runs_both_sides_of_a_fork(engine, rng):
    body = """
        s_getreg_b32 s10, hwreg(HW_REG_MODE, 29, 3)
        s_cbranch_i_fork s[8:9], taken
        v_add_u32 v0, 1, v0
        s_branch meet
        taken: v_add_u32 v0, 10, v0
        meet: s_cbranch_join s10
    """
    for share in 0, 0.2, 0.8, 1:
        taken = rng.random(64) < share
        state = run("gfx90a", body, engine, s={8: np.packbits(taken, bitorder="little").view(np.uint32)})
        assert (state.v[0] == np.where(taken, 10, 1)).all()


def test_vskip_skips_only_vector_instructions(engine):
    body = "s_setvskip 4, 2\nv_mov_b32 v0, 1\nds_read_b32 v2, v2\ns_mov_b32 s0, 1\ns_setvskip 4, 1\nv_mov_b32 v1, 1"
    state = run("gfx942", body, engine, v={2: 8})
    assert (state.v[:3, 0].tolist(), state.s[0]) == ([0, 1, 8], 1)
