"""One code object: an ELF file of machine code for one target."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any, NamedTuple

from roc_isa.amdgpu.objects import elf
from roc_isa.amdgpu.objects.image import Image, RelocatableImage, Segment
from roc_isa.amdgpu.objects.kernels import KernelInfo
from roc_isa.amdgpu.objects.lines import LineTable, SourceLine
from roc_isa.amdgpu.objects.metadata import KERNELS, read_metadata
from roc_isa.amdgpu.objects.targets import parse_target_id, target_of_flags
from roc_isa.errors import InvalidCodeObject
from roc_isa.lazy import cached_property
from roc_isa.registry import get_architecture

_VERSIONS = range(3, 7)
_KINDS = {elf.STT_NOTYPE: "label", elf.STT_OBJECT: "object", elf.STT_FUNC: "function"}


class Symbol(NamedTuple):
    """A named place in the image."""

    address: int
    size: int
    kind: str
    """`function`, `object` or `label`."""
    name: str
    exported: bool


class CodeSection(NamedTuple):
    """A section of instructions, as the file has it: before any relocation."""

    name: str
    address: int
    data: memoryview
    symbols: list[Symbol]
    """Every symbol in it, by address. Local ones may share a name."""


class CodeObject:
    """A code object, linked or relocatable. Addresses count from the start of its image.

    Opening reads the header alone. Each other part is read, and checked, when it is first asked for.
    """

    def __init__(self, data: bytes, label: str = "code object") -> None:
        self.data = data
        self.label = label
        """What errors call it."""
        self._file = elf.ElfFile(memoryview(data), label)
        header = self._file.header
        if header.machine != elf.EM_AMDGPU or header.type not in (elf.ET_REL, elf.ET_DYN):
            raise self.error("not an AMD GPU code object")
        self.version = header.code_object_version
        """The code object version; 0 if it is not for the HSA runtime, and so has code but no kernels."""
        if self.version and self.version not in _VERSIONS:
            raise self.error(f"code object version {self.version} isn't supported, only 3 to 6")
        self.linked = header.type == elf.ET_DYN
        target = target_of_flags(header.flags, self.version)
        if target is None:
            named = parse_target_id(str(self.metadata.get("amdhsa.target"))) or f"0x{header.flags & 0xFF:02x}"
            raise self.error(f"no installed plugin provides its processor, {named}; `roc archs` lists those that are")
        self.target = str(target)
        """The processor with its features, such as `gfx90a:xnack-`."""
        self.arch = get_architecture(target.processor)
        self._image = Image(self._file) if self.linked else RelocatableImage(self._file)

    def __repr__(self) -> str:
        return f"<code object {self.label!r} for {self.target}>"

    def error(self, message: str) -> InvalidCodeObject:
        """Return an error that names the object."""
        return self._file.error(message)

    @property
    def segments(self) -> list[Segment]:
        """What is loaded, by address. In a relocatable object, references between sections are resolved."""
        return self._image.segments

    @property
    def image_size(self) -> int:
        return self._image.size

    def segment_at(self, address: int) -> Segment | None:
        """Return the segment that holds an address."""
        index = bisect_right(self.segments, address, key=lambda segment: segment.address) - 1
        segment = self.segments[index] if index >= 0 else None
        return segment if segment and address < segment.address + segment.size else None

    def load_into(self, image: memoryview, base: int) -> None:
        """Copy the segments into `image_size` zeroed bytes, and relocate them for the address `base`."""
        self._image.load_into(image.cast("B"), base)

    @cached_property
    def symbols(self) -> Mapping[str, Symbol]:
        """The functions, variables and labels in the image. Of two with one name, an exported one wins."""
        return {symbol.name: symbol for _, symbol in self._all_symbols}

    @cached_property
    def code_sections(self) -> list[CodeSection]:
        """The sections that hold instructions, in the file's order."""
        file, addresses = self._file, self._image.section_addresses
        sections = {
            index: CodeSection(file.section_names[index], addresses[index], file.contents(section), [])
            for index, section in enumerate(file.sections)
            if section.flags & elf.SHF_EXECINSTR and section.size and section.type != elf.SHT_NOBITS
        }
        for index, symbol in sorted(self._all_symbols):
            if index in sections and 0 <= symbol.address - sections[index].address <= len(sections[index].data):
                sections[index].symbols.append(symbol)
        return list(sections.values())

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The metadata note, with keys such as `amdhsa.kernels`; empty if there is none."""
        return read_metadata(self._file)

    @cached_property
    def kernels(self) -> Mapping[str, KernelInfo]:
        """The kernels by name: those of the metadata in its order, then any that have only a descriptor."""
        descriptors = self._descriptors(self._file.find(elf.SHT_DYNSYM, elf.SHT_SYMTAB))
        entries = self.metadata.get(KERNELS, ())
        if not entries or any(entry[".symbol"] not in descriptors for entry in entries):
            descriptors |= self._descriptors(self._file.find(elf.SHT_SYMTAB))
        kernels: dict[str, KernelInfo] = {}
        for entry in entries:
            # A linker that drops an unused kernel leaves its metadata behind.
            symbol = entry[".symbol"]
            if symbol in descriptors:
                name = symbol.removesuffix(".kd") if entry[".name"] in kernels else entry[".name"]
                kernels.setdefault(name, KernelInfo(self, name, descriptors.pop(symbol), entry))
        for symbol, address in descriptors.items():
            if symbol.endswith(".kd"):
                kernels.setdefault(symbol[:-3], KernelInfo(self, symbol[:-3], address, {}))
        return kernels

    @property
    def has_source_lines(self) -> bool:
        """Whether it was compiled with a DWARF line table."""
        return ".debug_line" in self._file.section_names

    def source_line(self, address: int) -> SourceLine | None:
        """Return the source line that an instruction was compiled from, if DWARF tells."""
        return self._lines.find(address) if self.has_source_lines else None

    @cached_property
    def _lines(self) -> LineTable:
        return LineTable(self._image)

    @cached_property
    def _all_symbols(self) -> list[tuple[int, Symbol]]:
        """Each symbol with its section's index, local ones first as in every ELF table."""
        sections, address_of = self._file.sections, self._image.address_of
        loaded = {index for index, section in enumerate(sections) if index and section.flags & elf.SHF_ALLOC}
        return [
            (each.section, Symbol(address_of(each), each.size, _KINDS[each.type], each.name, bool(each.binding)))
            for each in self._file.symbols(self._file.find(elf.SHT_SYMTAB, elf.SHT_DYNSYM))
            if each.section in loaded and each.type in _KINDS and each.name
        ]

    def _descriptors(self, table: int | None) -> dict[str, int]:
        symbols = self._file.symbols(table)
        return {each.name: self._image.address_of(each) for each in symbols if each.section > 0}
