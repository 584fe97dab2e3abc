"""Macro definitions, their arguments, and the substitution of those into text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from roc_isa.assembly.lexer import CHARACTER, STRING, StatementError, Tokens, quote, suggest
from roc_isa.assembly.source import Line

_PIECE = re.compile(rf"\s+|{STRING}|{CHARACTER}|[\w.$]+|==|!=|<=|>=|<<|>>|<>|&&|\|\||.", re.ASCII)
_OPERATORS = frozenset((*"+-~/*.=|^&!<>", "==", "||", "&&", "!=", "<=", "<<", "<>", ">=", ">>"))
_KEYWORD = re.compile(r"([A-Za-z_.$][\w.$]*+)\s*+=(?!=)\s*", re.ASCII)
_PARAMETER = re.compile(r"([A-Za-z_.$][\w.$]*+)(?:\s*+:\s*+(\w*))?(\s*+=\s*)?", re.ASCII)
_GAP = re.compile(r"\s*,?\s*")
_ANGLED = re.compile(r"<((?:[^>!]|!.)*+)>")
_REFERENCE = re.compile(r"\\(\(\)|[@+]|[\w.$]+)", re.ASCII)
_ALTERNATE_REFERENCE = re.compile(r"(\\?(?:[\w.$]+&?)|\\\(\)|\\[@+])", re.ASCII)

Evaluate = Callable[[str], int]
"""Gives the value of `%expression` under `.altmacro`."""


class Parameter(NamedTuple):
    default: str = ""
    required: bool = False
    variadic: bool = False


class Template:
    """Lines with references to parameters, split once so that each expansion is a join."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self._split: dict[bool, list[tuple[int, list[str]]]] = {}

    def expand(self, values: Mapping[str, str], alternate: bool, room: int) -> list[Line] | None:
        """Return the lines with the values in, or None if they would take more characters than there is room for."""
        if alternate not in self._split:
            pattern = _ALTERNATE_REFERENCE if alternate else _REFERENCE
            self._split[alternate] = [(number, pattern.split(text)) for number, text in self.lines]
        lines = []
        for number, parts in self._split[alternate]:
            if len(parts) > 1:
                parts = parts.copy()
                if alternate:
                    parts[1::2] = [values.get(part.removeprefix("\\").removesuffix("&"), part) for part in parts[1::2]]
                else:
                    parts[1::2] = [values[part] if part in values else "\\" + part for part in parts[1::2]]
            room -= sum(map(len, parts))
            if room < 0:
                return None
            lines.append((number, "".join(parts)))
        return lines


class Macro:
    """A `.macro`."""

    def __init__(self, name: str, parameters: dict[str, Parameter], path: str, body: list[Line]) -> None:
        self.name = name
        self.parameters = parameters
        self.path = path
        self.body = Template(body)
        self.calls = 0
        self._bound: dict[str, dict[str, str]] = {}

    def bind(self, tokens: Tokens, evaluate: Evaluate | None) -> dict[str, str]:
        """Return each parameter's text for a call."""
        text = tokens.rest()
        if evaluate or text not in self._bound:
            values = self._bind(text, evaluate)
            if evaluate:
                return values
            self._bound[text] = values
        return self._bound[text]

    def _bind(self, text: str, evaluate: Evaluate | None) -> dict[str, str]:
        given: dict[str, str] = {}
        positional, position = iter(self.parameters), 0
        while position < len(text):
            if keyword := _KEYWORD.match(text, position):
                name, position, positional = keyword[1], keyword.end(), iter(())
                if name not in self.parameters:
                    hint = suggest(name, self.parameters)
                    raise StatementError(f"macro {self.name} has no parameter {quote(name)}{hint}")
            elif not (name := next(positional, "")):
                takes = f"takes {', '.join(self.parameters)}" if self.parameters else "takes none"
                raise StatementError(f"no parameter is left for {quote(text[position:])}: macro {self.name} {takes}")
            if self.parameters[name].variadic:
                given[name], position = text[position:], len(text)
            else:
                given[name], position = _argument(text, position, evaluate)
        for name, parameter in self.parameters.items():
            if parameter.required and not given.get(name):
                raise StatementError(f"macro {self.name} needs a value for {name}")
        return {name: given.get(name) or parameter.default for name, parameter in self.parameters.items()}


def parse_parameters(text: str) -> dict[str, Parameter]:
    """Parse what follows a macro's name: `a, b:req, c=1, rest:vararg`."""
    parameters: dict[str, Parameter] = {}
    position, last = _skip_gap(text, 0), Parameter()
    while position < len(text):
        match = _PARAMETER.match(text, position)
        if not match or match[2] not in (None, "req", "vararg"):
            raise StatementError(f"expected name, name=default, name:req or name:vararg at {quote(text[position:])}")
        if match[1] in parameters or last.variadic:
            raise StatementError(f"parameter {match[1]} " + ("follows a vararg" if last.variadic else "is repeated"))
        default, position = _argument(text, match.end(), None) if match[3] else ("", _skip_gap(text, match.end()))
        parameters[match[1]] = last = Parameter(default, match[2] == "req", match[2] == "vararg")
    return parameters


def split_arguments(text: str, evaluate: Evaluate | None) -> Iterator[str]:
    """Yield the values of an `.irp`."""
    position = 0
    while position < len(text):
        value, position = _argument(text, position, evaluate)
        yield value


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _argument(text: str, start: int, evaluate: Evaluate | None) -> tuple[str, int]:
    """Return one argument and where the next starts. A comma ends it, and so does a space but before an operator."""
    if evaluate and (angled := _ANGLED.match(text, start)):
        return re.sub("!(.)", r"\1", angled[1]), _skip_gap(text, angled.end())
    pieces: list[str] = []
    depth, spaced, joined, end = 0, False, False, len(text)
    for match in _PIECE.finditer(text, start):
        piece = match[0]
        if depth == 0 and piece.isspace():
            spaced = not joined
            continue
        if depth == 0 and (piece == "," or (spaced and piece not in _OPERATORS)):
            end = match.start()
            break
        joined, spaced = spaced, False
        depth = max(depth + (piece == "(") - (piece == ")"), 0)
        pieces.append(piece[1:-1] if len(piece) > 1 and piece[0] == '"' == piece[-1] else piece)
    if depth:
        raise StatementError("a parenthesis in a macro's argument is never closed")
    value = "".join(pieces)
    return str(evaluate(value[1:])) if evaluate and text.startswith("%", start) else value, _skip_gap(text, end)
