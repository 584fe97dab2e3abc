"""The emulated GPU's properties, and loading code onto it: what Triton calls a driver's `utils`."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

import triton

import roc_vm
from roc_isa import Architecture, InvalidCodeObject, Unsupported

_FIRST_PRIVATE_NUMBER = 1 << 10
_MAX_WORKGROUP_SIZE = 1024


class Utils:
    """The devices that have one processor."""

    _numbered_by_index: ClassVar[Architecture | None] = None

    def __init__(self, arch: Architecture) -> None:
        self.arch = arch
        self.device = functools.cache(functools.partial(roc_vm.shared_device, arch))
        """Returns the VM's device that has an index."""

    def number(self, cuda_index: int | None) -> int:
        """Return Triton's number for a device, by which it keeps compiled kernels.

        Programs expect a "cuda" device's index. But processors must not share kernels, with each other or with a real
        GPU, so only the first that is used with "cuda" tensors goes by that.
        """
        if cuda_index is not None:
            Utils._numbered_by_index = Utils._numbered_by_index or self.arch
            if Utils._numbered_by_index is self.arch:
                return cuda_index
        return _FIRST_PRIVATE_NUMBER + self.arch.elf_machine

    def get_device_properties(self, device: object = None) -> dict[str, Any]:
        """Return the keys that Triton's HIP driver has. The clock rates are nominal."""
        product = self.device(0).product
        return {
            "arch": self.arch.name,
            "warpSize": self.arch.wave_sizes[0],
            "max_shared_mem": roc_vm.launch_abi(self.arch).lds_bytes,
            "max_num_regs": 65536,
            "max_threads_per_sm": 2048,
            "multiprocessor_count": product.compute_units,
            "cooperativeLaunch": 1,
            "sm_clock_rate": 2_000_000,
            "mem_clock_rate": 1_000_000,
            "mem_bus_width": product.memory_bus_bits,
        }

    def load_binary(
        self, name: str, code: bytes, shared: int, device: int
    ) -> tuple[roc_vm.Module, roc_vm.Kernel, int, int, int]:
        """Return a module, its kernel, the kernel's registers and spilled words, and its largest workgroup."""
        try:
            module = roc_vm.load(code)
        except InvalidCodeObject as error:  # Triton's LLVM compiles for no processor in place of one that it lacks.
            raise Unsupported(f"Triton {triton.__version__} may be too old for {self.arch.name}: {error}") from None
        metadata = module[name].info.metadata
        spills = metadata[".private_segment_fixed_size"] // 4
        largest = min(metadata[".max_flat_workgroup_size"], _MAX_WORKGROUP_SIZE)
        return module, module[name], metadata[".vgpr_count"], spills, largest

    def unload_module(self, module: roc_vm.Module) -> None:
        """A module is freed with its last reference."""
