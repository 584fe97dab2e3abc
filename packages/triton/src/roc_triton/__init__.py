"""Runs Triton kernels without a GPU: Triton's AMD back end compiles them, and roc executes the machine code."""

# Every `import triton` imports this package through its entry point, so it loads nothing until it is used.
from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from roc_isa import Architecture
    from roc_triton.targets import supports
    from roc_triton.tensors import Tensor, tensor

__all__ = ["Tensor", "activate", "supports", "tensor"]

_MODULE_OF = {"Tensor": "tensors", "tensor": "tensors", "supports": "targets"}


def activate(arch: str | Architecture, **launch_options: Any) -> None:
    """Make every later `kernel[grid](...)` compile for a processor, and run on roc.

    The options go to each launch: `check=True`, `timeout=`, `threads=`, `engine=` and `buffers=`.
    """
    from roc_triton.targets import require_triton

    require_triton()
    from triton.runtime import driver

    from roc_triton.backend.driver import RocDriver

    driver.set_active(RocDriver(arch, launch_options))


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
