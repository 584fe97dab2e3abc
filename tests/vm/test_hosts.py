"""Code for any host, chunk width and tier gives the same results."""

import platform

import ml_dtypes
import numpy as np
import pytest

import roc_vm
from roc_vm.engines.jit import program
from roc_vm.native import library
from roc_vm.native.host import CHUNK_WIDTHS, Host, compile_object
from roc_vm.runtime.scheduler import scheduler
from roc_vm.runtime.state import START, Location
from tests.support.opencl import kernel

MIXED = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef float float4 __attribute__((ext_vector_type(4))); typedef half half4 __attribute__((ext_vector_type(4)));
kernel void k(global float4 *out, global const half4 *h, global const double *d, global uint *counts, int rounds) {
    local float shared[128];
    half4 a = h[ITEM];
    float sum = 0;
    for (int i = 0; i < rounds; i++) sum = __builtin_fmaf(a.x, i, sum);
    shared[ITEM] = __builtin_floorf(a.y * a.z);
    SYNC;
    float far = __builtin_bit_cast(float, __builtin_amdgcn_ds_bpermute((ITEM * 5) * 4, __builtin_bit_cast(int, sum)));
    float4 product = __builtin_amdgcn_mfma_f32_16x16x16f16((half4)1, (half4)a.w, (float4)0, 0, 0, 0);
    out[ITEM] = (float4)(far, shared[ITEM * 7 % 128], d[ITEM] / d[127 - ITEM], product.x);
    ADD(counts + ITEM % 5, 1);
}"""


def check_mixed():
    rng, item = np.random.default_rng(0), np.arange(128)
    h, d = (rng.integers(-40, 40, (128, 4)) / 8).astype(np.float16), rng.standard_normal(128)
    out, counts = np.zeros((128, 4), np.float32), np.zeros(5, np.uint32)
    mixed = kernel(MIXED)
    for _ in range(2):
        mixed.launch(1, 128, [out, h, d, counts, 10])
    columns = 4 * h[:, 3].astype(float).reshape(2, 4, 16).sum(axis=1)
    expected = [
        45.0 * h[item // 64 * 64 + item * 5 % 64, 0].astype(float),
        np.floor(h[:, 1] * h[:, 2])[item * 7 % 128],
        d / d[::-1],
    ]
    np.testing.assert_array_equal(out.T, np.array([*expected, columns[item // 64, item % 16]], np.float32))
    np.testing.assert_array_equal(counts, 2 * np.bincount(item % 5))


@pytest.mark.parametrize("chunk", CHUNK_WIDTHS)
def test_chunk_widths(chunk, tier, monkeypatch):
    monkeypatch.setenv("ROC_CHUNK", str(chunk))
    check_mixed()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("level", ["x86-64", "x86-64-v2", "x86-64-v3"])
def test_older_processors(level, tier, monkeypatch):
    monkeypatch.setenv("ROC_HOST_CPU", level)
    try:
        library.current_library()
    except roc_vm.LaunchError:
        pytest.skip(f"this CPU can't run {level}")
    check_mixed()
    source = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
        kernel void k(global float *wide, global half *narrow) {
            float x = wide[INDEX]; wide[INDEX] = narrow[INDEX]; narrow[INDEX] = x; }"""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    singles = (halves.view(ml_dtypes.bfloat16).astype(np.float32).view(np.uint32) | np.uint32(0x1000)).view(np.float32)
    wide, narrow = singles.copy(), halves.copy()
    kernel(source).launch(256, 256, [wide, narrow])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide, halves.astype(np.float32))
        np.testing.assert_array_equal(narrow, singles.astype(np.float16))


@pytest.mark.parametrize("target", ["x86-64-v4", "aarch64"])
def test_ir_compiles_for_other_hosts(target, monkeypatch, tmp_path):
    host, objects = Host.named(target), {}

    class CrossLibrary(library.Library):
        def compile(self, module, level, passes=(), notes=None):
            for routine in module.needs.values():
                if routine.name not in objects:
                    self.compile(routine.build(host), 2, ["sroa"])
            objects[module.name] = compile_object(host, module.text(), level, passes)

    monkeypatch.setenv("ROC_CACHE_DIR", str(tmp_path))
    cross = CrossLibrary(host, "")
    cross.compile(scheduler(64).build(host), 2)
    program.Program(kernel(MIXED)._tracer, cross)._translate(Location(START, 0x3F5), 0, compiled=True)
    assert len(objects) > 8
    assert {int.from_bytes(code[18:20], "little") for code in objects.values()} == {183 if target == "aarch64" else 62}


@pytest.mark.parametrize(("variable", "value"), [("ROC_CHUNK", "5"), ("ROC_HOST_CPU", "z80"), ("ROC_TIER", "third")])
def test_bad_setting(variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(roc_vm.LaunchError, match=variable):
        check_mixed()
