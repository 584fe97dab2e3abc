"""Tutorial kernels, compiled by Triton's AMD back end and run on roc, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("triton")
import roc_triton
from roc_triton import tensor
from tests.support import triton_kernels as kernels

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


@pytest.fixture(autouse=True, params=["gfx942", "gfx950", "gfx1100", "gfx1200", "gfx1250"])
def target(request):
    roc_triton.activate(request.param, timeout=60)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def reference_softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def philox_uniform(seed, count):
    """Philox4x32-10 as Salmon et al. define it, with its first word mapped to [0, 1) by magnitude."""
    low = np.uint64(0xFFFFFFFF)
    words = [np.arange(count, dtype=np.uint64), *np.zeros((3, count), np.uint64)]
    for round_ in range(10):
        key = [np.uint64((seed + round_ * 0x9E3779B9) % 2**32), np.uint64(round_ * 0xBB67AE85 % 2**32)]
        first, second = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
        words = [second >> 32 ^ words[1] ^ key[0], second & low, first >> 32 ^ words[3] ^ key[1], first & low]
    signed = words[0].astype(np.int32)
    return np.where(signed < 0, ~signed, signed) / 2**31


def test_vector_add():
    x, y = normal(2, 1000)
    total = np.zeros(1000, np.float32)
    kernels.add[(4,)](tensor(total), tensor(x), tensor(y), 1000, BLOCK=256)
    assert_array_equal(total, x + y)


def test_spare_waves_of_a_kernel_that_works_in_place_are_no_race(monkeypatch):
    monkeypatch.setenv("ROC_CHECK", "1")
    x, y = normal(2, 100)
    total = x.copy()
    kernels.add[(4,)](tensor(total), tensor(total), tensor(y), 100, BLOCK=32)
    assert_array_equal(total, x + y)


def test_softmax_of_a_strided_view():
    scores, result = tensor(normal(19, 200))[:, 3:184], np.zeros((19, 181), np.float32)
    kernels.softmax[(4,)](tensor(result), scores, 19, 181, scores.stride(0), WIDTH=256)
    assert_allclose(result, reference_softmax(scores.numpy().astype(float)), rtol=1e-5)


def test_matmul():
    a, b, c = normal(70, 80, dtype=np.float16), normal(80, 48, dtype=np.float16), np.zeros((70, 48), np.float32)
    kernels.matmul[(6,)](tensor(c), tensor(a), tensor(b), 70, 48, 80, TILE=32, STEP=32)
    assert_allclose(c, a.astype(float) @ b.astype(float), atol=1e-4)


def test_dropout():
    x, result = normal(1000), np.zeros(1000, np.float32)
    kernels.dropout[(4,)](tensor(result), tensor(x), 1000, 0.25, 123, BLOCK=256)
    assert_allclose(result, np.where(philox_uniform(123, 1000) > 0.25, x / 0.75, 0), rtol=1e-6)


def test_layer_norm_forward_and_backward():
    (x, dy), (gain, bias) = normal(2, 12, 100), normal(2, 100)
    (y, dx), (dgain, dbias) = np.zeros((2, 12, 100), np.float32), np.zeros((2, 100), np.float32)
    lock = np.zeros(1, np.int32)
    kernels.layer_norm[(12,)](*map(tensor, (y, x, gain, bias)), 100, WIDTH=128)
    kernels.layer_norm_gradients[(12,)](*map(tensor, (dx, dgain, dbias, lock, dy, x, gain)), 100, WIDTH=128)

    def standardise(rows):
        return (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)

    def loss(nudge):
        return (standardise(x[:, None].astype(float) + nudge * np.eye(100)) * gain * dy[:, None]).sum(-1)

    assert_allclose(y, standardise(x) * gain + bias, atol=1e-5)
    assert_allclose(dx, (loss(1e-5) - loss(-1e-5)) / 2e-5, atol=1e-5)
    assert_allclose(dgain, (dy * standardise(x)).sum(0), atol=1e-5)
    assert_allclose(dbias, dy.sum(0), atol=1e-5)


def test_attention():
    q, k, v = normal(3, 2, 96, 32, dtype=np.float16)
    result = np.zeros(q.shape, np.float32)
    kernels.causal_attention[(3, 2)](*map(tensor, (result, q, k, v)), 96, DEPTH=32, BLOCK=32)
    scores = q.astype(float) @ k.astype(float).swapaxes(1, 2) / 32**0.5
    assert_allclose(result, reference_softmax(np.where(np.tri(96), scores, -np.inf)) @ v, atol=2e-3)


def test_grouped_matmul_follows_its_pointer_table():
    sizes = np.array([[40, 33, 64], [7, 70, 20], [64, 32, 96]], np.int32)
    groups = [
        (np.zeros((m, n), np.float32), normal(m, k, dtype=np.float16), normal(k, n, dtype=np.float16))
        for m, n, k in sizes.tolist()
    ]
    addresses = np.array([[tensor(each).data_ptr() for each in group] for group in groups])
    kernels.grouped_matmul[(3,)](tensor(addresses), tensor(sizes), 3, TILE=32)
    for c, a, b in groups:
        assert_allclose(c, a.astype(float) @ b.astype(float), atol=1e-4)
