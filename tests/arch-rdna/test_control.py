"""RDNA's subvector loops and split barriers."""

import numpy as np
import pytest

from tests.support.waves import launch, run


@pytest.mark.parametrize(("lanes", "passes"), [([], 0), ([3], 1), ([40], 1), ([3, 40], 2)])
def test_a_subvector_loop_runs_once_for_each_half_with_active_lanes(lanes, passes, engine):
    body = """
        s_subvector_loop_begin s8, after
        again: s_add_u32 s0, s0, 1
        v_add_nc_u32 v0, 1, v0
        s_subvector_loop_end s8, again
        after: v_add_nc_u32 v0, 1, v0
    """
    active = np.isin(np.arange(64), lanes)
    state = run("gfx1010", body, engine, active=active, lanes=64)
    assert state.s[0] == passes and (state.v[0] == 2 * active).all()


def test_one_wave_is_first_at_a_split_barrier_and_ended_waves_are_not_waited_for(engine):
    body = """
        v_readfirstlane_b32 s0, v60
        s_cmp_eq_u32 s0, 0
        s_cbranch_scc0 stay
        s_endpgm
        stay: v_mov_b32 v0, 0
        s_mov_b32 s2, 3
        again: s_barrier_signal_isfirst -1
        s_cselect_b32 s1, 0x101, 1
        v_mov_b32 v1, s1
        ds_add_u32 v0, v1
        s_barrier_wait -1
        s_sub_co_u32 s2, s2, 1
        s_cbranch_scc0 again
        s_barrier_signal -1
        s_barrier_wait -1
        ds_load_b32 v1, v0
    """
    zero = "v_mov_b32 v0, 0\nds_store_b32 v0, v0\ns_barrier_signal -1\ns_barrier_wait -1\n"
    assert (launch("gfx1200", zero + body, engine, 2, 128)[:, 32:] == 4 * 32 * (0x100 + 3)).all()
