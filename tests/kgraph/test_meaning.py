"""What a program says is what its kernel does: old values, barriers, operands, zero factors and long axes."""

import itertools
import math

import numpy as np
import pytest

import roc_kgraph as kg
import roc_vm
from tests.support.kgraph import TARGETS, assert_llvm_agrees, run


def floats(*shape):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(np.float32)


def momentum(p, m, g):
    new = 0.5 * m + g
    m[...] = new
    p[...] = p - 0.25 * new


def swap(p, m, g):
    p[...], m[...] = m.astype("float32"), p**1


def augmented(p, m, g):
    old = p * 2
    p += g
    m[...] -= old + p


def view_sees_the_store(p, m, g):
    view = p.T
    p[...] = g
    m[...] = view.T


def in_a_loop_over_tiles(p, m, g):
    new = p - g.max(axis=1, keepdims=True)
    p[...] = new
    m[...] = m + new + p


@pytest.mark.parametrize("aliased", [False, True])
@pytest.mark.parametrize("program", [momentum, swap, augmented, view_sees_the_store, in_a_loop_over_tiles])
def test_a_tensor_expression_keeps_its_value(program, aliased):
    k = kg.Command()
    program(*(k.tensor(name, "f32", "M N") for name in "pmg"))
    p, m, g = arrays = floats(3, 9, 150)
    expected = arrays.copy()
    run(k.compile("gfx942"), engine="numpy", p=p, m=p if aliased else m, g=g)
    program(expected[0], expected[0 if aliased else 1], expected[2])
    np.testing.assert_array_equal(arrays, expected)


def test_an_old_value_inside_a_reduction_over_several_waves():
    def program(total, out, x):
        scaled = total[:, None] * x
        total[...] = total + x.sum(axis=1)
        out[...] = scaled.sum(axis=1) + total

    k = kg.Command(tile=(1, 1024))
    program(k.tensor("total", "f32", "M"), k.tensor("out", "f32", "M"), k.tensor("x", "f32", "M N"))
    results, expected, x = floats(2, 3), floats(2, 3), floats(3, 1100)
    run(k.compile("gfx1100"), engine="numpy", total=results[0], out=results[1], x=x)
    program(*expected, x)
    np.testing.assert_array_equal(results, expected)


def reversal(k, x, y, position):
    shared = k.shared("i32", 256)
    shared[k.workitem] = x[position]
    y[position] = shared[255 - k.workitem]


def loaded_bound(k, x, y, n):
    with k.range(0, n[k.workgroup], 256) as j:
        reversal(k, x, y, j + k.workitem)
        k.barrier()


def variable_bound(k, x, y, n):
    j = k.var(0)
    with k.while_(lambda: j < n[0]):
        reversal(k, x, y, j + k.workitem)
        k.barrier()
        j += 256


def bound_from_lds(k, x, y, n):
    count = k.shared("i32", 1)
    with k.if_(k.workitem == 200):
        count[0] = n[0]
    loaded_bound(k, x, y, count)


def bound_for_each_lane(k, x, y, n):
    with k.range(k.workitem, n[0], 256) as j:
        reversal(k, x, y, j)


def under_a_lane_condition(k, x, y, n):
    with k.if_(x[k.workitem] >= 0), k.range(2) as j:
        reversal(k, x, y, j * 256 + k.workitem)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1200"])
@pytest.mark.parametrize(
    "program", [loaded_bound, variable_bound, bound_from_lds, bound_for_each_lane, under_a_lane_condition]
)
def test_barriers_are_placed_in_any_control_flow(program, arch):
    k = kg.Command()
    k.launch(256)
    program(k, k.tensor("x", "i32", "N"), k.tensor("y", "i32", "N"), k.tensor("n", "i32", "1"))
    kernel, x, y = k.compile(arch), np.arange(512, dtype=np.int32), np.zeros(512, np.int32)
    run(kernel, engine="numpy", check=True, x=x, y=y, n=np.int32([512]))
    np.testing.assert_array_equal(y, x.reshape(2, 256)[:, ::-1].ravel())
    assert program is not loaded_bound or "s_cbranch_exec" not in kernel.assembly


