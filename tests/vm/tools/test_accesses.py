"""Bytes, cache lines and bank conflicts, against sets of addresses that Python counts."""

import collections

import numpy as np
import pytest

from tests.support import opencl, waves

TYPES = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong", 16: "quad"}
QUAD = "typedef uint quad __attribute__((ext_vector_type(4)));"
CDNA_READS = {
    "gfx942": [[0, 20], [4, 16], [8, 28], [12, 24]],
    "gfx950": [[0, 12, 20, 24], [4, 8, 16, 28]],
}
"""The first of each four lanes that are served together in a 16-byte read, in half a wave."""


def patterns(lanes, limit, seed):
    """Return rows of indices, with -1 for a lane that is off. Some recur, as they are or moved along."""
    rng, lane = np.random.default_rng(seed), np.arange(lanes)
    rows = [lane * stride % (limit // 2) for stride in (0, 1, 2, 3, 8, 16, 32, 33)]
    rows += [lane[::-1], *rng.integers(limit // 2, size=(8, lanes)), *rng.integers(12, size=(2, lanes))]
    chosen = np.array([rows[row] + rng.choice([0, 0, 1, 5, 32]) for row in rng.integers(len(rows), size=300)])
    chosen[rng.random(chosen.shape) < rng.choice([0, 0, 0, 0.3, 1], (300, 1))] = -1
    return chosen.astype(np.int32)


def lines(rows, size, line_bytes, pitch=None):
    touched = fewest = 0
    for row in rows:
        starts = [index * (pitch or size) for index in row if index >= 0]
        count = len({(start + byte) // line_bytes for start in starts for byte in range(size)})
        touched, fewest = touched + count, fewest + min(count, -(-len(starts) * size // line_bytes))
    return touched, fewest


def cycles(rows, size, banks, phases, shares=True):
    spent = fewest = 0
    for row in rows:
        for phase in phases:
            starts = [row[lane] * size for lane in phase if row[lane] >= 0]
            words = [(start + byte) // 4 for start in starts for byte in range(0, size, 4)]
            loads = collections.Counter(word % banks for word in (set(words) if shares else words))
            spent, fewest = spent + max(loads.values(), default=0), fewest + bool(words)
    return spent, fewest


def at_offset(size, offset):
    """Return bytes that start so far into one of the host's cache lines."""
    memory = np.zeros(size + 256, np.uint8)
    return memory[(offset - memory.ctypes.data) % 256 :][:size]


@pytest.mark.parametrize(("arch", "line_bytes"), [("gfx90a", 64), ("gfx942", 128), ("gfx1100", 128), ("gfx1250", 128)])
@pytest.mark.parametrize("size", [1, 4, 16])
def test_cache_lines(arch, line_bytes, size):
    source = f"""{QUAD} kernel void k(global {TYPES[size]} *out, global const int *where) {{
        int index = where[INDEX]; if (index >= 0) out[index] = 1; }}"""
    lanes = waves.lanes_of(arch)
    rows = patterns(lanes, 4096, size)
    counts = opencl.kernel(source, arch).launch(len(rows), lanes, [at_offset(4096 * size, 48), rows], profile=True)
    load, store = (each.traffic["global"] for each in counts.code if "global" in each.traffic)
    assert load == (rows.nbytes, 0, rows.nbytes // line_bytes, rows.nbytes // line_bytes)
    assert store == (0, size * (rows >= 0).sum(), *lines(rows.tolist(), size, line_bytes))
    assert counts.global_bytes == load.bytes + store.bytes


def test_an_access_that_straddles_lines():
    source = f"""{QUAD} typedef quad loose __attribute__((aligned(4)));
        kernel void k(global uint *out, global const int *where) {{
        int index = where[INDEX]; if (index >= 0) *(global loose *)(out + index) = 1; }}"""
    rows = patterns(64, 4096, 0)
    counts = opencl.kernel(source).launch(len(rows), 64, [np.zeros(4100, np.uint32), rows], profile=True)
    assert counts.code[-2].traffic["global"][2:] == lines(rows.tolist(), 16, 128, pitch=4)


def test_lanes_in_different_buffers_are_counted_from_the_start_of_each():
    source = "kernel void k(global int *a, global int *b) { (ITEM & 1 ? a : b)[ITEM / 2] = 1; }"
    counts = opencl.kernel(source).launch(1, 64, [at_offset(128, 16), at_offset(128, 96)], profile=True)
    assert counts.traffic["global"] == (0, 256, 2, 2)


def test_a_buffer_instruction_counts_only_what_is_in_range():
    body = """
        s_mov_b64 s[0:1], s[90:91]
        s_mov_b32 s2, 200
        s_mov_b32 s3, 0x20000
        v_lshlrev_b32 v1, 4, v60
        buffer_load_dwordx4 v[4:7], v1, s[0:3], 0 offen
    """
    counts = waves.kernel("gfx942", body).launch(1, 64, [np.zeros(1024, np.uint8)], profile=True)
    assert counts.traffic["global"] == (200, 0, 2, 2)


def test_scratch_is_interleaved_by_lane():
    body = "v_lshlrev_b32 v1, 2, v60\nscratch_store_dwordx2 off, v[2:3], off\nscratch_load_dword v2, v1, off"
    counts = waves.kernel("gfx942", body, scratch=256).launch(1, 64, [np.zeros(1, np.uint8)], profile=True)
    assert [each.traffic["scratch"] for each in counts.code[-3:-1]] == [(0, 512, 4, 4), (256, 0, 64, 2)]
    assert counts.global_bytes == 0


def consecutive(lanes, count):
    return [range(first, first + count) for first in range(0, lanes, count)]


@pytest.mark.parametrize(("arch", "banks"), [("gfx942", 32), ("gfx950", 64), ("gfx1100", 32), ("gfx1250", 64)])
@pytest.mark.parametrize("size", [2, 4, 8, 16])
def test_bank_conflicts(arch, banks, size):
    source = f"""{QUAD} kernel void k(global const int *where) {{
        volatile local {TYPES[size]} tile[2048];
        int index = where[INDEX]; if (index >= 0) tile[index] = tile[index]; }}"""
    lanes = waves.lanes_of(arch)
    rows = patterns(lanes, 2048, size)
    counts = opencl.kernel(source, arch).launch(len(rows), lanes, [rows], profile=True)
    writes = reads = consecutive(lanes, min(32, 4 * banks // size))
    if size == 16 and arch in CDNA_READS:
        reads = [[half + x + y for x in phase for y in range(4)] for half in (0, 32) for phase in CDNA_READS[arch]]
    load, store = (each.traffic["lds"] for each in counts.code if "lds" in each.traffic)
    moved = size * (rows >= 0).sum()
    assert load == (moved, 0, *cycles(rows.tolist(), size, banks, reads))
    assert store == (0, moved, *cycles(rows.tolist(), size, banks, writes))
    assert counts.bank_conflicts == load.excess + store.excess > 0


def test_lanes_that_update_one_word_take_turns():
    source = """kernel void k(global const int *where) {
        volatile local int tile[2048]; int index = where[INDEX]; if (index >= 0) ADD(tile + index, 1); }"""
    rows = patterns(64, 2048, 3)
    counts = opencl.kernel(source).launch(len(rows), 64, [rows], profile=True)
    moved = 4 * (rows >= 0).sum()
    assert counts.traffic["lds"] == (moved, moved, *cycles(rows.tolist(), 4, 32, consecutive(64, 32), shares=False))


def test_each_of_several_alike_accesses_gets_its_own_count():
    """Lanes are 8 bytes apart. So dwords conflict two ways, in two phases; pairs of dwords fill four phases."""
    body = """
        v_lshlrev_b32 v1, 3, v60
        ds_read_b32 v2, v1
        ds_read_b32 v3, v1 offset:516
        ds_read2_b32 v[4:5], v1 offset1:1
        ds_read2_b32 v[4:5], v1 offset1:9
        ds_read_b64 v[4:5], v1
    """
    counts = waves.kernel("gfx942", body).launch(1, 64, [np.zeros(1, np.uint8)], profile=True)
    found = [each.traffic["lds"] for each in counts.code[-6:-1]]
    assert found == [(256, 0, 4, 2), (256, 0, 4, 2), (512, 0, 8, 4), (512, 0, 8, 4), (512, 0, 4, 4)]


def test_a_flat_access_counts_where_each_lane_goes():
    source = """kernel void k(global int *out) {
        local int tile[64]; volatile int *place = ITEM < 16 ? (int *)out : (int *)tile; place[ITEM] = 1; }"""
    counts = opencl.kernel(source).launch(1, 64, [np.zeros(16, np.int32)], profile=True)
    assert (counts.traffic["global"], counts.traffic["lds"]) == ((0, 64, 1, 1), (0, 192, 2, 2))
