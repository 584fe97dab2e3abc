"""From a source file to a code object: assembly by roc itself, OpenCL C and HIP by the user's compiler."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from roc_isa.architecture import Architecture
from roc_isa.errors import RocError

_LANGUAGES = {".s": "asm", ".asm": "asm", ".amdgcn": "asm", ".cl": "cl", ".hip": "hip", ".cpp": "hip", ".cu": "hip"}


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
    """Return the linked code object for a source file. It has a line table, so that faults name source lines.

    Without `arch`, assembly is for the target that it names, and the other languages are for gfx942. `flags` go
    to the compiler; the assembler takes `-I`, `-D` and `-g0`.
    """
    file = Path(path)
    language = _LANGUAGES.get(file.suffix.lower())
    if language is None:
        raise CompilationError(f"{file}: can't tell its language: the name must end in {', '.join(_LANGUAGES)}")
    if not os.path.isfile(file):  # Unlike Path's, it takes a name that is too long.
        raise CompilationError(
            f"{file}: {'not a regular file' if os.path.exists(file) else 'No such file or directory'}"
        )
    if language != "asm":
        from roc_isa.amdgpu.source.clang import compile_with_clang

        return compile_with_clang(file, language, arch, flags, wave_size)
    from roc_isa.amdgpu.assembler import assemble_code_object
    from roc_isa.assembly.source import read_source

    folders, symbols, source_lines = _assembler_flags(flags)
    options: dict[str, Any] = {"include_dirs": folders, "defines": symbols, "source_lines": source_lines}
    return assemble_code_object(read_source(file), arch, file, wave_size=wave_size, **options)


def is_assembly(path: str | os.PathLike[str]) -> bool:
    """Tell whether a source file is assembly, which is written for one target."""
    return _LANGUAGES.get(Path(path).suffix.lower()) == "asm"


def _assembler_flags(flags: Sequence[str]) -> tuple[list[str], dict[str, int], bool]:
    """Return the folders of `-I`, the symbols of `-D`, and whether to write a line table."""
    folders, symbols, source_lines = [], {}, True
    words = iter(flags)
    for word in words:
        flag = word + next(words, "") if word in ("-I", "-D") else word
        if flag in ("-g", "-g0"):
            source_lines = flag == "-g"
        elif flag.startswith("-I"):
            folders.append(flag[2:])
        elif match := re.fullmatch(r"-D([\w.$]+)(?:=(-?(?:0x[0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,19})))?", flag):
            symbols[match[1]] = int(match[2] or "1", 0)
        else:
            raise CompilationError(f"the assembler takes the flags -IFOLDER, -DNAME=INTEGER, -g and -g0, not {flag!r}")
    return folders, symbols, source_lines
