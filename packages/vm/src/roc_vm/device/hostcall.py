"""What a kernel asks of the runtime through its hidden arguments: printing, assertions, a heap and a grid barrier."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

import numpy as np

from roc_vm.device import printf
from roc_vm.device.heap import device_heap
from roc_vm.device.memory import RUNTIME_MEMORY, Array, Region, allocate
from roc_vm.errors import KernelFault

PRINTF_BUFFER_BYTES = 256 << 20
MAX_PENDING_BYTES = 256 << 20
"""How much of their messages all work-items together may have sent without finishing them."""

_SECONDS_PAST_TIMEOUT = 0.5
_HELD_ERRORS = 1 << 16
_FULL = PRINTF_BUFFER_BYTES - (64 << 10)
"""A record that doesn't fit is dropped without a trace, so a buffer that is nearly full counts as overflowed."""
_PRINT, _MEMORY = 2, 3
_BEGINS, _ENDS = 1, 2
_HEADER = np.dtype([("next", "<u8"), ("lanes", "<u8"), ("service", "<u4"), ("waiting", "<u4")])


def _is_assertion(text: str) -> bool:
    return "assertion" in text.lower()


class _Packets:
    """The hostcall buffer. A wave takes a packet from one stack, fills it, pushes it on another, and sleeps on it."""

    _READY = 4

    def __init__(self, waves: int) -> None:
        count = 1 << max(waves - 1, 1).bit_length()  # The device library never checks that one is left.
        # Each array has pages of its own, which an engine may share with a real GPU.
        self.headers = allocate(count * _HEADER.itemsize).view(_HEADER)
        self.payloads = allocate(count * 64 * 64).view(np.uint64).reshape(count, 64, 8)
        self.signal, self.control = (allocate(64).view(np.uint64) for _ in range(2))
        # A stack's link is an index under a tag, which changes with each use. The link 0 ends the stack.
        self.headers["next"][:-1] = np.arange(1, count)
        self._mask = count - 1
        addresses = [array.ctypes.data for array in (self.headers, self.payloads, self.signal)]
        self.control[:6] = [*addresses, count, 0, self._mask]
        self._seen = 0

    def arrivals(self) -> Iterator[int]:
        """Yield the packets pushed since the last call, oldest first. Popping none, this needs no atomic operation."""
        link = top = int(self.control[self._READY])
        found: list[int] = []
        while link != self._seen:
            found.append(link & self._mask)
            if len(found) > len(self.headers):
                raise KernelFault("the kernel has overwritten its hostcall buffer")
            link = int(self.headers["next"][found[-1]])
        self._seen = top
        return reversed(found)


