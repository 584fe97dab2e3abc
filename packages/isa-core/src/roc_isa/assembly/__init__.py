"""Assembly text in LLVM's syntax, for any architecture: tokens, expressions, macros, sections and symbols."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roc_isa.architecture import Architecture


def assemble(text: str, arch: str | Architecture, wave_size: int | None = None) -> bytes:
    """Assemble text, which may have labels, macros and directives, and return its machine code."""
    # Instruction parsers import the lexer from this package, and need nothing of whole files.
    from roc_isa.assembly.flat import assemble_flat

    return assemble_flat(text, arch, wave_size)
