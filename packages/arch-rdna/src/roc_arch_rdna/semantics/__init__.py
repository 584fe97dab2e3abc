"""What the instructions that only RDNA has do."""

from roc_arch_rdna.semantics.wmma import wmma_definitions
from roc_isa import Architecture
from roc_isa.amdgpu.semantics import common_definitions, tables_in
from roc_isa.semantics import Definitions

_MODULES: list[str] = [
    # Each has a table called DEFINITIONS.
    "alu",
    "lanes",
]


def definitions(arch: Architecture) -> list[Definitions]:
    """Return a processor's tables. They may define opcodes that it doesn't decode."""
    return [*common_definitions(), *tables_in(__name__, _MODULES), wmma_definitions(arch)]
