"""What the index of any container comes down to: code objects not yet read, and other things that it names."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from roc_isa.amdgpu.objects.targets import TargetId, parse_target_id

BITCODE, SPIRV = "LLVM bitcode", "SPIR-V"
_INTERMEDIATE = {b"BC\xc0\xde": BITCODE, b"\xde\xc0\x17\x0b": BITCODE, b"\x03\x02#\x07": SPIRV, b"\x07#\x02\x03": SPIRV}


class ContainerEntry(NamedTuple):
    """One target's code object, not yet read."""

    target: TargetId
    read: Callable[[], bytes]
    origin: str = ""
    """The archive member, or the library in a kpack archive, that it belongs to."""


class Index:
    """What has been found in a file so far."""

    def __init__(self) -> None:
        self.groups: list[list[ContainerEntry]] = []
        """Each group is the same code, built for different targets. Only the best of them for a target is used."""
        self.others: set[str] = set()
        """Descriptions of what roc can't use, such as `LLVM bitcode for gfx942`. Errors list them."""

    def add(self, group: list[ContainerEntry]) -> None:
        """Add a group, unless it is empty."""
        if group:
            self.groups.append(group)

    def target_of(self, name: str, head: bytes | memoryview = b"") -> TargetId | None:
        """Return the target of an image, given its triple and its first bytes, if it may be AMD GPU machine code.

        Any other image is noted in `others`.
        """
        target = parse_target_id(name)
        language = SPIRV if "spirv" in name else intermediate_language(head)
        if target and not language:
            return target
        if language and not name.startswith("host-"):
            self.others.add(f"{language} for {target}" if target else language)
        elif not name.startswith("host-"):
            self.others.add(f"code for {printable(name[:100]) or 'an unnamed target'}")
        return None


def intermediate_language(data: bytes | memoryview) -> str | None:
    """Return BITCODE or SPIRV, if some bytes start as one of those does."""
    return _INTERMEDIATE.get(bytes(data[:4]))


def printable(name: str) -> str:
    """Return a name from a file in a form that keeps an error on one line."""
    return name if name.isprintable() else repr(name)
