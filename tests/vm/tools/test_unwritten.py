"""Bytes of a device's blocks that nothing has written are reported when, and only when, their value is used."""

import re
import struct

import numpy as np
import pytest

import roc_vm
from roc_vm.device.address_space import FILLING
from roc_vm.device.memory import Strides
from tests.support.opencl import kernel

pytestmark = pytest.mark.usefixtures("tier")

TYPES = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
CHOICE = """int x = data[ITEM];
    if (x & 1) { x *= x; __asm volatile("" : "+v"(x)); } else { x ^= 5; __asm volatile("; else" : "+v"(x)); }
    __asm volatile("" : "+v"(x));"""
"""A divergent branch that the compiler can't turn into a select."""
VECTORS = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n" + "".join(
    f"typedef {name} {name}{count} __attribute__((ext_vector_type({count})));"
    for name in ("half", "float", "double")
    for count in (4, 8, 16)
)


@pytest.fixture(autouse=True)
def _checks_are_on(monkeypatch):
    monkeypatch.setenv("ROC_CHECK", "1")


def block_of(device, array):
    block = device.allocate(array.nbytes)
    block.bytes[:] = array.view(np.uint8)
    return block


def found(device, launcher, *blocks, items=64, **options):
    pointers = struct.pack(f"{len(blocks)}Q", *(each.address for each in blocks))
    try:
        device.launch(launcher, 1, items, kernarg=pointers, **options)
    except roc_vm.KernelFault as fault:
        assert fault.findings, fault
        return [str(each) for each in fault.findings]
    return []


@pytest.mark.parametrize(("arch", "size"), [("gfx942", 1), ("gfx942", 8), ("gfx1100", 2), ("gfx1250", 4)])
def test_a_gather_is_reported_if_it_meets_what_a_scatter_left_out(arch, size, rng):
    device, name = roc_vm.shared_device(arch), TYPES[size]
    scatter = kernel(f"kernel void k(global {name} *to, global int *at) {{ to[at[ITEM]] = 0xfffafffafffafffa; }}", arch)
    gather = kernel(
        f"kernel void k(global {name} *from, global int *at, global {name} *to) {{ to[ITEM] = from[at[ITEM]]; }}", arch
    )
    for round in range(12):
        data, order = device.allocate(70 * size, label="data"), rng.permutation(70).astype(np.int32)
        written = np.sort(order[:64]) if round % 4 < 2 else order[:64]
        read = written.copy()
        if round % 2:
            read[rng.integers(64)] = order[64]
        assert not found(device, scatter, data, block_of(device, written))
        findings = found(device, gather, data, block_of(device, read), device.allocate(64 * size))
        assert len(findings) == round % 2
        for each in findings:
            assert f"lane {np.flatnonzero(read == order[64])[0] % gather.info.wave_size}" in each
            assert "never written" in each
            assert f"{order[64] * size} " in each.partition("never written")[2]


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1200"])
@pytest.mark.parametrize(
    ("statement", "use"),
    [
        ("out[ITEM] = 2 * data[ITEM]", "is stored"),
        ("out[ITEM] = data[40]", "is stored"),
        ("out[data[ITEM] & 63] = 1", "is used as an address"),
        ("if (data[ITEM] > 0) out[ITEM] = 1", "decides a branch"),
        ("ADD(&data[ITEM], 1)", "an atomic updates"),
        ("local int tile[64]; tile[ITEM] = data[ITEM]; SYNC; out[ITEM] = tile[63 - ITEM]", "is stored"),
        ("int r = 0; for (int i = data[ITEM] & 7; i--;) r = r * r + 3; out[ITEM] = r", "decides a branch"),
        ('int r = 1; if (data[ITEM] & 1) __asm volatile("v_mov_b32 %0, 2" : "=v"(r)); out[ITEM] = r', "a branch"),
        (CHOICE + "out[ITEM] = x", "is stored"),
        (CHOICE + "if (ITEM < 32) out[ITEM] = x", None),
        ("out[ITEM] = data[3]", None),
        ("int x = *(volatile global int *)&data[ITEM]; out[ITEM] = ITEM < 32 ? x : 0", None),
        ("local int tile[64]; tile[ITEM] = data[ITEM]; SYNC; out[ITEM] = tile[ITEM / 2]", None),
        ("data[ITEM] = ITEM; SYNC; out[ITEM] = data[63 - ITEM]", None),
        ("__scoped_atomic_exchange_n(&data[ITEM], 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)", None),
    ],
)
def test_only_a_use_is_reported(arch, statement, use):
    device = roc_vm.shared_device(arch)
    launcher = kernel(f"kernel void k(global int *restrict data, global int *restrict out) {{ {statement}; }}", arch)
    data = device.allocate(256)
    data.bytes[:128] = 0
    findings = found(device, launcher, data, device.allocate(256))
    assert any(use in each for each in findings) if use else not findings
    assert all("never written" in each for each in findings)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
