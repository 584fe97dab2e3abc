"""What the instructions that only RDNA has do."""

from roc_arch_rdna.semantics import alu, control, dots, interpolation, lanes, memory
from roc_arch_rdna.semantics.wmma import wmma_definitions
from roc_isa.amdgpu.semantics.extending import common_definitions
from roc_isa.extending import Architecture, Definitions


def definitions(arch: Architecture) -> list[Definitions]:
    """Return a processor's tables. They may define opcodes that it doesn't decode."""
    own = [module.DEFINITIONS for module in (alu, control, dots, lanes, memory)]
    if arch.has("gfx11-insts"):  # Before, one of these names meant an instruction that reads LDS.
        own.append(interpolation.DEFINITIONS)
    return [*common_definitions(), *own, wmma_definitions(arch)]
