"""Kernels in OpenCL C that needs no library."""

import functools

import roc_vm
from tests.support.toolchain import compile_opencl

PRELUDE = """
typedef unsigned int uint; typedef unsigned long ulong; typedef unsigned char uchar; typedef unsigned short ushort;
#define ITEM __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define INDEX (GROUP * __builtin_amdgcn_workgroup_size_x() + ITEM)
#define SYNC (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(), \\
              __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
#define LOAD(p) __scoped_atomic_load_n(p, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE)
#define STORE(p, v) __scoped_atomic_store_n(p, v, __ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE)
#define ADD(p, v) __scoped_atomic_fetch_add(p, v, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE)
"""


@functools.cache
def code_object(source: str, arch: str = "gfx942", *options: str) -> bytes:
    return compile_opencl(PRELUDE + source, arch, "-c", *options)


def kernel(source: str, arch: str = "gfx942", *options: str) -> roc_vm.Kernel:
    """Return the kernel named `k`, in a module of its own."""
    return roc_vm.load(code_object(source, arch, *options))["k"]
