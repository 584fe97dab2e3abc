"""Writes a linked code object, or a host's library. Sections get the addresses that `ld.lld -shared` gives them."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import NamedTuple

from roc_isa.amdgpu.objects import elf
from roc_isa.amdgpu.objects.elf import align_up
from roc_isa.amdgpu.objects.relocations import RELATIVE64_TYPE

_PAGE = 0x1000
_PT_GNU_STACK, _PT_GNU_RELRO, _SHT_GNU_HASH = 0x6474E551, 0x6474E552, 0x6FFFFFF6
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_RELAENT, _DT_STRSZ, _DT_SYMENT = range(4, 12)
_DT_GNU_HASH, _DT_RELACOUNT = 0x6FFFFEF5, 0x6FFFFFF9
_DT_NEEDED, _DT_FINI, _DT_SONAME, _DT_VERSYM = 1, 13, 14, 0x6FFFFFF0
_DT_FLAGS_1, _DT_VERDEF, _DT_VERDEFNUM, _DF_1_NODELETE = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFD, 8
_SHT_VERDEF, _SHT_VERSYM = 0x6FFFFFFD, 0x6FFFFFFF
_EM_X86_64, _R_X86_64_GLOB_DAT = 62, 6
_VERSION_DEFINITION = struct.Struct("<HHHHIIIII")
"""An `Elf64_Verdef`, and the one `Elf64_Verdaux` that has its name."""
_DYNAMIC_ENTRY = struct.Struct("<QQ")
_BLOOM_SHIFT = 26
_READ, _CODE, _RELOCATED, _WRITE, _UNLOADED = range(5)
_SEGMENT_FLAGS = (elf.PF_R, elf.PF_R | elf.PF_X, elf.PF_R | elf.PF_W, elf.PF_R | elf.PF_W)
_FIXED_AFTER_LOADING = (".data.rel.ro", ".init_array", ".fini_array", ".dynamic", ".got")


@dataclass(eq=False)
class OutputSection:
    """A section of the file. Its size is fixed before layout, and its bytes may come later."""

    name: str
    type: int
    flags: int = 0
    alignment: int = 1
    size: int = 0
    entry_size: int = 0
    link: OutputSection | None = None
    info: int = 0
    parts: list[tuple[int, bytes | bytearray]] = field(default_factory=list)
    """Its bytes, each run with its offset."""
    address: int = 0
    offset: int = 0
    index: int = 0

    def hold(self, data: bytes) -> None:
        self.parts, self.size = [(0, data)], len(data)

    @property
    def segment(self) -> int:
        if not self.flags & elf.SHF_ALLOC:
            return _UNLOADED
        if self.flags & elf.SHF_EXECINSTR:
            return _CODE
        return _READ if not self.flags & elf.SHF_WRITE else _RELOCATED if self.name in _FIXED_AFTER_LOADING else _WRITE


class OutputSymbol(NamedTuple):
    name: bytes
    section: OutputSection | None
    """None for a plain number."""
    offset: int | None
    """None for a symbol that is named, but defined nowhere."""
    size: int
    type: int
    binding: int
    visibility: int


class HostLibrary(NamedTuple):
    """What makes the file a library for Linux on x86-64. It is never unloaded.

    The loader fills the GOT with the addresses of the undefined symbols, in their order.
    """

    soname: bytes
    needed: Sequence[bytes]
    versions: Mapping[bytes, bytes]
    """The version of each symbol that has one."""
    finalizer: OutputSymbol
    """The function that the loader calls at exit."""


class ObjectWriter:
    """Lays sections out on construction. The caller then fills them in, and calls `write`."""

    def __init__(
        self,
        sections: list[OutputSection],
        got: OutputSection,
        symbols: list[OutputSymbol],
        pointer_count: int,
        host: HostLibrary | None = None,
    ) -> None:
        self._locals = [symbol for symbol in symbols if symbol.binding == elf.STB_LOCAL]
        undefined = [symbol for symbol in symbols if symbol.binding != elf.STB_LOCAL and symbol.offset is None]
        defined = [symbol for symbol in symbols if symbol.binding != elf.STB_LOCAL and symbol.offset is not None]
        hashed = [(_gnu_hash(symbol.name), symbol) for symbol in defined]
        buckets = max(len(hashed) // 4, 1)
        hashed.sort(key=lambda pair: pair[0] % buckets)
        self._exported = undefined + [symbol for _, symbol in hashed]
        self._host, self._got, self._import_count = host, got, len(undefined) if host else 0

        def table(name: str, kind: int, alignment: int, count: int = 0, entry: int = 0) -> OutputSection:
            return OutputSection(name, kind, elf.SHF_ALLOC, alignment, count * entry, entry)

        self._dynsym = table(".dynsym", elf.SHT_DYNSYM, 8, len(self._exported) + 1, elf.SYMBOL.size)
        self._gnu_hash, self._hash = table(".gnu.hash", _SHT_GNU_HASH, 8), table(".hash", elf.SHT_HASH, 4, entry=4)
        self._dynstr = table(".dynstr", elf.SHT_STRTAB, 1)
        self._rela = table(".rela.dyn", elf.SHT_RELA, 8, pointer_count + self._import_count, elf.RELA.size)
        self._dynamic = table(".dynamic", elf.SHT_DYNAMIC, 8, entry=_DYNAMIC_ENTRY.size)
        self._dynamic.flags |= elf.SHF_WRITE
        self._gnu_hash.hold(_gnu_hash_table([code for code, _ in hashed], buckets, len(undefined) + 1))
        self._hash.hold(_hash_table([symbol.name for symbol in self._exported]))
        names = [symbol.name for symbol in self._exported]
        names += [host.soname, *host.needed, *dict.fromkeys(host.versions.values())] if host else []
        strings, offsets = _string_table(names)
        self._dynstr.hold(strings)
        self._name_offsets = dict(zip(names, offsets, strict=True))
        self._version_tables = self._versions(host) if host else []
        self._dynamic.hold(self._dynamic_entries())
        self._dynsym.link = self._dynamic.link = self._dynstr
        self._gnu_hash.link = self._hash.link = self._rela.link = self._dynsym
        self._dynsym.info = 1

        tables = [self._dynsym, self._gnu_hash, self._hash, self._dynstr, *self._version_tables]
        tables += [self._rela] * bool(self._rela.size)
        self._sections = [*tables, *sections, self._dynamic, *[got] * bool(got.size)]
        self._sections.sort(key=lambda each: (each.segment, each.type != elf.SHT_NOTE, each.type == elf.SHT_NOBITS))
        self.file_size = self.image_size = 0
        self._lay_out()

    def write(self, pointers: list[tuple[int, int]], flags: int = 0, version: int = 0) -> bytes:
        """Return the file. Each pointer is its own address and its target's. A host's library takes none."""
        relocations = [(at, RELATIVE64_TYPE, 0, target) for at, target in sorted(pointers)]
        relocations += [(self._got.address + 8 * i, _R_X86_64_GLOB_DAT, i + 1, 0) for i in range(self._import_count)]
        self._rela.hold(b"".join(elf.RELA.pack(*each) for each in relocations))
        abi, machine = ((0, 0), _EM_X86_64) if self._host else ((elf.OSABI_HSA, version - 2), elf.EM_AMDGPU)
        self._dynsym.hold(_symbol_table(self._exported)[0])
        self._dynamic.hold(self._dynamic_entries())
        sections, names = self._with_unloaded_tables()
        table_offset = align_up(self.file_size, 8)
        segments = self._program_headers()
        header = elf.HEADER.pack(
            *(elf.MAGIC, 2, 1, 1, *abi, elf.ET_DYN, machine, 1, 0),
            *(elf.HEADER.size, table_offset, flags, elf.HEADER.size, elf.PROGRAM_HEADER.size, len(segments)),
            *(elf.SECTION.size, len(sections) + 1, sections[-1].index),
        )
        header += b"".join(elf.PROGRAM_HEADER.pack(*segment) for segment in segments)
        file = bytearray(table_offset + elf.SECTION.size)
        file[: len(header)] = header
        for section, name in zip(sections, names, strict=True):
            for offset, data in section.parts:
                file[section.offset + offset : section.offset + offset + len(data)] = data
            file += elf.SECTION.pack(
                *(name, section.type, section.flags, section.address, section.offset, section.size),
                *(section.link.index if section.link else 0, section.info, section.alignment, section.entry_size),
            )
        return bytes(file)

    def _versions(self, host: HostLibrary) -> list[OutputSection]:
        """Return the table of each symbol's version, and that of the versions. The first stands for no version."""
        numbers = {name: number for number, name in enumerate(dict.fromkeys([host.soname, *host.versions.values()]), 1)}
        uses = OutputSection(".gnu.version", _SHT_VERSYM, elf.SHF_ALLOC, 2, entry_size=2, link=self._dynsym)
        used = [numbers[host.versions.get(symbol.name, host.soname)] for symbol in self._exported]
        uses.hold(struct.pack(f"<2x{len(used)}H", *used))
        definitions = OutputSection(".gnu.version_d", _SHT_VERDEF, elf.SHF_ALLOC, 4, link=self._dynstr)
        definitions.info, rows = len(numbers), []
        for name, number in numbers.items():
            step = _VERSION_DEFINITION.size if number < len(numbers) else 0
            rows.append((1, number == 1, number, 1, _hash(name), 20, step, self._name_offsets[name], 0))
        definitions.hold(b"".join(_VERSION_DEFINITION.pack(*row) for row in rows))
        return [uses, definitions]

    def _lay_out(self) -> None:
        """Each segment starts on a new page, at an address that agrees with its offset in the file."""
        address = self.file_size = elf.HEADER.size + elf.PROGRAM_HEADER.size * len(self._program_headers())
        segment, shift = _READ, 0
        for index, section in enumerate(self._sections, 1):
            section.index = index
            if section.segment == _UNLOADED:
                self._append(section)
                continue
            if section.segment != segment:
                page = max([_PAGE, *(each.alignment for each in self._sections if each.segment == section.segment)])
                address = align_up(align_up(address, _PAGE) + address % _PAGE, section.alignment)
                segment, shift = section.segment, (address - self.file_size) // page * page
            section.address = align_up(address, section.alignment)
            section.offset = section.address - shift
            self.image_size = address = section.address + section.size
            if section.type != elf.SHT_NOBITS:
                self.file_size = section.offset + section.size

    def _append(self, section: OutputSection) -> None:
        section.offset = align_up(self.file_size, section.alignment)
        self.file_size = section.offset + (section.size if section.type != elf.SHT_NOBITS else 0)

    def _with_unloaded_tables(self) -> tuple[list[OutputSection], list[int]]:
        """Return every section, and where each one's name is."""
        strtab, shstrtab = OutputSection(".strtab", elf.SHT_STRTAB), OutputSection(".shstrtab", elf.SHT_STRTAB)
        symtab = OutputSection(".symtab", elf.SHT_SYMTAB, 0, 8, 0, elf.SYMBOL.size, strtab, len(self._locals) + 1)
        sections = [*self._sections, symtab, strtab, shstrtab]
        section_names, offsets = _string_table(section.name.encode() for section in sections)
        contents = (*_symbol_table(self._locals + self._exported), section_names)
        for index, (section, data) in enumerate(zip(sections[-3:], contents, strict=True), len(self._sections) + 1):
            section.index = index
            section.hold(data)
            self._append(section)
        return sections, offsets

    def _program_headers(self) -> list[elf.ProgramHeader]:
        """Before layout, only their number is right."""
        loaded = [section for section in self._sections if section.segment != _UNLOADED]
        groups = {segment: list(group) for segment, group in groupby(loaded, key=lambda section: section.segment)}
        loads = [
            _span(elf.PT_LOAD, _SEGMENT_FLAGS[segment], group, _PAGE)
            for segment, group in groups.items()
            if any(section.size for section in group)
        ]
        end = loads[0].address + loads[0].memory_size
        loads[0] = elf.ProgramHeader(elf.PT_LOAD, elf.PF_R, 0, 0, 0, end, end, loads[0].alignment)
        others = [
            _span(elf.PT_DYNAMIC, elf.PF_R | elf.PF_W, [self._dynamic]),
            _span(_PT_GNU_RELRO, elf.PF_R, groups[_RELOCATED])._replace(alignment=1),
            elf.ProgramHeader(_PT_GNU_STACK, elf.PF_R | elf.PF_W, 0, 0, 0, 0, 0, 0),
            *[_span(elf.PT_NOTE, elf.PF_R, [section]) for section in loaded if section.type == elf.SHT_NOTE],
        ]
        start, size = elf.HEADER.size, elf.PROGRAM_HEADER.size * (1 + len(loads) + len(others))
        return [elf.ProgramHeader(elf.PT_PHDR, elf.PF_R, start, start, start, size, size, 8), *loads, *others]

    def _dynamic_entries(self) -> bytes:
        relocations = {_DT_RELA: self._rela.address, _DT_RELASZ: self._rela.size, _DT_RELAENT: elf.RELA.size}
        relocations[_DT_RELACOUNT] = self._rela.size // elf.RELA.size - self._import_count
        entries = {
            **(relocations if self._rela.size else {}),
            _DT_SYMTAB: self._dynsym.address,
            _DT_SYMENT: elf.SYMBOL.size,
            _DT_STRTAB: self._dynstr.address,
            _DT_STRSZ: self._dynstr.size,
            _DT_GNU_HASH: self._gnu_hash.address,
            _DT_HASH: self._hash.address,
        }
        return b"".join(_DYNAMIC_ENTRY.pack(*entry) for entry in [*self._host_entries(), *entries.items(), (0, 0)])

    def _host_entries(self) -> list[tuple[int, int]]:
        if self._host is None:
            return []
        (uses, definitions), finalizer = self._version_tables, self._host.finalizer
        assert finalizer.section and finalizer.offset is not None
        return [
            *((_DT_NEEDED, self._name_offsets[name]) for name in self._host.needed),
            (_DT_SONAME, self._name_offsets[self._host.soname]),
            (_DT_FINI, finalizer.section.address + finalizer.offset),
            (_DT_FLAGS_1, _DF_1_NODELETE),
            (_DT_VERSYM, uses.address),
            (_DT_VERDEF, definitions.address),
            (_DT_VERDEFNUM, definitions.info),
        ]


