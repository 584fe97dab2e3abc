"""A decoded RISC-V instruction."""

from __future__ import annotations

import re
from collections.abc import Mapping

from roc_arch_riscv.processors import register_bits
from roc_arch_riscv.table import FENCE_LETTERS, PRINTED_ALIASES, RA, REGISTER_NAMES, Form, Opcode
from roc_isa.extending import SYNTAXES, Architecture, Instruction, Operand, OperandKind, Unsupported, cached_property

_FIELD_NAME = re.compile(r"\w+")


class RiscvInstruction(Instruction):
    """Its operands have the roles `rd`, `rs1`, `rs2` and `imm`; a fence has `pred` and `succ`."""

    wave_size = 1

    def __init__(self, arch: Architecture, opcode: Opcode, word: int) -> None:
        self.arch = arch
        self.data = word.to_bytes(4, "little")
        self.opcode = self.mnemonic = opcode.name
        self.encoding = opcode.encoding
        self._syntax = opcode.syntax
        self._values = {name: field.extract(word) for name, field in opcode.fields.items()}
        self.flags = opcode.flags | (self._jump_flags() if opcode.name in ("jal", "jalr") else frozenset())

    def _jump_flags(self) -> frozenset[str]:
        if self._values["rd"]:
            return frozenset({"call"})
        returns = self._values == {"rd": 0, "rs1": RA, "imm": 0}
        return frozenset({"return" if returns else "branch", "terminator", "barrier"})

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        return {role: self._operand(role) for role in _FIELD_NAME.findall(self._syntax)}

    def _operand(self, role: str) -> Operand:
        bits, value = register_bits(self.arch), self._values[role]
        if not role.startswith("r"):
            return Operand(OperandKind.IMMEDIATE, self._text(role), bits, type=f"i{bits}", value=value % (1 << bits))
        # x0 holds no value, so it is in no instruction's defs or uses.
        return Operand(OperandKind.GPR if value else OperandKind.SPECIAL, self._text(role), bits, value, f"i{bits}")

    @property
    def src_operands(self) -> tuple[Operand, ...]:
        return tuple(operand for role, operand in self.operands.items() if role != "rd")

    @property
    def dst_operands(self) -> tuple[Operand, ...]:
        return tuple(operand for role, operand in self.operands.items() if role == "rd")

    @property
    def branch_offset(self) -> int | None:
        return self._values["imm"] if self.encoding in ("B", "J") else None

    def disassemble(self, syntax: str = "llvm") -> str:
        """LLVM's syntax prefers aliases such as `mv` and `ret`, and the other has none."""
        if syntax not in SYNTAXES:
            raise Unsupported(f"there is no syntax {syntax!r}: use {' or '.join(SYNTAXES)}")
        aliases = PRINTED_ALIASES if syntax == "llvm" else ()
        fitting = (
            each for each in aliases if each.opcode == self.opcode and each.fixed.items() <= self._values.items()
        )
        form = next(fitting, Form(self.opcode, self._syntax, self.opcode))
        return f"{form.mnemonic} {_FIELD_NAME.sub(lambda match: self._text(match[0]), form.syntax)}".rstrip()

    def _text(self, role: str) -> str:
        value = self._values[role]
        if role in ("pred", "succ"):
            return "".join(letter for bit, letter in enumerate(FENCE_LETTERS) if value & 8 >> bit) or "0"
        return str(value) if role == "imm" else REGISTER_NAMES[value]
