"""Checks what a plugin answers for another's processor, so that a bad answer costs that plugin alone."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Iterable, Sequence
from typing import Any

from roc_isa.architecture import Architecture
from roc_isa.errors import PluginError

_ONE = {
    "roc_launch_abi": "amdgpu.abi.LaunchAbi",
    "roc_hazards": "amdgpu.analysis.rules.Rules",
    "roc_product": "amdgpu.product.Product",
    "roc_generation": "amdgpu.generation.Generation",
    "roc_selection": "selection.Selection",
}
_SEVERAL = {"roc_semantics": "semantics.Definitions", "roc_matrix_shapes": "amdgpu.matrix.MatrixShape"}


def checked(hook: str, arch: Architecture, answer: Any, earlier: Sequence[Any]) -> Any:
    """Return an answer that can be used after the earlier ones, or raise."""
    if hook in _SEVERAL:
        answers = list(answer) if isinstance(answer, Iterable) else None
        if answers is None or not all(isinstance(each, _type(_SEVERAL[hook])) for each in answers):
            raise PluginError(f"{hook} must return a list of roc_isa.{_SEVERAL[hook]}")
        return answers
    if hook in _ONE and not isinstance(answer, _type(_ONE[hook])):
        raise PluginError(f"{hook} must return a roc_isa.{_ONE[hook]}")
    if hook == "roc_selection":
        for pattern in (*answer.patterns, *answer.scalar_patterns, *answer.conditions):
            ast.parse(pattern.expression, mode="eval")
    if hook == "roc_encodings":
        if not hasattr(answer, "codec"):
            raise PluginError(f"{hook} must return roc_isa.encodings.Encodings, such as a NewInstruction")
        codec = None
        for encodings in (*earlier, answer):
            codec = encodings.codec(arch.wave_sizes[0], codec)
    return answer


def _type(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(f"roc_isa.{module}"), attribute)
