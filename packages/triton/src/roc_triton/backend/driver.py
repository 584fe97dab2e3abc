"""The driver: tells Triton which GPU it has, and how to launch on it."""

# Triton imports this module while it is still being imported itself, whether or not roc is wanted.
from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

if TYPE_CHECKING:
    from roc_isa import Architecture

ARCH_VARIABLE = "ROC_TRITON_ARCH"


class RocDriver(DriverBase):  # type: ignore[misc]
    """One emulated GPU."""

    def __init__(self, arch: str | Architecture | None = None, launch_options: dict[str, Any] | None = None) -> None:
        from roc_triton.targets import require_triton, supported

        require_triton()
        from roc_triton.device import Device
        from roc_triton.launcher import Launcher

        self.utils = Device(supported(os.environ[ARCH_VARIABLE] if arch is None else arch))
        self.launcher_cls = Launcher
        self.launch_options = launch_options or {}

    @classmethod
    def is_active(cls) -> bool:
        return bool(os.environ.get(ARCH_VARIABLE))

    def get_current_target(self) -> Any:
        return GPUTarget("hip", self.utils.arch.name, self.utils.arch.wave_sizes[0])

    def get_current_device(self) -> int:
        return self.utils.number

    def set_current_device(self, device: object) -> None:
        """There is one device."""

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def map_python_to_cpp_type(self, ty: str) -> Any:
        from triton.backends.amd.driver import ty_to_cpp

        return ty_to_cpp(ty)

    def get_benchmarker(self) -> Any:
        return self.get_device_interface().benchmark

    def get_device_interface(self) -> Any:
        from roc_triton import timing

        return timing

    def get_empty_cache_for_benchmark(self) -> None:
        """No cache is modelled."""

    def clear_cache(self, cache: None) -> None:
        """No cache is modelled."""

    def allocate_default_profile_scratch(self, size: int, alignment: int, stream: int | None) -> Any:
        import numpy as np

        from roc_triton.tensors import Tensor

        memory = np.zeros(size + alignment, np.uint8)
        return Tensor(memory[-memory.ctypes.data % alignment :][:size])
