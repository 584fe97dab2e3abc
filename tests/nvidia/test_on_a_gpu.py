"""What only a real GPU can show. The other packages' tests run there too, with `ROC_TEST_ENGINES=cuda`."""

import random
import signal
import threading
import time
import warnings

import numpy as np
import pytest

import roc_vm
from benchmarks.measure import Launch
from benchmarks.toolchain import Toolchain
from benchmarks.workloads import WORKLOADS
from roc_nvidia import RanOnCpu
from roc_nvidia.ptx import program, survey
from roc_vm.extending import host_bytes
from tests.support import waves
from tests.support.command import ROOT
from tests.support.hip import build_hip
from tests.vm import test_engines_agree as agree

pytestmark = [pytest.mark.usefixtures("a_gpu"), pytest.mark.filterwarnings("error::roc_nvidia.RanOnCpu")]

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


STORES = {1: ("byte", "b8"), 2: ("short", "b16"), 4: ("dword", "b32")}
STORES |= {4 * count: (f"dwordx{count}", f"b{32 * count}") for count in (2, 3, 4)}


@pytest.mark.parametrize("size", STORES)
@pytest.mark.parametrize("space", ["global", "lds"])
def test_lanes_store_in_rising_order_however_they_overlap(space, size, rng):
    data = f"v[2:{1 + size // 4}]" if size > 4 else "v2"
    wide, local = STORES[size]
    body = f"global_store_{wide} v0, {data}, s[4:5]" if space == "global" else f"ds_write_{local} v0, {data}"
    for alignment in 1, 4, 16:
        for count in 3, 1000 // alignment:
            scattered = alignment * rng.integers(0, count, 64)
            for places in scattered, np.sort(scattered), max(alignment, size) * np.arange(64):
                values = waves.noise(rng, (64, 16))
                active, memory = rng.random(64) < rng.choice([0.5, 1]), np.zeros(waves.LDS_BYTES, np.uint8)
                expected, registers = memory.copy(), {0: waves.u32(places), 2: values}
                for place, value in zip(places[active], values[active], strict=True):
                    expected[place : place + size] = value[:size]
                options = {"v": registers, "s": {4: waves.pointer(memory)}, "active": active, "buffers": [memory]}
                state = waves.run("gfx942", body, "cuda", **options)
                assert np.array_equal(memory if space == "global" else state.lds, expected)


@pytest.mark.parametrize("space", ["global", "lds"])
def test_stores_whose_addresses_are_known_beforehand(space, rng):
    """The harness sets EXEC to what the kernel can't know, so the addresses are computed with all lanes active."""
    for size, (wide, local) in STORES.items():
        for stride, share in (size, 0), (16, 1), (4, 0), (48, 0), (3, 2):
            data = f"v[2:{1 + size // 4}]" if size > 4 else "v2"
            store = f"global_store_{wide} v0, {data}, s[4:5]" if space == "global" else f"ds_write_{local} v0, {data}"
            lines = ["s_or_saveexec_b64 s[6:7], -1", "v_xor_b32 v0, 5, v60", f"v_lshrrev_b32 v0, {share}, v0"]
            body = "\n".join([*lines, f"v_mul_u32_u24 v0, {stride}, v0", "s_mov_b64 exec, s[6:7]", store])
            options, outcomes = {"v": {2: waves.noise(rng, (64, 16))}, "active": rng.random(64) < 0.8}, []
            for engine in "numpy", "cuda":
                memory = np.zeros(4096, np.uint8)
                state = waves.run("gfx942", body, engine, s={4: waves.pointer(memory)}, buffers=[memory], **options)
                outcomes.append((memory.tobytes(), state.lds.tobytes()))
            assert outcomes[0] == outcomes[1]


FLOATS = ["v_add_f32 {}, {}, -{}", "v_mul_f32 {}, |{}|, {}", "v_fma_f32 {0}, {1}, -{2}, {0}", "v_max_f32 {}, {}, {}"]
FLOATS += ["v_xor_b32 {}, 0x80000000, {}", "v_and_b32 {}, 0x7fffffff, {}", "v_floor_f32 {}, {}", "v_exp_f32 {}, {}"]
FLOATS += ["v_cvt_f16_f32 {}, {}", "v_cvt_f32_f16 {}, {}", "v_rsq_f32 {}, {}", "v_ldexp_f32 {}, {}, 3"]
FLOATS += ["v_cvt_f64_f32 v[4:5], {}", "v_mul_f64 v[6:7], v[4:5], v[8:9]", "v_cvt_f32_f64 {}, v[6:7]"]


