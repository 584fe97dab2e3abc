"""Runs Triton kernels without a GPU: Triton's AMD back end compiles them, and roc executes the machine code."""

# Every `import triton` imports this package through its entry point, so it loads nothing until it is used.
from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from roc_isa import Architecture
    from roc_triton.errors import AutotuneMismatch
    from roc_triton.targets import supports
    from roc_triton.tensors import Tensor, tensor

__all__ = ["AutotuneMismatch", "Tensor", "activate", "supports", "tensor"]

_MODULE_OF = {"AutotuneMismatch": "errors", "Tensor": "tensors", "tensor": "tensors", "supports": "targets"}


def activate(arch: str | Architecture | None = None, *, autotune: str | None = None, **launch_options: Any) -> None:
    """Make every later `kernel[grid](...)` compile for a processor, by default that of `ROC_ARCH`, and run on roc.

    `autotune` is "first", which takes the first configuration that fits, or "all", which runs each and raises
    `AutotuneMismatch` if their results differ. By default it is `ROC_AUTOTUNE`, or else "first".
    The other options go to each launch: `check=True`, `profile=FOLDER`, `timeout=`, `threads=`, `engine=`, `matrix=`
    and `buffers=`.
    """
    from roc_triton.targets import require_triton

    require_triton()
    from triton.runtime import driver

    from roc_triton.backend.driver import RocDriver
    from roc_triton.cuda import hide_from_other_drivers

    driver.set_active(RocDriver(arch, autotune, **launch_options))
    hide_from_other_drivers()


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
