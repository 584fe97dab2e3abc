"""Opening the FILE of a command."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import CodeObject


def input_path(file: Path) -> Path:
    """Return the path that FILE stands for: `-` is standard input."""
    return Path("/dev/stdin") if str(file) == "-" else file


def code_objects(file: Path, arch: str | None) -> Iterator[CodeObject]:
    """Yield each code object that a file has for a target. A source file is compiled first."""
    from roc_isa.amdgpu.objects import CodeObject, read_code_objects
    from roc_isa.amdgpu.source import compile_source, is_source

    if is_source(file):
        return iter([CodeObject(compile_source(file, arch), str(file))])
    return read_code_objects(input_path(file), arch)
