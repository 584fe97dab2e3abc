"""Runs a command that stands in for roc's own process: it gets roc's signals, and roc ends as it does."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import NoReturn

import typer

_CANNOT_RUN, _NOT_FOUND = 126, 127
_FROM_TERMINAL = signal.SIGINT, signal.SIGQUIT
_PASSED_ON = *_FROM_TERMINAL, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2


def become(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Replace this process with a command."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    with _starting(command):
        os.execvpe(command[0], command, environment)


def supervise(command: list[str], environment: dict[str, str]) -> int:
    """Run a command to its end. Return its exit code, or minus the signal that ended it."""
    started: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if not started:
            early.append(number)
        elif number not in _FROM_TERMINAL or not _is_in_foreground():  # A terminal has told the command too.
            started[0].send_signal(number)

    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # The command inherits that, as under `nohup`.
            signal.signal(number, pass_on)
    with _starting(command):
        started.append(child := subprocess.Popen(command, env=environment, close_fds=False))
    for missed in early:
        child.send_signal(missed)
    return child.wait()


def end_as(status: int) -> NoReturn:
    """End this process with what `supervise` returned."""
    if status < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core of roc's would replace the command's.
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise typer.Exit(status)


def _is_in_foreground() -> bool:
    for stream in range(3):
        with contextlib.suppress(OSError):  # It is not this process's terminal.
            return os.tcgetpgrp(stream) == os.getpgrp()
    return False


@contextlib.contextmanager
def _starting(command: list[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        print(f"roc: can't run {command[0]!r}: {reason}", file=sys.stderr)
        raise typer.Exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN) from None
