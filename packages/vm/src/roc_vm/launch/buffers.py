"""Finds where an array's or a buffer's memory is, without copying it."""

from __future__ import annotations

from typing import Any

import numpy as np

from roc_vm.device.memory import Array, Region, Strides
from roc_vm.errors import LaunchError
from roc_vm.launch.protection import is_writable


def locate(value: Any, name: str, keep: list[object]) -> tuple[int, Region]:
    """Return the address of an array's first element and the span of them all. Add to `keep` what pins the memory."""
    if not isinstance(value, np.ndarray):
        value = _as_array(value, name)
    if value.dtype.hasobject or not value.dtype.isnative:
        problem = "Python objects" if value.dtype.hasobject else "numbers in the wrong byte order"
        raise LaunchError(f"{name} holds {problem}: convert it with .astype()")
    keep.append(value)
    address, read_only = value.__array_interface__["data"]
    start, end, strides = address, address + value.nbytes, None
    if not value.flags.c_contiguous:
        start, end = np.lib.array_utils.byte_bounds(value)
        strides = Strides.of(value.itemsize, value.shape, value.strides)
    writable = not read_only and (_owns_memory(value) or is_writable(start, end))
    return address, Region(start, end, writable, name, strides)


def _owns_memory(array: Array) -> bool:
    """Tell whether NumPy allocated the memory. What it has borrowed may be read-only without its knowing."""
    owner = array if array.base is None else array.base
    return isinstance(owner, np.ndarray) and owner.flags.owndata


def _as_array(value: Any, name: str) -> Array:
    try:
        if not isinstance(value, np.generic):
            if hasattr(value, "__dlpack__"):
                return np.from_dlpack(value)
            view = memoryview(value)
            return np.frombuffer(view, np.uint8) if view.c_contiguous and "O" not in view.format else np.asarray(view)
    except (TypeError, ValueError, BufferError, RuntimeError):
        pass
    raise LaunchError(
        f"{name} must be an array, a CPU tensor, a buffer, an address or None, not {type(value).__name__}"
    )
