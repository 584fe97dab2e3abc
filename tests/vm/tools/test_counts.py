"""Instructions, lanes, FLOPs and occupancy, against counts by hand, by NumPy and by LLVM."""

import collections
import json
import pickle
import re

import numpy as np
import pytest

import roc_vm
from tests.support import opencl, waves
from tests.support.toolchain import compile_opencl

WRAPPER = 4
"""The instructions that `waves.kernel` puts round a body."""


def profile(arch, body, grid=1, block=None, lanes=None, **options):
    kernel = waves.kernel(arch, body, lanes)
    return kernel.launch(grid, block or kernel.info.wave_size, [np.zeros(64, np.uint32)], profile=True, **options)


@pytest.mark.parametrize("arch", waves.TEN)
def test_a_loop_that_loses_a_lane_in_each_turn(arch):
    lanes = waves.lanes_of(arch)
    shift = "s_lshr_b64 exec, exec, 1" if lanes == 64 else "s_lshr_b32 exec_lo, exec_lo, 1"
    body = f"""
        again:
            v_fma_f32 v1, v1, v1, v1
            {shift}
            v_add_f32 v2, v1, v1
            s_cbranch_execnz again
            s_cbranch_execz done
            v_mul_f32 v3, v1, v1
        done:
    """
    counts = profile(arch, body, grid=3, block=2 * lanes)
    before, after = sum(range(lanes + 1)), sum(range(lanes))
    assert (counts.waves, counts.instructions) == (6, 6 * (WRAPPER + 4 * lanes + 1))
    assert counts.operations == {"f32": 6 * (2 * before + after)}
    assert counts.lane_utilisation == pytest.approx((lanes + before + after) / (lanes * (1 + 2 * lanes)))
    assert [each.mnemonic for each in counts.never_run] == ["v_mul_f32_e32"]
    hottest = counts.blocks[0]
    assert (hottest.executions, hottest.mix) == (
        6 * lanes,
        {"vector ALU": 12 * lanes, "scalar ALU": 6 * lanes, "branch": 6 * lanes},
    )
    assert counts.traffic["scalar"].bytes_read == 6 * 8


def test_a_partial_wave_and_an_empty_grid():
    assert profile("gfx942", "v_add_f32 v1, v1, v1", block=70).flops == 70
    empty = profile("gfx942", "v_add_f32 v1, v1, v1", grid=0)
    assert (empty.instructions, empty.lane_utilisation, len(empty.never_run)) == (0, None, WRAPPER + 1)


@pytest.mark.parametrize(
    ("arch", "text", "operations", "category"),
    [
        ("gfx942", "v_pk_fma_f32 v[0:1], v[0:1], v[2:3], v[4:5]", {"f32": 4 * 64}, "vector ALU"),
        ("gfx942", "v_add_f64 v[0:1], v[0:1], v[2:3]", {"f64": 64}, "vector ALU"),
        ("gfx942", "v_max_f32 v0, v1, v2", {}, "vector ALU"),
        ("gfx942", "v_sqrt_f32 v0, v1", {"f32": 64}, "transcendental"),
        ("gfx942", "v_dot2_f32_f16 v0, v1, v2, v3", {"f16": 4 * 64}, "vector ALU"),
        ("gfx942", "ds_add_f32 v1, v2", {"f32": 64}, "LDS"),
        ("gfx942", "v_mfma_f32_32x32x8_f16 v[0:15], v[16:17], v[18:19], 0", {"f16": 2 * 32 * 32 * 8}, "matrix"),
        ("gfx942", "v_mfma_f32_4x4x1_16b_f32 v[0:3], v4, v5, 0", {"f32": 2 * 4 * 4 * 16}, "matrix"),
        ("gfx942", "v_mfma_i32_16x16x32_i8 v[0:3], v[4:5], v[6:7], 0", {"i8": 2 * 16 * 16 * 32}, "matrix"),
        ("gfx950", "v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[4:7], v[8:11], 0 cbsz:4 blgp:4", {"fp4": 1 << 16}, "matrix"),
        ("gfx1100", "v_wmma_f32_16x16x16_f16 v[0:7], v[8:15], v[16:23], v[0:7]", {"f16": 2 * 16**3}, "matrix"),
        ("gfx1100", "v_dual_fmac_f32 v0, v1, v2 :: v_dual_mul_f32 v3, v4, v5", {"f32": 3 * 32}, "vector ALU"),
        ("gfx1200", "s_fmac_f32 s0, s1, s2", {"f32": 2}, "scalar ALU"),
    ],
)
def test_arithmetic(arch, text, operations, category):
    counts = profile(arch, text)
    assert counts.operations == operations
    assert counts.flops == sum(count for type, count in operations.items() if type != "i8")
    assert counts.matrix_flops == (counts.flops if category == "matrix" else 0)
    assert counts.code[-2].category == category


DIVERGENT = """
__attribute__((noinline)) float twice(float x) { return x + x; }
__attribute__((noinline)) float square(float x) { return x * x; }
kernel void k(global float *out, global const uint *turns) {
  float x = out[INDEX];
  for (uint i = 0; i < turns[INDEX]; i++) x = i % 3 ? twice(x) : square(x);
  out[INDEX] = x;
}
"""