def _span(kind: int, flags: int, sections: list[OutputSection], alignment: int = 1) -> elf.ProgramHeader:
    start = sections[0].address
    in_file = max((each.address + each.size - start for each in sections if each.type != elf.SHT_NOBITS), default=0)
    size = sections[-1].address + sections[-1].size - start
    alignment = max(alignment, *(each.alignment for each in sections))
    return elf.ProgramHeader(kind, flags, sections[0].offset, start, start, in_file, size, alignment)


def _string_table(names: Iterable[bytes]) -> tuple[bytes, list[int]]:
    terminated = [b"\0", *(name + b"\0" for name in names)]
    return b"".join(terminated), list(accumulate(map(len, terminated[:-1])))


def _symbol_table(symbols: list[OutputSymbol]) -> tuple[bytes, bytes]:
    strings, offsets = _string_table(symbol.name for symbol in symbols)
    rows = [bytes(elf.SYMBOL.size)]
    for name, (_, section, offset, size, kind, binding, visibility) in zip(offsets, symbols, strict=True):
        index = section.index if section else elf.SHN_UNDEF if offset is None else elf.SHN_ABS
        address = (section.address if section else 0) + (offset or 0)
        rows.append(elf.SYMBOL.pack(name, binding << 4 | kind, visibility, index, address % 2**64, size % 2**64))
    return b"".join(rows), strings


