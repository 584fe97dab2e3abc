"""The loads and atomics that only CDNA has."""

import numpy as np
import pytest

from tests.support.waves import LDS_BYTES, elements, noise, pointer, rows, run, u32


def test_src2_atomics_take_both_values_from_lds(engine):
    lds = np.arange(LDS_BYTES // 4, dtype=np.uint32)
    state = run("gfx908", "ds_add_src2_u32 v0 offset:64", engine, v={0: u32(4 * np.arange(64))}, lds=lds)
    assert (state.lds.view(np.uint32)[:64] == lds[:64] + lds[64:128]).all()


@pytest.mark.parametrize(
    ("name", "bits", "size"), [("b64_tr_b16", 16, 8), ("b64_tr_b8", 8, 8), ("b96_tr_b6", 6, 12), ("b64_tr_b4", 4, 8)]
)
def test_cdna_gives_each_of_16_lanes_a_column_of_the_rows_that_they_load(name, bits, size, engine, rng):
    lds = rng.integers(0, 256, (LDS_BYTES // 16, 16), np.uint8)
    state = run("gfx950", f"ds_read_{name} v[2:{1 + size // 4}], v0", engine, v={0: u32(16 * np.arange(64))}, lds=lds)
    matrices = elements(lds[:64, :size], bits).reshape(4, -1, 16)
    assert (elements(state.bytes_of(2, size // 4), bits) == matrices.swapaxes(1, 2).reshape(64, -1)).all()


def test_a_global_load_to_lds_keeps_the_places_of_inactive_lanes(engine, rng):
    memory, lds, at, active = noise(rng, 1024), noise(rng, LDS_BYTES), rng.integers(0, 900, 64), rng.random(64) < 0.6
    body = """
        s_mov_b32 m0, 16
        global_load_lds_dwordx3 v0, s[0:1] offset:16
        s_mov_b32 m0, 1280
        global_load_lds_ubyte v0, s[0:1]
    """
    state = run(
        "gfx950", body, engine, v={0: u32(at)}, s={0: pointer(memory)}, lds=lds, active=active, buffers=[memory]
    )
    lds[32:1056].reshape(64, 16)[active, :12] = rows(memory, at + 16, 12)[active]
    lds[1280:1536].view(np.uint32)[active] = memory[at][active]
    assert (state.lds == lds).all()
