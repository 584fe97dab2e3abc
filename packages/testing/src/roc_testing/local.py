"""Runs cases in processes on this machine."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from roc_testing.suite import Case, Result, Status, run_case, run_job

_ATTEMPTS = 2


def run_locally(cases: Sequence[Case], options: Mapping[str, Any], processes: int) -> Iterator[tuple[Case, Result]]:
    """Yield each case's result once, as it comes. A process that dies is replaced, and its case is tried again.

    concurrent.futures would fail every case in its pool instead, and can't stop one that is running.
    """
    pending = [(case, 1) for case in reversed(cases)]
    workers: dict[Any, _Worker] = {}
    try:
        while pending or workers:
            while pending and len(workers) < processes:
                worker = _Worker(options)
                workers[worker.connection] = worker
                worker.give(*pending.pop())
            for connection in wait(list(workers)):
                worker = workers[connection]
                result = worker.take()
                if result is not None or worker.attempt == _ATTEMPTS:
                    yield worker.case, result or Result(Status.ERROR, f"its process died {_ATTEMPTS} times")
                else:
                    pending.append((worker.case, worker.attempt + 1))
                if result is not None and pending:
                    worker.give(*pending.pop())
                else:
                    workers.pop(connection).stop()
    finally:
        for worker in workers.values():
            worker.stop()


class _Worker:
    """A process, and the case that it is running."""

    case: Case
    attempt: int

    def __init__(self, options: Mapping[str, Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, options), daemon=True)
        self._process.start()
        theirs.close()

    def give(self, case: Case, attempt: int) -> None:
        self.case, self.attempt = case, attempt
        try:
            self.connection.send(case)
        except ConnectionError:
            self._process.kill()

    def take(self) -> Result | None:
        """Return the result, or None if the process has died."""
        try:
            result: Result = self.connection.recv()
        except (EOFError, ConnectionError):
            return None
        return result

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _serve(connection: Connection, options: Mapping[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        while True:
            connection.send(run_case(connection.recv(), options, run_job))
    except (EOFError, ConnectionError):
        return
