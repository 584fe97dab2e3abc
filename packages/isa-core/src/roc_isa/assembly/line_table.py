"""Collects `.file` and `.loc`, and writes DWARF's `.debug_line` from them."""

from __future__ import annotations

import functools
import os
import struct
from typing import TYPE_CHECKING, NamedTuple

from roc_isa.assembly.expressions import Scope, parse_primary
from roc_isa.assembly.leb128 import leb128
from roc_isa.assembly.lexer import Tokens, number
from roc_isa.assembly.sections import Section
from roc_isa.assembly.source import SourcePlace
from roc_isa.assembly.values import SymbolAddress

if TYPE_CHECKING:
    from roc_isa.assembly.assembler import Assembler

MAX_FILE_NUMBER = 1 << 16

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN, _NEGATE_STMT = (bytes([code]) for code in range(1, 7))
_FLAGS = {"basic_block": b"\x07", "prologue_end": b"\x0a", "epilogue_begin": b"\x0b"}
_SET_ADDRESS, _END_SEQUENCE = b"\0\x09\x02", b"\0\x01\x01"
_LINE_BASE, _LINE_RANGE, _OPCODE_BASE = -5, 14, 13
_PARAMETERS = struct.pack("<BBBbBB", 1, 1, 1, _LINE_BASE, _LINE_RANGE, _OPCODE_BASE)
_OPERAND_COUNTS = bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])
_PATH_AS_STRING, _DIRECTORY_AS_NUMBER = b"\x01\x08", b"\x02\x0f"
# A compile unit with no children. Its attributes: the offsets of its line table and its ranges, their base, a name.
_UNIT_ABBREVIATION = bytes([1, 0x11, 0, 0x10, 0x17, 0x55, 0x17, 0x11, 0x01, 0x03, 0x08, 0, 0, 0])


class LineRow(NamedTuple):
    file: int
    line: int
    column: int = 0
    is_statement: bool | None = None
    """None keeps what the row before has."""
    flags: bytes = b""


