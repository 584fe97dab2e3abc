"""What a suite of Triton tests pays to start its kernels, beside what Triton's compiler takes to build them."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import roc_vm
from benchmarks.measure import Row, Table
from benchmarks.toolchain import Build, Toolchain
from benchmarks.workloads import WORKLOADS, Workload

T = TypeVar("T")

_KERNELS = ("matmul_f16", "matmul_fp8", "matmul_int8", "attention", "softmax", "layer_norm", "libm")


def startup(tools: Toolchain, targets: Sequence[str], _: Sequence[Workload]) -> Table:
    def rows() -> Iterator[Row]:
        for target in targets:
            builds, triton = _in_new_process(_build, Path(tempfile.mkdtemp(dir=tools.folder)), target)
            for check in False, True:
                ratios: list[float] = []
                for tier in "", "compiler":
                    environment = {"ROC_TIER": tier, "ROC_CACHE_DIR": tempfile.mkdtemp(dir=tools.folder)}
                    ratios += [each / triton for each in _in_new_process(_launch, builds, target, check, environment)]
                yield target, "on" if check else "off", *ratios

    header = ("target", "checks", "empty cache", "later kernels", "compiled at once: empty cache", "later kernels")
    return Table("First launches, over Triton's compile time", header, rows())


def _in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(function, arguments)


def _build(folder: Path, target: str) -> tuple[list[Build], float]:
    """Return the kernels, and the processor time that Triton takes for them once it is imported."""
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    import benchmarks.kernels.triton_kernels  # noqa: F401

    start = time.process_time()
    builds = [WORKLOADS[name].build(Toolchain(folder), target) for name in _KERNELS]
    return builds, time.process_time() - start


def _launch(builds: list[Build], target: str, check: bool, environment: dict[str, str]) -> list[float]:
    """Return the processor time of the first launches, and then of the same kernels as if they were other ones.

    The second time there is no cache, so each is traced anew, but the routines that kernels share are loaded.
    """
    os.environ.update(environment)
    problems = [WORKLOADS[name].problem(WORKLOADS[name].sizes.small, target) for name in _KERNELS]
    totals = []
    for cache in environment["ROC_CACHE_DIR"], os.devnull:
        os.environ["ROC_CACHE_DIR"], total = cache, 0.0
        for build, problem in zip(builds, problems, strict=True):
            arguments, start = [*problem.arguments(), *[None] * build.trailing_nulls], time.process_time()
            kernel = roc_vm.load(build.path)[build.kernel]
            kernel.launch(problem.grid, build.block, arguments, shared_bytes=build.shared_bytes, threads=1, check=check)
            total += time.process_time() - start
            problem.check(arguments[0])
        totals.append(total)
    return totals
