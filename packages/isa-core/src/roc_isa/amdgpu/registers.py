"""Where an AMD GPU's special registers are in a wave's files, and the addresses of its apertures."""

VCC = 106
TTMP = 108
M0 = 124
EXEC = 126
FLAT_SCRATCH = 144
XNACK_MASK = 146
AGPR_BASE = 256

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
