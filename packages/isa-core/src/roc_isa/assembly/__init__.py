"""Assembly text in LLVM's syntax, for any architecture: tokens, expressions, macros, sections and symbols."""

from __future__ import annotations

from roc_isa.architecture import Architecture
from roc_isa.target import target


def assemble(text: str, arch: str | Architecture, wave_size: int | None = None) -> bytes:
    """Assemble text, which may have labels, macros and directives, and return machine code that starts at address 0.

    Data sections follow the code. Of a file that declares kernels, the result is its code object's `.text`.
    """
    dialect = target(arch).assembler
    return dialect.assemble(dialect.job_type(text, arch, wave_size)).flat_image()
