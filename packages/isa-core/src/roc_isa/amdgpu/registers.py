"""Where an AMD GPU's registers are in a wave's files, what they are called, and the addresses of its apertures."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from roc_isa.architecture import Architecture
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

SCALAR_NAMES = {
    **{index: f"s{index}" for index in range(VCC)},
    **{index: f"ttmp{index - TTMP}" for index in range(TTMP, M0)},
    **{index: name for name, index in NAMED_SCALARS.items() if f"{name}_lo" not in NAMED_SCALARS},
}
"""The name of each dword of the scalar file that an operand can name, by its index."""
_SCALAR_INDICES = {name: index for index, name in SCALAR_NAMES.items()} | NAMED_SCALARS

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


class GeneralRegister(NamedTuple):
    """A register as assembly numbers it: `a7` is number 7 of the bank `a`."""

    bank: str
    number: int


class FilePlace(NamedTuple):
    """Where a wave keeps a register. Accumulation registers are in the vector file, from `AGPR_BASE` on."""

    is_vector: bool
    index_in_file: int


def split_register(name: str) -> GeneralRegister | None:
    """Return the parts of a name such as `s0`, `v4` or `a7`, or None for any other."""
    return GeneralRegister(name[0], int(name[1:])) if name[1:].isdigit() and name[0] in "sva" else None


def locate_register(name: str) -> FilePlace | None:
    """Return where the register with a name is, or None if no operand that is in a file has that name."""
    if name in _SCALAR_INDICES:
        return FilePlace(False, _SCALAR_INDICES[name])
    register = split_register(name)
    if register is None or register.bank == "s":
        return None
    return FilePlace(True, register.number + AGPR_BASE * (register.bank == "a"))


def run_name(bank: str, first: int, count: int = 1) -> str:
    """Return how assembly names consecutive registers of a bank: `v4`, or `v[4:7]`."""
    return f"{bank}{first}" if count == 1 else f"{bank}[{first}:{first + count - 1}]"


def vector_name(index: int, arch: Architecture, count: int = 1) -> str:
    """Return the name of the registers from an index of the vector file on. With no AGPRs, `v256` follows `v255`."""
    if index >= AGPR_BASE and arch.has("mai-insts"):
        return run_name("a", index - AGPR_BASE, count)
    return run_name("v", index, count)
