"""printf, assert, malloc and grid barriers, in real HIP and OpenCL with the real device library."""

import numpy as np
import pytest

import roc_vm
from roc_vm import KernelFault
from roc_vm.device.heap import Heap
from roc_vm.device.hostcall import Services
from tests.support.hip import build_hip, build_opencl


@pytest.fixture(autouse=True)
def usual_tiers(monkeypatch):
    """The device library's code is too long to compile for one short launch."""
    monkeypatch.setenv("ROC_TIER", "")


def launch(code, engine, groups, items, *args):
    roc_vm.load(code)["k"].launch(grid=(groups, 1, 1), block=(items, 1, 1), args=list(args), engine=engine, timeout=30)


PRINT = r"""
KERNEL k(const float *x, int *lengths) {
  unsigned i = GROUP * 80 + ITEM;
  const char *text = i & 1 ? "eight ch" : "a string that takes more than one packet of fifty-six bytes";
  if (i % 3) lengths[i] = printf("%3u: %+.3f %s %lx%%\n", i, x[i], text, ~0ul - i);
}
"""


@pytest.mark.parametrize(("arch", "kind"), [("gfx90a", "hostcall"), ("gfx1250", "hostcall"), ("gfx1100", "buffered")])
def test_hip_printf(arch, kind, engine, rng, capsys):
    x, lengths = rng.standard_normal(240).astype(np.float32), np.zeros(240, np.int32)
    launch(build_hip(PRINT, arch, f"-mprintf-kind={kind}"), engine, 3, 80, x, lengths)
    texts = "a string that takes more than one packet of fifty-six bytes", "eight ch"
    lines = {i: f"{i:3}: {x[i]:+.3f} {texts[i & 1]} {2**64 - 1 - i:x}%\n" for i in range(240) if i % 3}
    assert sorted(capsys.readouterr().out.splitlines(keepends=True)) == sorted(lines.values())
    assert lengths.tolist() == [len(lines.get(i, "")) * (kind == "hostcall") for i in range(240)]


def test_opencl_printf(engine, capsys):
    source = r"""
    kernel void k(global float4 *x, global short *n) {
      printf("%s: %.1v4hlf\t%v2hd %hd %g\n", "lanes", *x, *(global short2 *)n, n[1], (double)n[0] / 3);
    }
    """
    launch(build_opencl(source, "gfx1030"), engine, 1, 2, np.float32([1, 2.5, -3, 4]), np.int16([6, -7]))
    assert capsys.readouterr().out == "lanes: 1.0,2.5,-3.0,4.0\t6,-7 -7 2\n" * 2


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_a_failed_assertion_ends_the_launch_with_its_message(arch, engine, capsys):
    code = build_hip('KERNEL k(int *x) {\n  if (!ITEM) printf("before\\n");\n  assert(x[ITEM] >= 0);\n}', arch)
    launch(code, engine, 1, 32, np.zeros(32, np.int32))
    with pytest.raises(KernelFault, match=r"kernel.src:3: .*assertion `x\[.*\] >= 0' failed") as fault:
        launch(code, engine, 1, 32, np.arange(32, dtype=np.int32) - 5)
    assert "\n" not in str(fault.value)
    assert capsys.readouterr() == ("before\n" * 2, "")


HEAP = """
extern "C" __device__ uint64_t __ockl_dm_alloc(uint64_t);
extern "C" __device__ void __ockl_dm_dealloc(uint64_t);
KERNEL k(uint64_t *blocks, int *sums, int frees) {
  int count = ITEM % 4 ? 1 + ITEM : 1000;
  if (frees) {
    for (int j = 0; j < count; j++) sums[ITEM] += ((int *)blocks[ITEM])[j];
    __ockl_dm_dealloc(blocks[ITEM]);
  } else {
    blocks[ITEM] = __ockl_dm_alloc(4 * count);
    for (int j = 0; j < count; j++) ((int *)blocks[ITEM])[j] = ITEM;
  }
}
"""


def test_blocks_from_the_heap_outlive_a_launch(engine):
    blocks, sums, item = np.zeros(12, np.uint64), np.zeros(12, np.int32), np.arange(12)
    for frees in 0, 1:
        launch(build_hip(HEAP, "gfx942"), engine, 1, 12, blocks, sums, np.int32(frees))
    assert (sums == item * np.where(item % 4, 1 + item, 1000)).all()


GRID = """
extern "C" __device__ void __ockl_grid_sync();
KERNEL k(int *x) {
  for (int step = 0; step < 3; step++) {
    int next = x[(GROUP + 1) % 9 * 128 + ITEM];
    __ockl_grid_sync();
    x[GROUP * 128 + ITEM] = next;
    __ockl_grid_sync();
  }
}
"""


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1200"])
def test_a_grid_barrier(arch, engine):
    x = np.arange(9 * 128, dtype=np.int32)
    launch(build_hip(GRID, arch), engine, 9, 128, x)
    assert (x == np.roll(np.arange(9 * 128), -3 * 128)).all()


def test_noise_in_the_hostcall_buffer_is_served_or_refused(rng, capsys):
    refused = 0
    for _ in range(300):
        services = Services(["hidden_hostcall_buffer"], waves=4, workgroups=1, items=1)
        for buffer in services.buffers:
            buffer.view(np.uint32)[:] = rng.choice(
                np.uint32([0, 1, 2, 2, 227, 0x73256625, 0xFFFFFFFF]), buffer.size // 4
            )
        try:
            services.finish()
        except KernelFault:
            refused += 1
    assert refused > 100


def test_heap_blocks_never_overlap_and_all_room_comes_back(rng):
    heap, blocks = Heap(1 << 20), {}
    for _ in range(2000):
        size = int(rng.integers(1, 1 << 16))
        if start := heap.allocate(size):
            assert all(start + size <= other or other + length <= start for other, length in blocks.items())
            blocks[start] = size
        if rng.random() < 0.45 or not start:
            victim = int(rng.choice(list(blocks)))
            assert heap.free(victim) and not heap.free(victim)
            del blocks[victim]
    assert all(map(heap.free, blocks)) and heap.allocate(1 << 20) == heap.memory.ctypes.data


def test_heap_block_is_valid_in_a_kernel_that_never_allocates(engine):
    source = """extern "C" __device__ unsigned long long __ockl_dm_alloc(unsigned long long);
        KERNEL k(int **p) { *p = (int *)__ockl_dm_alloc(4); **p = 41; }"""
    pointer, out = np.zeros(1, np.uint64), np.zeros(1, np.int32)
    launch(build_hip(source, "gfx942"), engine, 1, 1, pointer)
    launch(build_hip("KERNEL k(int **p, int *out) { *out = ++**p; }", "gfx942"), engine, 1, 1, pointer, out)
    assert out[0] == 42