def test_waves_that_keep_to_their_own_elements_need_no_barrier():
    k = kg.Command()
    x, shared, t = k.tensor("x", "i32", "N"), k.shared("i32", 1024), k.workitem
    with k.lanes(x.shape[0]) as i:
        with k.range(4) as j:
            shared[4 * t + j] = x[i] * j
        x[i] = shared[4 * t + 3] + shared[4 * t + 2]
    kernel, data = k.compile("gfx1100"), np.arange(300, dtype=np.int32)
    run(kernel, engine="numpy", check=True, x=data)
    assert (data == 5 * np.arange(300)).all() and "s_barrier" not in kernel.assembly


def test_more_uniform_values_than_sgprs_outlive_a_barrier():
    k = kg.Command()
    x, y, shared = k.tensor("x", "i32", "N"), k.tensor("y", "i32", "N"), k.shared("i32", 256)
    with k.lanes(x.shape[0]) as i:
        loaded = [x[place] for place in range(120)]
        shared[k.workitem] = i
        y[i] = sum(loaded, shared[255 - k.workitem])
    data = np.arange(256, dtype=np.int32)
    run(k.compile("gfx942"), engine="numpy", x=data, y=(result := np.zeros_like(data)))
    np.testing.assert_array_equal(result, data[::-1] + data[:120].sum())


def test_an_exchange_between_waves_under_a_condition():
    k = kg.Command(workgroup_size=128)
    x = k.tensor("x", "i32", "N")
    with k.lanes(x.shape[0]) as i:
        x[i] = k.exchange(x[i], 64)
    run(k.compile("gfx1030"), engine="numpy", check=True, x=(data := np.arange(256, dtype=np.int32)))
    np.testing.assert_array_equal(data, np.arange(256) ^ 64)


@pytest.mark.parametrize("bounds", [(0, 2**31 - 1, 2**30), (5, -(2**31), -(2**30) - 9)])
def test_a_range_ends_where_its_next_step_would_overflow(bounds):
    k = kg.Command()
    out, count = k.tensor("out", "i32", "1"), k.var(0)
    with k.range(bounds[0], k.scalar("stop", "i32"), bounds[2]):
        count += 1
        k.assert_(count < 9)
    out[0] = count
    run(k.compile("gfx90a"), engine="numpy", out=(result := np.zeros(1, np.int32)), stop=bounds[1])
    assert result[0] == len(range(*bounds))


OPERATIONS = {
    "bool": [kg.where, lambda a, b, c: (a & ~b) | (b ^ c)],
    "i32": [lambda a, b, c: a + b + c, lambda a, b, c: (a << b) + c, lambda a, b, c: kg.where(a < b, b, c)],
    "f32": [lambda a, b, c: kg.fma(-a, b, c), lambda a, b, c: kg.fma(a, b, -c), lambda a, b, c: kg.where(a < b, b, c)],
    "f16": [kg.fma],
}


@pytest.mark.parametrize(("arch", "wave_size"), TARGETS)
def test_operands_of_every_kind_encode_and_llvm_takes_the_flags_in_the_file(arch, wave_size):
    k = kg.Command()
    out = k.tensor("out", "f32", "N")
    for dtype, operations in OPERATIONS.items():
        kinds = [
            [out[k.workitem + place].astype(dtype), k.scalar(f"{dtype}_{place}", dtype), out[place].astype(dtype)]
            + [kg.literal(number, dtype) for number in ((False, True) if dtype == "bool" else (-1, 1000 + place))]
            for place in range(3)
        ]
        # Each target takes another part of the combinations.
        combinations = list(itertools.product(*kinds))[TARGETS.index((arch, wave_size)) % 3 :: 3]
        for operation, operands in itertools.product(operations, combinations):
            out[k.workitem] = operation(*operands).astype("f32")
    assert_llvm_agrees(k.compile(arch, wave_size))


def test_conditions_convert_to_and_from_eight_bit_floats():
    k = kg.Command()
    x = k.tensor("x", "f32", "N")
    x[...] = kg.where(x.astype("fp8").astype("bool"), (x > 0).astype("fp8").astype("f32"), 7)
    run(k.compile("gfx950"), engine="numpy", x=(data := np.float32([-2, 0, 3])))
    assert data.tolist() == [0, 7, 1]


