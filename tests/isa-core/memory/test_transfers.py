"""Plain loads and stores in every address space, against NumPy's indexing."""

import numpy as np
import pytest

from roc_vm import KernelFault
from tests.support.waves import LDS_BYTES, TEN, lanes_of, noise, pointer, rows, run, u32

LOADS = {"ubyte": "u1", "sbyte": "i1", "ushort": "u2", "sshort": "i2", "dword": "u4"}


@pytest.mark.parametrize("arch", TEN)
def test_global_loads_of_every_width_at_any_alignment(arch, engine, rng):
    lanes, memory = lanes_of(arch), noise(rng, 1024)
    offsets, active = rng.integers(8, 900, lanes), rng.random(lanes) < 0.7
    body = "\n".join(f"global_load_{name} v{4 + index}, v0, s[0:1] offset:-7" for index, name in enumerate(LOADS))
    body += "\nglobal_load_dwordx2 v[10:11], v[2:3], off offset:3\nglobal_load_dwordx3 v[12:14], v0, s[0:1]"
    body += "\nflat_load_dwordx4 v[16:19], v[2:3] offset:16"
    addresses = np.where(active, offsets + memory.ctypes.data, 0)
    v = {0: u32(np.where(active, offsets, 1 << 30)), 2: addresses, 4: np.full((lanes, 16), 77, np.uint32)}
    state = run(arch, body, engine, v=v, s={0: pointer(memory)}, active=active, buffers=[memory])
    for index, dtype in enumerate(LOADS.values()):
        expected = u32(rows(memory, offsets - 7, int(dtype[1])).view(dtype)[:, 0])
        assert (state.v[4 + index] == np.where(active, expected, 77)).all()
    for first, count, offset in (10, 2, 3), (12, 3, 0), (16, 4, 16):
        assert (state.bytes_of(first, count) == rows(memory, offsets + offset, 4 * count))[active].all()


@pytest.mark.parametrize("arch", ["gfx908", "gfx1030", "gfx1250"])
def test_stores_change_only_their_bytes(arch, engine, rng):
    lanes = lanes_of(arch)
    memory, data, active = noise(rng, (lanes, 64)), noise(rng, (lanes, 16)), rng.random(lanes) < 0.7
    stores = [("byte", "v4", 0, 0, 1), ("byte_d16_hi", "v4", 2, 2, 1), ("short", "v4", 5, 0, 2)]
    stores += [("short_d16_hi", "v4", 8, 2, 2), ("dword", "v4", 11, 0, 4), ("dwordx2", "v[4:5]", 17, 0, 8)]
    stores += [("dwordx3", "v[4:6]", 28, 0, 12), ("dwordx4", "v[4:7]", 45, 0, 16)]
    expected = memory.copy()
    for _, _, offset, start, size in stores:
        expected[active, offset : offset + size] = data[active, start : start + size]
    body = "\n".join(f"global_store_{name} v0, {source}, s[0:1] offset:{at}" for name, source, at, _, _ in stores)
    run(
        arch,
        body,
        engine,
        v={0: u32(np.arange(lanes) * 64), 4: data},
        s={0: pointer(memory)},
        active=active,
        buffers=[memory],
    )
    assert (memory == expected).all()


@pytest.mark.parametrize(
    ("arch", "target", "keeps"), [("gfx1100", "", True), ("gfx90a", "", False), ("gfx90a", ":sramecc-", True)]
)
def test_a_16_bit_load_keeps_the_other_half_unless_registers_have_ecc(arch, target, keeps, engine):
    memory = np.array([0x80, 0x12], np.uint8)
    names = "ubyte_d16", "sbyte_d16", "short_d16", "ubyte_d16_hi", "sbyte_d16_hi", "short_d16_hi"
    body = "\n".join(f"global_load_{name} v{1 + index}, v0, s[0:1]" for index, name in enumerate(names))
    v = dict.fromkeys(range(1, 7), 0xAAAABBBB)
    state = run(arch, body, engine, v=v, s={0: pointer(memory)}, buffers=[memory], target=target)
    halves = 0x0080, 0xFF80, 0x1280
    assert state.v[1:7, 5].tolist() == [0xAAAA0000 * keeps | x for x in halves] + [
        0xBBBB * keeps | x << 16 for x in halves
    ]


@pytest.mark.parametrize(("arch", "lanes"), [("gfx942", 64), ("gfx1100", 32), ("gfx1200", 64)])
def test_scratch_acts_as_each_lanes_own_bytes_at_any_alignment(arch, lanes, engine, rng):
    first, second, at, source = (
        noise(rng, (lanes, 32)),
        noise(rng, (lanes, 8)),
        rng.integers(0, 20, lanes),
        rng.integers(0, 16, lanes),
    )
    body = """
        scratch_store_dwordx4 off, v[4:7], off
        scratch_store_dwordx4 off, v[8:11], s0 offset:12
        scratch_store_dwordx2 v0, v[2:3], s1 offset:2
        scratch_store_short v0, v2, off offset:11
        scratch_load_dwordx4 v[12:15], v1, off
        scratch_load_ushort v16, v1, off offset:7
    """
    state = run(
        arch, body, engine, v={0: u32(at), 1: u32(source), 2: second, 4: first}, s={0: 4, 1: 1}, lanes=lanes, scratch=48
    )
    for lane in range(lanes):
        stack = first[lane].copy()
        stack[at[lane] + 3 :][:8] = second[lane]
        stack[at[lane] + 11 :][:2] = second[lane, :2]
        assert (state.bytes_of(12, 4)[lane] == stack[source[lane] :][:16]).all()
        assert (state.bytes_of(16)[lane, :2] == stack[source[lane] + 7 :][:2]).all()


