"""The NVIDIA GPU, through its driver. One launch uses it at a time."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from roc_nvidia.errors import NeedsCpu
from roc_vm import LaunchError
from roc_vm.extending import Region, host_bytes

_OLDEST = 8
"""The lowest major compute capability."""
_KEPT_BYTES = 1 << 28
"""So much GPU memory is kept from one launch for the next."""
PINNED_BYTES = 1 << 20


class Gpu:
    """The first GPU that CUDA can see, in the context that PyTorch and the other libraries use too."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise LaunchError("the cuda engine needs NVIDIA's bindings: pip install cuda-bindings") from None
        self.api = driver
        try:
            (status,) = driver.cuInit(0)
        except (RuntimeError, OSError):
            raise LaunchError("the cuda engine needs NVIDIA's driver, and found none") from None
        if status:
            raise LaunchError(f"the cuda engine found no NVIDIA GPU that it can use ({status.name})")
        self._device = self.call("cuDeviceGet", 0)
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.generation = f"sm_{major}{minor}"
        if major < _OLDEST:
            raise LaunchError(f"the cuda engine needs a GPU of sm_{_OLDEST}0 or later, and this is {self.generation}")
        self.shared_bytes: int = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._context, self._lock = self.call("cuDevicePrimaryCtxRetain", self._device), threading.RLock()
        self._memory = self._memory_bytes = 0
        self._unused_modules: list[Any] = []
        with self.held():
            self.stream = self.call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            self.stop_flag = ctypes.c_uint32.from_address(int(self.call("cuMemAllocHost", 4)))
            """Running kernels see this word of the host's memory, at the same address."""
            self.pinned = host_bytes(int(self.call("cuMemAllocHost", PINNED_BYTES)), PINNED_BYTES)
            """Host memory that is quick to copy to the GPU and back."""

    def call(self, name: str, *arguments: object) -> Any:
        """Call the driver, and return its first result."""
        status, *results = getattr(self.api, name)(*arguments)
        if status == self.api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise NeedsCpu("the GPU has too little free memory")
        if status:
            raise LaunchError(f"NVIDIA's driver failed in {name}: {status.name}")
        return results[0] if results else None

    def _attribute(self, name: str) -> Any:
        attribute = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return self.call("cuDeviceGetAttribute", attribute, self._device)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Give this thread the GPU for a while."""
        with self._lock:
            self.call("cuCtxPushCurrent", self._context)
            try:
                yield
            finally:
                if self._memory_bytes > _KEPT_BYTES:
                    self._free()
                self.api.cuCtxPopCurrent()

    def memory(self, size: int) -> int:
        """Return the address of GPU memory, which is the caller's while it holds the GPU and doesn't ask again."""
        if size > self._memory_bytes:
            self._free()
            self._memory, self._memory_bytes = int(self.call("cuMemAlloc", size)), size
        return self._memory

    def _free(self) -> None:
        if self._memory_bytes:
            self._memory_bytes = 0
            self.api.cuMemFree(self._memory)

    def load(self, ptx: str, entry: str) -> tuple[Any, Any]:
        """Return a module and its kernel. The driver compiles the PTX, and has a cache of its own for that."""
        while self._unused_modules:
            self.call("cuModuleUnload", self._unused_modules.pop())
        module = self.call("cuModuleLoadData", ptx.encode() + b"\0")
        function = self.call("cuModuleGetFunction", module, entry.encode())
        most_shared = self.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.call("cuFuncSetAttribute", function, most_shared, self.shared_bytes)
        return module, function

    def unload_with(self, owner: object, module: Any) -> None:
        """Have a module unloaded, by a later `load`, once its owner has been freed."""
        weakref.finalize(owner, self._unused_modules.append, module)

    def take_over(self, arrays: list[Region]) -> None:
        """Check that arrays are on this GPU, and wait for all that has been queued on it, in whichever stream."""
        ordinal = self.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        for array in arrays:
            for address in (array.start, array.end - 1) if array.end > array.start else ():
                status, owner = self.api.cuPointerGetAttribute(ordinal, address)
                if status or owner != 0:
                    raise LaunchError(f"{array.name} is not on the first GPU: set CUDA_VISIBLE_DEVICES")
        self.call("cuCtxSynchronize")

    def is_busy(self) -> bool:
        return bool(self.api.cuStreamQuery(self.stream)[0] == self.api.CUresult.CUDA_ERROR_NOT_READY)

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)


@functools.cache
def gpu() -> Gpu:
    """Return the GPU, or raise a `LaunchError` that says what is missing."""
    return Gpu()
