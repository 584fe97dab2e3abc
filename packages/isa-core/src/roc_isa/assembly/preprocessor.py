"""Decides which lines get assembled: includes, macros, repeats and conditionals."""

from __future__ import annotations

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from roc_isa.assembly.expressions import parse_constant
from roc_isa.assembly.lexer import StatementError, Tokens, quote
from roc_isa.assembly.macros import Evaluate, Macro, Template, parse_parameters, split_arguments
from roc_isa.assembly.source import Line, Origin, SourcePlace, find_file, read_source, split_lines
from roc_isa.assembly.symbols import SymbolTable
from roc_isa.errors import AssemblyError

MAX_DEPTH = 256
"""How deep includes, macros and repeats may nest."""
MAX_EXPANDED_LINES = 1_000_000
MAX_EXPANDED_CHARACTERS = 1 << 25
MAX_MACRO_CALLS = 100_000

_FIRST_WORD = re.compile(r"\s*([\w.$]*)", re.ASCII)
_MACRO_ENDS = (".endm", ".endmacro")
_REPEATS = (".rept", ".rep", ".irp", ".irpc")
_SIGN_TESTS = {"": operator.ne} | {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_IFS = frozenset(f".if{test}" for test in (*_SIGN_TESTS, "def", "ndef", "notdef", "b", "nb", "c", "nc", "eqs", "nes"))


class Frame:
    """Lines that are being assembled: those of a file, or of one expansion."""

    __slots__ = ("conditions", "line", "lines", "origin", "text")

    def __init__(self, lines: Iterable[Line], origin: Origin) -> None:
        self.lines: Iterator[Line] = iter(lines)
        self.origin = origin
        self.line, self.text = 1, ""
        self.conditions: list[tuple[SourcePlace, bool]] = []
        """Each open `.if`, and whether its `.else` has passed."""


class Preprocessor:
    """A stack of frames, and the directives that push them and skip their lines."""

    def __init__(self, symbols: SymbolTable, comment: str, separator: str, directories: list[Path]) -> None:
        self.frames: list[Frame] = []
        self.macros: dict[str, Macro] = {}
        self._symbols = symbols
        self._syntax = comment, separator
        self._directories = directories
        self._included: dict[Path, list[Line]] = {}
        self._lines_left, self._characters_left = MAX_EXPANDED_LINES, MAX_EXPANDED_CHARACTERS
        self._calls = 0
        self._alternate = False

    def start(self, text: str, path: str) -> None:
        """Begin with the main file."""
        origin = Origin(path)
        self.frames.append(Frame(split_lines(text, origin, *self._syntax), origin))

    def location(self) -> SourcePlace:
        """Return the statement that is being assembled."""
        frame = self.frames[-1]
        return SourcePlace(frame.origin, frame.line, frame.text)

    def leave(self) -> None:
        """Drop the frame whose lines are done."""
        if conditions := self.frames[-1].conditions:
            raise conditions[-1][0].error("this .if has no .endif")
        self.frames.pop()

    def find_file(self, name: str) -> Path:
        """Look beside the current file, then in the include directories, then in the working directory."""
        return find_file(name, [Path(self.frames[-1].origin.path).parent, *self._directories, Path()])

    def take_block(self, ends: tuple[str, ...], starts: tuple[str, ...] = ()) -> list[Line]:
        """Take the lines up to the directive that closes the current one."""
        body: list[Line] = []
        depth = 0
        for line in self.frames[-1].lines:
            word = first_word(line[1])
            depth += (word in starts) - (word in ends)
            if depth < 0:
                return body
            body.append(line)
        raise StatementError(f"this block has no {ends[0]}")

    def call(self, macro: Macro, tokens: Tokens) -> None:
        """Expand a macro."""
        if self._calls == MAX_MACRO_CALLS:
            raise StatementError(f"macros are called more often than the limit of {MAX_MACRO_CALLS:,} times")
        values = {**macro.bind(tokens, self._evaluator), "+": str(macro.calls)}
        macro.calls += 1
        lines = self._expand(macro.body, values)
        self._calls += 1
        self._push(lines, macro.path, f"in macro {macro.name}")

    @property
    def _evaluator(self) -> Evaluate | None:
        return self._evaluate if self._alternate else None

    def _evaluate(self, text: str) -> int:
        tokens = Tokens(text)
        try:
            value = parse_constant(tokens, self._symbols)
            tokens.expect_end()
        except StatementError as error:
            raise StatementError(f"in %{text}: {error}") from None
        return value

    def _expand(self, template: Template, values: Mapping[str, str]) -> list[Line]:
        lines = template.expand({"()": "", "@": str(self._calls), **values}, self._alternate, self._characters_left)
        if lines is None:
            raise _too_much_text()
        self._charge(lines)
        return lines

    def _charge(self, lines: list[Line], times: int = 1) -> None:
        self._lines_left -= max(len(lines), 1) * times
        self._characters_left -= sum(len(text) for _, text in lines) * times
        if self._lines_left < 0:
            raise StatementError(f"macros and repeats expand past the limit of {MAX_EXPANDED_LINES:,} lines")
        if self._characters_left < 0:
            raise _too_much_text()

    def _push(self, lines: Iterable[Line], path: str, how: str) -> None:
        if len(self.frames) > MAX_DEPTH:
            raise StatementError(f"macros, repeats and includes nest deeper than the limit of {MAX_DEPTH}")
        self.frames.append(Frame(lines, Origin(path, how, self.location())))

    def _include(self, tokens: Tokens) -> None:
        path = self.find_file(tokens.string().decode(errors="surrogateescape"))
        key = path.resolve()
        if key in self._included:
            self._charge(self._included[key])
        else:
            try:
                text = read_source(path)
            except AssemblyError as error:
                raise StatementError(str(error)) from None
            self._included[key] = split_lines(text, Origin(str(path), "included", self.location()), *self._syntax)
        tokens.expect_end()
        self._push(self._included[key], str(path), "included")

    def _macro(self, tokens: Tokens) -> None:
        name = tokens.name()
        if name in self.macros:
            raise StatementError(f"macro {name} is already defined: remove it with .purgem first")
        parameters = parse_parameters(tokens.rest())
        body = self.take_block(_MACRO_ENDS, (".macro",))
        self.macros[name] = Macro(name, parameters, self.frames[-1].origin.path, body)

    def _purge(self, tokens: Tokens) -> None:
        name = tokens.name()
        if self.macros.pop(name, None) is None:
            raise StatementError(f"there is no macro {quote(name)}")

    def _exit_macro(self, tokens: Tokens) -> None:
        """Like LLVM, leave the innermost macro or repeat."""
        tokens.expect_end()
        if self.frames[-1].origin.how in ("", "included"):
            raise StatementError(".exitm is outside any macro")
        self.frames.pop()

    def _end(self, tokens: Tokens) -> None:
        tokens.expect_end()
        self.frames.clear()

    def _set_alternate(self, tokens: Tokens, on: bool) -> None:
        self._alternate = on

    def _repeat(self, tokens: Tokens) -> None:
        count = parse_constant(tokens, self._symbols)
        tokens.expect_end()
        if count < 0:
            raise StatementError(f"the count is negative: {count}")
        body = self.take_block((".endr",), _REPEATS)
        lines: Iterable[Line]
        if count <= self._lines_left and any("\\+" in text for _, text in body):
            template = Template(body)
            lines = [line for turn in range(count) for line in self._expand(template, {"+": str(turn), "@": "\\@"})]
        else:
            self._charge(body, count)
            lines = itertools.chain.from_iterable(itertools.repeat(body, count))
        self._push(lines, self.frames[-1].origin.path, "in .rept")

    def _repeat_for(self, tokens: Tokens, characters: bool) -> None:
        name = tokens.name()
        tokens.accept(",")
        values = list(split_arguments(tokens.rest(), self._evaluator))
        template = Template(self.take_block((".endr",), _REPEATS))
        turns = enumerate("".join(values) if characters else values)
        lines = [line for turn, value in turns for line in self._expand(template, {name: value, "+": str(turn)})]
        self._push(lines, self.frames[-1].origin.path, "in .irpc" if characters else "in .irp")

    def _if(self, tokens: Tokens, test: str) -> None:
        holds = self._test(tokens, test)
        self.frames[-1].conditions.append((self.location(), False))
        if not holds:
            self._skip(taken=False)

    def _test(self, tokens: Tokens, test: str) -> bool:
        if test in _SIGN_TESTS:
            holds = bool(_SIGN_TESTS[test](parse_constant(tokens, self._symbols), 0))
        elif test.endswith("def"):
            holds = self._symbols.is_defined(tokens.name()) == (test == "def")
        elif test in ("b", "nb"):
            holds = (not tokens.rest()) == (test == "b")
        elif test in ("c", "nc"):
            first, comma, second = tokens.rest().partition(",")
            if not comma:
                raise tokens.unexpected("','")
            holds = (first.strip() == second.strip()) == (test == "c")
        else:
            string = tokens.string()
            tokens.expect(",")
            holds = (string == tokens.string()) == (test == "eqs")
        tokens.expect_end()
        return holds

    def _else(self, tokens: Tokens, word: str) -> None:
        """The branch before this one was taken, so no other is."""
        if word == ".elseif":
            tokens.rest()
        tokens.expect_end()
        self._next_branch(word)
        self._skip(taken=True)

    def _next_branch(self, word: str) -> None:
        conditions = self.frames[-1].conditions
        if not conditions or (conditions[-1][1] and word != ".endif"):
            raise StatementError(f"{word} comes after .else" if conditions else f"{word} has no .if")
        start, _ = conditions.pop()
        if word != ".endif":
            conditions.append((start, word == ".else"))

    def _skip(self, taken: bool) -> None:
        """Pass over lines, up to the branch to take or the `.endif`."""
        frame, depth = self.frames[-1], 0
        for number, text in frame.lines:
            word = first_word(text)
            if word in _IFS or (depth and word == ".endif"):
                depth += 1 if word in _IFS else -1
            elif not depth and word in (".else", ".elseif", ".endif"):
                frame.line, frame.text = number, text
                tokens = Tokens(text)
                tokens.take()
                self._next_branch(word)
                if word != ".elseif":
                    tokens.expect_end()
                if word == ".endif" or (not taken and (word == ".else" or self._test(tokens, ""))):
                    return

    def _stray(self, tokens: Tokens, opener: str) -> None:
        raise StatementError(f"there is no {opener} for this to close")


def first_word(text: str) -> str:
    """Return the directive or mnemonic that a line starts with, in lower case."""
    match = _FIRST_WORD.match(text)
    return match[1].lower() if match else ""


def _too_much_text() -> StatementError:
    return StatementError(f"macros and repeats expand past the limit of {MAX_EXPANDED_CHARACTERS >> 20} MiB of text")


_with = functools.partial
DIRECTIVES: dict[str, Callable[[Preprocessor, Tokens], None]] = {
    ".include": Preprocessor._include,
    ".macro": Preprocessor._macro,
    ".purgem": Preprocessor._purge,
    ".exitm": Preprocessor._exit_macro,
    ".end": Preprocessor._end,
    ".altmacro": _with(Preprocessor._set_alternate, on=True),
    ".noaltmacro": _with(Preprocessor._set_alternate, on=False),
    **dict.fromkeys((".rept", ".rep"), Preprocessor._repeat),
    ".irp": _with(Preprocessor._repeat_for, characters=False),
    ".irpc": _with(Preprocessor._repeat_for, characters=True),
    **{word: _with(Preprocessor._if, test=word[3:]) for word in sorted(_IFS)},
    **{word: _with(Preprocessor._else, word=word) for word in (".else", ".elseif")},
    ".endif": lambda self, _: self._next_branch(".endif"),
    ".endr": _with(Preprocessor._stray, opener=".rept or .irp"),
    **dict.fromkeys(_MACRO_ENDS, _with(Preprocessor._stray, opener=".macro")),
}