@pytest.mark.parametrize("seed", range(12))
def test_a_run_of_float_instructions_keeps_the_bits_of_its_nans(seed, monkeypatch):
    if seed % 2:  # As in a long kernel, an interpreter then does what has to be exact.
        monkeypatch.setattr(survey, "_MOST_COMPILED_TWICE", 0)
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    body = "\n".join(choose.choice(FLOATS).format(*(f"v{choose.randrange(12)}" for _ in "dab")) for _ in range(30))
    for share_of_edges in 0, 0.002, 0.5:
        values = rng.uniform(1, 2, (64, 12)).astype(np.float32).view(np.uint32)
        values = np.where(rng.random(values.shape) < share_of_edges, agree.edgy_words(rng, values.shape), values)
        expected, found = (waves.run("gfx942", body, engine, v={0: values}).v for engine in ("numpy", "cuda"))
        assert np.array_equal(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("registers", [64, 128])
def test_attention_keeps_its_bits_when_registers_are_short(registers, tmp_path, monkeypatch):
    """NVIDIA's assembler then spills across calls, where it has made wrong code."""
    pytest.importorskip("triton")
    monkeypatch.setenv("ROC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(program, "_most_registers", lambda _: registers)
    workload = WORKLOADS["attention"]
    launch = Launch(workload.build(Toolchain(tmp_path), "gfx942"), workload.problem(256, "gfx942"))
    expected = launch.arguments[0].tobytes()
    launch.arguments[0].fill(0)
    launch.run(engine="cuda", timeout=20)
    assert launch.arguments[0].tobytes() == expected


def test_a_kernel_serves_many_shapes_of_workgroup():
    kernel = saxpy()
    for block in 64, 100, 256, 1, 33, 200, 64:
        x, y = np.arange(1000, dtype=np.float32), np.ones(1000, np.float32)
        kernel.launch(-(-1000 // block), block, [2.0, x, y, 1000], engine="cuda")
        assert y.tolist() == (2 * x + 1).tolist()


def test_repeated_launches_see_each_change_of_their_arguments(on_gpu):
    kernels, x, expected = [saxpy(), saxpy("gfx1100")], np.ones(64, np.float32), np.zeros((2, 64))
    outputs, choose = [on_gpu(np.zeros(64, np.float32)) for _ in expected], random.Random(0)
    state = {"kernel": 0, "output": 0, "factor": 1, "x": 1}
    for _ in range(100):
        state[choose.choice(list(state))] = choose.randrange(2)
        x[:] = state["x"] + 1
        kernels[state["kernel"]].launch(1, 64, [state["factor"] + 1.0, x, outputs[state["output"]], 64], engine="cuda")
        expected[state["output"]] += (state["factor"] + 1) * x
    assert np.array_equal([each.numpy() for each in outputs], expected)


@pytest.mark.parametrize("count", [100, 1 << 20])
def test_views_of_one_array_still_alias(count):
    data = np.arange(count + 1, dtype=np.float32)
    saxpy().launch(-(-count // 256), 256, [2.0, data[:count], data[:-1], count], engine="cuda")
    assert np.array_equal(data, [*(3 * np.arange(count)), count])


@pytest.mark.parametrize("count", [32, 1_300_000])
def test_what_others_write_between_a_views_elements_stays(count):
    data = np.zeros((count, 2), np.uint32)
    body = "v_lshl_add_u32 v2, s89, 5, v60\nv_lshlrev_b32 v1, 3, v2\nglobal_store_dword v1, v2, s[90:91]"
    kernel = waves.kernel("gfx942", body)
    kernel.launch(count // 32, 32, [data.ravel()[:-1]], engine="cuda", progress=lambda *_: data[:, 1].fill(7))
    assert np.array_equal(data, np.stack([np.arange(count), np.full(count, 7)], 1))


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


def test_the_blocks_of_a_device_are_reached():
    device = roc_vm.Device("gfx942")
    blocks = [device.allocate(256) for _ in range(2)]
    x, y = (host_bytes(block.address, 256).view(np.float32) for block in blocks)
    x[:], y[:] = np.arange(64), 1
    saxpy().launch(1, 64, [2.0, blocks[0].address, blocks[1].address, 64], engine="cuda", device=device)
    assert y.tolist() == list(range(1, 129, 2))


def test_a_devices_clock_keeps_the_hosts_time():
    wait = "s_memrealtime s[4:5]\nagain: s_memrealtime s[6:7]\ns_sub_u32 s8, s6, s4\ns_cmp_lt_u32 s8, 1000000\n"
    wait += "s_cbranch_scc1 again\ns_store_dwordx4 s[4:7], s[90:91], 0"
    times, before = np.zeros(2, np.uint64), time.monotonic_ns() // 10
    waves.kernel("gfx942", wait).launch(1, 64, [times], engine="cuda", device=roc_vm.Device("gfx942"), timeout=10)
    assert before <= times[0] <= times[1] - 1_000_000 < time.monotonic_ns() // 10 - 1_000_000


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
    expected = [3 * each for each in y[:64].tolist()] + y[64:].tolist()
    with pytest.warns(RanOnCpu, match="shuffle"):
        kernel.launch(1, 64, [2.0, y, y, 64], engine="cuda", shuffle=1)
    assert y.tolist() == expected


def test_arrays_of_cupy_and_jax_are_used_in_place(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    cupy, jax = pytest.importorskip("cupy"), pytest.importorskip("jax.numpy")
    x, y = jax.arange(64, dtype="float32"), cupy.ones(64, "float32")
    saxpy().launch(1, 64, [2.0, x, y, 64], engine="cuda")
    assert y.tolist() == list(range(1, 129, 2))
    managed = cupy.ndarray(64, "float32", cupy.cuda.malloc_managed(256))
    managed[::-1] = y
    with pytest.warns(RanOnCpu, match="checks"):
        saxpy().launch(1, 64, [-2.0, x, y, 64], engine="cuda", check=True)
        saxpy().launch(1, 64, [2.0, x, managed, 64], engine="cuda", check=True)
    assert (y.tolist(), managed.tolist()) == ([1] * 64, [127] * 64)
    with pytest.raises(roc_vm.KernelFault, match="read-only"):
        saxpy().launch(1, 64, [2.0, y, x, 64], engine="cuda")


@pytest.mark.parametrize("library", ["interface", "torch"])
def test_a_launch_like_the_last_one_sees_whatever_has_changed(library, on_gpu, monkeypatch):
    warnings.filterwarnings("ignore", ".*checks, profiles", RanOnCpu)
    place = on_gpu if library == "interface" else lambda array: pytest.importorskip("torch").tensor(array).cuda()
    kernels, choose, expected = [saxpy(), saxpy("gfx1100")], random.Random(1), np.zeros((2, 128))
    x, outputs = place(np.ones(128, np.float32)), [place(np.zeros(128, np.float32)) for _ in expected]
    state, grid = {"kernel": 0, "output": 0, "factor": 0, "count": 0, "grid": 0, "check": 0}, [1]
    for _ in range(300):
        state[choose.choice(list(state))] ^= choose.random() < 0.4
        monkeypatch.setenv("ROC_CHECK", str(state["check"]))
        grid[0], count, factor = 1 + state["grid"], 128 - 100 * state["count"], np.float32(1 + state["factor"])
        kernels[state["kernel"]].launch(grid, 64, [factor, x, outputs[state["output"]], count], engine="cuda")
        expected[state["output"], : min(count, 64 * grid[0])] += factor
    assert np.array_equal([(each.cpu() if library == "torch" else each).numpy() for each in outputs], expected)


def test_a_repeated_launch_sees_a_constant_that_the_host_has_changed(on_gpu):
    source = """
    extern "C" { extern __constant__ const int table[2]; __constant__ const int table[2] = {1, 2}; }
    KERNEL k(int *x) { x[ITEM] += *(volatile const int *)&table[ITEM]; }
    """
    module, x = roc_vm.load(build_hip(source, "gfx942")), on_gpu(np.zeros(2, np.int32))
    for value in 1, 1, 1, 10, 10, 100:
        module.globals["table"].view(np.int32)[0] = value
        module["k"].launch(1, 2, [x], engine="cuda")
    assert x.numpy().tolist() == [123, 12]


def test_a_repeated_launch_still_faults_and_times_out(on_gpu):
    body = "s_load_dword s4, s[90:91], 0\nagain: s_cmp_eq_u32 s4, 3\ns_cbranch_scc1 again\n"
    body += "v_mov_b32 v1, 0\nv_mov_b32 v2, 1\nglobal_atomic_add v1, v2, s[90:91]\n"
    kernel = waves.kernel(
        "gfx942",
        body + "s_lshr_b32 s4, s4, 3\ns_lshl_b32 s4, s4, 8\nv_mov_b32 v1, s4\nglobal_atomic_add v1, v1, s[90:91]",
    )
    for first, words in (0, "timeout"), (5, "out of bounds"):
        count = on_gpu(np.uint32([first]))
        for _ in range(3):
            kernel.launch(1, 1, [count], engine="cuda", timeout=1)
        with pytest.raises(roc_vm.KernelFault, match=words):
            kernel.launch(1, 1, [count], engine="cuda", timeout=1)


def test_arrays_that_abut_on_the_gpu_are_saved_and_lent_each_by_itself(on_gpu):
    arrays = [on_gpu(np.zeros(1 << 20, np.uint32)) for _ in range(6)]
    assert any(first.address + (4 << 20) == second.address for first in arrays for second in arrays)
    body = "v_mov_b32 v1, 0\nglobal_atomic_add_u32 v1, v60, s[90:91]\n"
    body += (
        "s_mov_b32 m0, s89\nv_movrels_b32 v4, v5\nglobal_store_b32 v1, v4, s[90:91] offset:4"  # It might start again.
    )
    kernel = waves.kernel("gfx1100", body)
    kernel.launch(1, 32, arrays[:1], buffers=arrays, engine="cuda")
    with pytest.warns(RanOnCpu, match="profiles"):
        kernel.launch(1, 32, arrays[:1], buffers=arrays, engine="cuda", profile=True)
    assert arrays[0].numpy()[0] == 2 * sum(range(32))
