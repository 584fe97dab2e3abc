"""The driver: tells Triton which GPU it has, and how to launch on it."""

# Triton imports this module while it is still being imported itself, whether or not roc is wanted.
from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from roc_triton.cuda import emulated_cuda

if TYPE_CHECKING:
    from roc_isa import Architecture
    from roc_triton.device import Utils


class RocDriver(DriverBase):  # type: ignore[misc]
    """The emulated GPUs of one processor. The VM is loaded only when a program asks for one."""

    def __init__(
        self, arch: str | Architecture | None = None, autotune: str | None = None, **launch_options: Any
    ) -> None:
        from roc_isa import RocError
        from roc_triton.targets import require_triton, supported

        require_triton()
        from roc_triton import autotuning

        self._arch = None if arch is None else supported(arch)
        self.autotune = (autotune or os.environ.get("ROC_AUTOTUNE", "")).strip().lower() or "first"
        if self.autotune not in ("first", "all"):
            raise RocError(f"{'autotune' if autotune else 'ROC_AUTOTUNE'} is {self.autotune!r}: use first or all")
        if launch_options.get("profile") is True:
            raise RocError("profile takes the folder in which to save each kernel's profile")
        self.launch_options = launch_options
        autotuning.install()
        autotuning.forget_choices()

    @classmethod
    def is_active(cls) -> bool:
        return bool(os.environ.get("ROC_TRITON_ARCH") or emulated_cuda())

    @functools.cached_property
    def utils(self) -> Utils:
        from roc_triton.device import Utils
        from roc_triton.targets import default_arch, supported

        return Utils(self._arch or supported(default_arch()))

    @functools.cached_property
    def launcher_cls(self) -> type:
        from roc_triton.launcher import Launcher

        return Launcher

    def get_current_target(self) -> Any:
        return GPUTarget("hip", self.utils.arch.name, self.utils.arch.wave_sizes[0])

    def get_current_device(self) -> int:
        cuda = emulated_cuda()
        return self.utils.number(cuda.current_device() if cuda else None)

    def set_current_device(self, device: object) -> None:
        if cuda := emulated_cuda():
            cuda.set_device(device)

    def get_current_stream(self, device: int | None = None) -> int:
        cuda = emulated_cuda()
        if not cuda:
            return 0
        return int(cuda.current_stream(None if device == self.get_current_device() else device).cuda_stream)

    def get_device_capability(self, device: int | None = None) -> Any:
        import torch

        return torch.cuda.get_device_capability(device)

    def get_active_torch_device(self) -> Any:
        import torch

        cuda = emulated_cuda()
        return torch.device("cuda", cuda.current_device()) if cuda else torch.device("cpu")

    def map_python_to_cpp_type(self, ty: str) -> Any:
        from triton.backends.amd.driver import ty_to_cpp

        return ty_to_cpp(ty)

    def get_benchmarker(self) -> Any:
        from roc_triton.timing import benchmark

        return benchmark

    def get_device_interface(self) -> Any:
        from roc_triton import timing

        return emulated_cuda() or timing

    def get_empty_cache_for_benchmark(self) -> None:
        """No cache is modelled."""

    def clear_cache(self, cache: None) -> None:
        """No cache is modelled."""

    def allocate_default_profile_scratch(self, size: int, alignment: int, stream: int | None) -> Any:
        import numpy as np

        from roc_triton.tensors import Tensor

        memory = np.zeros(size + alignment, np.uint8)
        return Tensor(memory[-memory.ctypes.data % alignment :][:size])
