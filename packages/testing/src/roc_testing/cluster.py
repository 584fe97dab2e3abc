"""Runs cases on a Dask cluster. Its workers need roc, but neither this machine's files nor a compiler."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import Any

from roc_isa import RocError
from roc_testing.suite import Case, Result, Status, run_case, run_job
from roc_vm.jobs import Job
from roc_vm.jobs.job import find_kernel

CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 60
_MAX_IN_FLIGHT = 256


class ClusterError(RocError):
    """The cluster can't be reached, or can't run kernels."""


def run_on_cluster(cases: Sequence[Case], options: Mapping[str, Any], address: str) -> Iterator[tuple[Case, Result]]:
    """Yield each case's result once, as it comes. The scheduler gives the cases of a worker that dies to another."""
    with _connect(address) as client:
        cluster = _Cluster(client)
        # Each of these threads reads one case, sends it and waits, so few cases are in memory at a time.
        in_flight = min(2 * max(sum(client.nthreads().values()), 4), _MAX_IN_FLIGHT)
        threads = ThreadPoolExecutor(in_flight)
        try:
            futures = {threads.submit(run_case, case, options, cluster.run): case for case in cases}
            for future in as_completed(futures):
                if cluster.failure:
                    raise ClusterError(cluster.failure)
                yield futures[future], future.result()
        finally:
            cluster.failure = "the run was stopped"
            threads.shutdown(cancel_futures=True)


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
    def __init__(self, client: Any) -> None:
        self._client = client
        self._worker_seen = time.monotonic()
        self.failure: str | None = None
        """Why nothing more can be run."""
        try:
            client.run(_import_roc)
        except ImportError as error:
            raise ClusterError(f"a worker lacks roc ({error}): install it on every worker") from None

    def run(self, job: Job, options: Mapping[str, Any]) -> Result:
        """Run a job on some worker."""
        from distributed import KilledWorker

        if self.failure:
            raise ClusterError(self.failure)
        if not isinstance(job.code, bytes):
            kernel = find_kernel(job).info
            job = replace(job, code=kernel.code_object.data, kernel=kernel.name)
        try:
            # A key of its own, so that equal jobs aren't merged; bytes, so that each attempt gets fresh arrays.
            future = self._client.submit(_run_pickled, pickle.dumps((job, options)), key=f"roc-{os.urandom(16).hex()}")
            return self._wait(future)
        except KilledWorker:
            return Result(Status.ERROR, "every worker that ran it died")
        except (RocError, MemoryError):
            raise
        except (Exception, CancelledError) as error:
            if self._client.status != "running":
                self.failure = "lost the connection to the scheduler"
            raise ClusterError(self.failure or f"the cluster failed: {type(error).__name__}: {error}") from None

    def _wait(self, future: Any) -> Result:
        # `future.result(timeout=...)` has a race, in which it raises UnboundLocalError.
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        while not self.failure:
            if done.wait(1):
                result: Result = future.result()
                return result
            if self._client.nthreads():
                self._worker_seen = time.monotonic()
            elif time.monotonic() - self._worker_seen > NO_WORKER_SECONDS:
                self.failure = f"the cluster has had no worker for {NO_WORKER_SECONDS} seconds"
        raise ClusterError(self.failure)


def _import_roc() -> None:
    """Unpickling this function is the test."""


def _run_pickled(data: bytes) -> Result:
    return run_job(*pickle.loads(data))
