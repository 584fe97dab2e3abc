"""What only a real GPU can show. The other packages' tests run there too, with `ROC_TEST_ENGINES=cuda`."""

import random
import signal
import threading
import time

import numpy as np
import pytest

import roc_vm
from roc_nvidia import RanOnCpu
from roc_nvidia.driver import gpu
from roc_vm.extending import host_bytes
from tests.support import waves
from tests.support.command import ROOT
from tests.vm import test_engines_agree as agree

try:
    gpu()
except roc_vm.LaunchError:
    pytestmark = pytest.mark.skip("needs an NVIDIA GPU")
else:
    pytestmark = pytest.mark.filterwarnings("error::roc_nvidia.RanOnCpu")

ENDLESS = {
    "a loop": "again: s_branch again",
    "a sleep": "again: s_sleep 1\ns_branch again",
    "a barrier": "again: s_barrier\ns_branch again",
    "one wave that never arrives": "v_cmp_eq_u32 vcc, 0, v60\nagain: s_cbranch_vccnz again\ns_barrier",
    "contended atomics": "v_mov_b32 v1, 0\nagain: global_atomic_add_f32 v1, v60, s[90:91]\ns_branch again",
}


def saxpy(arch="gfx942"):
    return roc_vm.load(ROOT / f"examples/kernels/saxpy.{arch}.hsaco")["saxpy"]


def assert_a_launch_works():
    x, y = np.arange(1000, dtype=np.float32), np.ones(1000, np.float32)
    saxpy().launch(4, 256, [2.0, x, y, 1000], engine="cuda")
    assert y.tolist() == (2 * x + 1).tolist()


@pytest.mark.parametrize("name", ENDLESS)
def test_a_timeout_stops_an_endless_kernel(name):
    with pytest.raises(roc_vm.KernelTimeout, match="has not finished in"):
        waves.kernel("gfx942", ENDLESS[name]).launch(5000, 256, [np.zeros(4)], engine="cuda", timeout=0.1)
    assert_a_launch_works()


def test_a_timeout_stops_a_vast_grid_that_has_no_loop():
    with pytest.raises(roc_vm.KernelTimeout):
        waves.kernel("gfx942", "").launch((1 << 20, 1 << 15), 64, [np.zeros(4)], engine="cuda", timeout=0.1)
    assert_a_launch_works()


def test_an_interrupt_stops_an_endless_kernel():
    kernel = waves.kernel("gfx942", ENDLESS["a loop"])
    with pytest.raises(roc_vm.KernelTimeout):
        kernel.launch(1, 64, [np.zeros(4)], engine="cuda", timeout=0.01)
    earlier, start = signal.signal(signal.SIGINT, signal.default_int_handler), time.monotonic()
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        kernel.launch(5000, 256, [np.zeros(4)], engine="cuda", timeout=30)
    signal.signal(signal.SIGINT, earlier)
    assert time.monotonic() - start < 30, "the timeout stopped it, and not the interrupt"
    assert_a_launch_works()


