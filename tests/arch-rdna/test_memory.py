"""The loads, stores and atomics that RDNA adds."""

import numpy as np

from tests.support.waves import LDS_BYTES, pointer, run, u32


def test_a_block_move_skips_the_registers_that_m0_leaves_out(engine, rng):
    data, memory, picked = u32(rng.integers(1, 1 << 32, (32, 8))), np.zeros((32, 32), np.uint32), [0, 2, 3, 7]
    body = """
        s_mov_b32 m0, s2
        global_store_block v0, v[4:35], s[0:1]
        scratch_store_block off, v[4:35], s3
        scratch_load_block v[12:43], off, s3
    """
    s = {0: pointer(memory), 2: sum(1 << bit for bit in picked)}
    state = run("gfx1200", body, engine, v={0: u32(np.arange(32) * 128), 4: data}, s=s, buffers=[memory], scratch=32)
    expected = data * np.isin(np.arange(8), picked)
    assert (memory[:, :8] == expected).all() and (expected == state.v[12:20].T).all()


def test_narrow_scalar_loads(engine):
    memory = np.array([0, 0x81, 0x02, 0x83], np.uint8)
    body = "s_load_i8 s0, s[8:9], 1\ns_load_u8 s1, s[8:9], 1\ns_load_i16 s2, s[8:9], 2\ns_load_u16 s3, s[8:9], 2"
    assert run("gfx1200", body, engine, s={8: pointer(memory)}, buffers=[memory]).s[:4] == [
        0xFFFFFF81,
        0x81,
        0xFFFF8302,
        0x8302,
    ]


def test_the_rarer_lds_updates(engine):
    lds = np.zeros(LDS_BYTES // 4, np.uint32)
    lds[:8] = 10, 11, 12, 13, 3, 9, 0x8000_0000, 15
    body = """
        ds_wrxchg2_rtn_b32 v[8:9], v0, v2, v3 offset0:1 offset1:0
        ds_condxchg32_rtn_b64 v[10:11], v0, v[2:3] offset:8
        ds_wrap_rtn_b32 v12, v0, v3, v4 offset:16
        ds_wrap_rtn_b32 v12, v0, v3, v4 offset:20
        ds_cmpst_f32 v0, v0, v4 offset:24
    """
    state = run("gfx1030", body, engine, v={2: 0x8000_0001, 3: 5, 4: 20}, lds=lds, active=np.arange(32) == 0)
    assert state.lds.view(np.uint32)[:8].tolist() == [5, 0x8000_0001, 1, 13, 23, 4, 20, 15]
    assert state.v[8:13, 0].tolist() == [11, 10, 12, 13, 9]