@pytest.mark.parametrize("offset", [1 << 20, 1 << 26, -4])
def test_a_wild_scratch_offset_faults(offset, engine):
    with pytest.raises(KernelFault):
        run("gfx942", "scratch_store_dword v0, v1, off", engine, v={0: offset}, scratch=16)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_each_lane_of_a_flat_access_picks_its_own_space(arch, engine, rng):
    lanes, memory, lds = lanes_of(arch), noise(rng, 1024), noise(rng, LDS_BYTES)
    space, own = rng.integers(0, 3, lanes), noise(rng, (lanes, 8))
    bases = run(arch, "s_mov_b64 s[0:1], src_shared_base\ns_mov_b64 s[2:3], src_private_base", engine).s
    addresses = np.choose(
        space, [memory.ctypes.data + 16 * np.arange(lanes), (bases[1] << 32) + 16 * np.arange(lanes), bases[3] << 32]
    )
    body = """
        scratch_store_dwordx2 off, v[2:3], off offset:4
        flat_load_dwordx2 v[4:5], v[0:1] offset:4
        flat_store_dword v[0:1], v3
        scratch_load_dword v6, off, off
    """
    before = memory.copy()
    state = run(arch, body, engine, v={0: addresses, 2: own}, lds=lds, buffers=[memory], scratch=16)
    starts = 16 * np.arange(lanes)
    assert (
        state.bytes_of(4, 2) == np.choose(space[:, None], [rows(before, starts + 4, 8), rows(lds, starts + 4, 8), own])
    ).all()
    assert (
        np.choose(space[:, None], [rows(memory, starts, 4), rows(state.lds, starts, 4), state.bytes_of(6)])
        == own[:, 4:]
    ).all()


@pytest.mark.parametrize("arch", ["gfx908", "gfx1100", "gfx1250"])
def test_lds_loads(arch, engine, rng):
    lanes, lds = lanes_of(arch), noise(rng, LDS_BYTES)
    at = 8 * rng.integers(0, 60, lanes)
    body = """
        ds_read_b96 v[2:4], v0 offset:5
        ds_read_i8 v5, v0 offset:1
        ds_read2_b32 v[6:7], v0 offset0:3 offset1:4
        ds_read2_b64 v[8:11], v0 offset0:9 offset1:2
        ds_read2st64_b32 v[12:13], v0 offset0:1 offset1:2
        s_mov_b32 m0, 64
        ds_read_addtid_b32 v14 offset:8
        ds_read_b64 v[16:17], v1 offset:8
    """
    state = run(arch, body, engine, v={0: u32(at), 1: u32(at - 8)}, lds=lds)
    loads = [(2, 3, at + 5), (6, 2, at + 12), (8, 2, at + 72), (10, 2, at + 16), (12, 1, at + 256), (13, 1, at + 512)]
    for first, count, starts in [*loads, (14, 1, 72 + 4 * np.arange(lanes)), (16, 2, at)]:
        assert (state.bytes_of(first, count) == rows(lds, starts, 4 * count)).all()
    assert (state.v[5] == u32(lds.view(np.int8)[at + 1])).all()


def test_lds_stores_in_pairs_and_out_of_range(engine, rng):
    data, masked = u32(rng.integers(1, 1 << 32, (32, 2))), rng.random(32) < 0.3
    body = """
        ds_write2_b32 v0, v2, v3 offset0:1 offset1:2
        ds_write2_b32 v0, v2, v3 offset0:5 offset1:3
        ds_write2_b32 v0, v2, v3 offset0:7 offset1:7
        ds_read_b32 v4, v0 offset:4
    """
    state = run("gfx1250", body, engine, v={0: u32(np.where(masked, 0x7FFFFFFF, 64 * np.arange(32))), 2: data, 4: 9})
    expected = np.zeros((32, 16), np.uint32)
    expected[:, [1, 2, 5, 3, 7]] = data[:, [0, 1, 0, 1, 0]] * ~masked[:, None]
    assert (state.lds.view(np.uint32) == expected.ravel()).all() and (state.v[4] == expected[:, 1]).all()


def test_scalar_loads_and_stores(engine, rng):
    memory = noise(rng, 256)
    before, words = memory.view(np.uint32).tolist(), memory.view(np.uint32)
    body = """
        s_load_dwordx2 s[0:1], s[8:9], s10 offset:8
        s_buffer_load_dwordx4 s[4:7], s[12:15], 0x18
        s_store_dwordx2 s[0:1], s[8:9], 0x40
        s_atomic_add s2, s[8:9], 0x80 glc
    """
    s = {2: 5, 8: pointer(memory), 10: 6, 12: [*pointer(memory), 32, 0]}
    state = run("gfx90a", body, engine, s=s, active=np.zeros(64, bool), buffers=[memory])
    assert state.s == [*before[3:5], before[32], 0, *before[6:8], 0, 0]
    assert words[16:18].tolist() == before[3:5] and words[32] == before[32] + 5
