"""Keeps `torch.compile` out of the code that stands in for PyTorch's C++."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from torch._C._dynamo import eval_frame

_F = TypeVar("_F", bound=Callable[..., Any])
_SKIP = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)


def untraced(function: _F) -> _F:
    """Stop Dynamo from compiling a function that PyTorch calls, or anything that it calls in turn."""
    eval_frame.set_code_exec_strategy(function.__code__, _SKIP)
    return function