class LineProgram:
    """The source position of each run of instructions, by section."""

    def __init__(self) -> None:
        self._files: dict[int, tuple[bytes, bytes]] = {}
        self._rows: dict[Section, list[tuple[int, LineRow]]] = {}
        self._parsed: dict[str, LineRow] = {}
        self._own_files: dict[str, int] = {}
        self._own_rows: dict[Section, list[tuple[int, LineRow]]] = {}

    def parse_file(self, tokens: Tokens, scope: Scope) -> None:
        """Parse `.file number ["directory"] "name"`, with an optional checksum and source text."""
        if tokens.peek().startswith('"'):
            tokens.string()
            return
        index = _number(tokens, scope, MAX_FILE_NUMBER)
        first = tokens.string()
        directory, name = (first, tokens.string()) if tokens.peek().startswith('"') else (b"", first)
        if b"\0" in directory + name:
            raise tokens.error("a file's name can't hold a zero byte", tokens.position - 1)
        self._files[index] = directory, name or b"<stdin>"
        if tokens.accept("md5") and not isinstance(number(tokens.take()), int):
            raise tokens.error("expected a checksum", tokens.position - 1)
        if tokens.accept("source"):
            tokens.string()

    def parse_loc(self, tokens: Tokens, scope: Scope, section: Section) -> None:
        """Parse `.loc file line [column] [options]`."""
        row = self._parsed.get(tokens.text)
        if row is None:
            row = self._parsed[tokens.text] = self._parse_row(tokens, scope)
        tokens.position = len(tokens.items) - 2
        self._rows.setdefault(section, []).append((section.size, row))

    def skip_padding(self, section: Section, size: int) -> None:
        """Keep a `.loc` that comes just before padding for the instruction after it."""
        rows = self._rows.get(section)
        if rows and rows[-1][0] == section.size:
            rows[-1] = section.size + size, rows[-1][1]

    def add_own_line(self, section: Section, location: SourcePlace) -> None:
        """Note that the next instruction comes from a line of the assembly text itself."""
        file = self._own_files.setdefault(location.origin.path, len(self._own_files) + 1)
        self._own_rows.setdefault(section, []).append((section.size, LineRow(file, location.line)))

    def _parse_row(self, tokens: Tokens, scope: Scope) -> LineRow:
        file = _number(tokens, scope)
        if file not in self._files:
            raise tokens.error(f"no .file has declared number {file}", tokens.position - 1)
        line = _number(tokens, scope) if tokens.peek()[:1].isdigit() else 0
        column = _number(tokens, scope) if tokens.peek()[:1].isdigit() else 0
        is_statement, flags = None, b""
        while option := tokens.take().lower():
            if option in _FLAGS:
                flags += _FLAGS[option]
            elif option == "is_stmt":
                is_statement = bool(_number(tokens, scope, 1))
            elif option in ("isa", "discriminator"):
                _number(tokens, scope)
            else:
                raise tokens.error(f"expected is_stmt, discriminator, isa or {', '.join(_FLAGS)}", tokens.position - 1)
        return LineRow(file, line, column, is_statement, flags)

    def emit(self, asm: Assembler) -> None:
        """Write the table, and a compile unit that leads readers to it if the text has none."""
        if not self._rows and self._own_rows:
            self._files = {index: (b"", os.fsencode(path)) for path, index in self._own_files.items()}
            self._rows = self._own_rows
        if not self._files:
            return
        table = asm.named_section(".debug_line")
        start = len(table.data)
        table.data += bytes(4) + self._header()
        for section, rows in self._rows.items():
            table.data += _SET_ADDRESS
            asm.add_pointer(table, SymbolAddress(section, rows[0][0]))
            table.data += _program(rows, section.size)
        table.data[start : start + 4] = struct.pack("<I", len(table.data) - start - 4)
        if asm.sections.keys().isdisjoint((".debug_info", ".debug_abbrev", ".debug_ranges")):
            self._emit_unit(asm, start)

    def _emit_unit(self, asm: Assembler, table_offset: int) -> None:
        ranges = asm.named_section(".debug_ranges")
        for section in self._rows:
            asm.add_pointer(ranges, SymbolAddress(section, 0))
            asm.add_pointer(ranges, section.here())
        ranges.data += bytes(16)
        unit = struct.pack("<HIBBIIQ", 4, 0, 8, 1, table_offset, 0, 0) + self._files[min(self._files)][1] + b"\0"
        asm.named_section(".debug_abbrev").data += _UNIT_ABBREVIATION
        asm.named_section(".debug_info").data += struct.pack("<I", len(unit)) + unit

    def _header(self) -> bytes:
        """Version 5 numbers files from 0, and version 4 from 1."""
        modern = 0 in self._files
        files = [self._files.get(index, (b"", b"<none>")) for index in range(0 if modern else 1, max(self._files) + 1)]
        root = files[0][0] if modern else b""
        directories = {each: at for at, each in enumerate(dict.fromkeys([root, *(each or root for each, _ in files)]))}
        names = [each + b"\0" for each in directories]
        entries = [name + b"\0" + leb128(directories[directory or root]) for directory, name in files]
        if modern:
            tables = b"\x01" + _PATH_AS_STRING + leb128(len(names)) + b"".join(names)
            tables += b"\x02" + _PATH_AS_STRING + _DIRECTORY_AS_NUMBER + leb128(len(entries)) + b"".join(entries)
        else:
            tables = b"".join(names[1:]) + b"\0" + b"".join(entry + b"\0\0" for entry in entries) + b"\0"
        rest = _PARAMETERS + _OPERAND_COUNTS + tables
        return (struct.pack("<HBB", 5, 8, 0) if modern else struct.pack("<H", 4)) + struct.pack("<I", len(rest)) + rest


def _number(tokens: Tokens, scope: Scope, most: int = 2**32 - 1) -> int:
    at = tokens.position
    value = parse_primary(tokens, scope)
    if not isinstance(value, int) or not 0 <= value <= most:
        raise tokens.error(f"expected a number from 0 to {most}", at)
    return value


def _program(rows: list[tuple[int, LineRow]], end: int) -> bytes:
    parts = []
    address, file, line, column, is_statement = rows[0][0], 1, 1, 0, True
    for offset, row in rows:
        if row.file != file:
            parts.append(_SET_FILE + leb128(row.file))
        if row.column != column:
            parts.append(_set_column(row.column))
        if row.is_statement not in (None, is_statement):
            parts.append(_NEGATE_STMT)
            is_statement = not is_statement
        parts.append(row.flags + _advance(offset - address, row.line - line))
        address, file, line, column = offset, row.file, row.line, row.column
    return b"".join(parts) + _ADVANCE_PC + leb128(end - address) + _END_SEQUENCE


@functools.lru_cache(maxsize=256)
def _set_column(column: int) -> bytes:
    return _SET_COLUMN + leb128(column)


@functools.lru_cache(maxsize=4096)
def _advance(distance: int, lines: int) -> bytes:
    """Move on and add a row, in one byte where the steps are small."""
    special = lines - _LINE_BASE + _LINE_RANGE * distance + _OPCODE_BASE
    if 0 <= lines - _LINE_BASE < _LINE_RANGE and special < 256:
        return bytes([special])
    return _ADVANCE_PC + leb128(distance) + _ADVANCE_LINE + leb128(lines, signed=True) + _COPY
