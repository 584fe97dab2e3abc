"""gfx1251's arithmetic on pairs of 64-bit numbers, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import roc_isa
from tests.support.matrices import execute, packed, unpacked

A, B, C = "v[4:7]", "v[8:11]", "v[12:15]"


def result_of(text, operands, engine):
    inputs = {4 + 4 * place: packed(each, 8 * each.itemsize) for place, each in enumerate(operands)}
    return unpacked(execute("gfx1251", text, inputs, engine=engine)[:4], 64, operands[0].dtype)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"v_pk_add_f64 v[0:3], {A}, {B} neg_lo:[1,0] neg_hi:[0,1]", lambda a, b, c: (a - b) * [-1, 1]),
        (f"v_pk_add_f64 v[0:3], {A}, {B} clamp", lambda a, b, c: (a + b).clip(0, 1)),
        (f"v_pk_mul_f64 v[0:3], 101.0, {B}", lambda a, b, c: 101 * b),
        (f"v_pk_fma_f64 v[0:3], {A}, 2.0, {C}", lambda a, b, c: 2 * a + c),
        (f"v_pk_min_num_f64 v[0:3], {A}, {B}", lambda a, b, c: np.fmin(a, b)),
        (f"v_pk_max_num_f64 v[0:3], {A}, {B}", lambda a, b, c: np.fmax(a, b)),
        (f"s_mov_b64 s[4:5], 4.0\ns_mov_b64 s[6:7], 0\nv_pk_mul_f64 v[0:3], {A}, s[4:7]", lambda a, b, c: 4 * a),
    ],
)
def test_doubles(text, expected, engine, rng):
    operands = rng.standard_normal((3, 32, 2))
    assert_array_equal(result_of(text, operands, engine), expected(*operands))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"v_pk_add_nc_u64 v[0:3], {A}, {B}", np.add),
        (f"v_pk_add_nc_u64 v[0:3], {A}, -1", lambda a, b: a - 1),
        (f"v_pk_sub_nc_u64 v[0:3], {A}, {B}", np.subtract),
        (f"v_pk_sub_nc_u64 v[0:3], {A}, {B} clamp", lambda a, b: a - np.minimum(a, b)),
    ],
)
def test_integers(text, expected, engine, rng):
    operands = rng.integers(0, 2**64, (2, 32, 2), np.uint64)
    assert_array_equal(result_of(text, operands, engine), expected(*operands))


def test_shifts_are_short(engine, rng):
    (a, c), amounts = rng.integers(0, 2**64, (2, 32, 2), np.uint64), rng.integers(0, 5, (32, 2), np.uint32)
    text = f"v_pk_lshl_add_u64 v[0:3], {A}, v[8:9], {C}"
    assert_array_equal(result_of(text, (a, amounts, c), engine), (a << amounts) + c)
    with pytest.raises(roc_isa.RocError, match="shifts by more than 4"):
        result_of(text, (a, amounts + 1, c), engine)


def test_integers_are_not_negated():
    with pytest.raises(roc_isa.RocError, match="negation"):
        result_of(f"v_pk_add_nc_u64 v[0:3], {A}, {B} neg_lo:[1,0]", np.zeros((2, 32, 2), np.uint64), "numpy")
