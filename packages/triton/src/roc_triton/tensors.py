"""NumPy arrays as Triton's tensors."""

from __future__ import annotations

import gc
import sys
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roc_vm import LaunchError

_wrapped: weakref.WeakValueDictionary[int, NDArray[Any]] = weakref.WeakValueDictionary()


class Tensor:
    """A NumPy array, with the parts of PyTorch's interface that Triton and its launch code use."""

    device = "cpu"

    def __init__(self, array: NDArray[Any]) -> None:
        if not isinstance(array, np.ndarray):
            raise LaunchError(f"roc_triton.tensor takes a NumPy array, not {type(array).__name__}")
        if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
            raise LaunchError("a tensor needs this machine's byte order, and strides of whole elements")
        self.array = self.data = array
        self.dtype, self.shape, self.ndim = array.dtype, array.shape, array.ndim
        self._address: int = array.ctypes.data
        self._owner = array
        while isinstance(self._owner.base, np.ndarray):
            self._owner = self._owner.base
        _wrapped[id(self._owner)] = self._owner

    def __repr__(self) -> str:
        return f"roc_triton.tensor({self.array!r})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.array, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        part = self.array[index]
        return Tensor(part) if isinstance(part, np.ndarray) else part

    def numpy(self) -> NDArray[Any]:
        """Return the array itself."""
        return self.array

    def data_ptr(self) -> int:
        """Return the address of the first element."""
        return self._address

    def ptr_range(self) -> int:
        """Return the size of the whole allocation. Below 2 GiB, Triton uses buffer instructions."""
        return self._owner.nbytes if min(self.array.strides, default=0) >= 0 else sys.maxsize

    def stride(self, dimension: int | None = None) -> Any:
        """Return the strides, or one of them, in elements."""
        strides = tuple(stride // self.array.itemsize for stride in self.array.strides)
        return strides if dimension is None else strides[dimension]

    def size(self, dimension: int | None = None) -> Any:
        """Return the shape, or the length of one dimension."""
        return self.shape if dimension is None else self.shape[dimension]

    def numel(self) -> int:
        return self.array.size

    def element_size(self) -> int:
        return self.array.itemsize

    def is_contiguous(self) -> bool:
        return self.array.flags.c_contiguous

    def clone(self) -> Tensor:
        return Tensor(self.array.copy(order="K"))

    def copy_(self, other: Tensor) -> Tensor:
        self.array[...] = other.array
        return self

    def zero_(self) -> Tensor:
        self.array[...] = 0
        return self


def tensor(array: NDArray[Any] | Tensor) -> Tensor:
    """Wrap a NumPy array for Triton. Kernels work on the array in place."""
    return array if isinstance(array, Tensor) else Tensor(array)


def wrapped_arrays() -> list[Any]:
    """Return every live array that has been wrapped. A pointer in a table may point into any."""
    return list(_wrapped.values())


def live_tensors() -> list[Any]:
    """Return PyTorch's CPU tensors, by a search of Python's heap."""
    if (torch := sys.modules.get("torch")) is None:
        return []
    kinds = {torch.Tensor, torch.nn.Parameter}
    tensors = [each for each in gc.get_objects() if type(each) in kinds]
    return [each for each in tensors if each.layout == torch.strided and _has_plain_memory(each)]


def _has_plain_memory(tensor: Any) -> bool:
    try:
        is_plain = tensor.is_cpu and not (tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        return bool(is_plain and tensor.data_ptr() and tensor.untyped_storage().nbytes())
    except RuntimeError:  # Those of torch.func and of tracing have no storage.
        return False
