"""Finds where a Python object's memory is, without copying it."""

from __future__ import annotations

from typing import Any

import numpy as np

from roc_vm.errors import LaunchError
from roc_vm.memory import Array, Region


def locate(value: Any, name: str, keep: list[object]) -> tuple[int, Region]:
    """Return the address of an array's first element and the span of them all. Add to `keep` what pins the memory."""
    if not isinstance(value, np.ndarray):
        if hasattr(value, "data_ptr"):
            keep.append(value)
            return _locate_tensor(value, name)
        value = _as_array(value, name)
    if value.dtype.hasobject or not value.dtype.isnative:
        problem = "Python objects" if value.dtype.hasobject else "numbers in the wrong byte order"
        raise LaunchError(f"{name} holds {problem}: convert it with .astype()")
    keep.append(value)
    address, read_only = value.__array_interface__["data"]
    start, end = (
        (address, address + value.nbytes) if value.flags.c_contiguous else np.lib.array_utils.byte_bounds(value)
    )
    return address, Region(start, end, not read_only, name)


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


def _locate_tensor(tensor: Any, name: str) -> tuple[int, Region]:
    try:
        if tensor.device.type != "cpu":
            raise LaunchError(f"{name} is a tensor on {tensor.device}: move it to the CPU")
        if tensor.is_conj() or tensor.is_neg():
            raise LaunchError(f"{name} is a lazily negated or conjugated view: call .resolve_conj().resolve_neg()")
        address, last = (
            tensor.data_ptr(),
            sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)),
        )
        size = (last + 1) * tensor.element_size() if tensor.numel() else 0
        storage = tensor.untyped_storage()
        if size and not (address and address + size <= storage.data_ptr() + storage.nbytes()):
            raise LaunchError(f"{name} is a tensor whose storage is missing or too small")
    except (AttributeError, RuntimeError) as error:
        raise LaunchError(f"{name} is not a dense CPU tensor: {' '.join(str(error).split())[:200]}") from error
    return address, Region(address, address + size, True, name)