FAULTS = {
    "load": "v_lshlrev_b32 v1, 4, v60\nglobal_load_dwordx4 v[2:5], v1, s[90:91]",
    "store": "v_lshlrev_b32 v1, 3, v60\nglobal_store_dword v1, v60, s[90:91] offset:1",
    "null": "v_mov_b32 v2, 0\nv_mov_b32 v3, 0\nglobal_store_byte v[2:3], v60, off",
    "scalar": "s_load_dwordx4 s[4:7], s[90:91], 400",
    "read-only": "v_mov_b32 v1, 0\nglobal_store_dword v1, v60, s[0:1]",
    "misaligned": "global_atomic_add v60, v60, s[90:91]",
    "stack": "scratch_store_dword off, v60, s89 offset:64",
    "trap": "s_trap 2",
    "descriptor": "s_mov_b64 s[4:5], s[90:91]\ns_mov_b32 s6, 40\ns_mov_b32 s7, 0x27000\n"
    "v_lshlrev_b32 v1, 2, v60\nbuffer_load_dword v2, v1, s[4:7], 0 offen",
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_the_one_that_the_cpu_reports(name):
    kernel, data, texts = waves.kernel("gfx942", FAULTS[name], scratch=16), np.zeros(100, np.uint32), []
    for engine in "numpy", "cuda":
        with pytest.raises(roc_vm.KernelFault) as caught:
            kernel.launch(1, 64, [data], engine=engine, strict_buffers=True)
        fault = caught.value  # Each failed launch has new scratch and arguments, at new addresses.
        texts.append(str(fault).replace(hex(fault.address or 0), "") if name in ("stack", "read-only") else str(fault))
    assert texts[0] == texts[1]
    assert_a_launch_works()


@pytest.mark.parametrize("seed", range(4))
def test_of_lanes_that_store_to_one_address_the_highest_wins(seed):
    rng = np.random.default_rng(seed)
    memory, values = np.zeros(64, np.uint32), rng.integers(0, 1 << 32, 64, np.uint32)
    places, expected = (4 * rng.integers(0, 20, 64) + seed).astype(np.uint32), np.zeros(256, np.uint8)
    for place, value in zip(places, values, strict=True):
        expected[place : place + 4] = list(value.tobytes())
    body = "global_store_dword v0, v1, s[4:5]"
    waves.run("gfx942", body, "cuda", v={0: places, 1: values}, s={4: waves.pointer(memory)}, buffers=[memory])
    assert memory.tobytes() == expected.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "lanes"), [("gfx942", 64), ("gfx950", 64), ("gfx1100", 32), ("gfx1250", 32)])
