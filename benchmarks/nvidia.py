"""Each workload on an NVIDIA GPU, against the JIT on the same machine. It needs a CUDA build of PyTorch."""

from __future__ import annotations

import functools
import os
import statistics
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.measure import Launch, Row, Table, best_seconds, seconds
from benchmarks.toolchain import Toolchain
from benchmarks.workloads import WORKLOADS, Workload
from roc_nvidia import RanOnCpu
from roc_vm.launch.kernel import default_threads

FILLING = dict.fromkeys(WORKLOADS, 16) | {"stencil": 4, "transpose": 4, "spmv": 8, "attention": 11}
FILLING |= dict.fromkeys(("nbody", "newton", "layer_norm", "libm"), 32)
FILLING |= dict.fromkeys(("matmul_f16", "matmul_fp8", "matmul_int8"), 4)
"""How many times its large size a workload is given, so that it keeps the whole GPU busy."""
_SHORT_SECONDS = 0.05
"""What takes all cores longer than this is timed only once on one core."""


def nvidia(tools: Toolchain, targets: Sequence[str], workloads: Sequence[Workload]) -> Table:
    def rows() -> Iterator[Row]:
        os.environ["CUDA_CACHE_DISABLE"] = "1"
        warnings.simplefilter("error", RanOnCpu)
        for target in targets:
            yield "a repeated launch, small", target, "", 1e3 * repeated_seconds(tools, target), "", "", "", ""
            measured = []
            for workload in workloads:
                measured.append(figures(filling_launch(tools, target, workload)))
                yield workload.name, target, *measured[-1]
            gains = [statistics.geometric_mean(each[column] for each in measured) for column in (2, 3, 4)]
            yield "geometric mean", target, "", "", *gains, ""

    titles = "times one core", "times all cores", "with host arrays, times one core", "time over native Triton's"
    return Table("On an NVIDIA GPU", ("workload", "target", "first s", "ms", *titles), rows())


def filling_launch(tools: Toolchain, target: str, workload: Workload) -> Launch:
    problem = workload.problem(workload.sizes.large * FILLING[workload.name], target)
    return Launch(workload.build(tools, target), problem)


def figures(launch: Launch) -> Row:
    """Return a workload's cells of the table."""
    every = best_seconds(functools.partial(launch.run, default_threads()), 0)
    one = best_seconds(launch.run, 0) if every < _SHORT_SECONDS else seconds(launch.run)
    first, copying, in_place = _gpu_seconds(launch)
    native = in_place / _native_seconds(launch) if launch.build.trailing_nulls else ""
    return first, 1e3 * in_place, one / in_place, every / in_place, one / copying, native


def _on_gpu(arguments: Sequence[Any]) -> list[Any]:
    import torch

    return [torch.from_numpy(each).cuda() if isinstance(each, np.ndarray) else each for each in arguments]


def _gpu_seconds(launch: Launch) -> tuple[float, float, float]:
    """Time the first launch and a later one on CUDA tensors, and one on host arrays. All must give the JIT's bits."""
    on_host, run = launch.arguments, functools.partial(launch.run, engine="cuda", timeout=20)
    on_host[0].fill(0)
    launch.run(default_threads())
    expected = on_host[0].tobytes()
    on_host[0].fill(0)
    launch.arguments = on_gpu = _on_gpu(on_host)
    first = seconds(run)
    assert on_gpu[0].cpu().numpy().tobytes() == expected
    in_place, launch.arguments = best_seconds(run, 0.05), on_host
    copying = seconds(run)
    assert on_host[0].tobytes() == expected
    launch.arguments = on_gpu
    return first, copying, in_place


def _native_seconds(launch: Launch) -> float:
    """Time a workload's Triton source, compiled for the NVIDIA GPU itself, until it has ended."""
    import torch

    from benchmarks.kernels import triton_kernels

    *tensors, size = launch.arguments[: -launch.build.trailing_nulls]
    tensors = [each.view(torch.float8_e4m3fn) if each.dtype == torch.uint8 else each for each in tensors]
    kernel = getattr(triton_kernels, launch.build.kernel)[launch.problem.grid]

    def run() -> None:
        kernel(*tensors, int(size))
        torch.cuda.synchronize()

    run()
    return best_seconds(run, 0.05)


def repeated_seconds(tools: Toolchain, target: str) -> float:
    """Return the median time of a launch that has three CUDA tensors and next to nothing to do."""
    workload = WORKLOADS["triad"]
    launch = Launch(workload.build(tools, target), workload.problem(workload.sizes.small, target))
    arguments, grid, block = _on_gpu(launch.arguments), launch.problem.grid[0], launch.build.block
    times = [seconds(lambda: launch.kernel.launch(grid, block, arguments, engine="cuda")) for _ in range(2000)]
    launch.problem.check(arguments[0].cpu().numpy())
    return statistics.median(times)
