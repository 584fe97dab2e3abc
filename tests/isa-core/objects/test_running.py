"""Every way to a code object gives one that runs: calls, tables and pointers in data included."""

import numpy as np
import pytest

import roc_vm
from roc_isa.amdgpu.assembler import assemble_code_object
from tests.support.object_samples import bundle, host_object
from tests.support.toolchain import compile_opencl, link

SOURCE = """
global int first = 500, second = 600;
global int *global where[2] = {&first, &second};
constant int table[4] = {1, 2, 3, 4};
__attribute__((noinline)) int pick(int i) { return table[i & 3] + *where[i & 1]; }
kernel void run(global int *out) { int i = __builtin_amdgcn_workitem_id_x(); out[i] = pick(i); }
"""
BUILDS = {
    "relocatable": lambda arch: compile_opencl(SOURCE, arch, "-c", "-fvisibility=default", "-ffunction-sections"),
    "assembled": lambda arch: assemble_code_object(compile_opencl(SOURCE, arch, "-S", "-fvisibility=default").decode()),
    "host": lambda arch: host_object(bundle({arch: link(compile_opencl(SOURCE, arch, "-c"))}, "-compress")),
}


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1250"])
@pytest.mark.parametrize("build", BUILDS)
def test_it_runs(build, arch):
    out = np.zeros(4, np.int32)
    roc_vm.load(BUILDS[build](arch))["run"].launch(grid=(1, 1, 1), block=(4, 1, 1), args=[out])
    assert out.tolist() == [501, 602, 503, 604]
