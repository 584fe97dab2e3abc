"""Splits a statement into tokens.

Tokens are plain strings, since most of an assembler's time goes into them. Columns are worked out only for an error.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from roc_isa.errors import AssemblyError

STRING = r'"(?:[^"\\\n]|\\.)*+"?'
"""It matches a string that is never closed too, so that no line is scanned twice."""
CHARACTER = r"'(?:[^\\\n]|\\.)'"
NAME = r"(?:[A-Za-z_$]|\.(?!\d))[\w.$]*"

_TOKEN = re.compile(
    rf"""[A-Za-z_$][\w.$]*
    | [,\[\]()]
    | 0[xX][\da-fA-F]*+\.?[\da-fA-F]*+[pP][-+]?\d+
    | (?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.$]) | \d+[eE][-+]?\d+(?![\w.$])
    | \d\w* | \.[\w.$]* | @[\w@]+
    | :: | << | >> | <= | >= | <> | == | != | && | \|\|
    | {STRING} | {CHARACTER} | \S""",
    re.VERBOSE | re.ASCII,
)
_NAME = re.compile(NAME, re.ASCII)
_CLOSED_STRING = re.compile(STRING.removesuffix("?"))
_FLOAT = re.compile(r"(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+", re.ASCII)
_HEX_FLOAT = re.compile(r"0[xX][\da-fA-F]*+\.?[\da-fA-F]*+[pP][-+]?\d+", re.ASCII)
_INTEGER = re.compile(r"(?:0x([\da-f]+)|0b([01]+)|(0[0-7]*)|([1-9]\d{0,30})|(\d[\da-f]*)h)u?l{0,2}", re.ASCII | re.I)
_INTEGER_BASES = (16, 2, 8, 10, 16)
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|[xX][\da-fA-F]+|.)", re.DOTALL)
_ESCAPED = {b"b": 8, b"t": 9, b"n": 10, b"f": 12, b"r": 13, b'"': 34, b"'": 39, b"\\": 92}

END = ""
"""The token after a statement's last."""


class StatementError(AssemblyError):
    """A statement is wrong. Whoever knows its file and line adds them."""

    def __init__(self, message: str, column: int | None = None) -> None:
        super().__init__(message)
        self.column = column
        """Where in the statement's text, from 0; None for the statement as a whole."""


class Tokens:
    """A cursor over the tokens of one statement, which holds no comment.

    A parser in a hurry may read `items` and set `position` itself. `items` ends with two END tokens.
    """

    __slots__ = ("items", "position", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self.items: list[str] = [*_TOKEN.findall(text), END, END]
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        """Return the next token, or the one after it, without taking it."""
        return self.items[self.position + ahead]

    def take(self) -> str:
        """Return the next token and move past it."""
        token = self.items[self.position]
        if token:
            self.position += 1
        return token

    def accept(self, token: str) -> bool:
        """Take the next token if it is the given one."""
        if self.items[self.position] != token:
            return False
        self.position += 1
        return True

    def expect(self, token: str) -> None:
        """Take the next token, which must be the given one."""
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def expect_end(self) -> None:
        """Check that no token is left."""
        if self.items[self.position]:
            raise self.unexpected("the end of the line")

    def name(self) -> str:
        """Take a symbol's name, which may be in quotes."""
        token = self.peek()
        if _NAME.fullmatch(token):
            return self.take()
        if len(token) > 2 and token[0] == '"':
            name = self.string().decode(errors="replace")
            if "\0" not in name:
                return name
        raise self.unexpected("a name")

    def string(self) -> bytes:
        """Take a string in double quotes."""
        token = self.peek()
        if not _CLOSED_STRING.fullmatch(token):
            raise self.unexpected("a string in double quotes")
        try:
            value = unescape(token[1:-1])
        except ValueError as error:
            raise self.error(str(error)) from None
        self.position += 1
        return value

    def column(self, position: int | None = None) -> int:
        """Return where a token starts in the text; by default the next token."""
        wanted = self.position if position is None else position
        starts = (match.start() for index, match in enumerate(_TOKEN.finditer(self.text)) if index == wanted)
        return next(starts, len(self.text.rstrip()))

    def rest(self) -> str:
        """Take all that is left, as text."""
        text = self.text[self.column() :].rstrip()
        self.position = len(self.items) - 2
        return text

    def error(self, message: str, position: int | None = None) -> StatementError:
        """Return an error that points at a token; by default the next one."""
        return StatementError(message, self.column(position))

    def unexpected(self, wanted: str) -> StatementError:
        """Return an error that says what should have come next."""
        return self.error(f"expected {wanted}, found {quote(self.peek()) if self.peek() else 'the end of the line'}")


def is_name(token: str) -> bool:
    """Tell whether a token is an identifier."""
    return _NAME.fullmatch(token) is not None


def number(token: str) -> int | float | None:
    """Return the value of a numeric or character token, or None if it is something else."""
    if match := _INTEGER.fullmatch(token):
        group = match.lastindex or 0
        return int(match[group], _INTEGER_BASES[group - 1])
    if _FLOAT.fullmatch(token):
        return float(token)
    try:
        if _HEX_FLOAT.fullmatch(token):
            return float.fromhex(token)
        if len(token) > 2 and token[0] == "'":
            (code,) = unescape(token[1:-1])
            return code
    except (ValueError, OverflowError):
        pass
    return None


def unescape(text: str) -> bytes:
    """Return the bytes that the inside of a quoted string stands for."""
    return _ESCAPE.sub(_escaped_byte, text.encode(errors="surrogateescape"))


def _escaped_byte(match: re.Match[bytes]) -> bytes:
    escape = match[1]
    if escape[0] in b"01234567":
        code = int(escape, 8)
    else:
        code = int(escape[1:][-2:], 16) if len(escape) > 1 else _ESCAPED.get(escape, 256)
    if code > 255:
        raise ValueError(f"unknown escape sequence \\{escape.decode(errors='replace')}")
    return bytes([code])


def quote(text: str) -> str:
    """Quote a piece of the user's text for a one-line message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def suggest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return ` (did you mean ...?)` with the known word that is nearest, or nothing if none is near."""
    import difflib

    close = difflib.get_close_matches(word[:200], list(known), n=1, cutoff=cutoff)
    return f" (did you mean {close[0]}?)" if close else ""
