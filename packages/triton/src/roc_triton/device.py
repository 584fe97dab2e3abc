"""The emulated GPU's properties, and loading code onto it: what Triton calls a driver's `utils`."""

from __future__ import annotations

from typing import Any

import roc_vm
from roc_isa import Architecture

# Triton keeps its compiled kernels by device number, so each processor has its own, and no real GPU's.
_FIRST_NUMBER = 1 << 10
# Persistent kernels size their grids by this, and may count on all of those workgroups running at once.
_COMPUTE_UNITS = 8


class Device:
    """One processor."""

    def __init__(self, arch: Architecture) -> None:
        self.arch = arch
        self.number = _FIRST_NUMBER + arch.elf_machine

    def get_device_properties(self, device: object = None) -> dict[str, Any]:
        """Return the keys that Triton's HIP driver has. The clock rates are nominal."""
        return {
            "arch": self.arch.name,
            "warpSize": self.arch.wave_sizes[0],
            "max_shared_mem": roc_vm.launch_abi(self.arch).lds_bytes,
            "max_num_regs": 65536,
            "max_threads_per_sm": 2048,
            "multiprocessor_count": _COMPUTE_UNITS,
            "cooperativeLaunch": 1,
            "sm_clock_rate": 1_000_000,
            "mem_clock_rate": 1_000_000,
            "mem_bus_width": 64,
        }

    def load_binary(
        self, name: str, code: bytes, shared: int, device: int
    ) -> tuple[roc_vm.Module, roc_vm.Kernel, int, int, int]:
        """Return a module, its kernel, the kernel's registers and spilled words, and its largest workgroup."""
        module = roc_vm.load(code)
        metadata = module[name].info.metadata
        spills = metadata[".private_segment_fixed_size"] // 4
        return module, module[name], metadata[".vgpr_count"], spills, metadata[".max_flat_workgroup_size"]

    def unload_module(self, module: roc_vm.Module) -> None:
        """A module is freed with its last reference."""
