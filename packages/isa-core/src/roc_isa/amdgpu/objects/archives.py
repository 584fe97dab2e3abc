"""Static archives: GNU's, BSD's, and thin ones, whose members stay in files of their own."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from roc_isa.amdgpu.objects.entries import printable
from roc_isa.amdgpu.objects.files import map_file, regular_file
from roc_isa.errors import InvalidCodeObject

MAGIC, THIN_MAGIC = b"!<arch>\n", b"!<thin>\n"

_HEADER = re.compile(rb"(?P<name>.{16}).{32}(?P<size>(?=\d)[\d ]{10})`\n", re.DOTALL)
_NAME_TABLE = b"//"
_TABLES = (b"/", b"/SYM64/", _NAME_TABLE)
_BSD_NAME = re.compile(rb"#1/(\d+)")
# An offset in the name table. After a colon, the named file is an archive, and the member is at that offset in it.
_GNU_NAME = re.compile(rb"/(\d+)(?::(\d+))? */?")
_LONGEST_NAME = 4096


class Member(NamedTuple):
    """A file in an archive."""

    name: str
    data: memoryview


class _Record(NamedTuple):
    """A member as the archive stores it."""

    name: bytes
    data: memoryview
    end: int


def members(data: memoryview, label: str, folder: Path | None, magics: tuple[bytes, ...]) -> Iterator[Member]:
    """Yield each member. Of a thin archive's, only those that start with one of `magics` are whole."""
    is_thin = data[: len(THIN_MAGIC)] == THIN_MAGIC
    open_file = functools.lru_cache(1)(lambda path, label: map_file(path, label, (MAGIC, *magics)))
    position, names = len(MAGIC), b""
    seen: set[tuple[str, int]] = set()
    while position < len(data):
        name, contents, position = _record(data, position, label, is_thin)
        if name == _NAME_TABLE:
            names = bytes(contents)
        if name in _TABLES:
            continue
        inner_offset = 0
        if long_name := _GNU_NAME.fullmatch(name):
            start, inner_offset = int(long_name[1]), int(long_name[2] or 0)
            name = names[start : start + _LONGEST_NAME].partition(b"\n")[0].partition(b"\0")[0]
        text = os.fsdecode(name.removesuffix(b"/"))
        if not is_thin:
            yield Member(printable(text), contents)
            continue
        path = _thin_member_path(text, label, folder)
        if (path, inner_offset) not in seen:
            seen.add((path, inner_offset))
            yield Member(printable(text), _thin_member(open_file, path, inner_offset, f"{label}({printable(text)})"))


def _record(data: memoryview, position: int, label: str, is_thin: bool) -> _Record:
    header = _HEADER.match(data, position) if position < len(data) else None
    if header and header["size"].rstrip().isdigit():
        name, start = header["name"].rstrip(), header.end()
        end = start if is_thin and name not in _TABLES else start + int(header["size"])
        if bsd_name := _BSD_NAME.fullmatch(name):  # The name comes first in the contents.
            size = int(bsd_name[1])
            name, start = bytes(data[start : start + min(size, _LONGEST_NAME)]).rstrip(b"\0"), start + size
        if start <= end <= len(data):
            return _Record(name, data[start:end], end + end % 2)
    raise InvalidCodeObject(f"{label}: the archive is truncated or damaged")


def _thin_member_path(name: str, label: str, folder: Path | None) -> str:
    if folder is None:
        raise InvalidCodeObject(f"{label}: a thin archive only names its members, so it must be opened by its path")
    path = regular_file(os.path.join(folder, name))
    if path is None:
        raise InvalidCodeObject(f"{label}: the thin archive's member {name!r} is missing, or is not a regular file")
    return path


def _thin_member(open_file: Callable[[str, str], memoryview], path: str, inner_offset: int, label: str) -> memoryview:
    data = open_file(path, label)
    return _record(data, inner_offset, label, is_thin=False).data if inner_offset else data
