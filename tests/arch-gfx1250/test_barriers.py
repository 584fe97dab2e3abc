"""gfx1250's named, cluster and LDS barriers."""

import numpy as np
import pytest

from roc_vm import KernelFault
from tests.support.waves import LDS_BYTES, launch, run, u32

NAMED = """
    v_readfirstlane_b32 s0, v60
    s_lshr_b32 s0, s0, 6
    s_add_co_u32 m0, s0, {members} << 16 | 1
    s_barrier_init m0
    s_barrier_join m0
    s_barrier_signal -1
    s_barrier_wait -1
    v_lshlrev_b32 v2, 2, v60
    v_xor_b32 v3, 128, v2
    v_mov_b32 v1, v60
    s_lshl_b32 s1, s0, 1
    again: v_add_nc_u32 v1, 1, v1
    ds_store_b32 v2, v1
    s_barrier_signal m0
    s_barrier_wait 1
    ds_load_b32 v1, v3
    s_barrier_signal m0
    s_barrier_wait 1
    s_sub_co_u32 s1, s1, 1
    s_cbranch_scc0 again
    s_barrier_leave
"""


def test_pairs_of_waves_keep_their_own_pace_with_named_barriers(engine):
    item = np.arange(192)
    assert (launch("gfx1250", NAMED.format(members=2), engine, 2, 192) == u32((item ^ 32) + 2 * (item // 64) + 1)).all()


def test_a_named_barrier_with_too_many_members_is_a_deadlock(engine):
    with pytest.raises(KernelFault, match="deadlock"):
        launch("gfx1250", NAMED.format(members=3), engine, 1, 192)


def test_a_cluster_barrier_does_not_wait_for_a_workgroup_that_has_ended(engine):
    body = """
        s_and_b32 s0, ttmp6, 15
        s_cbranch_scc1 stay
        s_endpgm
        stay: s_barrier_signal -3
        s_barrier_wait -3
        s_getreg_b32 s1, hwreg(HW_REG_IB_STS2, 21, 4)
        v_mov_b32 v1, s1
        s_mul_i32 s89, s89, 3
        s_add_co_u32 s89, s89, s0
    """
    assert launch("gfx1250", body, engine, 6, 32, cluster=(3, 1, 1))[:, 0].tolist() == [0, 1, 2] * 2


def test_a_named_barrier_tells_its_members_and_signals(engine):
    body = """
        s_mov_b32 m0, 5 << 16 | 2
        s_barrier_init m0
        s_barrier_join 2
        s_barrier_signal_isfirst 2
        s_cselect_b32 s1, 1, 0
        s_barrier_signal_isfirst 2
        s_cselect_b32 s2, 1, 0
        s_barrier_leave
        s_get_barrier_state s0, 2
    """
    state, first, second, *_ = run("gfx1250", body, engine).s
    assert (state >> 4 & 127, state >> 16 & 127, first, second) == (4, 2, 1, 0)


def test_an_lds_barrier_changes_phase_when_its_count_runs_out(engine):
    lds = np.zeros(LDS_BYTES // 8, np.uint64)
    lds[:2] = 31 << 32 | 31, 39 << 32 | 39
    body = "ds_atomic_async_barrier_arrive_b64 v0\nds_atomic_barrier_arrive_rtn_b64 v[4:5], v0, v[2:3] offset:8"
    state = run("gfx1250", body, engine, v={2: 1}, lds=lds)
    assert state.lds.view(np.uint32)[:4].tolist() == [7 << 29 | 31, 31, 7, 39]
    assert state.v[4].tolist() == list(range(39, 7, -1))
