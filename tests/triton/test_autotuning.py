"""`triton.autotune`: one compile by default, and a comparison of all configurations on request."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402

import roc_isa  # noqa: E402
import roc_triton  # noqa: E402
from roc_triton import tensor  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


@pytest.fixture(autouse=True)
def gfx942():
    roc_triton.activate("gfx942", timeout=60)


def total_of(total, x, count, BLOCK: tl.constexpr):
    """Add the sum of `x` to `total`. This has no mask, so it is wrong unless BLOCK divides the count."""
    tl.static_assert(BLOCK > 1)
    sums = tl.zeros([BLOCK], total.dtype.element_ty)
    for block in range(count // BLOCK):
        sums += tl.load(x + block * BLOCK + tl.arange(0, BLOCK))
    tl.store(total, tl.load(total) + tl.sum(sums))


def tuned(*blocks, warps=None, **options):
    warps = warps or [1] * len(blocks)
    configs = [triton.Config({"BLOCK": block}, num_warps=each) for block, each in zip(blocks, warps, strict=True)]
    return triton.autotune(configs, key=["count"], **options)(triton.jit(total_of))


def summed(kernel, x, start=5):
    total = np.full(1, start, x.dtype)
    kernel[(1,)](tensor(total), tensor(x), len(x))
    return total[0]


def compiled_blocks(kernel):
    kernels = [each for cache in kernel.fn.device_caches.values() for each in cache[0].values()]
    return [each.src.constants[3,] for each in kernels]


def test_only_the_first_configuration_is_compiled_and_it_runs_once():
    kernel = tuned(64, 128, 256, do_bench=lambda *_, **__: pytest.fail("nothing is to be timed"))
    for count in 256, 512:
        assert summed(kernel, np.ones(count, np.int32)) == 5 + count
    assert compiled_blocks(kernel) == [64]


def test_what_does_not_fit_is_passed_over_and_each_target_chooses_for_itself():
    kernel = tuned(1, 128, 64, warps=[1, 32, 1])  # 32 waves are 2048 work-items on gfx942, and 1024 on gfx1100.
    for arch, count, block in ("gfx942", 256, 64), ("gfx942", 512, 64), ("gfx1100", 512, 128):
        roc_triton.activate(arch)
        assert summed(kernel, np.ones(count, np.int32)) == 5 + count
        assert kernel.best_config.kwargs == {"BLOCK": block}


def test_if_nothing_fits_the_error_is_tritons():
    with pytest.raises(triton.OutOfResources, match="threads"):
        summed(tuned(128, 1, warps=[32, 1]), np.ones(256, np.int32))


def test_no_choice_is_left_in_the_cache_that_a_gpu_would_read(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert summed(tuned(64, 128, cache_results=True), np.ones(256, np.int32)) == 261
    assert list(tmp_path.rglob("*.hsaco")) and not list(tmp_path.rglob("*.autotune.json"))


@pytest.mark.parametrize("options", [{}, {"restore_value": ["total"]}, {"reset_to_zero": ["total"]}])
def test_all_configurations_start_from_the_same_inputs_and_may_round_differently(options):
    roc_triton.activate("gfx942", autotune="all")
    kernel, start = tuned(1, 64, 128, **options), 0 if "reset_to_zero" in options else 5
    for seed in range(8):
        x = np.random.default_rng(seed).random(128 * (seed + 2), np.float32)
        assert_allclose(summed(kernel, x), start + x.sum(dtype=np.float64), rtol=1e-5)
    assert compiled_blocks(kernel) == [64, 128]


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_configuration_that_differs_is_reported_and_the_inputs_are_kept(monkeypatch, dtype):
    monkeypatch.setenv("ROC_AUTOTUNE", "All")
    roc_triton.activate("gfx942")
    total = np.zeros(1, dtype)
    report = r"total_of: total differs in 1 of 1 .* 192(\.0)? and 128(\.0)?, under \(BLOCK: 64.* and \(BLOCK: 128"
    with pytest.raises(roc_triton.AutotuneMismatch, match=report):
        tuned(64, 128)[(1,)](tensor(total), tensor(np.ones(192, dtype)), 192)
    assert total[0] == 0


def test_an_unknown_mode_is_refused():
    with pytest.raises(roc_isa.RocError, match="autotune is 'best': use first or all"):
        roc_triton.activate("gfx942", autotune="best")