@pytest.mark.parametrize("arch", ["gfx950", "gfx1030"])
@pytest.mark.parametrize("at_run_time", [False, True])
@pytest.mark.parametrize("zero", ["alpha", "beta"])
def test_what_a_product_multiplies_by_zero_is_not_read(zero, at_run_time, arch):
    factors = {"alpha": 2.0, "beta": 3.0, zero: 0.0}
    kernel = kg.gemm(arch, "f32", tile=(32, 32), **(dict.fromkeys(factors, True) if at_run_time else factors))
    a, b, c = floats(3, 40, 40)
    expected, d = factors["alpha"] * (a @ b) + factors["beta"] * c, np.zeros_like(c)
    arrays = {"a": a, "b": b, "c": c, "d": d}
    launch = kernel.bind(**arrays, **(factors if at_run_time else {}))
    for name in "ab" if zero == "alpha" else "c":
        launch["args"][list(arrays).index(name)] = np.full(1, np.nan, np.float32)  # Reading on from here would fault.
    roc_vm.load(kernel.code_object)[kernel.name].launch(**launch, engine="numpy")
    np.testing.assert_array_equal(d, expected)


@pytest.mark.parametrize(
    ("axes", "shape"),
    [("S H D", (70_001, 2, 3)), ("S H D", (2, 70_001, 3)), ("S H D", (3, 2, 5)), ("A B M N", (300, 251, 1, 2))],
)
def test_any_axis_may_have_more_tiles_than_a_grid_axis_holds(axes, shape):
    k = kg.Command(tile=(1, 2))
    x = k.tensor("x", "i32", axes)
    x += 1
    data = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    run(k.compile("gfx1200"), x=data)
    np.testing.assert_array_equal(data.ravel(), np.arange(data.size) + 1)


@pytest.mark.parametrize("shape", [(400,), (400, 1), (1, 400), (2, 3, 400), (2, 400, 3), (400, 2, 3)])
def test_tiles_are_covered_once_on_a_grid_with_tiny_limits(shape, monkeypatch):
    """The real limit along x takes millions of workgroups to reach."""
    monkeypatch.setattr("roc_kgraph.transforms.grid._MAX_WORKITEMS", 200)
    monkeypatch.setattr("roc_kgraph.transforms.grid._FOLDS", (128, 64))
    k = kg.Command(tile=(1, 1))
    x = k.tensor("x", "i32", "BMN"[: len(shape)].replace("", " "))
    x += 1
    kernel, data = k.compile("gfx942"), np.zeros(shape, np.int32)
    run(kernel, x=data)
    assert (data == 1).all() and max(kernel.bind(x=data)["grid"]) <= 200


def test_a_count_of_work_items_that_overflows_is_refused():
    k = kg.Command()
    k.launch(k.tensor("x", "u8", "N").shape[0] * 256)
    kernel = k.compile("gfx942")
    assert kernel.bind(x=np.zeros(2**23 - 1, np.uint8))["grid"] == (2**23 - 1, 1, 1)
    with pytest.raises(kg.BindError, match="is 2147483648, too much for i32"):
        kernel.bind(x=np.zeros(2**23, np.uint8))


def test_a_long_batch_of_row_sums():
    k = kg.Command(tile=(2, 1))
    k.tensor("y", "f32", "B M")[...] = k.tensor("x", "f32", "B M N").sum(axis=2)
    x = floats(140_001, 2, 2)
    run(k.compile("gfx1250"), x=x, y=(y := np.zeros(x.shape[:2], np.float32)))
    np.testing.assert_array_equal(y, x.sum(axis=2))


def test_a_long_batch_of_products():
    a, b, d = floats(66_000, 1, 2), floats(2, 2), np.zeros((66_000, 1, 2), np.float32)
    run(kg.gemm("gfx1200", "f32", tile=(1, 2, 2)), a=a, b=b, d=d)
    np.testing.assert_array_equal(d, a @ b)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
@pytest.mark.parametrize("axes", ["N", "M N", "B M N"])
def test_the_longest_axes_give_a_grid_that_can_be_launched(axes, arch):
    k, rank = kg.Command(tile=(4, 64)), len(axes.split())
    k.tensor("y", "u8", axes)[...] = 1
    kernel = k.compile(arch)
    splits = [powers for powers in itertools.product(range(32), repeat=rank) if sum(powers) == 31]
    for powers in splits:
        shape = [2**power - (power == max(powers)) for power in powers]
        strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
        launch = kernel.bind(y=np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), shape, strides))
        tiles = math.prod(-(-length // tile) for length, tile in zip(shape[::-1], (64, 4, 1), strict=False))
        assert tiles <= math.prod(launch["grid"]) < 2 * tiles and launch["grid"][0] * launch["block"][0] < 2**32
        assert arch != "gfx1250" or max(launch["grid"][1:]) <= 2**16
