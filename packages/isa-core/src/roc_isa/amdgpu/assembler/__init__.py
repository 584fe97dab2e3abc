"""Assembles a whole file for an AMD GPU into a linked code object."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from roc_isa.amdgpu.assembler.dialect import AmdgpuAssembler, AmdgpuJob
from roc_isa.amdgpu.assembler.linker import Linker
from roc_isa.architecture import Architecture
from roc_isa.assembly.source import read_source

__all__ = ["assemble_code_object", "read_source"]


def assemble_code_object(
    text: str,
    arch: str | Architecture | None = None,
    path: str | os.PathLike[str] | None = None,
    *,
    wave_size: int | None = None,
    include_dirs: Sequence[str | os.PathLike[str]] = (),
    defines: Mapping[str, int] | None = None,
    source_lines: bool = False,
    metadata: Mapping[str, Any] | None = None,
    encoded: Mapping[str, bytes] | None = None,
) -> bytes:
    """Return the linked code object for assembly text. The same text always gives the same bytes.

    `arch` may be left out if the text has `.amdgcn_target`. `path` names the text in errors, and `.include` looks
    beside it. `wave_size` serves kernels that don't state theirs. `defines` sets symbols before the first line. With
    `source_lines`, text that has no `.loc` gets a DWARF table of its own lines.

    A compiler can save work with `metadata`, which stands for the `.amdgpu_metadata` block, and with `encoded`, the
    bytes of instructions by their stripped lines.
    """
    job = AmdgpuJob(text, arch, wave_size, path, include_dirs, defines or {}, encoded or {}, source_lines)
    job.metadata = metadata
    return Linker(AmdgpuAssembler.assemble(job)).write()
