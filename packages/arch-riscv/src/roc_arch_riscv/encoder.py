"""Encodes a statement: an instruction, an alias of one, or a pseudo-instruction that stands for several."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from roc_arch_riscv.parser import Argument, parse_arguments
from roc_arch_riscv.table import LOWER, OTHER_ALIASES, PRINTED_ALIASES, RA, T1, UPPER, Field, Form, opcodes
from roc_isa.assembly.extending import Encoded, Fixup, Operation, Scope, StatementError, Tokens, quote, suggest
from roc_isa.extending import signed

PCREL_LO = "@pcrel_lo"
"""Marks the label of an `auipc`, whose distance the dialect then looks up."""

_FIELD_NAME = re.compile(r"\w+")
_EXTENSIONS = {"sext.b": (8, "srai"), "sext.h": (16, "srai"), "zext.h": (16, "srli"), "zext.w": (32, "srli")}


def _shape(syntax: str) -> str:
    return _FIELD_NAME.sub(lambda match: "r" if match[0].startswith("r") else "i", syntax)


def _low(value: int) -> int:
    return signed(value, 12)


def _high(value: int) -> int:
    """Return the upper 20 bits, rounded up where the lower 12 count as negative."""
    return (value - _low(value) >> 12) % (1 << 20)


def _checked(field: Field, value: int) -> int:
    values = field.values
    if value not in values:
        kind = "an even number" if values.step == 2 else "a number"
        raise StatementError(f"{value} is out of range: expected {kind} from {values[0]} to {values[-1]}")
    return field.insert(value)


class Encoder:
    def __init__(self, register_bits: int) -> None:
        self._bits = register_bits
        self._table = table = opcodes(register_bits)
        self._forms: dict[str, dict[str, tuple[str, Callable[[Tokens, list[Argument]], Encoded]]]] = {}
        real = [Form(name, row.syntax, name) for name, row in table.items()]
        for form in (*real, *PRINTED_ALIASES, *OTHER_ALIASES):
            if form.opcode in table:
                self._add(form.mnemonic, form.syntax, partial(self._plain, form))
        self._add("li", "rd, imm", self._load_immediate)
        for name in ("la", "lla"):
            self._add(name, "rd, symbol", lambda _, args: self._far("addi", args[1], args[0].value, rd=args[0].value))
        self._add("call", "symbol", lambda _, args: self._far("jalr", args[0], RA, rd=RA))
        self._add("call", "rd, symbol", lambda _, args: self._far("jalr", args[1], args[0].value, rd=args[0].value))
        self._add("tail", "symbol", lambda _, args: self._far("jalr", args[0], T1))
        self._add("jump", "symbol, rt", lambda _, args: self._far("jalr", args[0], args[1].value))
        for name, row in table.items():
            if row.flags & {"load", "store"}:
                self._add(name, "rd, symbol" if "load" in row.flags else "rs2, symbol, rt", partial(self._access, name))
        for name, (bits, shift) in _EXTENSIONS.items():
            if bits < register_bits:
                self._add(name, "rd, rs1", partial(self._extend, register_bits - bits, shift))

    def _add(self, mnemonic: str, syntax: str, encode: Callable[[Tokens, list[Argument]], Encoded]) -> None:
        self._forms.setdefault(mnemonic, {})[_shape(syntax)] = syntax, encode

    def encode(self, tokens: Tokens, scope: Scope) -> Encoded:
        at, mnemonic = tokens.position, tokens.take().lower()
        forms = self._forms.get(mnemonic)
        if forms is None:
            hint = " (it needs rv64i)" if mnemonic in opcodes(64) else suggest(mnemonic, self._forms)
            raise tokens.error(f"unknown instruction {quote(mnemonic)}{hint}", at)
        shape, arguments = parse_arguments(tokens, scope, fence=mnemonic == "fence")
        if shape not in forms:
            choices = " or ".join(f"`{mnemonic} {syntax}`".replace(" `", "`") for syntax, _ in forms.values())
            raise tokens.error(f"wrong operands: expected {choices}", at + 1)
        return forms[shape][1](tokens, arguments)

    def _word(self, name: str, **values: object) -> bytes:
        row = self._table[name]
        fields = (row.fields[key].insert(value) for key, value in values.items() if isinstance(value, int))
        return (row.match + sum(fields)).to_bytes(4, "little")

    def _plain(self, form: Form, tokens: Tokens, arguments: list[Argument]) -> Encoded:
        row = self._table[form.opcode]
        word, fixups = int.from_bytes(self._word(form.opcode, **form.fixed), "little"), []
        for name, (value, position, modifier) in zip(_FIELD_NAME.findall(form.syntax), arguments, strict=True):
            field = row.fields[name]
            fits = field is UPPER if modifier.endswith("hi") else field.values == LOWER.values
            if modifier and (not fits or (modifier.startswith("pcrel") and isinstance(value, int))):
                raise tokens.error(f"%{modifier} doesn't suit this operand", position)
            convert = partial(self._convert, field, modifier)
            if isinstance(value, int):
                try:
                    word += convert(value)
                except StatementError as error:
                    raise tokens.error(str(error), position) from None
            elif row.encoding in ("B", "J") or modifier == "pcrel_hi":
                fixups.append(Fixup(value, 0, 4, branch=convert))
            else:
                marked = Operation(PCREL_LO, int, (value,)) if modifier == "pcrel_lo" else value
                fixups.append(Fixup(marked, 0, 4, convert=convert))
        return word.to_bytes(4, "little"), tuple(fixups)

    def _convert(self, field: Field, modifier: str, value: int) -> int:
        if modifier:
            return field.insert(_high(value) if modifier.endswith("hi") else _low(value))
        return _checked(field, signed(value, 32) if self._bits == 32 and field.signed and value >> 31 == 1 else value)

    def _far(self, name: str, target: Argument, base: object, **values: object) -> Encoded:
        """An `auipc` and an instruction that adds the rest of the distance."""
        if isinstance(target.value, int) or target.modifier:
            raise StatementError("expected a label")
        low = self._table[name].fields["imm"]

        def split(distance: int) -> int:
            return UPPER.insert(_high(distance)) | low.insert(_low(distance)) << 32

        code = self._word("auipc", rd=base) + self._word(name, rs1=base, **values)
        return code, (Fixup(target.value, 0, 8, branch=split),)

    def _access(self, name: str, tokens: Tokens, arguments: list[Argument]) -> Encoded:
        register, target, *scratch = arguments
        if scratch:
            return self._far(name, target, scratch[0].value, rs2=register.value)
        return self._far(name, target, register.value, rd=register.value)

    def _extend(self, count: int, shift: str, tokens: Tokens, arguments: list[Argument]) -> Encoded:
        rd, rs1 = (argument.value for argument in arguments)
        return self._word("slli", rd=rd, rs1=rs1, imm=count) + self._word(shift, rd=rd, rs1=rd, imm=count), ()

    def _load_immediate(self, tokens: Tokens, arguments: list[Argument]) -> Encoded:
        rd, (value, position, modifier) = arguments[0].value, arguments[1]
        if modifier or not isinstance(value, int):
            return self._plain(Form("li", "rd, imm", "addi", {"rs1": 0}), tokens, arguments)
        if not -(1 << self._bits - 1) <= value < 1 << self._bits:
            raise tokens.error(f"{value} doesn't fit in {self._bits} bits", position)
        return self._constant(rd, signed(value, self._bits)), ()

    def _constant(self, rd: object, value: int) -> bytes:
        """Build the upper bits, and then add the low twelve."""
        low, add = _low(value), "addi"
        if value == low:
            return self._word("addi", rd=rd, imm=low)
        if value == signed(value, 32):
            code = self._word("lui", rd=rd, imm=_high(value))
            if self._bits == 64 and value - low == 1 << 31:
                add = "addiw"
        else:
            upper = signed(value - low, 64)
            zeros = (upper & -upper).bit_length() - 1
            code = self._constant(rd, upper >> zeros) + self._word("slli", rd=rd, rs1=rd, imm=zeros)
        return code + (self._word(add, rd=rd, rs1=rd, imm=low) if low else b"")
