"""Calls functions in other processes, which end when they hang, when they aren't wanted, and when this one ends."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, TypeVar

from roc_isa import RocError

T = TypeVar("T")

_ATTEMPTS = 2
_TICK_SECONDS = 0.25
_IDLE_SECONDS = 2
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from roc_testing.workers import serve; serve(int(sys.argv[1]))"


class WorkerError(RocError):
    """A call raised, or its process hung, died or was stopped."""


class Workers:
    """Processes that are started on demand, one for each thread that is in `call`, and kept while calls come.

    concurrent.futures fails every call in its pool when one process dies, and can't stop a call that is running.
    """

    def __init__(self) -> None:
        self._idle: list[_Worker] = []

    def call(self, function: Callable[..., T], *args: object, seconds: float, is_wanted: Callable[[], bool]) -> T:
        """Return `function(*args)`, unless `seconds` pass or `is_wanted()` turns false. A death gets one more try."""
        for _ in range(_ATTEMPTS):
            if not is_wanted():
                raise WorkerError("the run was stopped")
            worker = self._take()
            try:
                problem, value = worker.call(function, args, _Limits(seconds, is_wanted))
            except (EOFError, OSError):
                worker.stop()
                if worker.hung:
                    raise WorkerError(f"timed out: its process was stopped after {seconds:g} s") from None
                continue
            except BaseException:
                worker.stop()
                raise
            self._idle.append(worker)
            if problem:
                raise WorkerError(problem)
            result: T = value
            return result
        raise WorkerError(f"its process died {_ATTEMPTS} times")

    def close(self) -> None:
        """End the processes that are in no call."""
        while self._idle:
            self._idle.pop().stop()

    def _take(self) -> _Worker:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        try:
            worker = _Worker()
        except OSError as error:
            raise WorkerError(f"can't start a process: {error.strerror}") from None
        threading.Thread(target=self._watch, args=[worker], daemon=True).start()
        return worker

    def _watch(self, worker: _Worker) -> None:
        """End a worker whose call is late or isn't wanted, or that has had no call for a while."""
        # Ticks are counted, and no clock is read, so that time spent suspended by Ctrl-Z doesn't count.
        while not worker.stopped.wait(_TICK_SECONDS):
            worker.elapsed += _TICK_SECONDS
            if call := worker.current:
                if worker.elapsed > call.seconds or not call.is_wanted():
                    worker.hung = call.is_wanted()
                    worker.kill()
            elif worker.elapsed > _IDLE_SECONDS:
                with contextlib.suppress(ValueError):  # A thread has just taken it.
                    self._idle.remove(worker)
                    worker.stop()


class _Limits(NamedTuple):
    """When to give up on a call."""

    seconds: float
    is_wanted: Callable[[], bool]


class _Worker:
    """A process that leads a process group, so that a compiler that it has started ends with it."""

    def __init__(self) -> None:
        self.current: _Limits | None = None
        """Those of the call that it is in."""
        self.elapsed = 0.0
        """Seconds since a call last began or ended."""
        self.hung = False
        self.stopped = threading.Event()
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()], process_group=0
            )

    def call(self, function: Callable[..., Any], args: tuple[object, ...], limits: _Limits) -> tuple[str | None, Any]:
        """Return what went wrong, if anything, and the function's value. Raise as the connection does if it breaks."""
        self.elapsed, self.current = 0.0, limits
        self._connection.send((function, args))
        reply: tuple[str | None, Any] = self._connection.recv()
        self.elapsed, self.current = 0.0, None
        return reply

    def kill(self) -> None:
        """Kill the process group, which makes a call fail."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self) -> None:
        """Kill it, and free all that it holds."""
        self.stopped.set()
        self.kill()
        self._process.communicate()
        self._connection.close()


def serve(descriptor: int) -> None:
    """Be a worker: answer each call that comes over a connection."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError, OSError):
        while True:
            connection.send(_answer(*connection.recv()))


def _answer(function: Callable[..., Any], args: tuple[object, ...]) -> tuple[str | None, Any]:
    try:
        return None, function(*args)
    except (RocError, MemoryError) as error:
        return str(error) or "out of memory", None
    except Exception as error:
        if os.environ.get("ROC_TRACEBACK"):
            raise
        return f"internal error, {type(error).__name__}: {error} (ROC_TRACEBACK=1 shows where)", None


def _end_with_parent() -> None:
    """Standard input is a pipe that the parent never writes to, so it ends when the parent does, even by SIGKILL."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)
