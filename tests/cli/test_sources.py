"""OpenCL C and HIP sources, through the user's compiler."""

import importlib.util
import os
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import roc_vm
from roc_isa.amdgpu.names import matching
from roc_isa.amdgpu.source import CompilationError, clang, compile_source
from tests.support.command import KERNELS, output, refusal, roc

needs_clang = pytest.mark.skipif(not shutil.which("clang-22"), reason="needs clang-22")


@pytest.fixture
def bare_clang(monkeypatch):
    monkeypatch.setenv("ROC_CLANG", "clang-22")
    monkeypatch.setattr(clang, "LIBCLC_FOLDERS", ())
    monkeypatch.setattr(clang._Build, "tritons_hip", lambda self: [])


IDS = """
kernel void ids(global uint *out) {
  uint item = get_global_id(1) * get_global_size(0) + get_global_id(0);
  vstore4((uint4)(get_group_id(0), get_local_id(1), get_num_groups(0), get_local_size(0)), item, out);
}"""


@needs_clang
@pytest.mark.parametrize("arch", ["gfx908", "gfx1030", "gfx1250"])
def test_opencl_needs_only_clang(bare_clang, tmp_path, arch):
    (tmp_path / "ids.cl").write_text("#define vstore4(v, i, p) (((global uint4 *)p)[i] = v)" + IDS)
    out = np.zeros((4, 10, 4), np.uint32)
    roc_vm.load(tmp_path / "ids.cl", arch=arch)["ids"].launch(global_size=(10, 4), block=(4, 2), args=[out])
    assert out.tolist() == [[[x // 4, y % 2, 3, 4 if x < 8 else 2] for x in range(10)] for y in range(4)]


@needs_clang
@pytest.mark.skipif(not any(map(os.path.isdir, clang.LIBCLC_FOLDERS)), reason="needs libclc")
def test_libclc_supplies_the_other_built_ins(tmp_path):
    source = "kernel void f(global float *x) { x[get_global_id(0)] = sin(x[get_global_id(0)]) + get_work_dim(); }"
    (tmp_path / "f.cl").write_text(source)
    x = np.linspace(-99, 99, 128, dtype=np.float32)
    expected = np.sin(x.astype(float)) + 1
    roc_vm.load(tmp_path / "f.cl", arch="gfx1100")["f"].launch(grid=2, block=64, args=[x])
    assert_allclose(x, expected, atol=1e-6)


@needs_clang
def test_hip_needs_only_clang(bare_clang):
    arguments = ["--grid=4", "--block=256", "--arg=arange:i32:1000", "--arg=out:i32:1", "--arg=1000"]
    assert output("run", KERNELS / "reduce.hip", *arguments) == f"total: i32[1] = [{sum(range(1000))}]\n"


@needs_clang
def test_hip_that_defines_the_runtimes_names_itself_compiles(tmp_path):
    source = """
        typedef char size_t;
        extern "C" __attribute__((global)) void f(int *x) { x[__builtin_amdgcn_workitem_id_x()] = sizeof(size_t); }"""
    (tmp_path / "f.hip").write_text(source)
    assert output("run", tmp_path / "f.hip", "--block=2", "--arg=out:i32:3") == "x: i32[3] = [1 1 0]\n"


@needs_clang
@pytest.mark.parametrize("flag", ["-O3", "-O0", "-mcode-object-version=4", "-cl-std=CL1.2"])
def test_opencl_printf_needs_only_clang(bare_clang, tmp_path, flag):
    (tmp_path / "p.cl").write_text('kernel void p() { printf("%d: %.1f %s\\n", (int)get_global_id(0), 0.5f, "a"); }')
    lines = output("run", tmp_path / "p.cl", "--grid=2", "--block=70", "-X", flag).splitlines()
    assert sorted(lines) == sorted(f"{item}: 0.5 a" for item in range(140))


@needs_clang
def test_deep_recursion_takes_a_larger_stack(bare_clang, tmp_path):
    down = "__device__ int down(int n) { volatile int kept = n; return n ? down(n - 1) ^ kept * 3 : 0; }"
    (tmp_path / "r.hip").write_text(f"{down}\n__global__ void f(int *x) {{ *x = down(*x); }}")
    command = ["run", tmp_path / "r.hip", "--block=1", "--arg=i32:1500,"]
    assert "stack overflow" in roc(*command).err
    expected = np.bitwise_xor.reduce(3 * np.arange(1501))
    assert output(*command, "--stack-bytes=100000") == f"x: i32[1] = [{expected}]\n"


@needs_clang
def test_a_timeout_cuts_buffered_output_short(bare_clang, tmp_path, monkeypatch):
    monkeypatch.setattr("roc_vm.device.hostcall._SECONDS_PAST_TIMEOUT", -1)
    (tmp_path / "p.cl").write_text('kernel void p(volatile global int *x) { while (!*x) printf("%d\\n", 1); }')
    outcome = roc("run", tmp_path / "p.cl", "--block=1", "--arg=out:i32:1", "--timeout=0.2")
    assert (outcome.status, outcome.out) == (1, "")
    assert "timeout" in outcome.err
    assert "only the start of its output" in outcome.err


@needs_clang
def test_linear_ids(bare_clang, tmp_path):
    (tmp_path / "l.cl").write_text("kernel void l(global int *x) {x[get_global_linear_id()] = get_local_linear_id();}")
    x = np.zeros((4, 6, 8), np.int32)
    roc_vm.load(tmp_path / "l.cl")["l"].launch(grid=(2, 2, 2), block=(4, 3, 2), args=[x])
    assert_array_equal(x, np.tile(np.arange(24).reshape(2, 3, 4), (2, 2, 2)))


def test_a_name_that_is_too_long_is_a_missing_file():
    with pytest.raises(CompilationError, match="No such file"):
        roc_vm.load("x" * 5000 + ".s")


@needs_clang
def test_a_missing_built_in_says_what_to_install(bare_clang, tmp_path):
    (tmp_path / "ids.cl").write_text(IDS)
    assert "install libclc" in refusal("run", tmp_path / "ids.cl")


@needs_clang
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
def test_hip_uses_the_libraries_that_come_with_triton(tmp_path):
    source = "template <int N> __global__ void f(float *x) { x[threadIdx.x] = sinf(__shfl_xor(x[threadIdx.x], N)); }"
    (tmp_path / "f.hip").write_text(f"#include <hip/hip_runtime.h>\n{source}\nint main() {{ f<1><<<1, 1>>>(0); }}")
    x = np.linspace(-99, 99, 32, dtype=np.float32)
    expected = np.sin(x.astype(float))[np.arange(32) ^ 1]
    roc_vm.load(tmp_path / "f.hip", arch="gfx1200")["f<1>"].launch(grid=1, block=32, args=[x])
    assert_allclose(x, expected, atol=2e-7)


@needs_clang
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize(("arch", "level"), [("gfx942", "-O3"), ("gfx11-generic", "-O3"), ("gfx1201", "-O1")])
def test_hips_libraries_keep_only_the_targets_own_code(tmp_path, arch, level):
    source = "__global__ void f(int *x) { x[threadIdx.x] = __syncthreads_count(x[threadIdx.x] % 3); }"
    (tmp_path / "f.hip").write_text(f"#include <hip/hip_runtime.h>\n{source}")
    x = np.arange(128, dtype=np.int32)
    expected = np.count_nonzero(x % 3)
    roc_vm.load(compile_source(tmp_path / "f.hip", arch, flags=[level]))["f"].launch(grid=1, block=128, args=[x])
    assert_array_equal(x, expected)


@needs_clang
@pytest.mark.parametrize("name", ["-o x.cl", "@$(a);'b'.CL"])
def test_a_path_is_never_an_option_or_a_command(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("kernel void f(global int *x) { *x = N; }", encoding="utf-8-sig")
    assert output("run", "-X", "-DN=7", "--block=1", "--arg=out:i32:1", "--", name) == "x: i32[1] = [7]\n"
    assert ":1:" in refusal("run", "--", name)


def test_without_a_compiler_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.delenv("ROC_CLANG", raising=False)
    assert "apt install clang" in refusal("run", KERNELS / "saxpy.cl")


def test_hipcc_comes_first_for_hip(monkeypatch, tmp_path):
    built = KERNELS / "reduce.gfx1100.hsaco"
    script = (
        f"assert '--offload-arch=gfx1100' in sys.argv\nshutil.copy({str(built)!r}, sys.argv[sys.argv.index('-o') + 1])"
    )
    (tmp_path / "hipcc").write_text(f"#!{sys.executable}\nimport shutil, sys\n{script}")
    (tmp_path / "hipcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("ROC_CLANG", raising=False)
    assert roc_vm.load(KERNELS / "reduce.hip", arch="rdna3").code_object.data == built.read_bytes()


@pytest.mark.parametrize("path", [KERNELS / "mandelbrot.gfx942.hsaco", KERNELS / "mandelbrot.gfx1100.hsaco"])
def test_the_shipped_mandelbrot_is_the_mandelbrot_set(path):
    steps = np.zeros((8, 8), np.uint32)
    roc_vm.load(path)["mandelbrot"].launch(grid=1, block=(8, 8), args=[steps, 9])
    c = (-2 + 3 * np.arange(8) / 8) + 1j * (-1.5 + 3 * np.arange(8)[:, None] / 8)
    z, expected = np.zeros_like(c), np.zeros((8, 8), int)
    for _ in range(9):
        inside = abs(z) <= 2
        expected += inside
        z = np.where(inside, z * z + c, z)
    assert_array_equal(steps, expected)


SYMBOLS = ["plain", "_Z1fPi", "_ZN2ns1gILi1EEEvPf", "_ZN2ns1gILi2EEEvPf", "_ZN12_GLOBAL__N_11hEPi"]


@pytest.mark.parametrize(
    ("name", "indices"),
    [
        ("plain", [0]),
        ("f", [1]),
        ("f(int *)", [1]),
        ("g", [2, 3]),
        ("ns::g<2>", [3]),
        ("g<1>", [2]),
        ("void ns::g<1>(float*)", [2]),
        ("h", [4]),
        ("ns", []),
        ("", []),
    ],
)
def test_kernels_are_found_as_the_source_spells_them(name, indices):
    assert matching(SYMBOLS, name) == [SYMBOLS[index] for index in indices]