class Stepwise(roc_vm.Watcher):
    """Counts in Python, an instruction at a time."""

    def __init__(self):
        super().__init__()
        self.executions, self.lanes = collections.Counter(), collections.Counter()

    def before(self, wave):
        self.executions[wave.pc] += 1
        self.lanes[wave.pc] += wave.exec.bit_count()


@pytest.mark.parametrize(("arch", "level"), [("gfx90a", "-O2"), ("gfx1030", "-O0"), ("gfx1200", "-O2")])
def test_divergent_calls_agree_with_stepping(arch, level):
    kernel, stepwise = opencl.kernel(DIVERGENT, arch, level), Stepwise()
    turns = np.random.default_rng(1).integers(5, size=100, dtype=np.uint32)
    plain, profiled = np.full((2, 100), 1.01, np.float32)
    kernel.launch(2, 50, [plain, turns], trace=stepwise)
    counts = kernel.launch(2, 50, [profiled, turns], profile=True)
    np.testing.assert_array_equal(profiled, plain)
    assert counts.flops == turns.sum()
    assert {each.address: each.executions for each in counts.code if each.executions} == stepwise.executions
    assert {each.address: each.lanes for each in counts.code if each.executions} == stepwise.lanes
    assert {each.site.function for each in counts.code} >= {"k", "twice", "square"}


def test_a_function_that_is_never_called_is_listed_if_it_could_be():
    source = DIVERGENT + "__attribute__((noinline)) float unused(float x) { return x - 1; }"
    counts = opencl.kernel(source).launch(1, 64, [np.ones(64, np.float32), np.ones(64, np.uint32)], profile=True)
    assert {each.site.function for each in counts.never_run} - {"k"} == {"twice"}


def test_threads_orders_and_earlier_launches_change_no_count():
    kernel = opencl.kernel(DIVERGENT)
    turns = np.random.default_rng(2).integers(40, size=1 << 16, dtype=np.uint32)
    first, *others = (
        kernel.launch(256, 256, [np.zeros(1 << 16, np.float32), turns], profile=True, **options)
        for options in ({"threads": 1}, {"threads": 4}, {"shuffle": 5})
    )
    assert first.flops == turns.sum()
    assert others == [first, first]
    assert pickle.loads(pickle.dumps(first)) == first
    assert json.loads(json.dumps(first.to_dict())) == first.to_dict()


def test_workgroups_that_wait_for_each_other_are_all_counted():
    source = """kernel void k(global int *arrived, global float *out) {
        if (ITEM == 0) { ADD(arrived, 1); while (LOAD(arrived) < 40); }
        out[INDEX] += 1; }"""
    counts = opencl.kernel(source).launch(
        40, 64, [np.zeros(1, np.int32), np.zeros(40 * 64, np.float32)], profile=True, timeout=30
    )
    assert (counts.waves, counts.flops) == (40, 40 * 64)


def test_a_computed_jump_is_followed():
    body = """
        s_load_dword s2, s[90:91], 0
        s_getpc_b64 s[0:1]
        s_add_u32 s0, s0, s2
        s_addc_u32 s1, s1, 0
        s_setpc_b64 s[0:1]
        v_mul_f32 v1, v1, v1
        v_add_f32 v1, v1, v1
    """
    counts = waves.kernel("gfx942", body).launch(1, 64, [np.array([16], np.uint32)], profile=True)
    assert (counts.instructions, counts.flops) == (WRAPPER + 6, 64)


def test_an_instruction_that_waits_for_another_workgroup_counts_once():
    source = """kernel void k(global int *out) {
        __builtin_amdgcn_s_barrier_signal(-3); __builtin_amdgcn_s_barrier_wait(-3); out[GROUP] = 1; }"""
    counts = opencl.kernel(source, "gfx1250").launch(4, 32, [np.zeros(4, np.int32)], cluster=4, profile=True)
    assert counts.mnemonics["s_barrier_wait"] == 4


def test_a_fault_is_still_a_fault():
    with pytest.raises(roc_vm.KernelFault, match="out of bounds"):
        opencl.kernel(DIVERGENT).launch(1, 64, [np.zeros(8, np.float32), np.zeros(64, np.uint32)], profile=True)


@pytest.mark.parametrize("arch", ["gfx908", "gfx942", "gfx1030", "gfx1100", "gfx1200"])
@pytest.mark.parametrize("register", [20, 100, 200])
def test_occupancy_is_llvms(arch, register):
    source = f'kernel void k() {{ __asm__ volatile("" ::: "v{register}"); }}'
    expected = int(re.search(r"; Occupancy: (\d+)", compile_opencl(source, arch, "-S").decode())[1])
    occupancy = opencl.kernel(source, arch).launch(1, 256, profile=True).occupancy
    assert occupancy.waves == expected
    assert occupancy.limited_by == (None if expected == occupancy.most_waves else "registers")


def test_dynamic_lds_limits_occupancy():
    """Two workgroups of four waves fit in 64 KiB, and a compute unit has four SIMDs."""
    occupancy = profile("gfx942", "", block=256, shared_bytes=30000 - waves.LDS_BYTES).occupancy
    assert (occupancy.waves, occupancy.limited_by, occupancy.lds_bytes) == (2, "LDS", 30000)
