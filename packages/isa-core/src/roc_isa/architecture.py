"""The description of one processor."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Architecture:
    """A processor that a plugin provides. Code outside the plugin asks it for capabilities, never for its name."""

    name: str
    """The processor, as compilers name it: `gfx942`, `gfx11-generic`, `rv32i`."""

    family: str
    """The instruction set: `cdna3`. As a name, it stands for the first processor that is registered with it."""

    number: int
    """The family's stable number."""

    isa: str = "amdgpu"
    """The kind of machine, shared by all families that use one object format and register model."""

    elf_machine: int = 0
    """The processor's code in an ELF header's flags."""

    version: tuple[int, int, int] = (0, 0, 0)
    """Major, minor and stepping."""

    wave_sizes: tuple[int, ...] = (1,)
    """The wave sizes that it runs, the default first."""

    features: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """Its capabilities. AMD GPUs use LLVM's subtarget feature names, such as `packed-tid`."""

    def has(self, feature: str) -> bool:
        """Tell whether the processor has a capability."""
        return feature in self.features
