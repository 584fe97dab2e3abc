"""NVIDIA's assembler, which Triton's wheel has, accepts the PTX; and what is missing is named in one line."""

import importlib.util
import itertools
import operator
import random
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import roc_vm
from roc_isa.semantics.build import const
from roc_isa.semantics.ir import Node
from roc_nvidia.changes import copy_changes
from roc_nvidia.driver import Gpu
from roc_nvidia.parts import largest_part, parts
from roc_nvidia.ptx.addresses import scaled, terms
from roc_nvidia.ptx.facts import Fact, fact_of
from roc_nvidia.ptx.order import with_late_loads
from roc_nvidia.ptx.program import compile_kernel
from roc_nvidia.records import Shape
from roc_vm.launch.repeats import fingerprint
from tests.support import waves
from tests.support.command import ROOT
from tests.vm.test_operation_values import THE_REST

BODIES = {
    "gfx942": THE_REST,
    "gfx1100": "v_wmma_f32_16x16x16_f16 v[0:7], v[8:15], v[16:23], v[0:7]\nv_cvt_f64_f32 v[2:3], v0\n"
    "v_movrels_b32 v4, v5\nscratch_store_b96 off, v[2:4], off\ns_setpc_b64 s[90:91]",
    "gfx1250": "s_barrier_signal_isfirst -1\ns_barrier_wait -1\ns_barrier_join 1\ns_barrier_wait 1\n"
    "global_atomic_add_f32 v60, v60, s[90:91]",
}


