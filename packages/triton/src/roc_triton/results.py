"""Saves and restores the tensors of a call, and compares what two runs of a kernel left in them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from roc_triton.arguments import unwrapped
from roc_triton.tensors import Tensor
from roc_vm.device.memory import host_bytes
from roc_vm.launch.tensors import span


class _Argument(NamedTuple):
    name: str
    memory: NDArray[np.uint8]
    """All that a kernel may reach through it."""
    elements: NDArray[Any]
    """The part of that from its first element to its last."""
    first: int
    """The offset of `elements[0]` from the pointer, which is negative for a reversed array."""


class _Output(NamedTuple):
    """The elements of an argument, before and after a run."""

    argument: _Argument
    before: NDArray[Any]
    after: NDArray[Any]


class Results:
    """What one run left in its arguments."""

    def __init__(self, outputs: list[_Output]) -> None:
        self._outputs = outputs

    def difference(self, other: Results) -> str | None:
        """Describe the first argument that another run left different, by more than rounding explains.

        The order of a sum may change, and with it about half the bits of the narrowest float among the arguments.
        """
        tolerance = max((_epsilon(each.after.dtype) for each in self._outputs), default=0.0) ** 0.5
        for (argument, before, ours), (_, _, theirs) in zip(self._outputs, other._outputs, strict=True):
            differs = _bits(ours) != _bits(theirs)
            if differs.any() and _epsilon(ours.dtype):
                with np.errstate(all="ignore"):
                    a, b = ours.astype(np.float64), theirs.astype(np.float64)
                    written = np.abs(a[(_bits(ours) != _bits(before)) & np.isfinite(a)])
                    typical = np.median(written) if written.size else 0
                    differs &= ~np.isclose(b, a, tolerance, tolerance * typical, equal_nan=True)
            if count := np.count_nonzero(differs):
                at = int(differs.argmax())
                return (
                    f"{argument.name} differs in {count} of {ours.size} elements; "
                    f"at offset {argument.first + at} it has {ours[at]} and {theirs[at]}"
                )
        return None


class Snapshot:
    """A copy of the tensors among some named arguments. Leaving its `with` block puts their contents back."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._arguments = [each for name, value in named.items() for each in _arguments(name, value)]
        self._memory = [each.memory.copy() for each in self._arguments]
        self._elements = [each.elements.copy() for each in self._arguments]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for argument, saved in zip(self._arguments, self._memory, strict=True):
            if not np.array_equal(argument.memory, saved):  # An input may be read-only.
                argument.memory[:] = saved

    def results(self) -> Results:
        """Return what the tensors hold now."""
        pairs = zip(self._arguments, self._elements, strict=True)
        return Results([_Output(argument, before, argument.elements.copy()) for argument, before in pairs])


def _arguments(name: str, value: Any) -> Iterator[_Argument]:
    """Yield the tensors in an argument, which may be a tuple or a descriptor."""
    value = unwrapped(value.base if hasattr(value, "block_shape") else value)
    if isinstance(value, tuple):
        for index, member in enumerate(value):
            yield from _arguments(f"{name}[{index}]", member)
    elif isinstance(value, Tensor) and value.numel():
        start, end = np.lib.array_utils.byte_bounds(value.array)
        memory = host_bytes(start, end - start)
        yield _Argument(name, memory, memory.view(value.dtype), (start - value.data_ptr()) // value.element_size())
    elif hasattr(value, "untyped_storage") and value.data_ptr():
        storage = value.untyped_storage()
        memory = host_bytes(storage.data_ptr(), storage.nbytes())
        dtype = np.sctypeDict.get(str(value.dtype).removeprefix("torch."), f"u{value.element_size()}")
        yield _Argument(name, memory, memory[value.data_ptr() - storage.data_ptr() :][: span(value)].view(dtype), 0)


def _bits(elements: NDArray[Any]) -> NDArray[Any]:
    return elements.view(f"u{elements.itemsize}")


def _epsilon(dtype: np.dtype[Any]) -> float:
    """Return the spacing of a float type's numbers above 1, or 0 for any other type."""
    return float(ml_dtypes.finfo(dtype).eps) if "float" in dtype.name else 0.0  # type: ignore[no-untyped-call]
