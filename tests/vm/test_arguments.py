"""What a launch accepts, in place, and what it refuses before anything runs."""

import array
import struct

import ml_dtypes
import numpy as np
import pytest

import roc_vm
from tests.support.opencl import code_object, kernel

SAXPY = """kernel void k(float a, global const float *x, global float *y, uint n) {
    if (INDEX < n) y[INDEX] += a * x[INDEX]; }"""
COPY = "kernel void k(global ushort *to, global const ushort *from, int step) { to[ITEM] = from[(int)ITEM * step]; }"


def test_python_numbers_take_the_declared_types(engine):
    x, y = np.arange(100, dtype=np.float32), np.ones(100, np.float32)
    kernel(SAXPY).launch(2, 64, [3, x, y, 100], engine=engine)
    np.testing.assert_array_equal(y, 3 * x + 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"args": [1.0]}, r"takes 4 arguments \(float, float\*, float\*, uint\), and was given 1"),
        ({0: np.float64(1)}, "argument 0 takes 4 bytes, and a float64 has 8"),
        ({0: np.ones(3, np.float32)}, "argument 0 takes 4 bytes by value"),
        ({0: 1e300}, "can't hold"),
        ({3: -1}, "is a uint32, which can't hold -1"),
        ({0: np.int32(2)}, "argument 0 is a float32, and was given an int32"),
        ({3: np.float32(4)}, "argument 3 is a uint32, and was given a float32"),
        ({1: np.arange(4.0)}, r"argument 1 has the type float\*, and was given float64 elements"),
        ({1: np.arange(4)}, "was given int64 elements"),
        ({3: 1.5}, "is an integer"),
        ({1: [1.0]}, "argument 1 must be an array.*not list"),
        ({1: np.float32(1)}, "argument 1 must be an array"),
        ({1: np.array([None])}, "Python objects"),
        ({1: np.ones(4, ">f4")}, "byte order"),
        ({"block": 2048}, "allows at most 256"),
        ({"block": (16, 16, 2)}, "allows at most 256"),
        ({"block": 0}, "at least 1"),
        ({"grid": (1, 1, 1, 1)}, "one to three"),
        ({"grid": 1.0}, "whole number"),
        ({"grid": 1 << 31}, r"at most 2\*\*32"),
        ({"grid": None}, "either grid"),
        ({"shared_bytes": 1 << 20}, "gfx942 has 65536"),
        ({"cluster": 2}, "cluster"),
        ({"threads": 0}, "threads"),
        ({"timeout": -1}, "timeout"),
        ({"engine": "gpu"}, "use .*jit or numpy"),
    ],
)
def test_bad_launch_is_refused(change, message):
    y = np.zeros(4, np.float32)
    args = [change.get(index, value) for index, value in enumerate([1.0, np.ones(4, np.float32), y, 4])]
    options = {"grid": 1, "block": 4, "args": args} | {
        key: value for key, value in change.items() if isinstance(key, str)
    }
    with pytest.raises(roc_vm.LaunchError, match=message):
        kernel(SAXPY).launch(**options)
    assert not y.any()


def test_bits_can_be_passed_on_purpose():
    x, y = np.arange(2.0), np.zeros(4, np.float32)
    kernel(SAXPY).launch(1, 4, [struct.pack("<f", 1), x.view(np.uint8), y, np.int32(4)])
    assert y.tobytes() == x.tobytes()


def test_a_scalar_of_the_other_byte_order_keeps_its_value():
    y = np.zeros(4, np.float32)
    kernel(SAXPY).launch(1, 4, [np.array(3, ">f4"), np.ones(4, np.float32), y, np.array(2, ">u4")])
    assert y.tolist() == [3, 3, 0, 0]


def test_python_number_needs_a_known_type():
    source = "struct pair { short a, b; }; kernel void k(global int *out, struct pair p) { *out = p.a - p.b; }"
    out = np.zeros(1, np.int32)
    with pytest.raises(roc_vm.LaunchError, match=r"pass np.int32\(7\) or np.float32\(7\)"):
        kernel(source).launch(1, 1, [out, 7])
    kernel(source).launch(1, 1, [out, struct.pack("<2h", 7, 9)])
    assert out[0] == -2


def test_required_block():
    with pytest.raises(roc_vm.LaunchError, match=r"compiled for the block \(8, 2, 1\)"):
        kernel("kernel __attribute__((reqd_work_group_size(8, 2, 1))) void k() {}").launch(1, 16)


@pytest.mark.parametrize("step", [3, -2])
def test_strided_view_is_bounded_by_its_span(engine, step):
    view, out = np.arange(200, dtype=np.uint16)[100::step][:10], np.zeros(11, np.uint16)
    kernel(COPY).launch(1, 10, [out, view, step], engine=engine)
    np.testing.assert_array_equal(out[:10], view)
    with pytest.raises(roc_vm.KernelFault, match=r"lane 10.*argument 1"):
        kernel(COPY).launch(1, 11, [out, view, step], engine=engine)


