"""The memory image of a code object: its segments, and the pointers in them that depend on where it is loaded."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from roc_isa.amdgpu.objects import elf
from roc_isa.amdgpu.objects.elf import ElfFile, ElfSymbol, SectionHeader, align_up
from roc_isa.amdgpu.objects.relocations import ABS64, BY_TYPE, RELATIVE64_TYPE, Relocation
from roc_isa.lazy import cached_property

MAX_IMAGE_SIZE = 1 << 32
_PAGE = 4096
_WORD = struct.Struct("<Q")


class Segment(NamedTuple):
    """A range of the image. What `data` doesn't cover of its size is zero."""

    address: int
    size: int
    data: memoryview
    writable: bool
    executable: bool


class Patch(NamedTuple):
    """Bytes to store at load time. A pointer has the load address added to it."""

    address: int
    data: bytes
    pointer: bool


class Image:
    """The image of a linked object."""

    def __init__(self, file: ElfFile) -> None:
        self.file = file
        self.problems: list[str] = []
        """Why the object can be read but not loaded. It is complete once `patches` has been read."""

    @cached_property
    def section_addresses(self) -> list[int]:
        return [section.address for section in self.file.sections]

    @cached_property
    def segments(self) -> list[Segment]:
        segments = []
        for header in self.file.program_headers:
            if header.type != elf.PT_LOAD or not header.memory_size:
                continue
            if header.file_size > header.memory_size:
                raise self.file.error("a segment holds more bytes than its size")
            data = self.file.read(header.offset, header.file_size, "a segment")
            writable, executable = bool(header.flags & elf.PF_W), bool(header.flags & elf.PF_X)
            segments.append(Segment(header.address, header.memory_size, data, writable, executable))
        segments.sort(key=lambda segment: segment.address)
        overlap = any(first.address + first.size > second.address for first, second in pairwise(segments))
        if overlap or sum(len(segment.data) for segment in segments) > len(self.file.data):
            raise self.file.error("segments overlap")
        self._check_size(segments[-1].address + segments[-1].size if segments else 0)
        return segments

    @property
    def size(self) -> int:
        return self.segments[-1].address + self.segments[-1].size if self.segments else 0

    @cached_property
    def patches(self) -> list[Patch]:
        patches = []
        for section in self.file.sections:
            if not section.flags & elf.SHF_ALLOC:
                continue
            if section.type == elf.SHT_RELA:
                for address, kind, index, addend in self.file.records(section, elf.RELA):
                    if kind == RELATIVE64_TYPE:
                        patches.append(_pointer(address, addend))
                    elif kind and (found := self._resolve(section, kind, index)):
                        patches += self._dynamic_patch(address, addend, *found)
            elif section.type in (elf.SHT_REL, elf.SHT_RELR) and section.size:
                self.problems.append("its relocations are packed or have no addends; link it without -z rel options")
        if any(patch.address + len(patch.data) > self.size for patch in patches):
            raise self.file.error("a relocation lies outside the segments")
        return patches

    def load_into(self, image: memoryview, base: int) -> None:
        """Copy the segments into zeroed memory, and relocate them for the address `base`."""
        patches = self.patches
        if self.problems:
            raise self.file.error(f"can't be loaded: {self.problems[0]}")
        for segment in self.segments:
            image[segment.address : segment.address + len(segment.data)] = segment.data
        for address, data, pointer in patches:
            stored = _WORD.pack((_WORD.unpack(data)[0] + base) % 2**64) if pointer else data
            image[address : address + len(data)] = stored

    def address_of(self, symbol: ElfSymbol) -> int:
        """Return where a defined symbol is in the image, or the value of an absolute one."""
        return symbol.value

    def unloaded_section(self, index: int) -> bytes:
        """Return the contents of a section that isn't loaded, such as DWARF, with addresses as in the image."""
        from roc_isa.amdgpu.objects.compression import section_contents

        return section_contents(self.file, self.file.sections[index])

    def _dynamic_patch(self, address: int, addend: int, kind: Relocation, symbol: ElfSymbol) -> list[Patch]:
        if kind is ABS64 and symbol.section > 0:
            return [_pointer(address, symbol.value + addend)]
        field = self._field(kind, symbol, symbol.value + addend, address) if not kind.got else None
        if kind.got:
            self.problems.append(f"a {kind.name} relocation is left for the loader")
        return [Patch(address, field, pointer=False)] if field else []

    def _resolve(self, table: SectionHeader, kind: int, index: int) -> tuple[Relocation, ElfSymbol] | None:
        symbols = self.file.symbols(table.link)
        if index >= len(symbols):
            raise self.file.error("a relocation refers to a symbol that doesn't exist")
        symbol = symbols[index]
        if kind not in BY_TYPE:
            self.problems.append(f"relocation type {kind} is unknown")
        elif symbol.section == elf.SHN_UNDEF and index and symbol.binding != elf.STB_WEAK:
            self.problems.append(f"symbol {symbol.name!r} is undefined; link the object with the one that defines it")
        elif symbol.section < 0 and symbol.section != -elf.SHN_ABS:
            self.problems.append(f"symbol {symbol.name!r} has no storage yet; link the object with ld.lld -shared")
        else:
            return BY_TYPE[kind], symbol
        return None

    def _field(self, kind: Relocation, symbol: ElfSymbol, target: int, place: int) -> bytes | None:
        """Return the bytes of a relocation that must come out the same wherever the image is loaded."""
        if kind.relative != (symbol.section > 0 or kind.got):
            self.problems.append(f"the {kind.name} relocation for {symbol.name!r} isn't position-independent")
            return None
        field = kind.encode(target, place)
        if field is None:
            self.problems.append(f"symbol {symbol.name!r} is out of the reach of a {kind.name} relocation")
        return field

    def _check_size(self, size: int) -> None:
        if size > MAX_IMAGE_SIZE:
            raise self.file.error(f"its image is larger than the limit of {MAX_IMAGE_SIZE >> 30} GiB")


