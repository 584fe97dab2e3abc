"""The hooks for gfx1250. Each imports what it returns only when it is called."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from roc_arch_gfx1250.processors import PROCESSORS
from roc_isa import Architecture, hookimpl

if TYPE_CHECKING:
    from roc_isa.amdgpu.abi import LaunchAbi
    from roc_isa.amdgpu.matrix import MatrixShape
    from roc_isa.analysis.rules import Rules
    from roc_isa.encodings import Encodings
    from roc_isa.selection import Selection
    from roc_isa.semantics import Definitions

ROC_HOOK_VERSION = 1


@hookimpl
def roc_architectures() -> Iterable[Architecture]:
    return PROCESSORS


@hookimpl
def roc_encodings(arch: Architecture) -> Encodings | None:
    if arch not in PROCESSORS:
        return None
    from roc_arch_gfx1250.encodings import encodings

    return encodings(arch)


@hookimpl
def roc_semantics(arch: Architecture) -> Iterable[Definitions] | None:
    if arch not in PROCESSORS:
        return None
    from roc_arch_gfx1250.semantics import definitions

    return definitions(arch)


@hookimpl
def roc_launch_abi(arch: Architecture) -> LaunchAbi | None:
    if arch not in PROCESSORS:
        return None
    from roc_arch_gfx1250.abi import launch_abi

    return launch_abi(arch)


@hookimpl
def roc_matrix_shapes(arch: Architecture) -> Iterable[MatrixShape] | None:
    if arch not in PROCESSORS:
        return None
    from roc_arch_gfx1250.matrix import shapes

    return shapes(arch)


@hookimpl
def roc_hazards(arch: Architecture) -> Rules | None:
    if arch not in PROCESSORS:
        return None
    from roc_arch_gfx1250.hazards import rules

    return rules(arch)


@hookimpl
def roc_selection(arch: Architecture) -> Selection | None:
    if arch not in PROCESSORS:
        return None
    from roc_arch_gfx1250.selection import selection

    return selection(arch)
