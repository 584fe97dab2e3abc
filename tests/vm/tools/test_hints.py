"""A profile's hints, on kernels that each have one fault on a known line."""

import numpy as np
import pytest

import roc_vm
from tests.support import toolchain

SOURCE = """#define LANE __builtin_amdgcn_workitem_id_x()
typedef int int4 __attribute__((ext_vector_type(4)));
kernel void narrow(global short* x, int n) {
    x[LANE] = n;
}
kernel void waits(global int4* x, int n) {
    _Pragma("nounroll") for (int i = 0; i < n; i++) x[LANE + 64 * i] *= 3;
}
kernel void conflicts(global int* x, int n) {
    volatile local int shared[4096];
    shared[LANE * 64] = n;
}
kernel void scratch(global int* x, int n) {
    volatile int own[64];
    own[n] = n;
}
kernel void fine(global int4* x, int n) {
    x[LANE] *= n;
}
"""
EXPECTED = {
    "narrow": [("narrow access", "4")],
    "waits": [("idle wait", "7")],
    "conflicts": [("bank conflict", "11")],
    "scratch": [("scratch", "15")],
    "fine": [],
}


@pytest.mark.parametrize("arch", ["gfx942", "gfx1200"])
def test_each_fault_is_found_on_its_line(arch):
    module = roc_vm.load(toolchain.compile_opencl(SOURCE, arch, "-O2", "-g"))
    for name, expected in EXPECTED.items():
        x = np.zeros(1024, np.int16 if name == "narrow" else np.int32)
        hints = module[name].launch(1, 64, [x, 4], profile=True, check=False).to_dict()["hints"]
        assert [(hint["kind"], hint["source"].split(":")[1]) for hint in hints] == expected, name
