"""Exchanges between lanes, and transposing loads."""

import numpy as np
import pytest

from tests.support.waves import LDS_BYTES, elements, pointer, run, u32


@pytest.mark.parametrize(("arch", "reach"), [("gfx942", 64), ("gfx1100", 32), ("gfx1200", 64)])
def test_permutes_in_wave64(arch, reach, engine, rng):
    data, named, active = u32(rng.integers(1, 1 << 32, 64)), rng.integers(0, 200, 64), rng.random(64) < 0.7
    body = "ds_bpermute_b32 v2, v0, v1 offset:8\nds_permute_b32 v3, v0, v1 offset:8"
    state = run(arch, body, engine, v={0: u32(4 * named), 1: data}, active=active, lanes=64)
    other, received = np.arange(64) // reach * reach + (named + 2) % reach, np.zeros(64, np.uint32)
    received[other[active]] = data[active]
    assert (state.v[2] == (data * active)[other] * active).all() and (state.v[3] == received * active).all()


def test_bpermute_can_read_inactive_lanes(engine):
    v = {0: 4 * 9, 1: u32(np.arange(32))}
    assert run("gfx1200", "ds_bpermute_fi_b32 v2, v0, v1", engine, v=v, active=np.arange(32) == 0).v[2, 0] == 9


def test_swizzles_do_what_their_names_in_the_assembler_say(engine):
    lane = np.arange(64)
    patterns = {
        "QUAD_PERM,2,0,3,3": lane // 4 * 4 + np.array([2, 0, 3, 3])[lane % 4],
        "SWAP,16": lane ^ 16,
        "REVERSE,8": lane.reshape(-1, 8)[:, ::-1].ravel(),
        "BROADCAST,16,5": lane // 16 * 16 + 5,
        'BITMASK_PERM,"01pip"': lane & 0b100111 ^ 0b01010,
        "ROTATE,0,3": np.roll(lane.reshape(2, 32), -3, 1).ravel(),
        "ROTATE,1,3": np.roll(lane.reshape(2, 32), 3, 1).ravel(),
        "FFT,0": lane.reshape([2] * 6).transpose(0, 5, 4, 3, 2, 1).ravel(),
    }
    body = "\n".join(f"ds_swizzle_b32 v{1 + n}, v0 offset:swizzle({pattern})" for n, pattern in enumerate(patterns))
    assert (run("gfx942", body, engine, v={0: u32(lane)}).v[1:9] == list(patterns.values())).all()


LANE = np.arange(32)
# For an operand of WMMA that memory holds as K rows of 16: the row that each lane loads, and its first column.
WMMA_LOADS = {
    16: (LANE // 16 * 8 + LANE % 8, LANE & 8),
    8: (LANE // 8 * 4 + LANE % 4, 2 * (LANE & 4)),
    6: (4 * (LANE & 4) + LANE // 8 * 4 + LANE % 4, 0),
    4: (2 * (LANE & 8) + LANE // 16 * 8 + LANE % 8, 0),
}


@pytest.mark.parametrize(
    ("arch", "lanes", "instruction", "bits", "dwords"),
    [
        ("gfx1200", 32, "global_load_tr_b128 v[2:5], v0, s[0:1]", 16, 4),
        ("gfx1200", 64, "global_load_tr_b128 v[2:3], v0, s[0:1]", 16, 2),
        ("gfx1200", 64, "global_load_tr_b64 v2, v0, s[0:1]", 8, 1),
        ("gfx1250", 32, "ds_load_tr8_b64 v[2:3], v0", 8, 2),
        ("gfx1250", 32, "global_load_tr6_b96 v[2:4], v0, s[0:1]", 6, 3),
        ("gfx1250", 32, "ds_load_tr4_b64 v[2:3], v0", 4, 2),
    ],
)
def test_wmma_operands_load_transposed(arch, lanes, instruction, bits, dwords, engine, rng):
    memory, (row, column) = rng.integers(0, 256, (LDS_BYTES // 32, 32), np.uint8), WMMA_LOADS[bits]
    offsets = np.r_[32 * row + column * bits // 8, np.full(32, 1 << 30)][:lanes]
    state = run(
        arch,
        instruction,
        engine,
        v={0: u32(offsets)},
        s={0: pointer(memory)},
        lds=memory,
        buffers=[memory],
        lanes=lanes,
    )
    matrix = elements(memory[: row.max() + 1, : 2 * bits], bits)
    expected = matrix.reshape(2, lanes // 32, -1, 16).transpose(1, 0, 3, 2).reshape(lanes, -1)
    assert (elements(state.bytes_of(2, dwords), bits) == expected).all()
