"""Queues of work that run side by side, each in order on a thread of its own, and events that mark places in them."""

from __future__ import annotations

import collections
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

from roc_vm.errors import DeviceError

Work = Callable[[], object]

_IDLE_SECONDS = 1.0
"""How long a stream's thread waits for more work before it ends."""


class Milestone(NamedTuple):
    """A moment in a stream: when so many pieces of its work have finished."""

    stream: Stream
    finished: int

    @property
    def is_reached(self) -> bool:
        return self.stream.finished >= self.finished

    def wait(self) -> None:
        if not self.is_reached:
            with self.stream.changed:
                self.stream.changed.wait_for(lambda: self.is_reached)


class Streams:
    """All the streams of one device, and the first error that any has met."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        """Once this is set, the streams skip their work, as a GPU does after a fault. Clear it to go on."""
        self.busy: set[Stream] = set()
        """Those that have unfinished work."""
        self.null = Stream(self)
        """The default stream. It waits for the earlier work of all blocking streams, and they for its."""
        forget = weakref.WeakMethod(self._forget_threads)
        os.register_at_fork(after_in_child=lambda: (method := forget()) and method())

    def synchronize(self) -> None:
        """Wait for all the work so far, and raise the error if there is one."""
        for place in [stream.end for stream in list(self.busy)]:
            place.wait()
        self.raise_error()

    def raise_error(self) -> None:
        if self.error is not None:
            raise self.error

    def _forget_threads(self) -> None:
        if self.busy:
            self.error = DeviceError("the process was forked while the device had work to do")
        for stream in {*self.busy, self.null}:
            stream.restart()
        self.busy.clear()


class Stream:
    """Work that runs in the order in which it was submitted."""

    def __init__(self, streams: Streams, blocking: bool = True) -> None:
        self.streams, self.blocking = streams, blocking
        self.submitted = 0
        self.restart()

    def restart(self) -> None:
        """Drop the unfinished work. Only a new stream, or one in a forked child, needs this."""
        self.finished = self.submitted
        self.changed = threading.Condition(threading.Lock())
        self._queue: collections.deque[tuple[list[Milestone], Work]] = collections.deque()
        self._thread: threading.Thread | None = None

    @property
    def end(self) -> Milestone:
        """The place after all its work so far."""
        return Milestone(self, self.submitted)

    @property
    def is_idle(self) -> bool:
        """Whether new work could begin at once."""
        return self.finished == self.submitted and not self._earlier_work()

    def submit(self, work: Work) -> None:
        """Queue some work, and return at once. What it raises becomes the device's error."""
        earlier = self._earlier_work()
        with self.changed:
            self.streams.busy.add(self)
            self._queue.append((earlier, work))
            self.submitted += 1
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._serve, name="roc stream", daemon=True)
                self._thread.start()
            self.changed.notify_all()

    def wait_for(self, event: Event) -> None:
        """Hold later work back until an event, as it was last recorded, has happened."""
        if event.place is not None and not event.place.is_reached:
            self.submit(event.place.wait)

    def synchronize(self) -> None:
        """Wait until it is idle, and raise the device's error if there is one."""
        for place in [*self._earlier_work(), self.end]:
            place.wait()
        self.streams.raise_error()

    def _earlier_work(self) -> list[Milestone]:
        streams = self.streams
        if not (streams.busy and self.blocking):
            return []
        others = list(streams.busy) if self is streams.null else streams.busy & {streams.null}
        return [other.end for other in others if other.blocking and other is not self]

    def _serve(self) -> None:
        while True:
            with self.changed:
                if not self.changed.wait_for(lambda: self._queue, _IDLE_SECONDS):
                    self._thread = None
                    return
                earlier, work = self._queue.popleft()
            for place in earlier:
                place.wait()
            try:
                if self.streams.error is None:
                    work()
            except BaseException as error:
                self.streams.error = self.streams.error or error
            del work  # It may hold memory.
            with self.changed:
                self.finished += 1
                if self.finished == self.submitted:
                    self.streams.busy.discard(self)
                self.changed.notify_all()


def ticks() -> int:
    """Return the devices' clock, which counts the host's time in steps of 10 ns."""
    return time.monotonic_ns() // 10


TICKS_PER_SECOND = 100_000_000


class Event:
    """A place in a stream, and the time at which the stream got there."""

    def __init__(self) -> None:
        self.place: Milestone | None = None
        """None until it is first recorded."""
        self._time = [0]

    def record(self, stream: Stream) -> None:
        """Move it to the end of a stream's work so far."""
        cell = self._time = [ticks()]
        if not stream.is_idle:
            stream.submit(lambda: cell.__setitem__(0, ticks()))
        self.place = stream.end

    @property
    def has_happened(self) -> bool:
        """Whether its stream has got there. One that was never recorded counts as having happened."""
        return self.place is None or self.place.is_reached

    def synchronize(self) -> None:
        """Wait for it, and raise the device's error if there is one."""
        if self.place is not None:
            self.place.wait()
            self.place.stream.streams.raise_error()

    def seconds_since(self, start: Event) -> float:
        """Return the time from another event to this one."""
        if not all(event.place and event.has_happened for event in (start, self)):
            raise DeviceError("both events must have been recorded, and have happened")
        return (self._time[0] - start._time[0]) / TICKS_PER_SECOND
