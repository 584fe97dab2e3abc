"""What a wave learns about where it is."""

import numpy as np
import pytest

from support.opencl import kernel
from support.waves import TEN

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
