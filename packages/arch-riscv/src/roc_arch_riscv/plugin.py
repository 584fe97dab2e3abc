"""The hooks for RISC-V. Each imports what it returns only when it is called."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from roc_arch_riscv.processors import PROCESSORS
from roc_isa import Architecture, hookimpl

if TYPE_CHECKING:
    from roc_isa.assembly.assembler import Assembler
    from roc_isa.encodings import Encodings
    from roc_isa.semantics import Definitions

ROC_HOOK_VERSION = 1


@hookimpl
def roc_architectures() -> Iterable[Architecture]:
    return PROCESSORS


@hookimpl
def roc_encodings(arch: Architecture) -> Encodings | None:
    if arch not in PROCESSORS:
        return None
    from roc_arch_riscv.codec import RiscvEncodings

    return RiscvEncodings(arch)


@hookimpl
def roc_assembly_dialect(arch: Architecture) -> type[Assembler] | None:
    if arch not in PROCESSORS:
        return None
    from roc_arch_riscv.dialect import RiscvAssembler

    return RiscvAssembler


@hookimpl
def roc_semantics(arch: Architecture) -> Iterable[Definitions] | None:
    if arch not in PROCESSORS:
        return None
    from roc_arch_riscv.semantics import BASE

    return [BASE]
