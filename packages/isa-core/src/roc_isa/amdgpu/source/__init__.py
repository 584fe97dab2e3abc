"""From a source file to a code object: assembly by roc itself, OpenCL C and HIP by the user's compiler."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from roc_isa.architecture import Architecture
from roc_isa.errors import RocError

_LANGUAGES = {".s": "asm", ".asm": "asm", ".amdgcn": "asm", ".cl": "cl", ".hip": "hip", ".cpp": "hip"}


class CompilationError(RocError):
    """A source file can't be compiled. `diagnostics` has all that the compiler printed."""

    def __init__(self, message: str, diagnostics: str = "") -> None:
        super().__init__(message)
        self.diagnostics = diagnostics


def is_source(path: object) -> bool:
    """Tell whether something is the path of a source file, by its suffix."""
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() in _LANGUAGES


def compile_source(
    path: str | os.PathLike[str],
    arch: str | Architecture | None = None,
    *,
    flags: Sequence[str] = (),
    wave_size: int | None = None,
) -> bytes:
    """Return the linked code object for a source file. `flags` go to the compiler.

    Without `arch`, assembly is for the target that it names, and the other languages are for gfx942.
    """
    file = Path(path)
    language = _LANGUAGES.get(file.suffix.lower())
    if language is None:
        raise CompilationError(f"{file}: can't tell its language: the name must end in {', '.join(_LANGUAGES)}")
    if not file.is_file():
        raise CompilationError(f"{file}: {'not a regular file' if file.exists() else 'No such file or directory'}")
    if language != "asm":
        from roc_isa.amdgpu.source.clang import compile_with_clang

        return compile_with_clang(file, language, arch, flags, wave_size)
    from roc_isa.amdgpu.assembler import assemble_code_object

    if flags or wave_size:
        raise CompilationError(f"{file}: assembly takes no compiler flags, and its kernels state their own wave size")
    return assemble_code_object(file.read_text(encoding="utf-8-sig", errors="surrogateescape"), arch, path=file)
