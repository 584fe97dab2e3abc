"""Slots for operands that are a plain number in a field."""

from __future__ import annotations

from collections.abc import Iterable

from roc_isa.amdgpu.encoding.constants import constant_type
from roc_isa.amdgpu.encoding.slot import Slot, SlotOperand
from roc_isa.amdgpu.encoding.statement import Mismatch, Statement
from roc_isa.assembly.expressions import parse_expression
from roc_isa.assembly.fixups import Fixup
from roc_isa.assembly.lexer import StatementError
from roc_isa.assembly.values import Expression
from roc_isa.errors import InvalidInstruction
from roc_isa.operand import Operand, OperandKind


class Immediate(Slot, kind="number"):
    """A number. Subclasses give it other spellings."""

    def text(self, word: int) -> str:
        return constant_type("i32").plain_text(self.field.get(word))

    def entries(self, word: int) -> Iterable[SlotOperand]:
        name = str(self.field.get_signed(word) if "signed" in self.settings else self.field.get(word))
        return [SlotOperand(self.role, Operand(OperandKind.IMMEDIATE, name, 16, 0, "i16", self.field.get(word)), self)]

    def parse(self, statement: Statement) -> None:
        position = statement.tokens.position
        self.put(statement, self.read(statement), position)

    def read(self, statement: Statement) -> int:
        """Parse its value."""
        return self.number(statement)

    def number(self, statement: Statement) -> int:
        """Parse a constant that fits the field, with or without a sign."""
        self.refuse_register(statement)
        return statement.integer(-(1 << self.field.width - 1), self.field.values, "the number")

    def refuse_register(self, statement: Statement) -> None:
        """Keep a register's name from being taken for a symbol."""
        position = statement.tokens.position
        if statement.value().code >= 0:
            raise Mismatch("expected a number, found a register", position)
        statement.tokens.position = position


class Hexadecimal(Immediate, kind="hexadecimal"):
    """A number that is shown in hexadecimal."""

    def text(self, word: int) -> str:
        return hex(self.field.get(word))

    def read(self, statement: Statement) -> int:
        if "signed" in self.settings:
            return self.number(statement)
        self.refuse_register(statement)
        return statement.integer(0, self.field.values, "the number")


class OptionalNumber(Immediate, kind="optional_number"):
    """The operand of `s_endpgm`, which is left out when it is 0."""

    def text(self, word: int) -> str:
        return f" {value}" if (value := self.field.get(word)) else ""

    def read(self, statement: Statement) -> int:
        return self.number(statement) if statement.tokens.peek() else 0


class ByteOffset(Immediate, kind="byte_offset"):
    """A scalar load's offset, where it is written as an operand. It is a modifier all the same."""

    def text(self, word: int) -> str:
        offset = self.field.get_signed(word)
        if offset < 0 and "unsigned" in self.settings:
            raise InvalidInstruction("a negative offset is reserved")
        return hex(offset)

    def entries(self, word: int) -> Iterable[SlotOperand]:
        return ()

    def modifiers(self, word: int) -> dict[str, int]:
        return {"offset": self.field.get_signed(word)}

    def read(self, statement: Statement) -> int:
        if not statement.tokens.peek() or statement.tokens.peek() in ("glc", "dlc"):
            return 0
        self.refuse_register(statement)
        limit = 1 << self.field.width - 1
        return statement.integer(0 if "unsigned" in self.settings else -limit, limit - 1, "offset")


class Branch(Immediate, kind="branch"):
    """The distance to a branch's target, in words from the next instruction."""

    def text(self, word: int) -> str:
        return str(self.field.get(word))

    def distance(self, word: int) -> int:
        """Return the distance in bytes from the instruction's own start."""
        return 4 * self.field.get_signed(word) + 4

    def read(self, statement: Statement) -> int:
        self.refuse_register(statement)
        position = statement.tokens.position
        target = parse_expression(statement.tokens, statement.scope)
        if isinstance(target, Expression):
            statement.fixups = (Fixup(target, 0, 2, branch=_words_to),)
            return 0
        statement.tokens.position = position
        return self.number(statement)


def _words_to(distance: int) -> int:
    words, rest = divmod(distance - 4, 4)
    if rest:
        raise StatementError("the branch target is not a multiple of 4 bytes away")
    if not -0x8000 <= words < 0x8000:
        raise StatementError(f"the branch target is {distance} bytes away, and a branch reaches 128 KiB")
    return words & 0xFFFF
