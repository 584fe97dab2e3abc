"""Where an AMD GPU's special registers are in a wave's files, and the addresses of its apertures."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roc_isa.semantics import U64

VCC = 106
TTMP = 108
M0 = 124
EXEC = 126
FLAT_SCRATCH = 144
XNACK_MASK = 146
AGPR_BASE = 256

# State that the hardware keeps out of sight. It starts as zero.
CLOCK = 134
"""64 bits."""
KEEPS_HALF = 136
"""All ones where register ECC is off, so that a 16-bit load leaves the rest of its register alone."""
JOINED_BARRIER = 137
JOINED_PHASE = 138
"""The last completion of the joined named barrier that the wave has waited for."""
CLUSTER_PHASE = 139
PROGRESS = 140
"""How far an instruction that takes several tries has come."""
SCHEDULING_MODE = 141

VGPR_MSB = 0xFF << 12
"""The bits of MODE that extend VGPR numbers, where there are more than 256."""

GDS_BYTES = 1 << 16
LAUNCH_STATE_BYTES = GDS_BYTES + 1024
"""The global data share, and after it the global wave sync's resources."""

NAMED_SCALARS = {
    "m0": M0,
    **{
        name + suffix: first + offset
        for name, first in (("vcc", VCC), ("exec", EXEC), ("flat_scratch", FLAT_SCRATCH), ("xnack_mask", XNACK_MASK))
        for suffix, offset in (("", 0), ("_lo", 0), ("_hi", 1))
    },
}

# No host has memory at these addresses.
SHARED_BASE = 0x1000_0000 << 32
PRIVATE_BASE = 0x2000_0000 << 32
APERTURES = {
    "src_shared_base": SHARED_BASE,
    "src_shared_limit": SHARED_BASE + 0xFFFF_FFFF,
    "src_private_base": PRIVATE_BASE,
    "src_private_limit": PRIVATE_BASE + 0xFFFF_FFFF,
}


def flat_scratch_base(scratch: U64) -> U64:
    """Return the flat address of lane 0's scratch, where scratch is globally addressable."""
    return scratch >> 7 << 2 | PRIVATE_BASE