@pytest.mark.parametrize("items", [32, 33])
def test_a_branch_on_memory_that_the_kernel_writes_later_is_still_unset(arch, items):
    source = f"""kernel void k(global volatile int *data, global int *out) {{
        int x = data[ITEM]; data[ITEM] = 1;
        if (x > 0) {{ __asm volatile(""); if (ITEM < {items}) out[ITEM] = 1; }} }}"""
    device = roc_vm.shared_device(arch)
    data = device.allocate(256)
    data.bytes[:128] = 0
    assert len(found(device, kernel(source, arch), data, device.allocate(256))) == (items > 32)


@pytest.mark.parametrize(
    ("arch", "builtin", "factor", "sums"),
    [
        ("gfx942", "mfma_f32_16x16x16f16(a, b, c, 0, 0, 0)", "half4", "float4"),
        ("gfx942", "mfma_f32_32x32x2f32(a, b, c, 0, 0, 0)", "float", "float16"),
        ("gfx90a", "mfma_f32_4x4x1f32(a, b, c, 0, 0, 0)", "float", "float4"),
        ("gfx90a", "mfma_f64_16x16x4f64(a, b, c, 0, 0, 0)", "double", "double4"),
        ("gfx1100", "wmma_f32_16x16x16_f16_w32(a, b, c)", "half16", "float8"),
        ("gfx1200", "wmma_f32_16x16x16_f16_w32_gfx12(a, b, c)", "half8", "float8"),
    ],
)
def test_a_matrix_result_is_unset_where_a_nan_would_reach_it(arch, builtin, factor, sums, rng):
    element, count = re.fullmatch(r"(\D+)(\d+)", sums).groups()
    source = f"""{VECTORS} kernel void k(global {factor} *as, global {factor} *bs, global {sums} *cs, global int *keep,
                                         global {element} *out) {{
        {factor} a = as[ITEM], b = bs[ITEM]; {sums} c = cs[ITEM], d = __builtin_amdgcn_{builtin};
        for (int i = 0; i < {count}; i++) if (keep[ITEM * {count} + i]) out[ITEM * {count} + i] = d[i]; }}"""
    device, launcher = roc_vm.shared_device(arch), kernel(source, arch)
    lanes, dtype = launcher.info.wave_size, np.dtype({"float": "f4", "double": "f8"}[element])
    for trial in range(30):
        operands, out = [device.allocate(4096) for _ in "abc"], block_of(device, np.zeros(lanes * int(count), dtype))
        for each in operands:
            each.bytes.view(np.uint32)[:] = 0
        operands[trial % 3].bytes.view(np.uint64)[rng.integers(32)] = FILLING * 0x1_0000_0001
        everything = block_of(device, np.ones(lanes * int(count), np.int32))
        findings = found(device, launcher, *operands, everything, out, items=lanes)
        reached = np.isnan(out.bytes.view(dtype))
        assert bool(findings) == reached.any()
        assert not found(device, launcher, *operands, block_of(device, np.int32(~reached)), out, items=lanes)
        for place in rng.permutation(np.flatnonzero(reached))[:2]:
            one = np.int32(np.arange(len(reached)) == place)
            assert found(device, launcher, *operands, block_of(device, one), out, items=lanes)


COPY = "kernel void k(global uchar *from, global uchar *to) { to[ITEM] = from[ITEM]; }"


def test_a_writer_that_the_checks_dont_see_counts():
    device, copy = roc_vm.shared_device("gfx942"), kernel(COPY)
    source, middle = block_of(device, np.tile(np.uint8([0xFA, 0xFF, 0xFA, 0]), 16)), device.allocate(64)
    assert not found(device, copy, source, middle, check=False)
    assert not found(device, copy, middle, device.allocate(64))


def test_a_runtime_can_say_that_it_wrote_the_filling_itself():
    device, copy = roc_vm.shared_device("gfx942"), kernel(COPY)
    data = device.allocate(64)
    data.note_written(data.address, Strides.of(4, [8], [8]))
    assert found(device, copy, data, device.allocate(64))
    data.note_written(data.address + 4, Strides.of(4, [8], [8]))
    assert not found(device, copy, data, device.allocate(64))


def test_a_block_is_unwritten_even_where_an_earlier_one_was_written():
    device, copy, seen = roc_vm.shared_device("gfx942"), kernel(COPY), set()
    while (data := device.allocate(1 << 24)).address not in seen:
        seen.add(data.address)
        assert not found(device, copy, block_of(device, np.zeros(64, np.uint8)), data)
        device.free(data)
    assert found(device, copy, data, device.allocate(64))
    device.free(data)
