"""The sections that statements add to."""

from __future__ import annotations

from roc_isa.assembly.values import SymbolAddress

MAX_FILE_BYTES = 1 << 28
"""The most that all sections may hold."""
MAX_ZERO_BYTES = 1 << 32
"""The most that a section such as `.bss`, which takes no room in the file, may span."""

_FLAGS_BY_PREFIX = {
    ".text": "ax",
    ".rodata": "a",
    ".srodata": "a",
    **dict.fromkeys((".data", ".sdata", ".bss", ".sbss", ".init_array", ".fini_array"), "aw"),
}


class Section:
    """A section. `flags` has `a` if it is loaded, `w` if it is writable and `x` if it is code."""

    def __init__(self, name: str, flags: str = "", kind: str = "") -> None:
        prefix = ".".join(name.split(".")[:2])
        self.name = name
        self.flags = flags + _FLAGS_BY_PREFIX.get(prefix, "")
        self.kind = kind or ("nobits" if prefix in (".bss", ".sbss") else "note" if prefix == ".note" else "progbits")
        self.data = bytearray()
        self.reserved = 0
        """Zeros that a `nobits` section counts, and doesn't hold."""
        self.alignment = 1
        self.address: int | None = None

    @property
    def size(self) -> int:
        return len(self.data) + self.reserved

    def here(self) -> SymbolAddress:
        """Return the place where the next byte goes."""
        return SymbolAddress(self, len(self.data) + self.reserved)


def absolute(address: SymbolAddress) -> int:
    """Return an address as a number, once the sections are laid out."""
    assert address.section.address is not None
    return address.section.address + address.offset + address.addend
