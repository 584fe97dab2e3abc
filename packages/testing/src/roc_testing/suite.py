"""A suite: launch files, each on each of its architectures."""

from __future__ import annotations

import copy
import enum
import io
import math
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from roc_isa import RocError
from roc_testing.launch_file import SUFFIX, LaunchFile
from roc_vm import KernelFault
from roc_vm.jobs import Job, Launch

START_SECONDS = 15
"""What a case is allowed for starting a process and compiling, however short its timeout."""
_KEPT_OUTPUT = 1 << 16


class Status(enum.StrEnum):
    """How a case ended."""

    PASSED = "passed"
    FAILED = "failed"
    """The kernel faulted, or its results are wrong."""
    ERROR = "error"
    """It could not be run."""
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Case:
    """One launch file on one target. A file that can't be read has one case, with no target."""

    path: Path
    arch: str | None

    def __str__(self) -> str:
        return f"{self.path} [{self.arch}]" if self.arch else str(self.path)


@dataclass(frozen=True)
class Result:
    """What came of a case."""

    status: Status
    message: str = ""
    output: str = ""
    """What the kernel printed."""
    seconds: float = 0.0


def find_launch_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files that are named, and the launch files under the folders that are, once each."""
    found: dict[Path, Path] = {}
    for path in paths:
        path.stat()
        for file in sorted(_walk(path)) if path.is_dir() else [path]:
            found.setdefault(file.parent.resolve() / file.name, file)
    return list(found.values())


def _walk(root: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    # A folder is searched once, however many links lead to it, so a cycle of links ends.
    searched: set[str] = set()
    for folder, folders, names in os.walk(root, onerror=fail, followlinks=True):
        if (real := os.path.realpath(folder)) in searched:
            folders.clear()
            continue
        searched.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(folder, name) for name in names if name.lower().endswith(SUFFIX) and name[0] != ".")


def collect(files: Iterable[Path], targets: list[str] | None = None) -> dict[Case, Result | None]:
    """Return every case in order, with its result if it is not to be run. By default, each file picks its targets."""
    cases: dict[Case, Result | None] = {}
    for path in files:
        try:
            runnable = LaunchFile(path).targets(targets)
        except RocError as error:
            cases[Case(path, None)] = _error(error, path)
            continue
        for target in targets or runnable:
            cases[Case(path, target)] = None if target in runnable else Result(Status.SKIPPED, f"not for {target}")
    return cases


def run_cases(
    cases: Sequence[Case], run: Callable[[Case], Result], at_once: int, stopped: threading.Event
) -> Generator[tuple[Case, Result], None, None]:
    """Call `run` on threads, and yield each case's result as it comes. `run` must end soon once `stopped` is set."""
    threads = ThreadPoolExecutor(at_once)
    try:
        futures = {threads.submit(_timed, run, case): case for case in cases}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        stopped.set()
        threads.shutdown(cancel_futures=True)


def _timed(run: Callable[[Case], Result], case: Case) -> Result:
    started = time.perf_counter()
    try:
        result = run(case)
    except (RocError, MemoryError) as error:
        result = _error(error, case.path)
    return replace(result, seconds=time.perf_counter() - started)


def time_limit(options: Mapping[str, Any]) -> float:
    """Return how long a case's process may take, compiling included, before it counts as hung."""
    return 2 * float(options.get("timeout", math.inf)) + START_SECONDS


def load_job(case: Case) -> Job:
    """Read and compile a case."""
    return LaunchFile(case.path).job(case.arch)


def run_job(job: Job, options: Mapping[str, Any]) -> Result:
    """Launch a job in this process, and judge its results. `options` are those of `Kernel.launch`."""
    if options.get("check") and options.get("engine", "jit") != "jit":
        # Only the JIT has the checks, so they get a launch of their own.
        checked = run_job(copy.deepcopy(job), {**options, "engine": "jit"})
        return run_job(job, {**options, "check": False}) if checked.status is Status.PASSED else checked
    output = _Head()
    try:
        launch = Launch(job)
        launch.run(**options, output=output)
        problems = launch.mismatches()
    except KernelFault as fault:
        problems = [str(fault)]
    return Result(Status.FAILED if problems else Status.PASSED, "\n".join(problems), output.getvalue())


def _error(error: Exception, path: Path) -> Result:
    return Result(Status.ERROR, str(error).removeprefix(f"{path}: ") or "out of memory")


class _Head(io.StringIO):
    """Keeps the start of what is written to it."""

    def write(self, text: str) -> int:
        super().write(text[: max(_KEPT_OUTPUT - self.tell(), 0)])
        return len(text)
