"""Which releases of Triton, and which processors, the driver works with."""

from __future__ import annotations

import os
import pkgutil
import re

from roc_isa import Architecture, Unsupported, architectures, get_architecture, target
from roc_isa.amdgpu.generation import Quirk
from roc_triton.cuda import emulated_cuda

_OLDEST, _NEWEST = (3, 6), (3, 9)
"""The releases of Triton that the driver is tested with."""
_NEEDED = (
    "triton.backends.amd.compiler:HIPBackend",
    "triton.compiler.compiler:CompiledKernel.run",
    "triton.compiler.errors:CompileTimeAssertionFailure",
    "triton.runtime:driver.set_active",
    "triton.runtime._allocation:NullAllocator",
    "triton.runtime._allocation:_allocator.get",
    "triton.runtime._allocation:_profile_allocator.get",
    "triton.runtime.autotuner:Autotuner._bench",
    "triton.runtime.autotuner:Autotuner.check_disk_cache",
    "triton.runtime.cache:get_cache_manager",
    "triton.runtime.errors:OutOfResources",
    "triton.runtime.jit:TensorWrapper",
    "triton.tools.tensor_descriptor:TensorDescriptor",
)
"""What the driver uses of Triton's private interfaces."""


def require_triton() -> None:
    """Raise unless Triton is installed, in a release that is tested or in a later one that has all that is needed."""
    advice = "run `pip install 'triton>={}.{},<{}.{}'`".format(*_OLDEST, _NEWEST[0], _NEWEST[1] + 1)
    try:
        import triton
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise Unsupported(f"Triton is not installed: {advice}") from None
    release = tuple(map(int, re.findall(r"\d+", triton.__version__)[:2]))
    if release < _OLDEST:
        raise Unsupported(f"Triton {triton.__version__} is too old for roc: {advice}")
    for name in _NEEDED if release > _NEWEST else ():
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            raise Unsupported(f"roc needs {name}, which Triton {triton.__version__} lacks: {advice}") from None


def default_arch() -> str | Architecture:
    """Return the processor that the environment names, or that PyTorch's "cuda" device has, or else the VM's."""
    from roc_vm.device.choice import gpu_architecture

    if named := os.environ.get("ROC_ARCH") or os.environ.get("ROC_TRITON_ARCH"):
        return named
    if cuda := emulated_cuda():
        return str(cuda.get_device_properties(0).gcnArchName).partition(":")[0]
    return gpu_architecture()


def supports(arch: str | Architecture) -> bool:
    """Tell whether Triton can compile for a processor."""
    found = target(arch)
    return found.arch.isa == "amdgpu" and not (Quirk.UNKNOWN_TO_TRITON in found.generation.quirks or found.members)


def supported(arch: str | Architecture) -> Architecture:
    """Return a processor that Triton can compile for, or raise."""
    found = get_architecture(arch)
    if not supports(found):
        names = " ".join(each.name for each in architectures() if supports(each))
        raise Unsupported(f"Triton has no back end for {found.name}; it has one for {names}")
    return found
