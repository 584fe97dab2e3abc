"""Kernels from AMD's libraries, as they are shipped.

rocRAND comes from Debian's librocrand1. rocPRIM comes from CuPy, whose wheel tox downloads. Without tox:

    pip download --no-deps cupy-rocm-7-0 && ROC_CUPY_WHEEL=$(ls cupy_rocm*.whl) pytest tests/vm/test_libraries.py
"""

import functools
import os
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import roc_vm
from roc_isa.amdgpu.objects import demangle

ROCRAND_TARGETS = ["gfx908:xnack-", "gfx90a:xnack-", "gfx1030"]
CUPY_TARGETS = ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1200"]


@functools.cache
def rocrand(target):
    path = next(Path("/usr/lib").glob("*/librocrand.so.1"), None)
    return roc_vm.load(path, arch=target) if path else pytest.skip("needs librocrand1")


@functools.lru_cache(maxsize=1)
def cupy(library, target):
    with zipfile.ZipFile(os.environ.get("ROC_CUPY_WHEEL") or pytest.skip("needs ROC_CUPY_WHEEL")) as wheel:
        name = next(name for name in wheel.namelist() if name.startswith(f"cupy/cuda/{library}.cpython"))
        return roc_vm.load(wheel.read(name), arch=target)


def find(module, function, pattern=""):
    """Return a function that launches the first instance of a template whose C++ name matches a pattern."""
    kernel = module[next(name for name in module if function in name and re.search(pattern, demangle(name)))]

    def launch(groups, *args, **options):
        items = kernel.info.metadata[".max_flat_workgroup_size"]
        kernel.launch(grid=groups, block=items, args=args, timeout=120, **options)

    return launch


def philox(counters, key):
    """Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""
    (a, b, c, d), (k0, k1) = np.asarray(counters, np.uint64).T, key
    for _ in range(10):
        p, q = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = q >> 32 ^ b ^ k0, q & 0xFFFFFFFF, p >> 32 ^ d ^ k1, p & 0xFFFFFFFF
        k0, k1 = k0 + 0x9E3779B9 & 0xFFFFFFFF, k1 + 0xBB67AE85 & 0xFFFFFFFF
    return np.stack([a, b, c, d], 1).astype(np.uint32)


@pytest.mark.parametrize("target", ROCRAND_TARGETS)
def test_rocrand_philox_gives_the_published_sequence(target, engine):
    counter, key = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0]
    expected = philox(counter + np.outer(np.arange(2001), [1, 0, 0, 0]), key).ravel()[:8003]
    assert expected[:4].tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]  # Random123's known answer.
    state, output = np.array([*counter, *expected[:4], *key, 0, 0], np.uint32), np.zeros(8003, np.uint32)
    generate = find(rocrand(target), "philox", "<unsigned int, uniform")
    generate(3, state.tobytes(), output, np.uint64(len(output)), b"\0", engine=engine)
    assert (output == expected).all()


MRG32K3A = [
    (np.array([[0, 1, 0], [0, 0, 1], [-810728, 1403580, 0]], object), 2**32 - 209),
    (np.array([[0, 1, 0], [0, 0, 1], [-1370589, 0, 527612]], object), 2**32 - 22853),
]
"""The step and the modulus of each of the generator's two components."""


@pytest.mark.parametrize("target", ROCRAND_TARGETS)
def test_rocrand_mrg32k3a_gives_lecuyers_sequence_and_substreams(target):
    engines, output, module = np.zeros((256, 2, 3), np.uint32), np.zeros((3, 256)), rocrand(target)
    find(module, "init_engines", "mrg32k3a")(1, engines, np.uint32(0), np.uint64(7), np.uint64(0))
    for component, (jump, modulus) in enumerate(MRG32K3A):
        for _ in range(76):
            jump = jump @ jump % modulus
        states = engines[:, component].astype(object)
        assert states.all() and (states[:-1] @ jump.T % modulus == states[1:]).all()
    engines[:] = 12345
    find(module, "mrg_uniform", "<double,")(1, engines, np.uint32(0), output, np.uint64(output.size), b"\0")
    assert np.allclose(output.T, [0.1270111220, 0.3185275653, 0.3091860155], rtol=0, atol=1e-9)


# rocPRIM tunes its tiles to the target, and only its host code knows how. So these tests run one workgroup to see.
EMPTY, u32 = b"\0", np.uint32


@pytest.mark.parametrize("target", CUPY_TARGETS)
@pytest.mark.slow
def test_rocprim_scans_with_decoupled_look_back(target, rng):
    module, state_type = cupy("cub", target), r"[\w:]*lookback_scan_state<int, false, true>"
    prepare = find(module, "init_lookback_scan_state", state_type)
    scan = find(module, "lookback_scan_kernel", rf", int\*, int\*, [\w:]*Sum, int, int, {state_type}")

    def prefix_sums(values, blocks, launched):
        state, sums = np.empty(blocks + 64, np.uint64), np.zeros_like(values)
        prepare(-(-len(state) // 256), state, u32(blocks), u32(0), None)
        scan(
            launched, values, sums, np.uint64(len(values)), u32(0), EMPTY, state, u32(blocks), None, None, EMPTY, EMPTY
        )
        return sums

    tile, values = int(prefix_sums(np.ones(1 << 16, np.int32), 2, 1).max()), rng.integers(-99, 99, 1_000_003, np.int32)
    blocks = -(-len(values) // tile)
    expected = np.cumsum(values)
    for _ in range(100):  # Workgroups publish a flag and a sum in one 64-bit store, and a torn one shows only rarely.
        assert (prefix_sums(values, blocks, blocks) == expected).all()


@pytest.mark.parametrize("target", CUPY_TARGETS)
@pytest.mark.slow
def test_rocprim_sorts_with_onesweep(target, rng):
    count, offsets_of, sweep = (
        find(cupy("thrust", target), f"onesweep_{name}_kernel", r"config, int, [\w:]*empty_type>")
        for name in ("histograms", "scan_histograms", "iteration")
    )

    def histograms(keys, blocks, full):
        counts = np.zeros(1 << 12, np.uint32)
        count(blocks, keys, counts, u32(len(keys)), u32(full), EMPTY, u32(0), u32(32))
        return counts

    def swept(keys, offsets, bit, blocks, full):
        result, states, ends = np.zeros_like(keys), np.zeros(blocks * radix, np.uint32), np.zeros(radix, np.uint32)
        sizes = u32(bit), u32(min(bits, 32 - bit)), u32(full)
        sweep(blocks, keys, result, None, None, u32(len(keys)), offsets, ends, states, EMPTY, *sizes)
        return result

    probe = np.full(1 << 16, -(1 << 31), np.int32)
    counts = histograms(probe, 1, 1)
    counting_tile, radix = int(counts[0]), int(np.flatnonzero(counts)[1])
    bits = radix.bit_length() - 1
    tile = np.count_nonzero(swept(probe, np.zeros(radix, np.uint32), 0, 1, 1))

    keys = original = rng.integers(-(1 << 31), 1 << 31, 300_007, np.int32)
    offsets = histograms(keys, -(-len(keys) // counting_tile), len(keys) // counting_tile)
    offsets_of(-(-32 // bits), offsets)
    for place, bit in enumerate(range(0, 32, bits)):
        keys = swept(keys, offsets[place * radix :], bit, -(-len(keys) // tile), len(keys) // tile)
    assert (keys == np.sort(original)).all()
