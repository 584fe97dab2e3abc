"""What an instruction encoder hands to the assembler: bytes, and the fields in them that wait for a symbol."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from roc_isa.assembly.values import Expression


class Fixup(NamedTuple):
    """A field that is left zero, and filled in when its expression has a value."""

    expression: Expression

    offset: int
    """The field's first byte, from the start of the instruction."""

    size: int
    """How many bytes hold the field."""

    branch: Callable[[int], int] | None = None
    """For a branch: turns the distance from the instruction's start to the target into the bits to set in those bytes.
    It raises StatementError if the target is out of reach. Without it, the bytes are a plain little-endian integer."""

    convert: Callable[[int], int] | None = None
    """For a field that is not whole bytes: turns the value into the bits to set, or raises StatementError."""


Encoded = tuple[bytes, tuple[Fixup, ...]]
