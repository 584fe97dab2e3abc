"""The shape of a launch, checked against the limits of the kernel and the processor."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from roc_isa.amdgpu.abi import Dim3, LaunchAbi
from roc_isa.amdgpu.objects import KernelArgument, KernelInfo
from roc_vm.errors import LaunchError, whole_number
from roc_vm.runtime.grid import Geometry, has_dynamic_stack

Size = int | Sequence[int]

DEFAULT_STACK_BYTES = 16 << 10


class Request(NamedTuple):
    """The options of `launch` that settle the geometry, as they were given."""

    grid: Size | None
    block: Size
    global_size: Size | None
    cluster: Size | None
    shared_bytes: int
    stack_bytes: int
    local_sizes: list[tuple[KernelArgument, int]]


def _dim3(value: Any, name: str, least: int) -> Dim3:
    if type(value) is int and value >= least:
        return value, 1, 1
    if type(value) is tuple and len(value) == 3 and set(map(type, value)) == {int} and min(value) >= least:
        return value
    sizes = list(value) if isinstance(value, Sequence) or getattr(value, "ndim", None) else [value]
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"{name} must have one to three sizes, not {len(sizes)}")
    x, y, z = (whole_number(size, f"each size of {name}", least) for size in [*sizes, 1, 1][:3])
    return x, y, z


def settle(request: Request, info: KernelInfo, abi: LaunchAbi) -> Geometry:
    """Return the geometry that a request stands for, or say which limit it is past."""
    block = _block(request.block, info, abi)
    cluster = _dim3(
        request.cluster if request.cluster is not None else info.metadata.get(".cluster_dims") or 1, "cluster", 1
    )
    geometry = Geometry(
        settle_items(request, block, info, abi), block, cluster, *_lds(request, info, abi), _scratch(request, info, abi)
    )
    if math.prod(cluster) > abi.max_cluster_size:
        raise LaunchError(f"a cluster on {abi.arch.name} has at most {abi.max_cluster_size} workgroups, not {cluster}")
    if any(groups % size for groups, size in zip(geometry.grid, cluster, strict=True)):
        raise LaunchError(f"the grid {geometry.grid} isn't a whole number of clusters of {cluster}")
    return geometry


def _block(value: Size, info: KernelInfo, abi: LaunchAbi) -> Dim3:
    block = _dim3(value, "block", 1)
    most = min(info.metadata.get(".max_flat_workgroup_size") or abi.max_workgroup_size, abi.max_workgroup_size)
    if math.prod(block) > most:
        raise LaunchError(f"the block {block} has {math.prod(block)} work-items, and the kernel allows at most {most}")
    required = tuple(info.metadata.get(".reqd_workgroup_size") or ())
    if any(required) and block != required:
        raise LaunchError(f"it was compiled for the block {required}, not {block}")
    return block


def settle_items(request: Request, block: Dim3, info: KernelInfo, abi: LaunchAbi) -> Dim3:
    """Return the work-items along each axis, given a block that has been accepted."""
    if (request.grid is None) == (request.global_size is None):
        raise LaunchError("give either grid (in workgroups) or global_size (in work-items)")
    if request.grid is not None:
        x, y, z = map(operator.mul, _dim3(request.grid, "grid", 0), block)
    else:
        x, y, z = _dim3(request.global_size, "global_size", 0)
        if info.metadata.get(".uniform_work_group_size") and (x % block[0] or y % block[1] or z % block[2]):
            raise LaunchError(f"it was compiled for whole workgroups, and {block} doesn't divide {x, y, z}")
    if max(x, y, z) >> 32:
        raise LaunchError(f"the grid has {x, y, z} work-items, and each axis can have at most 2**32 - 1")
    grid = -(-x // block[0]), -(-y // block[1]), -(-z // block[2])
    if any(map(operator.gt, grid, abi.max_grid)) or math.prod(grid) >> 62:
        raise LaunchError(f"the grid {grid} is larger than {abi.arch.name} allows")
    return x, y, z


def _lds(request: Request, info: KernelInfo, abi: LaunchAbi) -> tuple[int, tuple[tuple[KernelArgument, int], ...]]:
    total = info.descriptor.group_segment_fixed_size + whole_number(request.shared_bytes, "shared_bytes")
    offsets = []
    for argument, size in request.local_sizes:
        total += -total % (argument.pointee_align or 16)
        offsets.append((argument, total))
        total += size
    if total > abi.lds_bytes:
        raise LaunchError(f"a workgroup needs {total} bytes of LDS, and {abi.arch.name} has {abi.lds_bytes}")
    return total, tuple(offsets)


def _scratch(request: Request, info: KernelInfo, abi: LaunchAbi) -> int:
    total, stack = info.descriptor.private_segment_fixed_size, whole_number(request.stack_bytes, "stack_bytes")
    if has_dynamic_stack(info):
        total += stack
    if total > (most := abi.wave_scratch_bytes // info.wave_size):
        raise LaunchError(f"a work-item needs {total} bytes of scratch, and {abi.arch.name} has {most}")
    return total + -total % 4
