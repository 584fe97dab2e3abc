"""What a wave learns about where it is."""

import itertools
import re
import subprocess

import numpy as np
import pytest

import roc_vm
from roc_isa.amdgpu.assembler import assemble_code_object
from roc_isa.analysis import check_code_object
from tests.support import waves
from tests.support.opencl import kernel
from tests.support.toolchain import compile_opencl, run
from tests.support.waves import TEN

PLACES = """
#define B(name) __builtin_amdgcn_##name()
kernel void k(global uint *out) {
    uint x = B(workgroup_id_x) * 5 + B(workitem_id_x), y = B(workgroup_id_y) * 7 + B(workitem_id_y);
    uint z = B(workgroup_id_z) * 3 + B(workitem_id_z);
    out[(z * B(grid_size_y) + y) * B(grid_size_x) + x] += x | y << 8 | z << 16 | 1 << 24;
}"""


@pytest.mark.parametrize("arch", TEN)
@pytest.mark.parametrize("size", [{"grid": (3, 2, 2)}, {"global_size": (13, 8, 4)}])
def test_every_work_item_runs_once(arch, size, engine):
    z, y, x = np.indices(size.get("global_size", (15, 14, 6))[::-1])
    out = np.zeros(x.shape, np.uint32)
    kernel(PLACES, arch).launch(block=(5, 7, 3), args=[out], engine=engine, **size)
    np.testing.assert_array_equal(out, x | y << 8 | z << 16 | 1 << 24)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1250"])
def test_preloaded_arguments(arch, engine):
    source = (
        "kernel void k(global long *out, char a, int b, long c, short d) { *out = a + 10 * b + 100 * c + 1000 * d; }"
    )
    preloading, out = kernel(source, arch, "-mllvm", "-amdgpu-kernarg-preload-count=8"), np.zeros(1, np.int64)
    assert preloading.info.descriptor.user_sgpr_kernarg_preload_length
    preloading.launch(1, 1, [out, 1, 2, 3, 4], engine=engine)
    assert out[0] == 4321


@pytest.mark.parametrize("version", [4, 5, 6])
def test_code_object_versions(version):
    out = np.zeros(96, np.int32)
    kernel(
        "kernel void k(global int *out) { out[INDEX] = INDEX; }", "gfx90a", f"-mcode-object-version={version}"
    ).launch(4, 24, [out])
    np.testing.assert_array_equal(out, np.arange(96))


@pytest.mark.parametrize(("option", "expected"), [("-w", 2e-40), ("-cl-denorms-are-zero", 0)])
def test_float_mode_comes_from_the_descriptor(option, expected, engine):
    values = np.array([1e-40, 2], np.float32)
    kernel("kernel void k(global float *p) { p[0] *= p[1]; }", "gfx942", option).launch(1, 1, [values], engine=engine)
    assert values[0] == (np.float32(1e-40) * 2 if expected else 0)


def test_host_that_flushes_subnormals():
    torch = pytest.importorskip("torch")
    values, double = np.array([1, 0x4000_0000], np.uint32), kernel("kernel void k(global float *p) { p[0] *= p[1]; }")
    double.launch(1, 1, [values])
    torch.set_flush_denormal(True)
    try:
        double.launch(1, 1, [values])
    finally:
        torch.set_flush_denormal(False)
    assert values[0] == 4


def test_empty_grid_does_nothing():
    out = np.zeros(1, np.int32)
    kernel("kernel void k(global int *out) { *out = 1; }").launch((0, 1, 1), 1, [out])
    assert out[0] == 0


PRELOADING = """
.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
.globl k
.p2align 8
.type k,@function
k:
    s_trap 2
    .fill 63, 4, 0xbf800000
    v_mov_b32 v1, 0
    global_load_dword v2, v1, s[2:3]
    {wait}
    v_add_u32 v2, 5, v2
    global_store_dword v1, v2, s[2:3]
    s_endpgm
.size k, . - k
.rodata
.p2align 6
.amdhsa_kernel k
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_user_sgpr_kernarg_preload_length 2
    .amdhsa_next_free_sgpr 8
    .amdhsa_next_free_vgpr 4
    .amdhsa_accum_offset 4
.end_amdhsa_kernel
"""


def test_wave_with_preloaded_arguments_skips_the_prologue():
    right, wrong = (roc_vm.load(assemble_code_object(PRELOADING.format(wait=wait))) for wait in ("s_waitcnt 0", ""))
    out = np.zeros(1, np.int32)
    for options in {}, {"engine": "numpy"}, {"check": True}:
        right["k"].launch(1, 1, [out], **options)
    assert right["k"].launch(1, 1, [out], profile=True).instructions == 6
    assert out[0] == 20
    with right["k"].debug(1, 1, [out]) as debugger:
        debugger.break_at("k")
        assert debugger.resume().pc == right["k"].info.entry + 256
    assert not list(check_code_object(right.code_object))
    assert "v2 is read with no wait" in next(check_code_object(wrong.code_object)).message


CONSTRUCTED = """
int runs, destroyed;
__attribute__((constructor)) static void before(void) { *(volatile int *)&runs += 42; }
__attribute__((destructor)) static void after(void) { *(volatile int *)&destroyed += runs; }
kernel void k(global int *out) { *out = runs++; }
"""


@pytest.mark.parametrize("closes", [False, True])
def test_constructors_and_destructors_run_once(closes):
    module, out = roc_vm.load(compile_opencl(CONSTRUCTED, "gfx942")), np.zeros(1, np.int32)
    destroyed, reader = module.globals["destroyed"].view(np.int32), module["k"]
    if not closes:
        del module
    reader.launch(1, 1, [out])
    assert (out[0], destroyed[0]) == (42, 0)
    if closes:
        with module:
            pass
        module.close()
        with pytest.raises(roc_vm.LaunchError, match="closed"):
            reader.launch(1, 1, [out])
    del reader
    assert destroyed[0] == 43


@pytest.mark.parametrize(("arch", "lanes"), [("gfx942", 64), *itertools.product(TEN[5:9], (32, 64)), ("gfx1250", 32)])
def test_scratch_limit_is_the_one_that_llvm_compiles_for(arch, lanes):
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", *["-mwavefrontsize64"] * (lanes == 64), "-nogpulib"]
    run("clang", "--version")
    source = "kernel void k(global int *p) { volatile int a[1 << 24]; a[*p] = 1; }"
    refusal = subprocess.run(
        ["clang-22", *target, "-S", "-o-", "-xcl", "-"], input=source.encode(), capture_output=True
    )
    limit = int(re.search(rb"exceeds limit \((\d+)\)", refusal.stderr)[1])
    waves.kernel(arch, "", lanes, limit).launch(1, 1, [None])
    with pytest.raises(roc_vm.LaunchError, match=f"has {limit}"):
        waves.kernel(arch, "", lanes, limit + 4).launch(1, 1, [None])


@pytest.mark.parametrize("check", [False, True])
def test_megabyte_of_scratch(check):
    source = """kernel void k(global int *p) {
        volatile int a[500000]; a[p[ITEM]] = ITEM; a[ITEM] = 1; p[ITEM] = a[p[ITEM]] + a[ITEM]; }"""
    places = np.arange(499_999, 499_935, -1, dtype=np.int32)
    kernel(source, "gfx1200").launch(1, 64, [places], check=check)
    np.testing.assert_array_equal(places, np.arange(64) + 1)
