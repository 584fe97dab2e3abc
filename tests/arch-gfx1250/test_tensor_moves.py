"""gfx1250's tensor data mover, against NumPy's slicing."""

import numpy as np
import pytest

from roc_vm import KernelFault
from tests.support.waves import LDS_BYTES, run

OPERANDS = "s[0:3], s[4:11], s[12:15], s[16:19]"
TILE, TENSOR, STRIDE = (240, 256, 272, 496, 592), (176, 208, 384, 416, 560), (288, 336, 448, 512)


def move(verb, engine, array, tile, lds, extra=None, valid=1):
    """Move the tile at the start of a view. `extra` has further fields of the descriptor, by their first bit."""
    fields = {0: valid, 64: array.ctypes.data, 126: 2, 144: array.itemsize.bit_length() - 1}
    strides = [stride // array.itemsize for stride in array.strides[-2::-1]]
    for starts, values in (TILE, tile[::-1]), (TENSOR, array.shape[::-1]), (STRIDE, strides):
        fields |= dict(zip(starts, values, strict=False))
    bits = sum(int(value) << start for start, value in (fields | (extra or {})).items())
    s = {0: np.frombuffer(bits.to_bytes(80, "little"), np.uint32)}
    body = f"tensor_{verb} {OPERANDS}"
    return run("gfx1250", body, engine, s=s, lds=lds, buffers=[array], active=np.zeros(32, bool)).lds


def random_case(rng):
    dtype, rank = np.dtype(f"u{rng.choice([1, 2, 4, 8])}"), rng.integers(1, 6)
    while True:
        tile = (*rng.integers(1, 2 + 24 // rank**2, rank - 1), rng.choice([rng.integers(1, 40), 16, 32, 160]))
        if np.prod(tile) * dtype.itemsize <= LDS_BYTES // 2:
            break
    shape = [max(1, extent + rng.choice([0, 3, -1, -4])) for extent in tile]
    whole = rng.integers(1, 200, [extent + 1 for extent in shape]).astype(dtype)
    return whole[tuple(map(slice, shape))], tile, tuple(slice(min(pair)) for pair in zip(shape, tile, strict=True))


def test_a_load_fills_what_is_outside_the_tensor_with_zeros_and_skips_padding(engine, rng):
    for _ in range(40):
        (array, tile, common), lds = random_case(rng), np.full(LDS_BYTES, 0xEE, np.uint8)
        expected, extra = np.zeros(tile, array.dtype), {32: 16}
        expected[common] = array[common]
        places = np.arange(expected.nbytes)
        if expected.nbytes // expected.size * tile[-1] % 4 == 0 and rng.random() < 0.5:
            interval = rng.integers(0, 5)
            extra |= {148: 1, 150: interval, 153: 0}
            places += places // (8 << interval) * 4
        result = move("load_to_lds", engine, array, tile, lds, extra)
        lds[16 + places] = expected.view(np.uint8).ravel()
        assert (result == lds).all(), (array.shape, array.dtype, tile, extra)


def test_a_store_drops_what_is_outside_the_tensor(engine, rng):
    for _ in range(25):
        (array, tile, common), lds = random_case(rng), rng.integers(0, 256, LDS_BYTES, np.uint8)
        expected = array.base.copy()
        expected[common] = lds.view(array.dtype)[: np.prod(tile)].reshape(tile)[common]
        move("store_from_lds", engine, array, tile, lds)
        assert (array.base == expected).all(), (array.shape, array.dtype, tile)


@pytest.mark.parametrize("bits", [16, 32])
def test_a_gather_picks_rows(bits, engine, rng):
    array, rows = rng.integers(1, 999, (20, 12)).astype(np.uint16), [7, 0, 7, 19, 3, 25]
    extra = {30: bits == 32, 31: 1, 384: sum(row << bits * index for index, row in enumerate(rows))}
    result = move("load_to_lds", engine, array, (6, 12), np.ones(LDS_BYTES, np.uint8), extra)
    assert (result[:144].view(np.uint16).reshape(6, 12) == np.pad(array, ((0, 6), (0, 0)))[rows]).all()


def test_iteration_repeats_the_move_and_then_one_arrival_is_counted(engine, rng):
    array, lds = rng.integers(1, 999, (12, 8)).astype(np.uint32), np.zeros(LDS_BYTES // 4, np.uint32)
    lds[256] = 5
    result = move("load_to_lds", engine, array, (2, 8), lds, {146: 1, 160: 128, 147: 1, 416: 16, 448: 32, 496: 2}).view(
        np.uint32
    )
    assert (result[:48] == array.reshape(3, 4, 8)[:, :2].ravel()).all() and not result[48:256].any()
    assert result[256] == 4


def test_a_null_descriptor_moves_nothing_and_an_absurd_one_faults(engine):
    array, lds = np.ones((4, 4, 4), np.uint32), np.zeros(LDS_BYTES, np.uint8)
    assert not move("load_to_lds", engine, array, (4, 4, 4), lds, valid=0).any()
    with pytest.raises(KernelFault, match="larger than LDS"):
        move("load_to_lds", engine, array, (65535, 65535, 65535), lds)
