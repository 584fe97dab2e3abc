"""The process's GPUs, and what HIP keeps for each host thread."""

from __future__ import annotations

import functools
import threading
from typing import Annotated, Any

from roc_hip.runtime.abi import Passed
from roc_hip.runtime.status import HipError, Status
from roc_vm import DeviceError
from roc_vm.device.choice import device_count
from roc_vm.device.device import shared_device
from roc_vm.device.heap import HEAP_BYTES
from roc_vm.device.hostcall import PRINTF_BUFFER_BYTES
from roc_vm.launch.geometry import DEFAULT_STACK_BYTES

STACK_LIMIT, PRINTF_LIMIT, HEAP_LIMIT = range(3)


class Gpu:
    """One of the VM's devices, with the settings that HIP adds."""

    def __init__(self, index: int) -> None:
        self.index, self.device = index, shared_device(index=index)
        self.reset_settings()

    def reset_settings(self) -> None:
        self.flags = 0
        self.limits = {STACK_LIMIT: DEFAULT_STACK_BYTES, PRINTF_LIMIT: PRINTF_BUFFER_BYTES, HEAP_LIMIT: HEAP_BYTES}
        self.peers: set[int] = set()


@functools.cache
def gpus() -> list[Gpu]:
    """Return as many GPUs as `ROC_DEVICES` says."""
    try:
        return [Gpu(index) for index in range(device_count())]
    except DeviceError as error:
        raise HipError(Status.NoDevice, str(error)) from None


def gpu_at(index: int) -> Gpu:
    if not 0 <= index < len(gpus()):
        raise HipError(Status.InvalidDevice)
    return gpus()[index]


Ordinal = Annotated[Gpu, Passed("i", gpu_at)]
"""A parameter that is a device's number."""


class _Thread(threading.local):
    is_known = False
    """Whether it has called HIP before."""
    gpu_index = 0
    last_result = 0
    """What its last call returned."""
    last_error = 0
    """What its last call that failed returned, until that is asked for."""
    has_own_default_stream = False
    """Whether the running call is a `_spt` one, in which the null stream stands for the thread's own."""
    serves_a_stream = False
    """Whether it is a stream's own thread, which would wait for itself if a callback waited for the device."""
    capture_mode = 0

    def __init__(self) -> None:
        self.own_streams: dict[int, Any] = {}
        """`hipStreamPerThread`, by GPU."""
        self.contexts: list[int] = []
        self.configurations: list[Any] = []


thread = _Thread()


def current_gpu() -> Gpu:
    return gpus()[thread.gpu_index]


def refuse_in_callback() -> None:
    if thread.serves_a_stream:
        raise HipError(Status.IllegalState, "a stream's callback can't wait for the device")


def synchronize_all() -> None:
    refuse_in_callback()
    for gpu in gpus():
        gpu.device.synchronize()