def test_instructions_leave_the_bits_of_the_numpy_engine(arch, lanes):
    chosen, mode = list(agree.instructions(arch, lanes, random.Random(arch))), 0xF0 if arch == "gfx1250" else 0x3F0
    assert len(chosen) > 30
    for start in range(0, len(chosen), agree.BATCH):
        batch = chosen[start : start + agree.BATCH]
        shape = len(batch) * agree.TRIALS, lanes, 2 * agree.VECTORS + agree.SCALARS + 8
        before = agree.edgy_words(np.random.default_rng(start), shape)
        after = before.copy()
        agree.harness(arch, lanes, batch, mode).launch(len(before), lanes, [after], engine="cuda")
        for number, record in enumerate(before):
            inst = batch[number // agree.TRIALS]
            assert np.array_equal(after[number], agree.stepped(arch, inst, record, mode)), inst


@pytest.mark.parametrize("count", [100, 1 << 20])
def test_views_of_one_array_still_alias(count):
    data = np.arange(count + 1, dtype=np.float32)
    saxpy().launch(-(-count // 256), 256, [2.0, data[:count], data[:-1], count], engine="cuda")
    assert np.array_equal(data, [*(3 * np.arange(count)), count])


def test_what_another_thread_writes_between_a_views_elements_stays():
    data, done = np.zeros(64, np.uint32), threading.Event()
    kernel = waves.kernel("gfx942", "v_lshlrev_b32 v1, 3, v60\nglobal_store_dword v1, v60, s[90:91]")
    (other := threading.Thread(target=done.wait)).start()
    try:
        kernel.launch(1, 32, [data[:-1]], engine="cuda", progress=lambda *_: data[1::2].fill(7))
    finally:
        done.set()
        other.join()
    assert data.reshape(-1, 2).tolist() == [[lane, 7] for lane in range(32)]


LOOK_BACK = """
    s_lshl_b32 s4, s89, 8
    v_mov_b32 v1, s4
    v_lshl_add_u32 v2, v60, 2, s4
again:
    global_load_b32 v3, v1, s[90:91] offset:128 glc
    s_waitcnt vmcnt(0)
    v_cmp_eq_u32 vcc_lo, 0, v3
    s_cbranch_vccnz again
    buffer_gl1_inv
    buffer_gl0_inv
    global_load_b32 v4, v2, s[90:91]
    s_waitcnt vmcnt(0)
    v_add_nc_u32 v4, v4, v60
    global_store_b32 v2, v4, s[90:91] offset:256
    s_waitcnt_vscnt null, 0
    global_store_b32 v1, v3, s[90:91] offset:384
"""


def test_each_workgroup_sees_what_the_one_before_published_with_a_flag():
    groups = 20_000
    records = np.zeros((groups + 1, 64), np.uint32)
    records[0, 32] = 1
    waves.kernel("gfx1100", LOOK_BACK).launch(groups, 32, [records], engine="cuda", timeout=20)
    assert np.array_equal(records[:, :32], np.outer(np.arange(groups + 1), np.arange(32)))


def test_a_launch_that_the_gpu_cannot_take_runs_on_the_cpu_and_says_so_once():
    kernel, x, y = saxpy(), np.ones(64, np.float32), np.ones(64, np.float32)
    with pytest.warns(RanOnCpu, match="shuffle") as told:
        for _ in range(2):
            kernel.launch(1, 64, [2.0, x, y, 64], engine="cuda", shuffle=1)
    assert (len(told), y.tolist()) == (1, [5] * 64)


def test_a_launch_that_starts_again_on_the_cpu_acts_once():
    body = "v_mov_b32 v1, 0\nglobal_atomic_add v1, v60, s[90:91]\nglobal_atomic_add v1, v1, s[90:91] offset:4"
    data = np.zeros(5, np.uint8)
    with pytest.warns(RanOnCpu, match="partly outside"):
        waves.kernel("gfx942", body).launch(1, 64, [data], engine="cuda")
    assert data[:4].view(np.uint32)[0] == sum(range(64))


def test_the_blocks_of_a_device_are_reached():
    device = roc_vm.Device("gfx942")
    blocks = [device.allocate(256) for _ in range(2)]
    x, y = (host_bytes(block.address, 256).view(np.float32) for block in blocks)
    x[:], y[:] = np.arange(64), 1
    saxpy().launch(1, 64, [2.0, blocks[0].address, blocks[1].address, 64], engine="cuda", device=device)
    assert y.tolist() == list(range(1, 129, 2))


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_tensors_are_used_in_place_after_the_work_of_their_stream(arch):
    torch = pytest.importorskip("torch")
    kernel = saxpy(arch)
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            y = torch.zeros(1024, device="cuda")
            torch.cuda._sleep(50_000_000)
            y += 1
            kernel.launch(4, 256, [2.0, np.arange(1000, dtype=np.float32), y[8:], 1000], engine="cuda")
            assert y.tolist() == [1] * 8 + list(range(1, 2000, 2)) + [1] * 16
    with pytest.raises(roc_vm.KernelFault, match="out of bounds: at offset 40 of argument"):
        kernel.launch(1, 64, [2.0, y, y.clone()[:10], 11], engine="cuda")
    with pytest.raises(roc_vm.LaunchError, match="is on a GPU"):
        kernel.launch(1, 64, [2.0, y, y, 64])
    with pytest.raises(roc_vm.KernelFault, match="must run on the CPU"):
        kernel.launch(1, 64, [2.0, y, y, 64], engine="cuda", shuffle=1)


def test_arrays_of_cupy_and_jax_are_used_in_place(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    cupy, jax = pytest.importorskip("cupy"), pytest.importorskip("jax.numpy")
    x, y = jax.arange(64, dtype="float32"), cupy.ones(64, "float32")
    saxpy().launch(1, 64, [2.0, x, y, 64], engine="cuda")
    assert y.tolist() == list(range(1, 129, 2))
    with pytest.raises(roc_vm.KernelFault, match="read-only"):
        saxpy().launch(1, 64, [2.0, y, x, 64], engine="cuda")
