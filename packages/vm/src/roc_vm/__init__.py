"""Runs AMD GPU code objects on the CPU."""

from typing import TYPE_CHECKING

from roc_isa.lazy import lazy_names
from roc_vm.errors import KernelFault, KernelTimeout, LaunchError

if TYPE_CHECKING:
    from roc_vm.compute_unit import ComputeUnit, Wave
    from roc_vm.debugging.debugger import Debugger
    from roc_vm.debugging.engine import Watcher
    from roc_vm.debugging.selection import Selection
    from roc_vm.debugging.trace import Trace
    from roc_vm.kernel import Kernel, launch_abi
    from roc_vm.module import Module, load
    from roc_vm.profiling.profile import Profile

__all__ = [
    "ComputeUnit",
    "Debugger",
    "Kernel",
    "KernelFault",
    "KernelTimeout",
    "LaunchError",
    "Module",
    "Profile",
    "Selection",
    "Trace",
    "Watcher",
    "Wave",
    "launch_abi",
    "load",
]

# Imported on first use: stepping needs no LLVM, and a cached launch needs no semantics.
_MODULE_OF = {
    "ComputeUnit": "compute_unit",
    "Wave": "compute_unit",
    "Debugger": "debugging.debugger",
    "Selection": "debugging.selection",
    "Trace": "debugging.trace",
    "Watcher": "debugging.engine",
    "Profile": "profiling.profile",
    "Kernel": "kernel",
    "launch_abi": "kernel",
    "Module": "module",
    "load": "module",
}
__getattr__ = lazy_names(__name__, _MODULE_OF)
