"""What is particular to gfx1250's loads and stores."""

import numpy as np

from tests.support.waves import LDS_BYTES, noise, pointer, rows, run, u32


def test_gfx1250_scales_a_signed_offset(engine, rng):
    memory, index = noise(rng, 2048), rng.integers(-40, 40, 32)
    body = """
        global_load_b32 v1, v0, s[0:1]
        global_load_b64 v[2:3], v0, s[0:1] offset:4 scale_offset
        global_load_b96 v[4:6], v0, s[0:1] scale_offset
        flat_load_b32 v7, v0, s[0:1] scale_offset
        s_load_b64 s[4:5], s[0:1], s2 offset:4 scale_offset
    """
    state = run("gfx1250", body, engine, v={0: u32(index)}, s={0: pointer(memory, 1024), 2: 5}, buffers=[memory])
    for first, count, starts in (1, 1, index), (2, 2, 8 * index + 4), (4, 3, 12 * index), (7, 1, 4 * index):
        assert (state.bytes_of(first, count) == rows(memory, 1024 + starts, 4 * count)).all()
    assert state.s[4:6] == memory[1068:1076].view(np.uint32).tolist()


def test_gfx1250_reads_another_lanes_scratch_through_a_flat_pointer(engine, rng):
    own, other = noise(rng, (32, 8)), rng.permutation(32)
    body = """
        scratch_store_b64 off, v[2:3], off offset:8
        s_mov_b64 s[0:1], src_flat_scratch_base_lo
        v_add_nc_u64 v[0:1], s[0:1], v[0:1]
        flat_load_b64 v[4:5], v[0:1] offset:8
    """
    assert (run("gfx1250", body, engine, v={0: other << 52, 2: own}, scratch=16).bytes_of(4, 2) == own[other]).all()


def test_an_asynchronous_load_that_misses_lds_reads_nothing(engine, rng):
    memory, lds, masked, copy = (
        noise(rng, (32, 32)),
        noise(rng, LDS_BYTES),
        rng.random(32) < 0.4,
        np.zeros((32, 16), np.uint8),
    )
    body = "global_load_async_to_lds_b128 v2, v[0:1], off offset:16\nglobal_store_async_from_lds_b128 v3, v3, s[0:1]"
    lane = np.arange(32)
    v = {
        0: np.where(masked, 0, memory.ctypes.data + 32 * lane),
        2: u32(np.where(masked, 0x7FFFFFFF, 16 * lane)),
        3: u32(16 * lane),
    }
    state = run("gfx1250", body, engine, v=v, s={0: pointer(copy)}, lds=lds, buffers=[memory, copy])
    lds[16:528].reshape(32, 16)[~masked] = memory[~masked, 16:]
    assert (state.lds == lds).all() and (copy.ravel() == lds[:512]).all()


LANE = np.arange(32)


def test_gfx1250_transposes_from_lds_in_inactive_lanes_too(engine):
    lds, v = np.arange(LDS_BYTES // 2, dtype=np.uint16), {0: u32(16 * LANE)}
    state = run("gfx1250", "ds_load_tr16_b128 v[2:5], v0", engine, v=v, lds=lds, active=LANE == 3)
    assert (state.bytes_of(2, 4).view(np.uint16) == lds[:256].reshape(4, 8, 8).swapaxes(1, 2).reshape(32, 8)).all()


def test_high_registers_are_reached_by_memory_instructions_and_set_by_setreg(engine):
    body = """
        s_set_vgpr_msb 0x40
        ds_load_b32 v1, v0
        s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 0x4001
        v_mov_b32 v2, v1
        s_set_vgpr_msb 0
    """
    state = run("gfx1250", body, engine, v={1: 5}, lds=np.full(512, 9, np.uint32))
    assert state.v[1:3, 0].tolist() == [5, 9]
