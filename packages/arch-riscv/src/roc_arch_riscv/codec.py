"""From words to instructions, and from statements to words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from roc_arch_riscv.instruction import RiscvInstruction
from roc_arch_riscv.processors import register_bits
from roc_arch_riscv.table import Opcode, opcodes
from roc_isa.extending import Architecture, Bytes, Codec, Instruction, InvalidInstruction, cached_property

if TYPE_CHECKING:
    from roc_arch_riscv.encoder import Encoder
    from roc_isa.assembly.extending import Fixup, Scope, Tokens

_MAJOR = 0x7F
_EXAMPLE_VALUES = {"rd": 10, "rs1": 11, "rs2": 12, "imm": 8, "pred": 3, "succ": 1}


@dataclass(frozen=True)
class RiscvEncodings:
    arch: Architecture

    def codec(self, wave_size: int, base: Codec | None) -> Codec:
        return RiscvCodec(self.arch)


class RiscvCodec(Codec):
    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        self._table = opcodes(register_bits(arch))
        self._by_major: dict[int, list[Opcode]] = {}
        for opcode in self._table.values():
            self._by_major.setdefault(opcode.match & _MAJOR, []).append(opcode)

    def decode(self, data: Bytes, offset: int) -> Instruction:
        if offset + 4 > len(data):
            raise InvalidInstruction(f"the instruction at offset {offset} is cut short")
        word = int.from_bytes(data[offset : offset + 4], "little")
        for opcode in self._by_major.get(word & _MAJOR, ()):
            if word & opcode.mask == opcode.match:
                return RiscvInstruction(self._arch, opcode, word)
        raise InvalidInstruction(f"{word:#010x} is not an instruction of {self._arch.name}")

    @cached_property
    def _encoder(self) -> Encoder:
        from roc_arch_riscv.encoder import Encoder

        return Encoder(register_bits(self._arch))

    def encode(self, tokens: Tokens, scope: Scope) -> tuple[bytes, tuple[Fixup, ...]]:
        return self._encoder.encode(tokens, scope)

    @property
    def opcodes(self) -> frozenset[str]:
        return frozenset(self._table)

    def examples(self, opcode: str) -> list[bytes]:
        if opcode not in self._table:
            return []
        row = self._table[opcode]
        word = row.match + sum(field.insert(_EXAMPLE_VALUES[name]) for name, field in row.fields.items())
        return [word.to_bytes(4, "little")]
