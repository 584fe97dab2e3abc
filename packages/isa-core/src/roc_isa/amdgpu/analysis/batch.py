"""Checks the code objects of a library, on every core if there is enough code."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from roc_isa.amdgpu.analysis.findings import Finding
from roc_isa.amdgpu.analysis.objects import Checker

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import CodeObject

_BYTES_IN_JOB = 1 << 17
_MOST_WORKERS = 16


class _Job(NamedTuple):
    checker: Checker
    kernels: list[str]
    with_functions: bool

    def run(self) -> list[Finding]:
        return list(self.checker.check(self.kernels, self.with_functions))


_inherited: list[_Job] = []


def check_code_objects(
    selection: Mapping[CodeObject, Collection[str] | None],
    *,
    strict: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Iterator[tuple[CodeObject, Finding]]:
    """Do as `check_code_object` for several objects, each with the names of some of its kernels or None for all."""
    jobs = [job for each, kernels in selection.items() for job in _jobs(Checker(each, strict), kernels)]
    seen: set[tuple[CodeObject, Finding]] = set()
    with _results(jobs, sum(map(_code_size, selection)) // _BYTES_IN_JOB) as results:
        for done, (job, findings) in enumerate(zip(jobs, results, strict=True), 1):
            for finding in findings:
                # Several workers may come to one function.
                if (found := (job.checker.code_object, finding)) not in seen:
                    seen.add(found)
                    yield found
            if progress:
                progress(done, len(jobs))


def _code_size(code_object: CodeObject) -> int:
    return sum(len(section.data) for section in code_object.code_sections)


def _jobs(checker: Checker, kernels: Collection[str] | None) -> Iterator[_Job]:
    code_object = checker.code_object
    names = list(code_object.kernels if kernels is None else kernels)
    step = max(1, len(code_object.kernels) * _BYTES_IN_JOB // max(_code_size(code_object), 1))
    for start in range(0, max(len(names), 1), step):
        yield _Job(checker, names[start : start + step], kernels is None and start + step >= len(names))


@contextlib.contextmanager
def _results(jobs: list[_Job], most_workers: int) -> Iterator[Iterator[list[Finding]]]:
    """Workers are forked, so that they have the objects and the plugins' tables without reading them again."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    workers = min(cores, len(jobs), most_workers, _MOST_WORKERS)
    if workers < 2:
        yield map(_Job.run, jobs)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (jobs,))
    try:
        yield pool.map(_run_inherited, range(len(jobs)))
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(jobs: list[_Job]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _inherited[:] = jobs


def _run_inherited(number: int) -> list[Finding]:
    return _inherited[number].run()
