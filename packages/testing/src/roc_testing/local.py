"""Runs cases in processes on this machine."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from roc_testing.suite import Case, Result, load_job, run_cases, run_job, time_limit
from roc_testing.workers import Workers


def run_locally(cases: Sequence[Case], options: Mapping[str, Any], processes: int) -> Iterator[tuple[Case, Result]]:
    """Yield each case's result once, as it comes. `options` are those of `Kernel.launch`."""
    stopped = threading.Event()

    def run(case: Case) -> Result:
        return workers.call(_run, case, options, seconds=time_limit(options), is_wanted=lambda: not stopped.is_set())

    with contextlib.closing(Workers()) as workers:
        yield from run_cases(cases, run, processes, stopped)


def _run(case: Case, options: Mapping[str, Any]) -> Result:
    return run_job(load_job(case), options)
