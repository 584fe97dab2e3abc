"""Streams, events, and the program's functions that streams call."""

from __future__ import annotations

import struct
import time

from roc_hip.runtime.abi import MEMORY, Address, Int, NotNull, Size, UInt, put_bytes, put_int, put_word
from roc_hip.runtime.allocations import checked_block
from roc_hip.runtime.gpus import current_gpu
from roc_hip.runtime.operations import Chore, Fill, HostCall, Rows
from roc_hip.runtime.status import Status, require
from roc_hip.runtime.streams import NON_BLOCKING, Event, Record, Stream, Wait, refuse_during_capture

_LOWEST_PRIORITY, _HIGHEST_PRIORITY = 1, -1
_NO_TIMING, _BETWEEN_PROCESSES, _FENCE_FLAGS = 2, 4, 0xE000_0000
_EXTERNAL = 1
"""Makes an event's record, or a wait for it, a node of the graph that is being captured."""
_POLL_SECONDS = 1e-4


def hipStreamCreateWithPriority(out: NotNull, flags: UInt, priority: Int) -> None:
    require(flags <= NON_BLOCKING)
    put_word(out, Stream(current_gpu(), flags, min(max(priority, _HIGHEST_PRIORITY), _LOWEST_PRIORITY)).handle)


def hipStreamCreateWithFlags(out: NotNull, flags: UInt) -> None:
    hipStreamCreateWithPriority(out, flags, 0)


def hipStreamCreate(out: NotNull) -> None:
    hipStreamCreateWithPriority(out, 0, 0)


def hipStreamDestroy(handle: Address) -> None:
    """Its work goes on."""
    require(handle > 2, Status.InvalidHandle)
    stream = Stream.find(handle)
    if stream.capture and stream.capture.origin is stream:
        stream.capture.end().destroy()
    stream.destroy()


def hipDeviceGetStreamPriorityRange(lowest: Address, highest: Address) -> None:
    put_int(lowest, _LOWEST_PRIORITY)
    put_int(highest, _HIGHEST_PRIORITY)


def hipStreamGetFlags(stream: Stream, out: NotNull) -> None:
    put_int(out, stream.flags)


def hipStreamGetPriority(stream: Stream, out: NotNull) -> None:
    put_int(out, stream.priority)


def hipStreamGetDevice(stream: Stream, out: NotNull) -> None:
    put_int(out, stream.gpu.index)


def hipStreamGetId(stream: Stream, out: NotNull) -> None:
    put_word(out, stream.handle)


def hipGetStreamDeviceId(stream: Stream) -> int:
    return stream.gpu.index


def hipStreamSynchronize(stream: Stream) -> None:
    stream.refuse_capture()
    refuse_during_capture()
    if stream.is_null or not stream.queue.end.is_reached:
        stream.synchronize()


def hipStreamQuery(stream: Stream) -> None:
    """Only the null stream counts other streams' work as its own."""
    stream.refuse_capture()
    require(stream.queue.is_idle if stream.is_null else stream.queue.end.is_reached, Status.NotReady)


def hipStreamWaitEvent(stream: Stream, event: Event, flags: UInt) -> None:
    require(flags <= _EXTERNAL)
    capture = event.capture
    if capture is None or not event.is_captured:
        if flags or not stream.capture:
            stream.enqueue(Wait(event))
        else:  # Work from before the capture is no part of the graph, so it must be over before that can run.
            event.marker.synchronize()
        return
    if stream.capture is None:
        if stream.is_null:
            raise capture.invalidate(Status.StreamCaptureImplicit)
        stream.capture = capture
        capture.streams.append(stream)
    elif stream.capture is not capture:
        raise stream.capture.invalidate(Status.StreamCaptureMerge)
    stream.frontier = list(dict.fromkeys(stream.frontier + event.frontier))


def hipLaunchHostFunc(stream: Stream, function: NotNull, data: Address) -> None:
    stream.enqueue(HostCall(function, (data,)))


def hipStreamAddCallback(handle: Address, function: NotNull, data: Address, flags: UInt) -> None:
    require(not flags)
    stream = Stream.find(handle)
    stream.refuse_capture()
    stream.enqueue(HostCall(function, (handle, Status.Success, data)))


def hipStreamWriteValue32(stream: Stream, address: NotNull, value: UInt) -> None:
    stream.enqueue(Fill(Rows(address), value, 4, (4, 1, 1)))


def hipStreamWriteValue64(stream: Stream, address: NotNull, value: Size) -> None:
    stream.enqueue(Fill(Rows(address), value, 8, (8, 1, 1)))


def _wait_for_value(stream: Stream, address: int, code: str, value: int, condition: int, mask: int) -> None:
    require(checked_block(address, struct.calcsize(code), "value") and condition <= 3)

    def holds() -> bool:
        found: int = struct.unpack_from(code, MEMORY, address)[0] & mask
        return bool((found >= value, found == value, found & value, ~(found | value) & mask)[condition])

    def wait() -> None:
        while not holds():
            time.sleep(_POLL_SECONDS)

    stream.enqueue(Chore(wait, is_quick=False))


def hipStreamWaitValue32(stream: Stream, address: NotNull, value: UInt, condition: UInt, mask: UInt) -> None:
    _wait_for_value(stream, address, "I", value, condition, mask)


def hipStreamWaitValue64(stream: Stream, address: NotNull, value: Size, condition: UInt, mask: Size) -> None:
    _wait_for_value(stream, address, "Q", value, condition, mask)


def hipEventCreateWithFlags(out: NotNull, flags: UInt) -> None:
    require(not flags & ~(7 | _FENCE_FLAGS) and (flags & _FENCE_FLAGS).bit_count() <= 1)
    require(flags & _NO_TIMING or not flags & _BETWEEN_PROCESSES)
    put_word(out, Event(flags).handle)


def hipEventCreate(out: NotNull) -> None:
    hipEventCreateWithFlags(out, 0)


def hipEventDestroy(event: Event) -> None:
    event.destroy()


def hipEventRecord(event: Event, stream: Stream) -> None:
    require(event.gpu is stream.gpu, Status.InvalidHandle)
    event.record(stream)


def hipEventRecordWithFlags(event: Event, stream: Stream, flags: UInt) -> None:
    require(flags <= _EXTERNAL)
    if flags and stream.capture:
        stream.enqueue(Record(event))
    else:
        hipEventRecord(event, stream)


def _refuse_captured(event: Event) -> None:
    if event.capture and event.is_captured:
        raise event.capture.invalidate(Status.CapturedEvent)


def hipEventQuery(event: Event) -> None:
    _refuse_captured(event)
    require(event.marker.has_happened, Status.NotReady)


def hipEventSynchronize(event: Event) -> None:
    _refuse_captured(event)
    event.marker.synchronize()


def hipEventElapsedTime(out: NotNull, start: Event, stop: Event) -> None:
    for event in start, stop:
        require(event.marker.place and not event.flags & _NO_TIMING and event.gpu is start.gpu, Status.InvalidHandle)
    require(start.marker.has_happened and stop.marker.has_happened, Status.NotReady)
    put_bytes(out, struct.pack("f", 1000 * stop.marker.seconds_since(start.marker)))
