"""One line of assembly on its way to becoming an instruction, and the parser of its registers and constants."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from roc_isa.amdgpu.encoding.processor import AGPR, TTMP, VGPR, Processor, scalar_alignment
from roc_isa.assembly.expressions import Scope, parse_constant, parse_expression, parse_primary
from roc_isa.assembly.fixups import Fixup
from roc_isa.assembly.lexer import Tokens, quote
from roc_isa.assembly.values import Expression

_REGISTER = re.compile(r"(v|s|a|acc|ttmp)(\d{1,9})(?:\.([lh]))?", re.ASCII)
_HALVES = {None: None, "l": False, "h": True}
_FILES = {"v": VGPR, "s": 0, "a": AGPR, "acc": AGPR, "ttmp": TTMP}


class Mismatch(Exception):
    """The text is not an instance of the form being tried. Another form of the mnemonic may still take it."""

    def __init__(self, message: str, position: int, certain: bool = False, known: Iterable[str] = ()) -> None:
        self.message = message
        self.position = position
        self.certain = certain
        """Whether the text was understood, so that this is the error to show."""
        self.known = known
        """Names of which the nearest is worth suggesting. That takes long, so it waits until the error is shown."""


class ParsedOperand(NamedTuple):
    """A register or a constant as it is written."""

    code: int = -1
    """The first register's code, or -1 for a constant."""
    width: int = 1
    """How many registers; 0 for a special one that suits any width."""
    high: bool | None = None
    """Whether it ends in `.h`, or `.l`, or neither."""
    number: int | float | Expression = 0
    neg: bool = False
    abs: bool = False
    sext: bool = False
    forced: str = ""
    """`lit` or `lit64`."""