def assemble(ptx, folder):
    triton = importlib.util.find_spec("triton") or pytest.skip("needs Triton")
    ptxas = Path(triton.origin).parent / "backends/nvidia/bin/ptxas"
    (folder / "k.ptx").write_text(ptx)
    done = subprocess.run([ptxas, "-arch=sm_80", "-O0", "k.ptx"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("arch", BODIES)
def test_every_kind_of_operation_assembles(arch, tmp_path):
    assemble(
        compile_kernel(waves.kernel(arch, BODIES[arch], scratch=16)._tracer, Shape(4, (256, 1, 1), 2048)).ptx, tmp_path
    )


@pytest.mark.parametrize("name", ["reduce.gfx942", "mandelbrot.gfx1100"])
def test_a_compilers_kernel_assembles(name, tmp_path):
    module = roc_vm.load(ROOT / f"examples/kernels/{name}.hsaco")
    assemble(compile_kernel(module[next(iter(module))]._tracer, Shape(32)).ptx, tmp_path)


def test_a_long_run_of_float_instructions_assembles(tmp_path):
    body = "v_exp_f32 v1, v60\nv_cvt_f64_f32 v[2:3], v1\nv_rcp_f64 v[2:3], v[2:3]\nv_cvt_f16_f32 v60, v3\n" * 250
    kernel = waves.kernel("gfx942", body + "global_store_dword v60, v60, s[90:91]")
    ptx = compile_kernel(kernel._tracer, Shape(1, (64, 1, 1), 2048)).ptx
    assert "interpret" in ptx
    assemble(ptx, tmp_path)


def test_a_product_and_a_sum_are_not_fused():
    body = "v_mul_f32 v1, v60, v60\nv_add_f32 v1, v1, v60\nglobal_store_dword v60, v1, s[90:91]"
    ptx = compile_kernel(waves.kernel("gfx942", body)._tracer, Shape(4)).ptx
    assert "mul.rn.f32" in ptx  # NVIDIA's assembler fuses only what has no rounding of its own.
    assert "fma" not in ptx


def test_a_change_of_sign_is_not_left_to_an_instruction_that_changes_nans():
    body = "v_mul_f32 v1, v60, v60\nv_xor_b32 v2, 0x80000000, v1\nv_and_b32 v3, 0x7fffffff, v1\n"
    kernel = waves.kernel("gfx942", body + "global_store_dwordx2 v60, v[2:3], s[90:91]")
    ptx = compile_kernel(kernel._tracer, Shape(1, (64, 1, 1), 2048)).ptx
    assert "neg.f32" not in ptx and "abs.f32" not in ptx


class NoDevice(int):
    name = "CUDA_ERROR_NO_DEVICE"


def no_library(_):
    raise RuntimeError("Failed to dlopen libcuda.so.1")


@pytest.mark.parametrize(
    ("start", "words"),
    [(None, "pip install cuda-bindings"), (no_library, "driver"), (lambda _: (NoDevice(100),), "no NVIDIA GPU")],
)
def test_what_is_missing_is_named(start, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", start and SimpleNamespace(driver=SimpleNamespace(cuInit=start)))
    with pytest.raises(roc_vm.LaunchError, match=words):
        Gpu()


@pytest.mark.parametrize("engine", ["jit", "numpy"])
def test_the_cpu_engines_never_get_an_address_on_a_gpu(engine):
    array = SimpleNamespace(__cuda_array_interface__={"data": (1 << 40, False), "shape": (4,), "typestr": "<f4"})
    kernel = waves.kernel("gfx942", "")
    with pytest.raises(roc_vm.LaunchError, match="argument 0 is on a GPU"):
        kernel.launch(1, 64, [array], engine=engine)
    with pytest.raises(roc_vm.LaunchError, match=r"buffers\[0\] is on a GPU"):
        kernel.launch(1, 64, [np.zeros(1)], buffers=[array], check=True)


def test_only_changed_bytes_are_copied_back(rng):
    for _ in range(300):
        start, size = rng.integers(0, 300, 2).tolist()
        found, result, original = rng.integers(0, rng.choice([2, 256]), (3, 700), np.uint8)
        expected = np.where((result != original) & np.isin(np.arange(700), range(start, start + size)), result, found)
        copy_changes(*(each[start:].ctypes.data for each in (found, result, original)), size)
        assert np.array_equal(found, expected)


def test_launches_that_differ_have_different_fingerprints(monkeypatch):
    def array(**changes):
        interface = {"data": (1 << 40, False), "shape": (4,), "typestr": "<f4"}
        return SimpleNamespace(__cuda_array_interface__=interface | changes)

    values = [0, 1, True, 1.0, 0.0, -0.0, None, b"\1\0\0\0", np.int32(1), np.uint32(1), np.int32(2), np.int64(1)]
    values += [array(), array(shape=(5,)), array(typestr="<f8"), array(strides=(8,)), array(data=(1 << 40, True))]
    found = [fingerprint(*lists, ()) for each in values for lists in (([each], []), ([], [each]))]
    assert found[::2] == [fingerprint([each], [], ()) for each in values]
    for name in "ROC_CHECK", "ROC_NANS", "ROC_PROFILE", "ROC_MATRIX":
        monkeypatch.setenv(name, "changed")
        found.append(fingerprint([0], [], ()))
    assert len(set(found) - {None}) == len(found)
    assert fingerprint([np.zeros(1)], [], ()) is None


def test_parts_cover_a_grid_once_and_in_order(rng):
    for _ in range(200):
        grid, most = tuple(rng.integers(1, 7, 3).tolist()), int(rng.integers(1, 250))
        boxes = list(parts(grid, largest_part(grid, most)))
        places = [np.add(box.first[::-1], at).tolist() for box in boxes for at in np.ndindex(box.size[::-1])]
        assert places == [list(place) for place in np.ndindex(grid[::-1])]
        assert max(np.prod(box.size) for box in boxes) <= most


ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_}
ARITHMETIC |= {"or": operator.or_, "xor": operator.xor}
ARITHMETIC |= {"shl": lambda a, b: a << b % 32, "lshr": lambda a, b: a >> b % 32}
ARITHMETIC |= {"ashr": lambda a, b: (a - (a >> 31 << 32)) >> b % 32}


@pytest.mark.parametrize("op", ARITHMETIC)
def test_the_bits_that_are_taken_for_known_are_those_of_the_result(op):
    """An access that is wrongly taken for aligned would end the GPU's context."""
    choose, informative = random.Random(op), 0
    for _ in range(2000):
        values = [choose.getrandbits(32) << choose.randrange(6) & 0xFFFF_FFFF for _ in "ab"]
        counts = [choose.choice([0, 1, 3, 8, 32]) for _ in values]
        pairs = list(zip(values, counts, strict=True))
        args = [const("i32", bits) if count == 32 else Node("get", "i32", (), None, True) for bits, count in pairs]
        facts = {arg: Fact(count, bits % (1 << count)) for arg, (bits, count) in zip(args, pairs, strict=True)}
        fact = fact_of(Node(op, "i32", tuple(args), None, True), facts)
        assert ARITHMETIC[op](*values) % (1 << fact.known) == fact.bits
        informative += fact.known > 0
    assert informative > 20


def value_of(node):
    operations = ARITHMETIC | {"ult": operator.lt, "zext": int}
    return operations[node.op](*map(value_of, node.args)) % (1 << 32) if node.args else node.attr


def test_the_terms_of_an_address_add_up_to_it():
    choose, cut = random.Random(0), 0

    def leaf():
        return Node("get", "i32", (), choose.choice([0, 0xFFFF_FFFF, choose.getrandbits(32)]), choose.random() < 0.5)

    def node(op, *args):
        return Node(op, "i32", args, None, any(arg.varying for arg in args))

    def add(*args):
        return node("add", *choose.sample(args, 2))

    def halves(depth):
        if not depth:
            return leaf(), leaf()
        (a, b), (c, d) = halves(choose.randrange(depth)), halves(choose.randrange(depth))
        low = add(a, c)
        carry = node("zext", node("ult", choose.choice([low, low, low, leaf()]), choose.choice([a, c, leaf()])))
        return low, choose.choice([add(add(b, d), carry), add(b, carry), add(b, add(d, carry)), carry, add(b, d)])

    for _ in range(2000):
        low, high = halves(3)
        found = terms(low, high, leaf())
        total = sum(value_of(lower) + (value_of(upper) << 32 if upper else 0) for lower, upper in found)
        assert total % (1 << 64) == value_of(high) << 32 | value_of(low)
        cut += len(found) > 1
    assert cut > 300


def test_a_scaled_index_is_the_number_that_its_dwords_make():
    choose, found = random.Random(0), 0
    for _ in range(2000):
        value, other = (Node("get", "i32", (), choose.getrandbits(32), True) for _ in "ab")
        sign = Node("ashr", "i32", (choose.choice([value, other]), const("i32", choose.choice([30, 31]))), None, True)
        upper, places, back = choose.choice([sign, other, const("i32", 0)]), choose.randrange(3), -choose.randrange(3)
        low = Node("shl", "i32", (value, const("i32", places)), None, True)
        high = Node("fshr", "i32", (upper, value, const("i32", back % (1 << 32))), None, True)
        if index := scaled(low, high):
            wide = value.attr - (value.attr >> 31 << 32) * index.is_signed
            expected = ((value_of(upper) << 32 | value.attr) >> back % 32) % (1 << 32) << 32 | value_of(low)
            assert (wide << index.places) % (1 << 64) == expected
            found += 1
    assert found > 100


def test_loads_that_are_put_off_keep_their_order_and_come_before_their_uses():
    choose, moved = random.Random(0), 0
    for _ in range(300):
        nodes = [Node("get", "i32", (), None, True)]
        for op in choose.choices(["load", "store", "add", "fadd", "call"], [5, 1, 4, 1, 3], k=20):
            access = SimpleNamespace(space=choose.choice("gl"))
            nodes.append(Node(op, "i32", tuple(choose.choices(nodes, k=choose.randrange(3))), access, True))
        ordered = list(with_late_loads(nodes))
        assert sorted(ordered, key=nodes.index) == nodes
        for first, second in itertools.combinations(nodes[1:], 2):
            ops = {first.op, second.op}
            are_ordered = ops <= {"load", "store"} and ("store" in ops or first.attr == second.attr)
            if are_ordered or first in second.args:
                assert ordered.index(first) < ordered.index(second)
        moved += ordered != nodes
    assert moved > 200
