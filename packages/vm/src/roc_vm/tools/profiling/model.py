"""How a processor serves a wave's memory accesses, as far as a profile needs to know."""

from __future__ import annotations

from roc_isa import Architecture, target

_READ_PARTNERS = {8: (1, 2, 20), 16: (1, 2, 12, 20)}
"""By the lanes in a phase: XOR with any of these keeps a lane in its phase, in CDNA's 16-byte reads."""

_MOST_LANES_IN_A_PHASE = 32


def lds_phases(arch: Architecture, lanes: int, size: int, reads: bool) -> tuple[int, ...]:
    """Return the mask of each set of lanes that LDS serves together, when each moves so many bytes."""
    count = min(target(arch).conventions.lds_line_bytes >> (size - 1).bit_length(), _MOST_LANES_IN_A_PHASE)
    members = list(range(count))
    if reads and size == 16 and arch.has("mai-insts"):
        members = [0]
        for partner in _READ_PARTNERS[count]:
            members += [member ^ partner for member in members]
    return tuple(sorted({sum(1 << (lane ^ member) for member in members) for lane in range(lanes)}))
