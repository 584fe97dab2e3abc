"""What the instructions that gfx1250 adds to RDNA's do."""

import roc_arch_rdna.semantics
from roc_arch_gfx1250.semantics.wmma import wmma_definitions
from roc_isa import Architecture
from roc_isa.amdgpu.semantics import tables_in
from roc_isa.semantics import Definitions

_MODULES: list[str] = [
    # Each has a table called DEFINITIONS.
    "alu",
    "lanes",
    "clusters",
    "movers",
    "tensor",
]


def definitions(arch: Architecture) -> list[Definitions]:
    """Return a processor's tables. They may define opcodes that it doesn't decode."""
    return [
        *roc_arch_rdna.semantics.definitions(arch),
        *tables_in(__name__, _MODULES),
        wmma_definitions(arch),
    ]