class Names:
    """A processor's registers, by the tokens that spell them."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.known: dict[object, ParsedOperand] = {
            name: ParsedOperand(*place) for name, place in processor.special_registers().items()
        }
        self.limits = {VGPR: 256, AGPR: 256, 0: processor.sgprs, TTMP: 16}


class Statement:
    """A cursor over a line, and the bits that the form being tried has gathered from it."""

    def __init__(self, tokens: Tokens, scope: Scope, names: Names) -> None:
        self.tokens = tokens
        self.scope = scope
        self.processor = names.processor
        self._names = names
        self._parsed: dict[int, tuple[ParsedOperand, int]] = {}

    def restart(self, position: int, has_literal64: bool = False) -> None:
        """Forget what the last form gathered. If the next always has a 64-bit literal, its sources must share that."""
        self.has_literal64 = has_literal64
        self.tokens.position = position
        self.word = 0
        self.defined = 0
        self.literal_size = 0
        self.fixups: tuple[Fixup, ...] = ()
        self.values: dict[str, ParsedOperand] = {}
        self.positions: dict[str, int] = {}
        """Where each operand and modifier starts, by its role."""
        self.checks: list[Callable[[int], None]] = []
        """What has to wait for the modifiers. Each is given the whole instruction."""

    def set(self, bits: int, mask: int, position: int, clash: str = "this contradicts an earlier operand") -> None:
        """Give some bits their value. If they have another already, `clash` says why that is wrong."""
        if (self.word ^ bits) & self.defined & mask:
            raise Mismatch(clash, position)
        self.word |= bits
        self.defined |= mask

    def mismatch(self, wanted: str) -> Mismatch:
        """Return an error that says what should have come next."""
        token = self.tokens.peek()
        return Mismatch(
            f"expected {wanted}, found {quote(token) if token else 'the end of the line'}", self.tokens.position
        )

    def integer(self, low: int, high: int, what: str) -> int:
        """Parse a constant that must lie in a range."""
        position = self.tokens.position
        value = parse_constant(self.tokens, self.scope)
        if not low <= value <= high:
            raise Mismatch(f"{what} {value} is out of range: use {low} to {high}", position, certain=True)
        return value

    def named(self, names: dict[str, int], what: str, high: int | None = None) -> int:
        """Parse one of some names; or, if `high` is given, a constant up to it."""
        token = self.tokens.peek()
        if token.upper() in names:
            self.tokens.take()
            return names[token.upper()]
        if high is not None and not (token[:1].isalpha() and not isinstance(self.scope.lookup(token), int)):
            return self.integer(0, high, what)
        raise Mismatch(f"unknown {what} {quote(token)}", self.tokens.position, certain=True, known=names)

    def integers(self, high: int, what: str) -> list[int]:
        """Parse a list in brackets."""
        self.tokens.expect("[")
        values = [self.integer(0, high, what)]
        while self.tokens.accept(","):
            values.append(self.integer(0, high, what))
        self.tokens.expect("]")
        return values

    def value(self) -> ParsedOperand:
        """Parse a register or a constant, with its input modifiers."""
        tokens = self.tokens
        start = tokens.position
        if value := self._names.known.get(tokens.items[start]):
            if tokens.items[start + 1] != ".h" and tokens.items[start + 1] != ".l":
                tokens.position = start + 1
                return value
        elif start in self._parsed:
            value, tokens.position = self._parsed[start]
            return value
        value = self._register() or self._modified()
        self._parsed[start] = value, tokens.position
        return value

    def _modified(self) -> ParsedOperand:
        tokens = self.tokens
        if not tokens.peek() or tokens.peek() == ",":
            raise self.mismatch("an operand")
        if self._opens("sext"):
            return self._closed(self._plain(), ")")._replace(sext=True)
        if self._opens("neg"):
            return self._closed(self._absolute(), ")")._replace(neg=True)
        if tokens.accept("-"):
            start = tokens.position
            if tokens.peek() == "|" or (tokens.peek() == "abs" and tokens.peek(1) == "(") or self._register():
                tokens.position = start
                return self._absolute()._replace(neg=True)
            tokens.position = start - 1
        return self._absolute()

    def _absolute(self) -> ParsedOperand:
        if self._opens("abs"):
            return self._closed(self._plain(), ")")._replace(abs=True)
        if self.tokens.accept("|"):
            return self._closed(self._plain(between_bars=True), "|")._replace(abs=True)
        return self._plain()

    def _plain(self, between_bars: bool = False) -> ParsedOperand:
        for forced in ("lit", "lit64"):
            if self._opens(forced):
                return self._closed(ParsedOperand(number=parse_expression(self.tokens, self.scope), forced=forced), ")")
        parse = parse_primary if between_bars else parse_expression
        return self._register() or ParsedOperand(number=parse(self.tokens, self.scope))

    def _opens(self, function: str) -> bool:
        tokens = self.tokens
        if tokens.peek() != function or tokens.peek(1) != "(":
            return False
        tokens.position += 2
        return True

    def _closed(self, value: ParsedOperand, closer: str) -> ParsedOperand:
        self.tokens.expect(closer)
        return value

    def _register(self) -> ParsedOperand | None:
        tokens, known = self.tokens, self._names.known
        start = tokens.position
        token = tokens.items[start].lower()
        if token in _FILES and tokens.items[start + 1] == "[":
            return self._range(token)
        if token == "[":
            return self._list()
        if token not in known:
            match = _REGISTER.fullmatch(token)
            if not match:
                return None
            known[token] = self._run(match[1], int(match[2]), 1, start)._replace(high=_HALVES[match[3]])
        tokens.position += 1
        return known[token]

    def _range(self, file: str) -> ParsedOperand:
        tokens = self.tokens
        start = tokens.position
        spelling = tuple(tokens.items[start : start + 6])
        if value := self._names.known.get(spelling):
            tokens.position += 6
            return value
        tokens.position += 2
        first = parse_constant(tokens, self.scope)
        last = parse_constant(tokens, self.scope) if tokens.accept(":") else first
        tokens.expect("]")
        value = self._run(file, first, last - first + 1, start)
        if tokens.peek() in (".l", ".h"):
            return value._replace(high=tokens.take() == ".h")
        if spelling[2:] == (str(first), ":", str(last), "]") and last > first:
            self._names.known[spelling] = value
        return value

    def _list(self) -> ParsedOperand | None:
        """Parse `[s0, s1]`, which is `s[0:1]`."""
        tokens = self.tokens
        start = tokens.position
        registers: list[ParsedOperand] = []
        while tokens.accept("," if registers else "["):
            register = None if tokens.peek() == "[" else self._register()
            if register is None and not registers:
                tokens.position = start
                return None
            if (
                register is None
                or register.width != 1
                or register.code != (registers or [register])[0].code + len(registers)
            ):
                raise Mismatch("the registers in a list must be single, and follow one another", start)
            registers.append(register)
        tokens.expect("]")
        if registers[0].code < VGPR and registers[0].code % scalar_alignment(len(registers)):
            raise tokens.error(f"{len(registers)} scalar registers can't start at this one", start)
        return ParsedOperand(registers[0].code, len(registers))

    def _run(self, file: str, first: int, width: int, start: int) -> ParsedOperand:
        base = _FILES[file]
        limit = self._names.limits[base]
        # With more than 256 VGPRs, a run may reach into the next bank.
        reach = 32 if base == VGPR and self.processor.has("1024-addressable-vgprs") else 0
        if not 1 <= width <= 32:
            raise self.tokens.error("a range runs from its first register up to its last, over at most 32", start)
        if not 0 <= first < limit or first + width > limit + reach:
            raise self.tokens.error(f"the register is out of range: use {file}0 to {file}{limit - 1}", start)
        if base < VGPR and first % scalar_alignment(width):
            message = f"{width} scalar registers must start at a multiple of {scalar_alignment(width)}"
            raise self.tokens.error(message, start)
        return ParsedOperand(base + first, width)
