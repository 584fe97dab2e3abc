"""A kernel can't hurt its host, and what stops it says where and why."""

import contextlib
import random
import signal
import threading

import numpy as np
import pytest

import roc_vm
from tests.support import waves
from tests.support.opencl import kernel
from tests.support.toolchain import run

ENDLESS = "kernel void k(global volatile int *p) { while (*p == 0); }"


def test_fault_names_everything(engine):
    out = np.zeros(200, np.int32)
    with pytest.raises(roc_vm.KernelFault) as caught:
        kernel("kernel void k(int n, global int *out) { out[INDEX] = n; }", "gfx1100", "-g").launch(
            2, 128, [1, out], engine=engine
        )
    fault = caught.value
    assert (fault.kernel, fault.workgroup, fault.wave, fault.lane) == ("k", (1, 0, 0), 2, 8)
    assert fault.address == out.ctypes.data + 800
    for part in (
        "kernel 'k'",
        "workgroup (1, 0, 0)",
        "lane 8",
        "global_store_b32",
        f"{fault.address:#x}",
        "argument 1",
        "<stdin>:",
    ):
        assert part in str(fault)


@pytest.mark.parametrize("access", ["*out = *p", "out[ITEM] = p[ITEM]", "p[ITEM] = 1", "ADD(p, 1)"])
def test_null_pointer(access, engine):
    with pytest.raises(roc_vm.KernelFault, match="null pointer"):
        kernel(f"kernel void k(global int *out, global int *p) {{ {access}; }}").launch(
            1, 4, [np.zeros(4, np.int32), None], engine=engine
        )


@pytest.mark.parametrize("access", ["out[ITEM] = p[ITEM]", "*out = *p", "p[ITEM] = 1", "ADD(p, 1)"])
def test_forgotten_dynamic_lds(access, engine):
    source = f"kernel void k(global int *out, int at) {{ local int *p = (local int *)at; {access}; }}"
    with pytest.raises(roc_vm.KernelFault, match=r"uses LDS, but has none.*shared_bytes"):
        kernel(source).launch(1, 4, [np.zeros(4, np.int32), 16], engine=engine)
    kernel(source).launch(1, 4, [np.zeros(4, np.int32), 16], engine=engine, shared_bytes=32)


def test_nothing_is_stored_after_a_fault(engine):
    out = np.full(4, 7, np.int32)
    with pytest.raises(roc_vm.KernelFault):
        kernel("kernel void k(global int *out, global int *p) { out[ITEM] = p[ITEM]; }").launch(
            1, 4, [out, np.ones(3, np.int32)], engine=engine
        )
    assert out.tolist() == [7] * 4


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100"])
def test_stack_overflow(arch, engine):
    source = """[[gnu::noinline]] int f(int n) { volatile int a[9]; a[n & 7] = n; return n ? f(n - 1) ^ a[n & 7] : 0; }
                __attribute__((amdgpu_kernel)) void k(int *p) { *p = f(*p); }"""
    options = "--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-nogpulib", "-std=c23", "-O2", "-c", "-x", "c"
    recursive, depth = roc_vm.load(run("clang", *options, "-", "-o", "-", stdin=source))["k"], np.array([20], np.int32)
    with pytest.raises(roc_vm.KernelFault, match="stack overflow"):
        recursive.launch(1, 128, [depth], stack_bytes=256, engine=engine)
    recursive.launch(1, 1, [depth], engine=engine)
    assert depth[0] == np.bitwise_xor.reduce(np.arange(21))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s_mov_b64 s[0:1], 0\ns_setpc_b64 s[0:1]", "jumped outside the code object"),
        ("s_getpc_b64 s[0:1]\ns_sub_u32 s0, s0, 0x100\ns_setpc_b64 s[0:1]", "left the code"),
        ("s_branch -20000", "outside the code object"),
        (".long 0xffffffff", "invalid instruction"),
        ("image_load v0, v0, s[0:7] dmask:1 dim:SQ_RSRC_IMG_1D", "image_load is a graphics instruction"),
        ("s_getpc_b64 s[0:1]\nv_mov_b32 v0, 0\nglobal_store_dword v0, v0, s[0:1]", "code, which is read-only"),
        ("s_barrier_wait -1", "deadlock"),
    ],
)
def test_wild_code(body, message, engine):
    with pytest.raises(roc_vm.KernelFault, match=message):
        waves.kernel("gfx1200", body).launch(1, 64, [None], engine=engine, timeout=20)


def test_bad_instruction_is_harmless_until_reached(engine):
    out = np.zeros(1, np.int32)
    body = "s_cmp_eq_u32 s89, 0\ns_cbranch_scc1 over\n.long 0xffffffff\nover: v_mov_b32 v1, 9"
    body += "\nglobal_store_dword v60, v1, s[90:91]"
    waves.kernel("gfx942", body).launch(1, 1, [out], engine=engine)
    assert out[0] == 9


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100", "gfx1250"])
def test_random_words_only_fault(arch):
    rng, guard = random.Random(arch), np.zeros(3000, np.uint32)
    for _ in range(25):
        body = "\n".join(f".long {rng.getrandbits(32) | rng.choice([0, 0, 0xD0000000])}" for _ in range(6))
        with contextlib.suppress(roc_vm.KernelFault):
            waves.kernel(arch, body).launch(1, 128, [guard[1000:2000]], timeout=0.2)
    assert not guard[:1000].any()
    assert not guard[2000:].any()


@pytest.mark.parametrize("source", [ENDLESS, "kernel void k(global int *p) { for (;;) { p[ITEM & 0] ^= 1; SYNC; } }"])
def test_timeout(source, engine):
    with pytest.raises(roc_vm.KernelTimeout, match=r"timeout: it has not finished in 0\.1 s"):
        kernel(source).launch(3, 128, [np.zeros(1, np.int32)], timeout=0.1, engine=engine, threads=2)


def test_interrupt_stops_every_thread(engine):
    endless, before = kernel(ENDLESS), threading.active_count()
    endless.launch(1, 1, [np.ones(1, np.int32)], engine=engine)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            endless.launch(4, 64, [np.zeros(1, np.int32)], engine=engine, threads=2, timeout=60)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert threading.active_count() == before


@pytest.mark.parametrize("index", ["ITEM", "0", "1"])
def test_short_atomics_may_overhang_their_array(index, engine):
    memory = np.array([77, 1, 2, 77], np.uint16)
    adder = kernel(f"kernel void k(global ushort *p) {{ ADD(p + {index}, 10); }}")
    adder.launch(1, 2, [memory[1:3]], engine=engine)
    assert memory.tolist() == [77, *{"ITEM": (11, 12), "0": (21, 2), "1": (1, 22)}[index], 77]
    with pytest.raises(roc_vm.KernelFault, match="out of bounds"):
        adder.launch(
            1, 2, [memory[1:3].ctypes.data + 2 * (1 if index != "0" else -1)], buffers=[memory[1:3]], engine=engine
        )
    assert memory[0] == memory[3] == 77
