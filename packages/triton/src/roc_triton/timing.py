"""Timing for `triton.testing`, where there is no `torch.cuda`. These times are the CPU's."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import numpy as np

_MAX_RUNS = 5
_ENOUGH_MILLISECONDS = 20


class Event:
    """A point in time."""

    def __init__(self, enable_timing: bool = True) -> None:
        self._time = 0.0

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        """A launch is over when it returns."""

    def elapsed_time(self, end: Event) -> float:
        """Return the milliseconds from this event to another."""
        return (end._time - self._time) * 1e3


def synchronize(device: object = None) -> None:
    """A launch is over when it returns."""


def benchmark(kernel_call: Callable[[], object], *, quantiles: Sequence[float], **_: object) -> list[float]:
    """Time a call for a library's own tuner. A few runs do, since no GPU's best is to be found here."""
    kernel_call()
    times: list[float] = []
    while len(times) < _MAX_RUNS and sum(times) < _ENOUGH_MILLISECONDS:
        start = time.perf_counter()
        kernel_call()
        times.append((time.perf_counter() - start) * 1e3)
    return [float(each) for each in np.quantile(times, quantiles)]
