"""Kernels for the processors that only Triton's LLVM knows, run with the checks on, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("triton")
import triton
import triton.language as tl

import roc_isa
import roc_triton
from roc_isa.amdgpu.assembler import assemble_code_object
from roc_isa.amdgpu.objects import read_code_object
from roc_isa.analysis import check_code_object
from roc_triton import tensor
from tests.support import triton_kernels as kernels

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")

FP8, BF8 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "iu8": np.int8, "fp8": FP8, "bf8": BF8}
NATIVE = {"gfx1154": ("f16", "bf16", "iu8"), "gfx1170": tuple(DTYPES), "gfx1250-strict": ()}


@triton.jit
def product(c, a, b, SIZE: tl.constexpr):
    places = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(c + places, tl.dot(tl.load(a + places), tl.load(b + places), out_dtype=c.dtype.element_ty))


@triton.jit
def convert(result, x, SIZE: tl.constexpr):
    items = tl.arange(0, SIZE)
    tl.store(result + items, tl.load(x + items).to(result.dtype.element_ty))


@triton.jit
def extrema(result, x, y, SIZE: tl.constexpr):
    items = tl.arange(0, SIZE)
    a, b = tl.load(x + items), tl.load(y + items)
    tl.store(result + items, tl.minimum(a, b))
    tl.store(result + SIZE + items, tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL))
    tl.store(result + 2 * SIZE + items, tl.clamp(a, -0.5, 0.5))


@pytest.fixture(params=NATIVE)
def arch(request):
    roc_triton.activate(request.param, check=True, timeout=60)
    return request.param


def assert_roc_reads(compiled):
    """The static checks find nothing, and roc's assembler makes the same kernel of Triton's text."""
    ours, theirs = (read_code_object(each) for each in (assemble_code_object(compiled.asm["amdgcn"]), compiled.kernel))
    assert [finding.message for finding in check_code_object(theirs)] == []
    assert (ours.target, ours.metadata) == (theirs.target, theirs.metadata)
    assert ours.kernels[compiled.name].descriptor.data == theirs.kernels[compiled.name].descriptor.data
    listing = roc_isa.Decoder(compiled.metadata.arch).listing
    assert list(listing(ours.code_sections[0].data)) == list(listing(theirs.code_sections[0].data))


@pytest.mark.parametrize("name", [*NATIVE, "gfx1171", "gfx1172"])
def test_vector_add(name, rng):
    roc_triton.activate(name, check=True, timeout=60)
    (x, y), total = rng.standard_normal((2, 1000), np.float32), np.zeros(1000, np.float32)
    assert_roc_reads(kernels.add[(4,)](tensor(total), tensor(x), tensor(y), 1000, BLOCK=256))
    assert_array_equal(total, x + y)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_gfx1251_adds_pairs_of_64_bit_numbers(dtype, rng):
    roc_triton.activate("gfx1251", check=True, timeout=60)
    (x, y), total = rng.uniform(-1e15, 1e15, (2, 1024)).astype(dtype), np.zeros(1024, dtype)
    compiled = kernels.add[(1,)](tensor(total), tensor(x), tensor(y), 1024, BLOCK=1024)
    assert_array_equal(total, x + y)
    assert "v_pk_add_" in compiled.asm["amdgcn"]
    assert_roc_reads(compiled)


def test_softmax(arch, rng):
    scores, result = rng.standard_normal((9, 181), np.float32), np.zeros((9, 181), np.float32)
    assert_roc_reads(kernels.softmax[(4,)](tensor(result), tensor(scores), 9, 181, 181, WIDTH=256))
    weights = np.exp(scores.astype(float))
    assert_allclose(result, weights / weights.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("name", DTYPES)
def test_matmul(arch, name, rng, monkeypatch):
    monkeypatch.setenv("ROC_MATRIX", "fast")  # RDNA 3's own sums are inexact even for small integers.
    a, b = rng.integers(-7, 8, (2, 32, 32)).astype(DTYPES[name])
    c = np.zeros((32, 32), np.int32 if name == "iu8" else np.float32)
    compiled = product[(1,)](tensor(c), tensor(a), tensor(b), SIZE=32)
    assert_array_equal(c, a.astype(float) @ b.astype(float))
    assert (f"_16x16x16_{name}" in compiled.asm["amdgcn"]) == (name in NATIVE[arch])
    assert_roc_reads(compiled)


@pytest.mark.parametrize("dtype", [FP8, BF8])
def test_eight_bit_floats_widen_and_round(arch, dtype, rng):
    codes, wide = np.arange(256, dtype=np.uint8).view(dtype), np.zeros(256, np.float32)
    assert_roc_reads(convert[(1,)](tensor(wide), tensor(codes), SIZE=256))
    assert_array_equal(wide, codes.astype(np.float32))
    x, narrow = rng.uniform(-400, 400, 256).astype(np.float32), np.zeros(256, dtype)
    assert_roc_reads(convert[(1,)](tensor(narrow), tensor(x), SIZE=256))
    assert_array_equal(narrow.view(np.uint8), x.astype(dtype).view(np.uint8))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_minima_and_maxima_beside_nans(arch, dtype, rng):
    (x, y), result = rng.standard_normal((2, 256)).astype(dtype), np.zeros((3, 256), dtype)
    y[::3] = np.nan
    assert_roc_reads(extrema[(1,)](tensor(result), tensor(x), tensor(y), SIZE=256))
    assert_array_equal(result, [np.fmin(x, y), np.maximum(x, y), x.clip(-0.5, 0.5)])
