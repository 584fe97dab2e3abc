"""The hooks that a plugin may implement. Plugins register through the `roc` entry-point group.

Every hook that takes a processor is called at most once for a processor, when that processor first needs it,
and on every plugin: return None for a processor that you have nothing for. Any plugin may extend another's
processors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pluggy

from roc_isa.lazy import deferred

if TYPE_CHECKING:
    from roc_isa.amdgpu.abi import LaunchAbi
    from roc_isa.amdgpu.analysis.rules import Rules
    from roc_isa.amdgpu.generation import Generation
    from roc_isa.amdgpu.matrix import MatrixShape
    from roc_isa.amdgpu.product import Product
    from roc_isa.architecture import Architecture
    from roc_isa.assembly.assembler import Assembler
    from roc_isa.encodings import Encodings
    from roc_isa.selection import Selection
    from roc_isa.semantics import Definitions

HOOK_VERSION = 1
"""The version of these hooks. A plugin states the one that it was written for as `ROC_HOOK_VERSION`."""

hookspec = pluggy.HookspecMarker("roc")
hookimpl = pluggy.HookimplMarker("roc")


@hookspec
def roc_architectures() -> Iterable[Architecture] | None:
    """Return the processors that the plugin adds. This runs at start-up, so it must load no tables."""


@hookspec
def roc_engines() -> Mapping[str, Callable[..., Any]] | None:
    """Return more ways to run kernels, by the name that `launch(engine=...)` takes; see `roc_vm.extending`."""


@hookspec
def roc_generation(arch: Architecture) -> Generation | None:
    """Return what sets an AMD GPU apart from others: its table of encodings, registers, descriptors and quirks."""


@hookspec
def roc_encodings(arch: Architecture) -> Encodings | None:
    """Return more instructions, or all those of a processor with no generation. They serve decoding and assembly."""


@hookspec
def roc_assembly_dialect(arch: Architecture) -> type[Assembler] | None:
    """Return how the processor's assembly files differ from the common syntax: comments, padding, directives."""


@hookspec
def roc_semantics(arch: Architecture) -> Iterable[Definitions] | None:
    """Return what the processor's instructions do. For one opcode, a later definition replaces an earlier one."""


@hookspec
def roc_launch_abi(arch: Architecture) -> LaunchAbi | None:
    """Return how a wave of the processor learns where it is in a launch, and the limits of a launch."""


@hookspec
def roc_product(arch: Architecture) -> Product | None:
    """Return the name, compute units and memory of a typical GPU with the processor."""


@hookspec
def roc_matrix_shapes(arch: Architecture) -> Iterable[MatrixShape] | None:
    """Return the processor's matrix instructions, with the register layout of each operand."""


@hookspec
def roc_hazards(arch: Architecture) -> Rules | None:
    """Return the processor's wait counters and pipeline hazards."""


@hookspec
def roc_selection(arch: Architecture) -> Selection | None:
    """Return the instructions that the compiler may choose for the processor, or more of them."""


class Hooks:
    """Makes the hooks of a plugin that answers for its own processors, and imports each answer only when asked."""

    def __init__(self, package: str, processors: Sequence[Architecture]) -> None:
        self._package, self._processors = package, processors

    def architectures(self) -> Callable[[], Sequence[Architecture]]:
        """Return the plugin's `roc_architectures`."""
        return hookimpl(lambda: self._processors)

    def answer(self, name: str) -> Callable[[Architecture], Any]:
        """Return a hook that calls `module:function` of the package with a processor, if that is the plugin's own."""
        function = deferred(f"{self._package}.{name}")
        return hookimpl(lambda arch: function()(arch) if arch in self._processors else None)
