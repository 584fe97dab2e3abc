"""The records of little-endian ELF64, and a reader that checks every offset against the file.

pyelftools takes longer to import than a small kernel takes to run, so it is kept for DWARF.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from roc_isa.errors import InvalidCodeObject
from roc_isa.lazy import cached_property

MAGIC = b"\x7fELF"
EM_AMDGPU, OSABI_HSA = 224, 64
ET_REL, ET_DYN = 1, 3
PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_PHDR = 1, 2, 4, 6
PF_X, PF_W, PF_R = 1, 2, 4
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH, SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_REL = range(1, 10)
SHT_DYNSYM, SHT_SYMTAB_SHNDX, SHT_RELR = 11, 18, 19
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 1, 2, 4, 0x800
SHN_UNDEF, SHN_LORESERVE, SHN_ABS, SHN_XINDEX = 0, 0xFF00, 0xFFF1, 0xFFFF
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE = range(5)
STB_LOCAL, STB_GLOBAL, STB_WEAK = range(3)
STV_DEFAULT, STV_INTERNAL, STV_HIDDEN, STV_PROTECTED = range(4)
NT_AMDGPU_METADATA = 32

HEADER = struct.Struct("<4sBBBBB7xHHIQQQIHHHHHH")
SECTION = struct.Struct("<IIQQQQIIQQ")
PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
SYMBOL = struct.Struct("<IBBHQQ")
RELA = struct.Struct("<QIIq")
"""Offset, type, symbol and addend."""
REL = struct.Struct("<QII")
NOTE = struct.Struct("<III")


class Header(NamedTuple):
    magic: bytes
    word_class: int
    byte_order: int
    ident_version: int
    os_abi: int
    abi_version: int
    type: int
    machine: int
    version: int
    entry: int
    segments_offset: int
    sections_offset: int
    flags: int
    size: int
    segment_size: int
    segment_count: int
    section_size: int
    section_count: int
    names_index: int

    @property
    def code_object_version(self) -> int:
        """An AMD GPU file's version; 0 if it is not for the HSA runtime."""
        return self.abi_version + 2 if self.os_abi == OSABI_HSA else 0


