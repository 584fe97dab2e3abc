"""A trace shows what the chosen waves write, and changes no result."""

import io

import numpy as np
import pytest

import roc_vm
from roc_isa import assemble
from tests.support import opencl, waves

SCAN = """
__attribute__((noinline)) int add(int a, int b) { return a + b; }
kernel void k(global int *x) {
  local int part[128];
  int sum = x[INDEX];
  for (uint step = 1; step < 128; step *= 2) {
    part[ITEM] = sum;
    SYNC;
    if (ITEM >= step) sum = add(sum, part[ITEM - step]);
    SYNC;
  }
  x[INDEX] = sum;
}
"""


def traced(kernel, grid, block, args, **selection):
    text = io.StringIO()
    kernel.launch(grid, block, args, trace=roc_vm.Trace(file=text, **selection), timeout=60)
    return [" ".join(line.split()) for line in text.getvalue().splitlines()]


def changes(arch, body, scratch=0, **selection):
    """Return what the body's last instruction wrote."""
    kernel = waves.kernel(arch, body, scratch=scratch)
    line = traced(kernel, 1, kernel.info.wave_size, [np.zeros(256, np.uint32)], **selection)[-2]
    text = str(roc_vm.ComputeUnit(arch).decoder.decode(assemble(body.splitlines()[-1], arch)))
    return line.partition(text)[2].strip()


@pytest.mark.parametrize(
    ("arch", "body", "expected"),
    [
        ("gfx942", "v_lshlrev_b32 v1, 4, v60", "v1 = [0x0, 0x10, 0x20, 0x30]"),
        ("gfx942", "v_mov_b32 v1, 7", "v1 = 0x7"),
        ("gfx942", "s_mov_b64 exec, 5\nv_cvt_f32_u32 v1, v60", "v1 = [0.0, _, 2.0]"),
        ("gfx942", "s_mov_b64 exec, 16\nv_mov_b32 v1, 7", ""),
        ("gfx942", "s_mov_b64 exec, 0\nv_writelane_b32 v1, 9, 2", "v1 = 0x9"),
        ("gfx942", "v_cvt_f64_u32 v[2:3], v60", "v[2:3] = [0.0, 1.0, 2.0, 3.0]"),
        ("gfx942", "v_accvgpr_write_b32 a3, v60", "a3 = [0x0, 0x1, 0x2, 0x3]"),
        ("gfx942", "v_cmp_gt_u32 vcc, 33, v60", "vcc = 0x1ffffffff"),
        ("gfx1100", "v_cmpx_gt_u32 3, v60", "exec = 0x7"),
        ("gfx1100", "s_add_u32 s3, -1, 2", "s3 = 0x1; scc = 1"),
        ("gfx1100", "s_mov_b32 m0, 2\nv_movreld_b32 v3, v60", "v5 = [0x0, 0x1, 0x2, 0x3]"),
        ("gfx1100", "ds_store_b8 v60, v60 offset:8", "lds at [0x8, 0x9, 0xa, 0xb] = [0x0, 0x1, 0x2, 0x3]"),
        ("gfx1100", "v_mov_b32 v1, 1\nglobal_atomic_add_u32 v1, v1, s[90:91] offset:3", "argument 0 at 0x4 = 0x20"),
        ("gfx1100", "scratch_store_b32 off, v60, off offset:12", "scratch at 0xc = [0x0, 0x1, 0x2, 0x3]"),
    ],
)
def test_what_an_instruction_wrote(arch, body, expected):
    assert changes(arch, body, scratch=16, lane=range(4)) == expected


@pytest.mark.parametrize("arch", ["gfx908", "gfx1100", "gfx1250"])
@pytest.mark.parametrize(("workgroups", "chosen_waves"), [([0], [0]), ([2, 37], [1]), ([39], None)])
def test_watched_and_native_waves_work_together(arch, workgroups, chosen_waves):
    x = np.random.default_rng(0).integers(100, size=(40, 128), dtype=np.int32)
    expected, kernel = x.cumsum(axis=1), opencl.kernel(SCAN, arch)
    lines = traced(kernel, 40, 128, [x], workgroup=workgroups, wave=chosen_waves, lane=5)
    np.testing.assert_array_equal(x, expected)
    lanes = kernel.info.wave_size
    watched = [(group, wave) for group in workgroups for wave in chosen_waves or range(128 // lanes)]
    assert {tuple(line.split()[:2]) for line in lines} == {(f"{group},0,0", f"w{wave}") for group, wave in watched}
    stores = [line.rpartition(" at ")[2] for line in lines if "global_store" in line]
    items = [128 * group + lanes * wave + 5 for group, wave in watched]
    assert sorted(stores) == sorted(f"{4 * item:#x} = {expected.flat[item]:#x}" for item in items)


def test_workgroups_are_chosen_by_their_coordinates():
    lines = traced(waves.kernel("gfx942", ""), (3, 4, 2), 64, [None], workgroup=[(2, 1), (0, 3, 1)])
    assert [line.split()[0] for line in lines if "s_endpgm" in line] == ["2,1,0", "0,3,1"]


def test_the_kernel_runs_as_before_afterwards():
    kernel, x = opencl.kernel(SCAN), np.ones((3, 128), np.int32)
    traced(kernel, 3, 128, [x], workgroup=1, wave=0)
    kernel.launch(3, 128, [x])
    np.testing.assert_array_equal(x, np.ones((3, 128)).cumsum(axis=1).cumsum(axis=1))


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"workgroup": 2}, r"no workgroup \(2, 0, 0\)"),
        ({"workgroup": (0, 0, 0, 0)}, "one to three"),
        ({"wave": [0, 1]}, "no wave 1"),
        ({"lane": 64}, "no lane 64"),
        ({"lane": -1}, "at least 0"),
        ({"wave": []}, "at least one"),
        ({"wave": "0"}, "whole number"),
    ],
)
def test_what_a_launch_does_not_have_is_refused(selection, message):
    with pytest.raises(roc_vm.LaunchError, match=message):
        traced(waves.kernel("gfx942", ""), 2, 64, [None], **selection)


def test_a_traced_launch_times_out_and_faults():
    trace = roc_vm.Trace(file=io.StringIO())
    with pytest.raises(roc_vm.KernelTimeout):
        waves.kernel("gfx942", "again: s_branch again").launch(1, 64, [None], trace=trace, timeout=0.1)
    with pytest.raises(roc_vm.KernelFault, match="null pointer"):
        waves.kernel("gfx942", "s_load_dword s0, s[90:91], 0").launch(1, 64, [None], trace=trace)


@pytest.mark.parametrize("shuffle", [None, 3])
def test_a_watched_workgroup_can_wait_for_native_ones(shuffle):
    source = """kernel void k(global int *arrived, global int *out) {
        ADD(arrived, 1); while (LOAD(arrived) < 12); out[GROUP] = GROUP; }"""
    out, text = np.zeros(12, np.int32), io.StringIO()
    trace = roc_vm.Trace(workgroup=[0, 7], file=text)
    opencl.kernel(source).launch(12, 1, [np.zeros(1, np.int32), out], trace=trace, shuffle=shuffle, timeout=30)
    assert out.tolist() == list(range(12))
    assert text.getvalue().count("s_endpgm") == 2
