"""What the instructions that only CDNA has do."""

from roc_arch_cdna.semantics import alu, control, conversions, memory
from roc_arch_cdna.semantics.mfma import mfma_definitions
from roc_isa.amdgpu.semantics.extending import common_definitions
from roc_isa.extending import Architecture, Definitions


def definitions(arch: Architecture) -> list[Definitions]:
    """Return a processor's tables. They may define opcodes that it doesn't decode."""
    own = [module.DEFINITIONS for module in (alu, control, conversions, memory)]
    return [*common_definitions(), *own, mfma_definitions(arch)]
