"""Source text as numbered lines without comments, and errors that point into it."""

from __future__ import annotations

import functools
import os
import re
import warnings
from pathlib import Path
from typing import NamedTuple

from roc_isa.assembly.lexer import CHARACTER, STRING, StatementError
from roc_isa.errors import AssemblyError

MAX_SOURCE_SIZE = 1 << 28

Line = tuple[int, str]
"""A line's number in its file, and its text."""


class Origin(NamedTuple):
    """Where a run of lines comes from."""

    path: str
    how: str = ""
    """What brought the lines in: `in macro load`, `included`."""
    caller: SourcePlace | None = None


class SourcePlace(NamedTuple):
    """One statement. In a macro, the text is as expanded, and columns count in that."""

    origin: Origin
    line: int
    text: str

    def describe(self, message: str, column: int | None = None) -> str:
        """Put the place in front of a message, and the outermost call that led here after it."""
        if column is None:
            column = len(self.text) - len(self.text.lstrip())
        outermost = None
        origin = self.origin
        while origin.caller:
            outermost, origin = origin.caller, origin.caller.origin
        trail = f" ({self.origin.how}, from {_printable(origin.path)}:{outermost.line})" if outermost else ""
        return f"{_printable(self.origin.path)}:{self.line}:{column + 1}: {_printable(message)}{trail}"

    def error(self, message: str, column: int | None = None) -> SourceError:
        """Return an error at this statement."""
        return SourceError(self.describe(message, column))

    def warn(self, message: str) -> None:
        """Issue a warning about this statement."""
        warnings.warn(self.describe(message), AssemblyWarning, stacklevel=2)


class SourceError(AssemblyError):
    """An error whose message starts with `file:line:column:`."""


class AssemblyWarning(UserWarning):
    """The text assembles, but deserves a look."""


def read_source(path: str | os.PathLike[str]) -> str:
    """Return the text of an assembly file. Bytes that aren't UTF-8 pass through comments and strings unchanged."""
    name = _printable(os.fspath(path))
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(4096)
            while len(text) <= MAX_SOURCE_SIZE and "\0" not in text[:4096] and (more := file.read(len(text) + 1)):
                text += more
    except (OSError, ValueError) as error:
        raise AssemblyError(f"{name}: {getattr(error, 'strerror', None) or error}") from None
    return text


def find_file(name: str, directories: list[Path]) -> Path:
    """Return the regular file that `.include` or `.incbin` names."""
    for directory in directories:
        if os.path.isfile(directory / name):
            if (directory / name).stat().st_size > MAX_SOURCE_SIZE:
                raise StatementError(f"{name!r} is larger than the limit of {MAX_SOURCE_SIZE >> 20} MiB")
            return directory / name
    raise StatementError(f"can't find the file {name!r} in {', '.join(dict.fromkeys(map(str, directories)))}")


def split_lines(text: str, origin: Origin, comment: str, separator: str) -> list[Line]:
    """Return the statements of a file. Each keeps its columns."""
    if "\0" in text:
        raise SourcePlace(origin, text.count("\n", 0, text.index("\0")) + 1, "").error(
            "not text: save the file as UTF-8"
        )
    if len(text) > MAX_SOURCE_SIZE:
        raise SourcePlace(origin, 1, "").error(f"the text is longer than the limit of {MAX_SOURCE_SIZE >> 20} MiB")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def replace(match: re.Match[str]) -> str:
        found = match[0]
        if found[0] in "\"'":
            return found
        if found == _NO_BREAK_SPACE:
            return " "
        if found == separator:
            return "\0"
        if not found.startswith("/*"):
            return ""
        if len(found) < 4 or not found.endswith("*/"):
            line, start = text.count("\n", 0, match.start()) + 1, text.rfind("\n", 0, match.start()) + 1
            raise SourcePlace(origin, line, "").error("the comment is never closed with */", match.start() - start)
        return "\n" * found.count("\n") + " " * (len(found) - found.rfind("\n") - 1)

    code = _noise(comment, separator).sub(replace, text)
    if "#" in code:
        if found := _C_DIRECTIVE.search(code):
            where = SourcePlace(origin, code.count("\n", 0, found.start()) + 1, found[0])
            raise where.error("this needs the C preprocessor: run clang -E first, or use .include, .set and .if")
        code = _HASH_LINE.sub("", code)
    lines = enumerate(code.split("\n"), 1)
    if "\0" in code:
        return [(number, part) for number, line in lines for part in line.split("\0") if part.strip(_SPACE)]
    return [(number, kept) for number, line in lines if (kept := line.rstrip(_SPACE))]


_SPACE = " \t\f\v"
_NO_BREAK_SPACE = "\xa0"
_C_DIRECTIVE = re.compile(r"^[ \t]*+#(?:include|define|ifn?def|endif)\b", re.MULTILINE)
_HASH_LINE = re.compile(r"^[ \t]*+#.*", re.MULTILINE)


@functools.cache
def _noise(comment: str, separator: str) -> re.Pattern[str]:
    """Match comments, and the quoted text in which none starts. Longer text in single quotes is YAML's."""
    parts = [
        _NO_BREAK_SPACE,
        STRING,
        CHARACTER,
        r"'[^'\n]*+'",
        "//.*",
        r"/\*[\s\S]*?(?:\*/|\Z)",
        re.escape(comment) + ".*",
    ]
    return re.compile("|".join([*parts, re.escape(separator)] if separator else parts))


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
