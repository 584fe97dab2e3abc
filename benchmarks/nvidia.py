"""Each workload on an NVIDIA GPU, against the JIT on the same machine. It needs a CUDA build of PyTorch."""

from __future__ import annotations

import functools
import statistics
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.measure import Launch, Row, Table, best_seconds, seconds
from benchmarks.toolchain import Toolchain
from benchmarks.workloads import Workload
from roc_nvidia import RanOnCpu
from roc_vm.launch.kernel import default_threads

_FILLING = {"nbody": 4, "sort": 8, "spmv": 4, "newton": 8, "buckets": 16, "crc": 4, "libm": 8, "attention": 4}
_FILLING |= {"collatz": 4, "softmax": 4, "layer_norm": 8, "matmul_f16": 2, "matmul_fp8": 2}
"""How many times its large size a workload is given, so that it has workgroups for the whole GPU."""


def nvidia(tools: Toolchain, targets: Sequence[str], workloads: Sequence[Workload]) -> Table:
    def rows() -> Iterator[Row]:
        warnings.simplefilter("error", RanOnCpu)
        for target in targets:
            gains = []
            for workload in workloads:
                size = workload.sizes.large * _FILLING.get(workload.name, 1)
                launch = Launch(workload.build(tools, target), workload.problem(size, target))
                one, every = (best_seconds(functools.partial(launch.run, n), 0) for n in (1, default_threads()))
                first, copying, in_place = _gpu_seconds(launch)
                gains.append((one / in_place, every / in_place, one / copying))
                yield workload.name, target, first, 1e3 * in_place, *gains[-1]
            yield "geometric mean", target, "", "", *map(statistics.geometric_mean, zip(*gains, strict=True))

    gain_titles = "times one core", "times all cores", "with host arrays, times one core"
    return Table("On an NVIDIA GPU", ("workload", "target", "first s", "ms", *gain_titles), rows())


def _gpu_seconds(launch: Launch) -> tuple[float, float, float]:
    """Time the first launch, a later one, and one on CUDA tensors. The results must have the JIT's bits."""
    import torch

    output, run = launch.arguments[0], functools.partial(launch.run, engine="cuda", timeout=20)
    output.fill(0)
    launch.run(default_threads())
    expected = output.tobytes()
    output.fill(0)
    first = seconds(run)
    assert output.tobytes() == expected
    copying = best_seconds(run, 0.05)
    output.fill(0)
    launch.arguments = [
        torch.frombuffer(bytearray(each.tobytes()), dtype=torch.uint8).cuda() if isinstance(each, np.ndarray) else each
        for each in launch.arguments
    ]
    run()
    assert launch.arguments[0].cpu().numpy().tobytes() == expected
    return first, copying, best_seconds(run, 0.05)
