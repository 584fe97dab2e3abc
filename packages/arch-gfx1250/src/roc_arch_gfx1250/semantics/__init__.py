"""What the instructions that gfx1250 adds to RDNA's do."""

import roc_arch_rdna.semantics
from roc_arch_gfx1250.semantics import (
    alu,
    clusters,
    control,
    conversions,
    lanes,
    movers,
    tensor,
    transposes,
    wide_pairs,
)
from roc_arch_gfx1250.semantics.alignment import aligned_pairs
from roc_arch_gfx1250.semantics.wmma import wmma_definitions
from roc_isa.extending import Architecture, Definitions


def definitions(arch: Architecture) -> list[Definitions]:
    """Return a processor's tables. They may define opcodes that it doesn't decode."""
    modules = alu, clusters, control, conversions, lanes, movers, tensor, transposes, wide_pairs
    own = [module.DEFINITIONS for module in modules]
    tables = [*roc_arch_rdna.semantics.definitions(arch), *own, wmma_definitions(arch)]
    return [*tables, aligned_pairs(tables)] if arch.has("needs-aligned-2addr-lds") else tables
