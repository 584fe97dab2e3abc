"""Runs AMD GPU code objects on the CPU."""

from typing import TYPE_CHECKING

from roc_isa.lazy import lazy_imports
from roc_vm.errors import DeviceError, KernelFault, KernelTimeout, LaunchError, OutOfMemory

if TYPE_CHECKING:
    from roc_vm.device.address_space import Block
    from roc_vm.device.device import Device, shared_device
    from roc_vm.device.memory import Region
    from roc_vm.device.streams import Event, Stream
    from roc_vm.engines.numpy.compute_unit import ComputeUnit, Wave
    from roc_vm.launch.arguments import Named, Pointer
    from roc_vm.launch.kernel import Kernel, launch_abi
    from roc_vm.launch.module import Module, load
    from roc_vm.tools.debugging.debugger import Debugger
    from roc_vm.tools.debugging.engine import Watcher
    from roc_vm.tools.debugging.selection import Selection
    from roc_vm.tools.debugging.trace import Trace
    from roc_vm.tools.profiling.profile import Profile

__all__ = [
    "Block",
    "ComputeUnit",
    "Debugger",
    "Device",
    "DeviceError",
    "Event",
    "Kernel",
    "KernelFault",
    "KernelTimeout",
    "LaunchError",
    "Module",
    "Named",
    "OutOfMemory",
    "Pointer",
    "Profile",
    "Region",
    "Selection",
    "Stream",
    "Trace",
    "Watcher",
    "Wave",
    "launch_abi",
    "load",
    "shared_device",
]

__getattr__ = lazy_imports(__name__)  # Stepping needs no LLVM, and a cached launch needs no semantics.
