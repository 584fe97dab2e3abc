"""Lets a command clean up when it is told to end."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP came. It unwinds the program as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Raise `Terminated` for the first SIGTERM or SIGHUP. One that is ignored, as under `nohup`, stays so."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if is_main and signal.getsignal(each) == signal.SIG_DFL]

    def handle(number: int, _: object) -> None:
        for each in numbers:
            signal.signal(each, signal.SIG_IGN)
        raise Terminated(number)

    try:
        for each in numbers:
            signal.signal(each, handle)
        yield
    finally:
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)
