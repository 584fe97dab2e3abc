"""AMDGPU relocations. One table serves relocatable objects, the loader, and the assembler's `@` specifiers."""

from __future__ import annotations

from typing import NamedTuple


class Relocation(NamedTuple):
    """How an address goes into a field."""

    name: str
    size: int
    """The field's size in bytes."""
    relative: bool = False
    """Whether the field holds the distance from itself."""
    got: bool = False
    """Whether the target is a table entry that holds the address."""
    half: int | None = None
    """Which 32 bits of the value the field takes, if not all of it."""

    def encode(self, target: int, place: int) -> bytes | None:
        """Return the field at address `place` for a target with its addend, or None if that doesn't fit."""
        value = target - place if self.relative else target
        if self is REL16:
            value = (value - 4) // 4
        bits = 8 * self.size
        if self.half is not None:
            value >>= 32 * self.half
        elif bits < 64 and not -(1 << bits - 1) <= value < 1 << bits - self.relative:
            return None
        return (value % (1 << bits)).to_bytes(self.size, "little")


ABS64 = Relocation("abs64", 8)
REL16 = Relocation("rel16", 2, relative=True)
RELATIVE64_TYPE = 13

BY_TYPE = {
    1: Relocation("abs32@lo", 4, half=0),
    2: Relocation("abs32@hi", 4, half=1),
    3: ABS64,
    4: Relocation("rel32", 4, relative=True),
    5: Relocation("rel64", 8, relative=True),
    6: Relocation("abs32", 4),
    7: Relocation("gotpcrel", 4, relative=True, got=True),
    8: Relocation("gotpcrel32@lo", 4, relative=True, got=True, half=0),
    9: Relocation("gotpcrel32@hi", 4, relative=True, got=True, half=1),
    10: Relocation("rel32@lo", 4, relative=True, half=0),
    11: Relocation("rel32@hi", 4, relative=True, half=1),
    14: REL16,
}
BY_SPECIFIER = {f"@{kind.name}": kind for kind in BY_TYPE.values() if kind is not REL16}