def test_views_alias(engine):
    source = "kernel void k(global int *a, global int *b) { a[4] = 5; b[1] = b[0] + 1; }"
    memory = np.zeros(8, np.int32)
    kernel(source).launch(1, 1, [memory[:6], memory[4:]], engine=engine)
    assert memory.tolist() == [0, 0, 0, 0, 5, 6, 0, 0]


def test_store_to_read_only_array_faults(engine):
    out = np.zeros(4, np.uint16)
    out.flags.writeable = False
    with pytest.raises(roc_vm.KernelFault, match="argument 0, which is read-only"):
        kernel(COPY).launch(1, 4, [out, np.ones(4, np.uint16), 1], engine=engine)
    assert not out.any()


@pytest.mark.parametrize(
    "make", [bytearray, lambda data: array.array("H", data), lambda data: memoryview(bytearray(data))]
)
def test_other_buffers(make):
    out, values = make(bytes(8)), np.array([1, 2, 3, 4], ml_dtypes.bfloat16)
    kernel(COPY).launch(1, 4, [out, values, 1])
    assert bytes(out) == values.tobytes()


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    values, out = torch.arange(20, dtype=torch.bfloat16)[1::2], torch.zeros(11, dtype=torch.bfloat16)
    kernel(COPY).launch(1, 10, [out, values, 2])
    assert torch.equal(out[:10], values)
    with pytest.raises(roc_vm.KernelFault):
        kernel(COPY).launch(1, 11, [out, values, 2])
    with pytest.raises(roc_vm.LaunchError, match="given int64 elements"):
        kernel(COPY).launch(1, 1, [out, torch.arange(4), 1])
    with pytest.raises(roc_vm.LaunchError, match="on meta"):
        kernel(COPY).launch(1, 1, [out, torch.zeros(1, device="meta"), 1])


def test_pointers_in_memory_need_buffers(engine):
    source = "kernel void k(global int *out, global ulong *rows) { out[ITEM] = ((global int *)rows[ITEM])[1]; }"
    rows = [np.array([0, number], np.int32) for number in range(200)]
    table, out = np.array([row.ctypes.data for row in rows], np.uint64), np.zeros(200, np.int32)
    kernel(source).launch(1, 200, [out, table], buffers=rows, engine=engine)
    np.testing.assert_array_equal(out, np.arange(200))
    with pytest.raises(roc_vm.KernelFault, match="wave 1, lane 6"):
        kernel(source).launch(1, 200, [out, table], buffers=rows[:70] + rows[71:], engine=engine)


def test_an_earlier_launch_grants_nothing(engine):
    copy, kept, out = kernel(COPY), np.ones(4, np.uint16), np.zeros(4, np.uint16)
    copy.launch(1, 4, [out, kept, 1], engine=engine)
    with pytest.raises(roc_vm.KernelFault):
        copy.launch(1, 4, [out, kept.ctypes.data, 1], engine=engine)


def test_local_pointer_arguments(engine):
    source = """kernel void k(global int *out, local char *a, local int *b) {
        a[ITEM] = ITEM; b[ITEM] = 100 * ITEM; SYNC; out[ITEM] = a[6 - ITEM] + b[6 - ITEM]; }"""
    out = np.zeros(7, np.int32)
    kernel(source).launch(1, 7, [out, 7, 28], engine=engine)
    np.testing.assert_array_equal(out, 101 * np.arange(7)[::-1])


def test_device_variables_persist(engine):
    source = "global int total = 5; kernel void k(int n) { total += n; }"
    module = roc_vm.load(code_object(source))
    total = module.globals["total"].view(np.int32)
    module["k"].launch(1, 1, [2], engine=engine)
    assert total[0] == 7
    total[0] = 100
    module["k"].launch(1, 1, [2], engine=engine)
    assert total[0] == 102
    assert roc_vm.load(code_object(source)).globals["total"].view(np.int32)[0] == 5


def test_unknown_kernel():
    with pytest.raises(KeyError, match="did you mean 'saxpy'"):
        roc_vm.load(code_object("kernel void saxpy() {}"))["saxpi"]


def test_unknown_variable():
    with pytest.raises(KeyError, match="no variable is named 'totl'; did you mean 'total'"):
        roc_vm.load(code_object("global int total = 5; kernel void k() { total++; }")).globals["totl"]


def test_array_past_four_gibibytes():
    source = "kernel void k(global uchar *p, ulong step) { p[ITEM * step] = p[ITEM * step + 1] + ITEM + 1; }"
    memory, step = np.zeros(5 << 30, np.uint8), 80 << 20
    kernel(source).launch(1, 64, [memory, step])
    np.testing.assert_array_equal(memory[::step], np.arange(1, 65))