class RelocatableImage(Image):
    """The image of a relocatable object, linked by itself. Code comes first, so that it starts at 0 as in the file."""

    def __init__(self, file: ElfFile) -> None:
        super().__init__(file)
        self._pointers: list[Patch] = []
        self._got: dict[ElfSymbol, int] = {}
        self._loaded = [index for index, section in enumerate(file.sections) if section.flags & elf.SHF_ALLOC]
        self._loaded.sort(key=lambda index: _rank(file.sections[index]))
        self.section_addresses = [0] * len(file.sections)
        end, rank = 0, 0
        for index in self._loaded:
            section = file.sections[index]
            alignment = max(section.alignment, _PAGE if _rank(section) != rank else 1)
            self.section_addresses[index] = align_up(end, alignment)
            end, rank = self.section_addresses[index] + section.size, _rank(section)
        self._got_address = align_up(end, _PAGE)
        self._check_size(end)
        self._tables: dict[int, list[SectionHeader]] = {}
        for section in file.sections:
            if section.type in (elf.SHT_RELA, elf.SHT_REL):
                self._tables.setdefault(section.info, []).append(section)

    @cached_property
    def segments(self) -> list[Segment]:
        segments = []
        for index in self._loaded:
            section = self.file.sections[index]
            if section.size:
                flags = bool(section.flags & elf.SHF_WRITE), bool(section.flags & elf.SHF_EXECINSTR)
                segments.append(Segment(self.section_addresses[index], section.size, self._linked(index), *flags))
        if self._got:
            values = [self.address_of(symbol) % 2**64 for symbol in self._got]
            table = memoryview(b"".join(map(_WORD.pack, values)))
            segments.append(Segment(self._got_address, len(table), table, writable=False, executable=False))
        return segments

    @cached_property
    def patches(self) -> list[Patch]:
        _ = self.segments
        entries = [_pointer(at, self.address_of(symbol)) for symbol, at in self._got.items() if symbol.section > 0]
        return self._pointers + entries

    def address_of(self, symbol: ElfSymbol) -> int:
        if symbol.section <= 0:
            return symbol.value
        self.file.section(symbol.section)
        return self.section_addresses[symbol.section] + symbol.value

    def unloaded_section(self, index: int) -> bytes:
        data = bytearray(super().unloaded_section(index))
        known = len(self.problems)
        for offset, addend, kind, symbol in self._relocations(index, data):
            data[offset : offset + kind.size] = kind.encode(self.address_of(symbol) + addend, 0) or bytes(kind.size)
        del self.problems[known:]
        return bytes(data)

    def _linked(self, index: int) -> memoryview:
        contents = self.file.contents(self.file.sections[index])
        if index not in self._tables:
            return contents
        data = bytearray(contents)
        for offset, addend, kind, symbol in self._relocations(index, data):
            place, target = self.section_addresses[index] + offset, self.address_of(symbol)
            if kind.got:
                target = self._got.setdefault(symbol, self._got_address + _WORD.size * len(self._got))
            if kind is ABS64 and symbol.section > 0:
                self._pointers.append(_pointer(place, target + addend))
            elif field := self._field(kind, symbol, target + addend, place):
                data[offset : offset + kind.size] = field
        return memoryview(data).toreadonly()

    def _relocations(self, index: int, data: bytearray) -> Iterator[tuple[int, int, Relocation, ElfSymbol]]:
        for table in self._tables.get(index, ()):
            for offset, kind, symbol, *addend in self.file.records(table, _RECORDS[table.type]):
                if kind and (found := self._resolve(table, kind, symbol)):
                    field = data[offset : offset + found[0].size]
                    if len(field) != found[0].size:
                        raise self.file.error("a relocation lies outside its section")
                    yield offset, addend[0] if addend else int.from_bytes(field, "little", signed=True), *found


_RECORDS = {elf.SHT_RELA: elf.RELA, elf.SHT_REL: elf.REL}


def _rank(section: SectionHeader) -> int:
    return 0 if section.flags & elf.SHF_EXECINSTR else 2 if section.flags & elf.SHF_WRITE else 1


def _pointer(address: int, target: int) -> Patch:
    return Patch(address, _WORD.pack(target % 2**64), pointer=True)