class Services:
    """The runtime's side of a launch. If that doesn't fault, it can serve another of the same grid.

    `hidden` has the value of each hidden argument that it stands behind, by kind, and `regions` maps `buffers`.
    """

    def __init__(
        self,
        kinds: Iterable[str],
        waves: int,
        workgroups: int,
        items: int,
        formats: Sequence[str] = (),
        output: TextIO | None = None,
    ) -> None:
        """Serve the kinds of argument that a kernel has, for at most so many `waves` at a time.

        `workgroups` and `items` count the grid, and `formats` is the code object's `amdhsa.printf` metadata.
        """
        self.hidden: dict[str, int] = {}
        self.buffers: list[Array] = []
        self._packets: _Packets | None = None
        self._records: Array | None = None
        self._formats, self.output = formats, output
        self._messages: dict[int, bytearray] = {}
        self._last_message = self._pending_bytes = 0
        self._errors: list[str] = []
        self._lock = threading.Lock()
        wanted = set(kinds)
        if "hidden_hostcall_buffer" in wanted:
            packets = self._packets = _Packets(waves)
            self._offer("hidden_hostcall_buffer", packets.control, packets.headers, packets.payloads, packets.signal)
        if "hidden_printf_buffer" in wanted:
            self._records = allocate(PRINTF_BUFFER_BYTES).view(np.uint32)
            self._records[1] = PRINTF_BUFFER_BYTES  # After the count of the bytes that are used.
            self._offer("hidden_printf_buffer", self._records)
        if "hidden_heap_v1" in wanted:
            self._offer("hidden_heap_v1", device_heap().table, device_heap().memory)
        if "hidden_multigrid_sync_arg" in wanted:
            # The one grid of one device: the barrier of all grids, its rank, all work-items, its own barrier and size.
            state = np.array([0, 1 << 32, 0, items, 0, workgroups, 0, 0], np.uint64)
            state[0] = state[6:].ctypes.data
            self._offer("hidden_multigrid_sync_arg", state)
        self.regions = [
            Region(each.ctypes.data, each.ctypes.data + each.size, True, RUNTIME_MEMORY) for each in self.buffers
        ]

    def _offer(self, kind: str, *arrays: Array) -> None:
        self.hidden[kind] = arrays[0].ctypes.data
        self.buffers += [array.reshape(-1).view(np.uint8) for array in arrays]

    def serve(self) -> bool:
        """Answer the waves that wait for the host, and return whether there were any. Other waves may run meanwhile."""
        if self._packets is None:
            return False
        served, headers = False, self._packets.headers
        with self._lock:
            for index in self._packets.arrivals():
                _, lanes, service, _ = headers[index].item()
                active = [lane for lane in range(64) if lanes >> lane & 1]
                payload = self._packets.payloads[index]
                payload[active, 0] = np.array([self._answer(service, payload[lane]) for lane in active], np.uint64)
                headers["waiting"][index] = 0
                served = True
        return served

    def finish(self, trapped: bool = False, timed_out: bool = False) -> str | None:
        """Print what is left, and return what a fault should add: a failed assertion, or that output was cut short."""
        self.serve()
        deadline = time.monotonic() + _SECONDS_PAST_TIMEOUT if timed_out else math.inf
        is_whole = self._records is None or self._print_records(self._records, deadline)
        errors, self._errors = self._errors, []
        if trapped and errors:
            reported = next((text for text in errors if _is_assertion(text)), errors[-1])
            sys.stderr.writelines(text for text in errors if text != reported and not _is_assertion(text))
            return " ".join(reported.split())
        sys.stderr.writelines(errors)
        return None if is_whole else "only the start of its output is printed"

    def _answer(self, service: int, request: Array) -> int:
        if service == _PRINT:
            return self._receive(int(request[0]), request[1:].tobytes())
        if service != _MEMORY:
            raise KernelFault(f"the kernel asks for hostcall service {service}; roc has only printf and malloc")
        address, size = request[:2].tolist()
        if address and not device_heap().free(address):
            raise KernelFault(f"the kernel frees {address:#x}, which is not an allocated block")
        return 0 if address else device_heap().allocate(size)

    def _receive(self, descriptor: int, data: bytes) -> int:
        """Add a piece to a message. Return the descriptor for the next piece, or after the last, printf's result."""
        number, piece = descriptor >> 8, data[: 8 * (descriptor >> 5 & 7)]
        if descriptor & _BEGINS:
            number = self._last_message = self._last_message + 1
            self._messages[number] = bytearray()
            self._pending_bytes += 256
        if number not in self._messages:
            raise KernelFault("printf: the kernel continues a message that it never began")
        self._messages[number] += piece
        self._pending_bytes += len(piece)
        if self._pending_bytes > MAX_PENDING_BYTES:
            raise KernelFault(f"printf: the unfinished messages are larger than {MAX_PENDING_BYTES >> 20} MiB")
        if not descriptor & _ENDS:
            return number << 8
        message = bytes(self._messages.pop(number))
        self._pending_bytes -= len(message) + 256
        text = printf.expand_message(message[8:])
        if message[:1] == b"\1":
            self._hold_error(text.decode(errors="replace"))
        else:
            self._write(text)
        return len(text)

    def _write(self, text: bytes) -> None:
        output = self.output or sys.stdout
        passes_bytes = getattr(output, "errors", None) == "surrogateescape"
        output.write(text.decode(errors="surrogateescape" if passes_bytes else "replace"))

    def _hold_error(self, text: str) -> None:
        """Keep a message for standard error until it is known whether a trap follows."""
        self._errors.append(text)
        if len(self._errors) > _HELD_ERRORS:
            sys.stderr.writelines(self._errors[:-1])
            del self._errors[:-1]

    def _print_records(self, records: Array, deadline: float) -> bool:
        """Print the buffered output, and return whether the time sufficed. An endless loop leaves minutes of it."""
        used, records[0] = int(records[0]), 0
        for text in printf.expand_buffer(records[2:].view(np.uint8)[:used].tobytes(), self._formats):
            if time.monotonic() > deadline:
                return False
            self._write(text)
        if used > _FULL:
            raise KernelFault(f"printf: the kernel's output has filled the buffer of {PRINTF_BUFFER_BYTES >> 20} MiB")
        return True
