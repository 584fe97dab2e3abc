"""The newer data movers and barriers, driven by the code that Triton's Gluon generates for them."""

import numpy as np
import pytest

pytest.importorskip("triton")
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import cdna4, cdna5

import roc_triton
from roc_triton import tensor

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


@pytest.fixture(autouse=True)
def gfx1250(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    roc_triton.activate("gfx1250", timeout=30)


def uses(kernel, *mnemonics):
    return all(mnemonic in kernel.asm["amdgcn"] for mnemonic in mnemonics)


@gluon.jit
def copy_tiles(source, target, planes, rows, columns):
    tile: gl.constexpr = [4, 8, 32]
    padded: gl.constexpr = gl.PaddedSharedLayout.with_identity_for([[32, 8]], tile, [2, 1, 0])
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [2, 1, 0])
    shape, strides = [planes, rows, columns], [rows * columns, columns, 1]
    at = [gl.program_id(0) * 4, gl.program_id(1) * 8, gl.program_id(2) * 32]
    first = gl.allocate_shared_memory(source.dtype.element_ty, tile, padded)
    barrier = gl.allocate_shared_memory(gl.int64, [1], cdna5.mbarrier.MBarrierLayout())
    cdna5.mbarrier.init(barrier, count=4)
    cdna5.tdm.async_load(
        cdna5.tdm.make_tensor_descriptor(source, shape, strides, tile, padded), at, first, mbarrier=barrier
    )
    cdna5.mbarrier.wait(barrier, 0)
    values = first.load(gl.BlockedLayout([1, 1, 4], [1, 4, 8], [4, 1, 1], [2, 1, 0])) + 1
    second = gl.allocate_shared_memory(source.dtype.element_ty, tile, plain, values)
    cdna5.tdm.async_store(cdna5.tdm.make_tensor_descriptor(target, shape, strides, tile, plain), at, second)
    cdna5.tdm.async_wait(0)


def test_tensor_moves_with_padding_ragged_edges_and_an_lds_barrier(rng):
    source = rng.integers(0, 999, (7, 13, 45), np.int16)
    target = np.zeros_like(source)
    kernel = copy_tiles[2, 2, 2](tensor(source), tensor(target), *source.shape)
    assert uses(kernel, "tensor_load_to_lds", "tensor_store_from_lds") and (target == source + 1).all()


@gluon.jit
def move_rows(source, target, picks, places):
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    index = gl.arange(0, 16, gl.SliceLayout(0, gl.BlockedLayout([1, 16], [32, 1], [1, 4], [1, 0])))
    rows = gl.allocate_shared_memory(gl.int32, [16, 32], plain)
    cdna5.tdm.async_gather(
        cdna5.tdm.make_tensor_descriptor(source, [40, 32], [32, 1], [16, 32], plain), gl.load(picks + index), rows
    )
    cdna5.tdm.async_wait(0)
    cdna5.tdm.async_scatter(
        cdna5.tdm.make_tensor_descriptor(target, [40, 32], [32, 1], [16, 32], plain), gl.load(places + index), rows
    )
    cdna5.tdm.async_wait(0)


@pytest.mark.parametrize("dtype", [np.int16, np.int32])
def test_gather_and_scatter(dtype, rng):
    source, picks, places = rng.integers(1, 999, (40, 32), np.int32), rng.integers(0, 40, 16), rng.permutation(40)[:16]
    target, expected = np.zeros((2, 40, 32), np.int32)
    move_rows[(1,)](tensor(source), tensor(target), tensor(picks.astype(dtype)), tensor(places.astype(dtype)))
    expected[places] = source[picks]
    assert (target == expected).all()


@gluon.jit
def swap_within_cluster(data, staging):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0], [[1], [2]])
    index, start = gl.arange(0, 512, layout), gl.program_id(0) * 512
    gl.store(staging + start + index, gl.load(data + start + index))
    gl.barrier()
    cdna5.cluster.arrive()
    cdna5.cluster.wait()
    gl.store(data + start + index, gl.load(staging + start + 511 - index))


