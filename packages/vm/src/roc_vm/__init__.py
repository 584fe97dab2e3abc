"""Runs AMD GPU code objects on the CPU."""

import importlib
from typing import TYPE_CHECKING

from roc_vm.errors import KernelFault, KernelTimeout, LaunchError

if TYPE_CHECKING:
    from roc_vm.compute_unit import ComputeUnit, Wave
    from roc_vm.kernel import Kernel, launch_abi
    from roc_vm.module import Module, load

__all__ = [
    "ComputeUnit",
    "Kernel",
    "KernelFault",
    "KernelTimeout",
    "LaunchError",
    "Module",
    "Wave",
    "launch_abi",
    "load",
]

# Imported on first use: stepping needs no LLVM, and a cached launch needs no semantics.
_MODULE_OF = {
    "ComputeUnit": "compute_unit",
    "Wave": "compute_unit",
    "Kernel": "kernel",
    "launch_abi": "kernel",
    "Module": "module",
    "load": "module",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
