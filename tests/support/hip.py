"""Builds real HIP and OpenCL with clang, and the headers and device libraries in Triton's wheel."""

from __future__ import annotations

import functools
import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from roc_isa import get_architecture

_HIP_PRELUDE = """
#include <stddef.h>
#include <stdint.h>
#include <hip/amd_detail/host_defines.h>
#include <hip/amd_detail/device_library_decls.h>
#include <hip/amd_detail/hip_assert.h>
extern "C" __device__ int printf(const char *, ...);
extern "C" __device__ size_t __ockl_get_local_id(unsigned), __ockl_get_group_id(unsigned);
#define assert(x) ((x) ? void() : __assert_fail(#x, __FILE__, __LINE__, __PRETTY_FUNCTION__))
#define ITEM unsigned(__ockl_get_local_id(0))
#define GROUP unsigned(__ockl_get_group_id(0))
#define KERNEL extern "C" __global__ void
"""


def _backend() -> Path:
    triton = importlib.util.find_spec("triton")
    if triton is None or triton.origin is None or not shutil.which("clang-22"):
        pytest.skip("needs clang-22 and Triton")
    return Path(triton.origin).parent / "backends" / "amd"


def _settings(arch: str) -> str:
    """Return the constants that the device libraries are configured by, as LLVM IR."""
    processor = get_architecture(arch)
    (major, minor, stepping), lanes = processor.version, processor.wave_sizes[0]
    values = {
        "ABI_version": "i32 500",
        "ISA_version": f"i32 {1000 * major + 100 * minor + stepping}",
        "wavefrontsize64": f"i8 {int(lanes == 64)}",
        "wavefrontsize_log2": f"i32 {lanes.bit_length() - 1}",
    }
    lines = [f"@__oclc_{name} = linkonce_odr hidden addrspace(4) constant {value}" for name, value in values.items()]
    return "\n".join(['target triple = "amdgcn-amd-amdhsa"', *lines])


def _build(source: str, arch: str, options: list[str]) -> bytes:
    library = _backend() / "lib" / "ockl.bc"
    with tempfile.TemporaryDirectory() as folder:
        clang = functools.partial(subprocess.run, cwd=folder, check=True, text=True)
        settings = ["--target=amdgcn-amd-amdhsa", "-nogpulib", "-w", "-c", "-emit-llvm", "-x", "ir", "-"]
        clang(["clang-22", *settings, "-o", "settings.bc"], input=_settings(arch))
        Path(folder, "kernel.src").write_text(source)
        links = [
            word for path in (library, "settings.bc") for word in ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", path)
        ]
        common = ["-O2", "-w", "-nogpulib", "-mcode-object-version=5", *links]
        clang(["clang-22", *common, *options, "kernel.src", "-o", "kernel.hsaco"])
        return Path(folder, "kernel.hsaco").read_bytes()


@functools.cache
def build_hip(source: str, arch: str, *options: str) -> bytes:
    """Compile HIP, which may use KERNEL, ITEM, GROUP, printf and assert. The file is called kernel.src."""
    device = [f"--offload-arch={arch}", "--offload-device-only", "--no-gpu-bundle-output", "-nogpuinc"]
    headers = ["-I", str(_backend() / "include"), "-D__HIP_PLATFORM_AMD__"]
    return _build(f"{_HIP_PRELUDE}#line 1\n{source}", arch, [*device, *headers, *options, "-x", "hip"])


@functools.cache
def build_opencl(source: str, arch: str) -> bytes:
    """Compile OpenCL C, which may call printf but no other library function."""
    # Calls of the allocator appear only after linking has dropped what is unused, so something has to mention it.
    keep = "global char *__printf_alloc(unsigned); kernel void keep(global long *p) { *p = (long)__printf_alloc(0); }"
    return _build(
        f"{source}\n{keep}", arch, ["--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-cl-std=CL2.0", "-x", "cl"]
    )
