"""Links one file's sections by themselves, into a code object."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roc_isa.amdgpu.objects import elf
from roc_isa.amdgpu.objects.image import MAX_IMAGE_SIZE
from roc_isa.amdgpu.objects.relocations import ABS64, BY_SPECIFIER, Relocation
from roc_isa.amdgpu.objects.writer import ObjectWriter, OutputSection, OutputSymbol
from roc_isa.assembly.assembler import Pending
from roc_isa.assembly.lexer import StatementError, quote, suggest
from roc_isa.assembly.sections import MAX_FILE_BYTES, Section, absolute
from roc_isa.assembly.symbols import Attributes
from roc_isa.assembly.values import AssemblySymbol, Placed, SymbolAddress, Unresolved, evaluate

if TYPE_CHECKING:
    from roc_isa.amdgpu.assembler.dialect import AmdgpuAssembler

_GATHERED = (".text", ".rodata", ".data.rel.ro", ".data", ".bss", ".init_array", ".fini_array")
_FLAGS = {"a": elf.SHF_ALLOC, "w": elf.SHF_WRITE, "x": elf.SHF_EXECINSTR}
_SECTION_TYPES = {"nobits": elf.SHT_NOBITS, "note": elf.SHT_NOTE, "init_array": 14, "fini_array": 15}
_SYMBOL_TYPES = {"notype": elf.STT_NOTYPE, "object": elf.STT_OBJECT, "function": elf.STT_FUNC}
_BINDINGS = {"global": elf.STB_GLOBAL, "weak": elf.STB_WEAK}
_VISIBILITIES = {"default": 0, "internal": 1, "hidden": 2, "protected": 3}
_PLAIN = Attributes()


def relocation_for(pending: Pending, value: SymbolAddress) -> Relocation:
    """Return how an address goes into a field. A bare label in an instruction is relative to its literal."""
    fixup = pending.fixup
    if value.specifier and value.specifier not in BY_SPECIFIER:
        raise StatementError(f"unknown specifier {quote(value.specifier)}{suggest(value.specifier, BY_SPECIFIER)}")
    default = f"@{'rel' if pending.in_instruction else 'abs'}{8 * fixup.size}"
    relocation = BY_SPECIFIER.get(value.specifier or default)
    if relocation is None or fixup.convert:
        raise StatementError("an address doesn't fit in this field")
    if relocation.size > fixup.size:
        raise StatementError(f"{value.specifier} fills {8 * relocation.size} bits, and this field has {8 * fixup.size}")
    # A 64-bit literal takes the whole of a distance such as @gotpcrel.
    widened = relocation.size < fixup.size and relocation.half is None
    return relocation._replace(size=fixup.size) if widened else relocation


def store(pending: Pending, relocation: Relocation, target: int) -> None:
    """Fill in a field with an address."""
    data = relocation.encode(target, pending.address + pending.fixup.offset)
    if data is None:
        raise StatementError(f"the address is out of the reach of @{relocation.name}")
    pending.store(int.from_bytes(data, "little"))


class Linker:
    """Gives every section an address on construction, and fills in the fields that waited for those."""

    def __init__(self, asm: AmdgpuAssembler) -> None:
        self._asm = asm
        self._outputs: dict[tuple[str, int, int], OutputSection] = {}
        self._places: dict[Placed, tuple[OutputSection, int]] = {}
        for section in asm.sections.values():
            self._place(section)
        self._got = OutputSection(".got", elf.SHT_PROGBITS, elf.SHF_ALLOC | elf.SHF_WRITE, 8)
        self._got_entries: dict[SymbolAddress, int] = {}
        self._pointers: list[tuple[int, int]] = []
        self._undefined: dict[str, None] = {}
        self._pointer_count = self._survey()
        self._writer = ObjectWriter(list(self._outputs.values()), self._got, self._symbols(), self._pointer_count)
        if self._writer.file_size > 2 * MAX_FILE_BYTES or self._writer.image_size > MAX_IMAGE_SIZE:
            raise asm.start.error("the sections, with their alignment, are past the limit on a code object's size")
        for placed, (output, offset) in self._places.items():
            placed.address = output.address + offset
        asm.resolve(self._store_address)
        self._fill_got()

    def write(self) -> bytes:
        """Return the file."""
        return self._writer.write(self._pointers, self._asm.target.elf_flags(), self._asm.version)

    def text(self) -> bytes:
        """Return the `.text` section."""
        output, _ = self._places[self._asm.sections[".text"]]
        data = bytearray(output.size)
        for offset, part in output.parts:
            data[offset : offset + len(part)] = part
        return bytes(data)

    def _place(self, section: Section) -> None:
        """Append a section to the output section of its name: `.text.main` goes to `.text`."""
        name = next((each for each in _GATHERED if f"{section.name}.".startswith(f"{each}.")), section.name)
        flags = sum(bit for letter, bit in _FLAGS.items() if letter in section.flags)
        kind = _SECTION_TYPES.get(section.kind, elf.SHT_PROGBITS)
        if flags & elf.SHF_ALLOC and flags & elf.SHF_EXECINSTR and flags & elf.SHF_WRITE:
            raise self._asm.start.error(f"section {section.name} is both code and writable, which a GPU doesn't allow")
        if kind == elf.SHT_NOBITS and flags != elf.SHF_ALLOC | elf.SHF_WRITE:
            raise self._asm.start.error(f'section {section.name} is @nobits, so its flags must be "aw"')
        if not flags & elf.SHF_ALLOC and not section.size:
            section.address = 0
            return
        output = self._outputs.setdefault((name, flags, kind), OutputSection(name, kind, flags))
        offset = elf.align_up(output.size, section.alignment)
        output.size, output.alignment = offset + section.size, max(output.alignment, section.alignment)
        if kind != elf.SHT_NOBITS:
            output.parts.append((offset, section.data))
        self._places[section] = output, offset

    def _survey(self) -> int:
        """Make the GOT, and count the pointers that the loader must set: both take room, so they precede layout."""
        count = 0
        for pending in self._asm.pending:
            if pending.fixup.branch:
                continue
            try:
                value = evaluate(pending.fixup.expression)
                if isinstance(value, int) or "a" not in pending.section.flags:
                    continue
                relocation = relocation_for(pending, value)
            except StatementError as error:  # It waits for layout, or is reported after it.
                self._note_undefined(error)
                continue
            if relocation.got:
                self._got_entries.setdefault(SymbolAddress(value.section, value.offset), 8 * len(self._got_entries))
            count += relocation is ABS64 and self._is_loaded(value)
        self._got.size = 8 * len(self._got_entries)
        return count + sum(map(self._is_loaded, self._got_entries))

    def _note_undefined(self, error: StatementError) -> None:
        if isinstance(error, Unresolved):
            self._undefined[error.symbol] = None

    def _is_loaded(self, value: SymbolAddress) -> bool:
        return value.section in self._places and bool(self._places[value.section][0].flags & elf.SHF_ALLOC)

    def _store_address(self, pending: Pending, value: SymbolAddress) -> None:
        relocation, target = relocation_for(pending, value), absolute(value)
        entry = self._got_entries.get(SymbolAddress(value.section, value.offset))
        if "a" not in pending.section.flags:
            store(pending, relocation, target)
        elif relocation.got and entry is not None:
            store(pending, relocation, self._got.address + entry + value.addend)
        elif relocation is ABS64 and self._is_loaded(value):
            if len(self._pointers) == self._pointer_count:
                raise StatementError("a pointer can't depend on the distance between two sections")
            self._pointers.append((pending.address + pending.fixup.offset, target))
        elif relocation.relative == self._is_loaded(value) and not relocation.got:
            store(pending, relocation, target)
        elif self._is_loaded(value):
            raise StatementError("this depends on where the code is loaded: use @rel32@lo and @rel32@hi, or a .quad")
        else:
            raise StatementError(f"@{relocation.name} needs a label in a section that is loaded")

    def _fill_got(self) -> None:
        self._got.hold(b"".join((absolute(each) % 2**64).to_bytes(8, "little") for each in self._got_entries))
        loaded = (each for each in self._got_entries if self._is_loaded(each))
        self._pointers += [(self._got.address + self._got_entries[each], absolute(each)) for each in loaded]
        if len(self._pointers) != self._pointer_count:
            raise self._asm.start.error("a pointer can't depend on the distance between two sections")

    def _symbols(self) -> list[OutputSymbol]:
        table = self._asm.symbols
        found = (
            self._symbol(symbol, table.attributes.get(name, _PLAIN))
            for name, symbol in table.symbols.items()
            if symbol.defined and name not in self._asm.sections
            if not name.startswith(".L") or table.attributes.get(name, _PLAIN).binding in _BINDINGS
        )
        symbols = [symbol for symbol in found if symbol]
        undefined = (name.encode() for name in self._undefined if name and not name.startswith(".L"))
        return symbols + [OutputSymbol(name, None, None, 0, elf.STT_NOTYPE, elf.STB_GLOBAL, 0) for name in undefined]

    def _symbol(self, symbol: AssemblySymbol, attributes: Attributes) -> OutputSymbol | None:
        try:
            value = evaluate(symbol)
        except StatementError as error:  # Setting a variable to an undefined name is a way to forbid its further use.
            self._note_undefined(error)
            return None
        section = None
        if not isinstance(value, int):
            if value.specifier or value.section not in self._places:
                return None
            section, offset = self._places[value.section]
            value = offset + value.offset
        size = self._asm.constant(*attributes.size) if attributes.size else 0
        exported = attributes.visibility in ("default", "protected")
        binding = _BINDINGS.get(attributes.binding, elf.STB_LOCAL) if exported else elf.STB_LOCAL
        kind, visibility = _SYMBOL_TYPES[attributes.type], _VISIBILITIES[attributes.visibility]
        return OutputSymbol(symbol.name.encode(), section, value, size, kind, binding, visibility)
