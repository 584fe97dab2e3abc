"""Parses the operands of a RISC-V statement."""

from __future__ import annotations

from typing import NamedTuple

from roc_arch_riscv.table import FENCE_LETTERS, REGISTER_NAMES
from roc_isa.assembly.extending import Expression, Operation, Scope, Tokens, parse_expression

REGISTERS = {name: number for number, abi in enumerate(REGISTER_NAMES) for name in (abi, f"x{number}")} | {"fp": 8}
MODIFIERS = ("hi", "lo", "pcrel_hi", "pcrel_lo")
_FENCE_SETS = {
    "".join(letter for bit, letter in enumerate(FENCE_LETTERS) if value & 8 >> bit): value for value in range(1, 16)
}


class Argument(NamedTuple):
    value: int | Expression
    position: int = 0
    """Its first token."""
    modifier: str = ""
    """`hi` for `%hi(value)`."""


def parse_arguments(tokens: Tokens, scope: Scope, fence: bool) -> tuple[str, list[Argument]]:
    """Return the arguments and their shape, with `r` for a register and `i` for a number: `r, i(r)`."""
    shapes: list[str] = []
    arguments: list[Argument] = []
    while tokens.peek():
        if shapes:
            tokens.expect(",")
        at, word = tokens.position, tokens.peek().lower()
        names = _FENCE_SETS if fence else REGISTERS
        # Registers may be in capitals, unless the file has given that name a meaning.
        if word in names and (tokens.peek() == word or not scope.is_defined(tokens.peek())):
            tokens.take()
            arguments.append(Argument(names[word], at))
            shapes.append("i" if fence else "r")
            continue
        no_offset = word == "(" and tokens.peek(1).lower() in REGISTERS
        arguments.append(Argument(0, at) if no_offset else _immediate(tokens, scope))
        shapes.append("i")
        if tokens.accept("("):
            if tokens.peek().lower() not in REGISTERS:
                raise tokens.unexpected("a register")
            arguments.append(Argument(REGISTERS[tokens.take().lower()], tokens.position - 1))
            tokens.expect(")")
            shapes[-1] = "i(r)"
    return ", ".join(shapes), arguments


def _immediate(tokens: Tokens, scope: Scope) -> Argument:
    at, modifier = tokens.position, ""
    if tokens.accept("%"):
        if tokens.peek().lower() not in MODIFIERS:
            raise tokens.unexpected(" or ".join(f"%{name}" for name in MODIFIERS))
        modifier = tokens.take().lower()
        tokens.expect("(")
    value = parse_expression(tokens, scope)
    if isinstance(value, float):
        raise tokens.error("expected an integer", at)
    if modifier:
        tokens.expect(")")
    if isinstance(value, Operation) and value.name == "@plt":
        value = value.operands[0]
    return Argument(value, at, modifier)