class SectionHeader(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class ProgramHeader(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


class ElfSymbol(NamedTuple):
    name: str
    type: int
    binding: int
    section: int
    """The index of its section, SHN_UNDEF, or a reserved index negated: -SHN_ABS."""
    value: int
    size: int


def align_up(value: int, alignment: int) -> int:
    """Round up to a multiple."""
    return value + -value % alignment


class ElfFile:
    """An ELF file in memory. Tables are parsed when they are first asked for."""

    def __init__(self, data: memoryview, label: str) -> None:
        self.data = data
        self.label = label
        """What errors call the file."""
        self.header = Header._make(HEADER.unpack(self.read(0, HEADER.size, "the ELF header")))
        if self.header[:3] != (MAGIC, 2, 1):
            raise self.error("not a 64-bit little-endian ELF file")
        self._symbols: dict[int, list[ElfSymbol]] = {}

    def error(self, message: str) -> InvalidCodeObject:
        """Return an error that names the file."""
        return InvalidCodeObject(f"{self.label}: {message}")

    def read(self, offset: int, size: int, what: str) -> memoryview:
        """Return a range of the file."""
        if size and offset + size > len(self.data):
            raise self.error(f"{what} runs past the end of the file, which is truncated or damaged")
        return self.data[offset : offset + size]

    @cached_property
    def sections(self) -> list[SectionHeader]:
        offset, count = self.header.sections_offset, self.header.section_count
        if not offset:
            return []
        if self.header.section_size != SECTION.size:
            raise self.error("the section table is damaged")
        count = count or SectionHeader._make(SECTION.unpack(self.read(offset, SECTION.size, "the section table"))).size
        table = self.read(offset, count * SECTION.size, "the section table")
        sections = list(map(SectionHeader._make, SECTION.iter_unpack(table)))
        # Sections that overlap could make work quadratic in the size of the file.
        if sum(section.size for section in sections[1:] if section.type != SHT_NOBITS) > len(self.data):
            raise self.error("the sections are larger than the file, which is truncated or damaged")
        return sections

    @cached_property
    def program_headers(self) -> list[ProgramHeader]:
        size = self.header.segment_count * PROGRAM_HEADER.size
        table = self.read(self.header.segments_offset, size, "the segment table")
        return list(map(ProgramHeader._make, PROGRAM_HEADER.iter_unpack(table)))

    @cached_property
    def section_names(self) -> list[str]:
        if not self.sections:
            return []
        index = self.sections[0].link if self.header.names_index == SHN_XINDEX else self.header.names_index
        return self._strings(index, [section.name for section in self.sections])

    def section(self, index: int) -> SectionHeader:
        """Return the section that another record refers to."""
        if not 0 <= index < len(self.sections):
            raise self.error(f"a table refers to section {index}, which doesn't exist")
        return self.sections[index]

    def contents(self, section: SectionHeader) -> memoryview:
        """Return the bytes that the file holds for a section."""
        return self.read(section.offset, 0 if section.type == SHT_NOBITS else section.size, "a section")

    def records(self, section: SectionHeader, record: struct.Struct) -> Iterator[tuple[int, ...]]:
        """Unpack a section that is a table."""
        if section.size % record.size:
            raise self.error("a table ends in the middle of an entry")
        return record.iter_unpack(self.contents(section))

    def find(self, *section_types: int) -> int | None:
        """Return the index of the first section of the first of these types that the file has."""
        types = [section.type for section in self.sections]
        return next((types.index(wanted) for wanted in section_types if wanted in types), None)

    def symbols(self, index: int | None) -> list[ElfSymbol]:
        """Return the symbols of the table that is section `index`."""
        if index is None:
            return []
        if index not in self._symbols:
            table = self.section(index)
            rows = list(self.records(table, SYMBOL))
            names = self._strings(table.link, [row[0] for row in rows])
            symbols = [
                ElfSymbol(name, info & 15, info >> 4, section if section < SHN_LORESERVE else -section, value, size)
                for name, (_, info, _, section, value, size) in zip(names, rows, strict=True)
            ]
            self._symbols[index] = self._with_extended_indices(symbols, index)
        return self._symbols[index]

    def notes(self) -> Iterator[tuple[bytes, int, memoryview]]:
        """Yield the owner, type and contents of each note."""
        for section in self.sections:
            if section.type != SHT_NOTE:
                continue
            data, position = self.contents(section), 0
            while position + NOTE.size <= len(data):
                name_size, size, kind = NOTE.unpack_from(data, position)
                name = position + NOTE.size
                start = name + align_up(name_size, 4)
                if start + size > len(data):
                    raise self.error("a note runs past the end of its section")
                yield bytes(data[name : name + name_size]).rstrip(b"\0"), kind, data[start : start + size]
                position = start + align_up(size, 4)

    def _with_extended_indices(self, symbols: list[ElfSymbol], table: int) -> list[ElfSymbol]:
        if len(self.sections) < SHN_LORESERVE:
            return symbols
        for section in self.sections:
            if section.type == SHT_SYMTAB_SHNDX and section.link == table and section.size == 4 * len(symbols):
                pairs = zip(symbols, self.records(section, struct.Struct("<I")), strict=True)
                return [each._replace(section=at) if each.section == -SHN_XINDEX else each for each, (at,) in pairs]
        return symbols

    def _strings(self, index: int, offsets: list[int]) -> list[str]:
        table = bytes(self.contents(self.section(index))) + b"\0"
        # Names may share their tails, but not so much that they dwarf the file.
        budget, names = 16 * len(self.data), []
        for offset in offsets:
            end = table.find(0, offset)
            budget -= end - offset
            if end < 0 or budget < 0:
                raise self.error("a string table is damaged")
            names.append(table[offset:end].decode(errors="replace"))
        return names