def test_the_workgroups_of_a_cluster_meet_at_its_barrier():
    data = np.arange(5 * 512, dtype=np.int32).reshape(5, 512)
    expected = data[:, ::-1].copy()
    kernel = swap_within_cluster[(5,)](tensor(data), tensor(np.zeros_like(data)), num_ctas=4)
    assert uses(kernel, "s_barrier_signal -3") and (data == expected).all()


@gluon.jit
def produce(source, slot, full, empty, steps):
    index = gl.arange(0, 256, gl.BlockedLayout([2], [32], [4], [0]))
    for step in range(steps):
        cdna5.mbarrier.wait(empty, (step & 1) ^ 1)
        cdna5.async_copy.global_to_shared(slot, source + step * 256 + index)
        cdna5.async_copy.mbarrier_arrive(full)


@gluon.jit
def consume(sums, slot, full, empty, steps):
    for step in range(steps):
        cdna5.mbarrier.wait(full, step & 1)
        gl.store(sums + step, gl.sum(slot.load(gl.BlockedLayout([1], [32], [4], [0]))))
        cdna5.mbarrier.arrive(empty)


@gluon.jit
def pipeline(source, sums, steps):
    slot = gl.allocate_shared_memory(gl.int32, [256], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    full = gl.allocate_shared_memory(gl.int64, [1], cdna5.mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [1], cdna5.mbarrier.MBarrierLayout())
    cdna5.mbarrier.init(full, count=128)
    cdna5.mbarrier.init(empty, count=128)
    gl.warp_specialize(
        [(consume, (sums, slot, full, empty, steps)), (produce, (source, slot, full, empty, steps))], [4]
    )


def test_specialized_waves_pass_data_through_lds_barriers(rng):
    source, sums = rng.integers(0, 999, (19, 256), np.int32), np.zeros(19, np.int32)
    kernel = pipeline[(1,)](tensor(source), tensor(sums), len(sums))
    assert uses(kernel, "s_barrier_join", "ds_atomic_async_barrier_arrive_b64") and (sums == source.sum(1)).all()


@gluon.jit
def repack(source, target, matrix: gl.constexpr, lanes: gl.constexpr, load: gl.constexpr):
    blocked: gl.constexpr = gl.BlockedLayout([1, 1], [1, lanes], [1, 1], [1, 0])
    at = (
        gl.arange(0, 128, gl.SliceLayout(1, blocked))[:, None] * 16
        + gl.arange(0, 16, gl.SliceLayout(0, blocked))[None, :]
    )
    tile = gl.allocate_shared_memory(
        gl.uint8, [128, 16], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]), gl.load(source + at)
    )
    values = gl.convert_layout(load(tile, gl.DotOperandLayout(1, matrix, 16)), blocked)
    at = (
        gl.arange(0, 64, gl.SliceLayout(1, blocked))[:, None] * 32
        + gl.arange(0, 32, gl.SliceLayout(0, blocked))[None, :]
    )
    gl.store(target + at, values)


@pytest.mark.parametrize("arch", ["gfx950", "gfx1250"])
def test_a_4_bit_matrix_loads_transposed(arch, rng):
    roc_triton.activate(arch)
    numbers, target = rng.integers(0, 16, (128, 32), np.uint8), np.zeros((64, 32), np.uint8)
    if arch == "gfx950":
        settings = gl.amd.AMDMFMALayout(4, [16, 16, 128], True, [1, 1]), 64, cdna4.load_shared_fp4_repacked
    else:
        settings = gl.amd.AMDWMMALayout(3, True, [], instr_shape=[16, 16, 64]), 32, cdna5.load_shared_fp4_repacked
    kernel = repack[(1,)](tensor(numbers[:, ::2] | numbers[:, 1::2] << 4), tensor(target), *settings, num_warps=1)
    assert uses(kernel, "ds_read_b64_tr_b4" if arch == "gfx950" else "ds_load_tr4_b64")
    assert (target == numbers[::2] | numbers[1::2] << 4).all()
