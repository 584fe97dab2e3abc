"""Runs AMD GPU code objects on the CPU."""

from typing import TYPE_CHECKING

from roc_isa.lazy import lazy_names
from roc_vm.errors import KernelFault, KernelTimeout, LaunchError

if TYPE_CHECKING:
    from roc_vm.engines.numpy.compute_unit import ComputeUnit, Wave
    from roc_vm.launch.kernel import Kernel, launch_abi
    from roc_vm.launch.module import Module, load
    from roc_vm.tools.debugging.debugger import Debugger
    from roc_vm.tools.debugging.engine import Watcher
    from roc_vm.tools.debugging.selection import Selection
    from roc_vm.tools.debugging.trace import Trace
    from roc_vm.tools.profiling.profile import Profile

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
    "ComputeUnit": "engines.numpy.compute_unit",
    "Wave": "engines.numpy.compute_unit",
    "Debugger": "tools.debugging.debugger",
    "Selection": "tools.debugging.selection",
    "Trace": "tools.debugging.trace",
    "Watcher": "tools.debugging.engine",
    "Profile": "tools.profiling.profile",
    "Kernel": "launch.kernel",
    "launch_abi": "launch.kernel",
    "Module": "launch.module",
    "load": "launch.module",
}
__getattr__ = lazy_names(__name__, _MODULE_OF)
