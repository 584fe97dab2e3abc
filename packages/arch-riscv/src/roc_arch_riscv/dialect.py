"""How RISC-V assembly files differ from the common syntax."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

from roc_arch_riscv.encoder import PCREL_LO
from roc_isa.assembly.extending import (
    Assembler,
    Pending,
    StatementError,
    SymbolAddress,
    Tokens,
    absolute,
    directives,
    evaluate,
)
from roc_isa.extending import Architecture, cached_property


class RiscvAssembler(Assembler):
    nop = (0x13).to_bytes(4, "little")
    directives: ClassVar[Mapping[str, Callable[[Any, Tokens], None]]] = {
        **directives.DIRECTIVES,
        ".half": partial(directives.integers, size=2),
        ".word": partial(directives.integers, size=4),
        ".dword": partial(directives.integers, size=8),
        ".align": partial(directives.align, power=True),
        **dict.fromkeys((".option", ".attribute"), directives.ignore),
    }

    def store_address(self, pending: Pending, value: SymbolAddress) -> None:
        if value.specifier != PCREL_LO:
            super().store_address(pending, value)
            return
        upper = self._relative.get(absolute(value))
        target = evaluate(upper.fixup.expression) if upper else None
        if upper is None or not isinstance(target, SymbolAddress):
            raise StatementError("%pcrel_lo takes the label of an auipc with %pcrel_hi")
        self.store_number(pending, absolute(target) - upper.address)

    @cached_property
    def _relative(self) -> dict[int, Pending]:
        return {pending.address: pending for pending in self.pending if pending.fixup.branch}


def dialect(arch: Architecture) -> type[Assembler]:
    """Return a processor's assembler."""
    return RiscvAssembler
