"""Runs cases on a Dask cluster. Its workers need roc, but neither this machine's files nor a compiler."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

from roc_isa import RocError
from roc_testing.suite import Case, Result, Status, load_job, run_cases, run_job, time_limit
from roc_testing.workers import Workers
from roc_vm.jobs.job import find_kernel
from roc_vm.launch.kernel import default_threads

CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 60
_MAX_IN_FLIGHT = 256

_PROCESSES = Workers()
"""They compile cases where the command runs, and launch them on Dask's workers, whose threads can't be stopped."""


class ClusterError(RocError):
    """The cluster can't be reached, or can't run kernels."""


def run_on_cluster(cases: Sequence[Case], options: Mapping[str, Any], address: str) -> Iterator[tuple[Case, Result]]:
    """Yield each case's result once, as it comes. The scheduler gives the cases of a worker that dies to another."""
    with _connect(address) as client, contextlib.closing(_PROCESSES):
        cluster = _Cluster(client, options)
        # Each of these threads reads one case, sends it and waits, so few cases are in memory at a time.
        in_flight = min(2 * max(cluster.threads(), 4), _MAX_IN_FLIGHT)
        results = run_cases(cases, cluster.run, in_flight, cluster.stopped)
        with contextlib.closing(results):
            for each in results:
                if cluster.failure:
                    raise ClusterError(cluster.failure)
                yield each


@contextlib.contextmanager
def _connect(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ModuleNotFoundError:
        raise ClusterError("--scheduler needs Dask: run `pip install distributed`") from None
    with warnings.catch_warnings(), contextlib.ExitStack() as restore:
        # Dask logs a traceback for each failure that is reported here in a line.
        restore.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, TypeError) as error:
            raise ClusterError(f"can't reach a Dask scheduler at {address}: {error}") from None
        with client:
            yield client


class _Cluster:
    def __init__(self, client: Any, options: Mapping[str, Any]) -> None:
        self._client, self._options, self._limit = client, options, time_limit(options)
        self._compilers = threading.Semaphore(default_threads())
        self._worker_seen = time.monotonic()
        self.stopped = threading.Event()
        self.failure: str | None = None
        """Why nothing more can be run."""
        try:
            with contextlib.suppress(TimeoutError):  # A worker that hangs is dealt with when it gets a case.
                self._ask(CONNECT_SECONDS, client.run, _import_roc)
        except ImportError as error:
            raise ClusterError(f"a worker lacks roc ({error}): install it on every worker") from None

    def threads(self) -> int:
        """Return how many cases the cluster runs at once."""
        return sum(self._ask(NO_WORKER_SECONDS, self._client.nthreads).values())

    def run(self, case: Case) -> Result:
        """Compile a case here, and run it on some worker."""
        from distributed import KilledWorker

        with self._compilers:
            data = _PROCESSES.call(_pickled, case, self._options, seconds=self._limit, is_wanted=self._is_wanted)
        try:
            # A key of its own, so that equal jobs aren't merged.
            return self._wait(self._client.submit(_run_task, data, self._limit, key=f"roc-{os.urandom(16).hex()}"))
        except KilledWorker:
            return Result(Status.ERROR, "every worker that ran it died")
        except (RocError, MemoryError):
            raise
        except (Exception, CancelledError) as error:
            if self._client.status != "running" or isinstance(error, TimeoutError):
                self.failure = "lost the connection to the scheduler"
            raise ClusterError(self.failure or f"the cluster failed: {type(error).__name__}: {error}") from None

    def _is_wanted(self) -> bool:
        return not self.failure and not self.stopped.is_set()

    def _wait(self, future: Any) -> Result:
        # `future.result(timeout=...)` has a race, in which it raises UnboundLocalError.
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        started = time.monotonic()
        while self._is_wanted():
            if done.wait(1):
                result: Result = self._ask(NO_WORKER_SECONDS + self._limit, self._client.gather, future)
                return result
            if self.threads():
                self._worker_seen = time.monotonic()
            elif time.monotonic() - self._worker_seen > NO_WORKER_SECONDS:
                self.failure = f"the cluster has had no worker for {NO_WORKER_SECONDS} seconds"
            if time.monotonic() - started > self._limit:
                silence = self._ask(NO_WORKER_SECONDS, self._client.run_on_scheduler, _silence, future.key)
                if silence > self._limit:
                    return Result(Status.ERROR, f"timed out: its worker hasn't answered for {self._limit:g} s")
        raise ClusterError(self.failure or "the run was stopped")

    def _ask(self, seconds: float, method: Callable[..., Any], *args: object) -> Any:
        """Call a method of the client, which by itself would wait for ever. Raise TimeoutError if it takes too long."""

        async def ask() -> Any:
            answer = asyncio.ensure_future(method(*args))
            deadline = time.monotonic() + seconds
            while not (await asyncio.wait([answer], timeout=0.25))[0]:
                if self.stopped.is_set() or time.monotonic() > deadline:
                    answer.cancel()
                    raise TimeoutError("the scheduler doesn't answer")
            return answer.result()

        return self._client.sync(ask)


def _import_roc() -> None:
    """Unpickling this function is the test."""


def _pickled(case: Case, options: Mapping[str, Any]) -> bytes:
    """Return all that a launch needs, so that a worker reads no file."""
    job = load_job(case)
    if not isinstance(job.code, bytes):
        kernel = find_kernel(job).info
        job = replace(job, code=kernel.code_object.data, kernel=kernel.name)
    return pickle.dumps((job, options))


def _silence(key: str, dask_scheduler: Any) -> float:
    """On the scheduler: return how long ago it last heard from the worker that has a task."""
    worker = getattr(dask_scheduler.tasks.get(key), "processing_on", None)
    return 0.0 if worker is None else float(time.time() - worker.last_seen)


def _run_task(data: bytes, seconds: float) -> Result:
    """On a worker: launch a job. Dask marks the task as cancelled once its client is gone, however that ended."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return _PROCESSES.call(_run_pickled, data, seconds=seconds, is_wanted=lambda: task.state != "cancelled")


def _run_pickled(data: bytes) -> Result:
    return run_job(*pickle.loads(data))