def _gnu_hash(name: bytes) -> int:
    code = 5381
    for byte in name:
        code = code * 33 + byte & 0xFFFFFFFF
    return code


def _gnu_hash_table(codes: list[int], bucket_count: int, first: int) -> bytes:
    """`codes` are the hashes of the dynamic symbols from index `first` on, which are sorted by bucket."""
    bloom = [0] * (1 << (len(codes) * 12 // 64).bit_length())
    buckets, chains = [0] * bucket_count, []
    for index, code in enumerate(codes, 1):
        bloom[code // 64 % len(bloom)] |= 1 << code % 64 | 1 << (code >> _BLOOM_SHIFT) % 64
        buckets[code % bucket_count] = buckets[code % bucket_count] or first + index - 1
        last = index == len(codes) or codes[index] % bucket_count != code % bucket_count
        chains.append(code & ~1 | last)
    words = buckets + chains
    return struct.pack(f"<4I{len(bloom)}Q{len(words)}I", bucket_count, first, len(bloom), _BLOOM_SHIFT, *bloom, *words)


def _hash(name: bytes) -> int:
    code = 0
    for byte in name:
        code = (code << 4) + byte
        code = (code ^ code >> 24 & 0xF0) & 0xFFFFFFF
    return code


def _hash_table(names: list[bytes]) -> bytes:
    count = len(names) + 1
    buckets, chains = [0] * count, [0] * count
    for index, name in enumerate(names, 1):
        code = _hash(name)
        chains[index], buckets[code % count] = buckets[code % count], index
    return struct.pack(f"<{2 + 2 * count}I", count, count, *buckets, *chains)
