"""What a processor can do: the one place that asks the plugins, and merges their answers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from roc_isa.architecture import Architecture
from roc_isa.errors import Unsupported
from roc_isa.lazy import cached_property
from roc_isa.registry import Registry, registry

if TYPE_CHECKING:
    from roc_isa.amdgpu.abi import LaunchAbi
    from roc_isa.amdgpu.analysis.rules import Rules
    from roc_isa.amdgpu.generation import Generation
    from roc_isa.amdgpu.matrix import MatrixShape
    from roc_isa.amdgpu.product import Product
    from roc_isa.assembly.assembler import Assembler
    from roc_isa.encodings import Codec, Encodings
    from roc_isa.selection import Conventions, Selection
    from roc_isa.semantics import Semantics


class Target:
    """One processor, as the installed plugins describe it.

    Each attribute calls its hook when it is first used, and raises `Unsupported` if it needs an answer and gets none.
    The processor's own plugin answers first.
    """

    def __init__(self, arch: Architecture, plugins: Registry) -> None:
        self.arch = arch
        self._plugins = plugins
        self._codecs: dict[int, Codec] = {}

    def __repr__(self) -> str:
        return f"target({self.arch.name!r})"

    @cached_property
    def generation(self) -> Generation:
        """What sets an AMD GPU apart from others. The last answer holds."""
        generation: Generation = self._needed("roc_generation", "says what generation {} is")[-1]
        return generation

    @cached_property
    def members(self) -> tuple[Architecture, ...]:
        """The processors that run a generic target's code. Any other target has none."""
        gpus = [each for each in self._plugins.architectures() if each.isa == "amdgpu" and each != self.arch]
        return tuple(each for each in gpus if target(each).generic_target == self.arch.name)

    @property
    def generic_target(self) -> str | None:
        """The name of the generic target whose code it runs, if there is one."""
        return self.generation.generic_target if self._answers("roc_generation") else None

    @cached_property
    def encodings(self) -> list[Encodings]:
        """Its own encodings, which are its generation's table if it has one, and then what other plugins add."""
        if not self._answers("roc_generation"):
            return self._needed("roc_encodings", "provides the encodings of {}")
        from roc_isa.amdgpu.encoding import TableEncodings

        own = TableEncodings(self.arch, self.generation)
        return self._plugins.collect("roc_encodings", self.arch, starting_with=[own])

    def codec(self, wave_size: int) -> Codec:
        """Return what decodes and encodes its instructions. `roc_isa.Decoder` is the way to use it."""
        if wave_size not in self._codecs:
            own, *others = self.encodings
            codec = own.codec(wave_size, None)
            for encodings in others:
                codec = encodings.codec(wave_size, codec)
            self._codecs.setdefault(wave_size, codec)
        return self._codecs[wave_size]

    @cached_property
    def assembler(self) -> type[Assembler]:
        """The class that reads its assembly files. The first answer holds."""
        from roc_isa.assembly.assembler import Assembler

        if self.arch.isa == "amdgpu":
            from roc_isa.amdgpu.assembler.dialect import AmdgpuAssembler

            return AmdgpuAssembler
        return next(iter(self._answers("roc_assembly_dialect")), Assembler)

    @cached_property
    def semantics(self) -> Semantics:
        """What its instructions do. For each opcode, the last definition holds."""
        from roc_isa.semantics import Semantics

        answers = self._needed("roc_semantics", "says what the instructions of {} do")
        return Semantics(self.arch, [table for tables in answers for table in tables])

    @cached_property
    def launch_abi(self) -> LaunchAbi:
        """How it starts a kernel, and the limits of a launch. The last answer holds."""
        abi: LaunchAbi = self._needed("roc_launch_abi", "says how kernels are launched on {}")[-1]
        return abi

    @cached_property
    def product(self) -> Product:
        """A typical GPU that has it. The last answer holds; with none, the figures are nominal."""
        from roc_isa.amdgpu.product import Product

        product: Product = [Product(self.arch.name, 16, 16, 4, 256), *self._answers("roc_product")][-1]
        return product

    @cached_property
    def matrix_shapes(self) -> tuple[MatrixShape, ...]:
        """Its matrix instructions, from all answers."""
        return tuple(shape for shapes in self._answers("roc_matrix_shapes") for shape in shapes)

    @cached_property
    def hazards(self) -> Rules:
        """Its wait counters and pipeline hazards, from all answers."""
        first, *others = self._needed("roc_hazards", "provides the wait counters and hazards of {}")
        rules: Rules = sum(others, first)
        return rules

    @cached_property
    def selection(self) -> Selection:
        """What the compiler may choose: the patterns of all answers, and the last conventions."""
        first, *others = self._needed("roc_selection", "tells the compiler how to generate code for {}")
        selection: Selection = sum(others, first)
        return selection

    @property
    def conventions(self) -> Conventions:
        """Its register file, LDS banks, and the other facts that generated code depends on."""
        if self.selection.conventions is None:
            raise Unsupported(f"no installed plugin describes the registers and LDS of {self.arch.name}")
        return self.selection.conventions

    def _answers(self, hook: str) -> list[Any]:
        return self._plugins.collect(hook, self.arch)

    def _needed(self, hook: str, what: str) -> list[Any]:
        if answers := self._answers(hook):
            return answers
        raise Unsupported(f"no installed plugin {what.format(self.arch.name)}")


def target(arch: str | Architecture) -> Target:
    """Return what a processor can do, given a name such as `gfx942`, `cdna3` or `gfx90a:xnack+`."""
    plugins = registry()
    processor = plugins.architecture(arch)
    found: Target = plugins.targets.get(processor) or plugins.targets.setdefault(processor, Target(processor, plugins))
    return found
