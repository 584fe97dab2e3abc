"""Reads a plugin's table, and expands its rows into forms when they are first needed.

docs/table-format.md specifies the text.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from roc_isa.amdgpu.encoding import graphics, lanes  # noqa: F401 (they define kinds of slot)
from roc_isa.amdgpu.encoding.field import Field, field
from roc_isa.amdgpu.encoding.form import Form
from roc_isa.amdgpu.encoding.memo import Memo
from roc_isa.amdgpu.encoding.processor import Processor
from roc_isa.amdgpu.encoding.slot import KINDS, Slot
from roc_isa.encodings import NewInstruction
from roc_isa.errors import PluginError


class Format(NamedTuple):
    """A family of encodings, known by the bits of the first word under `mask`."""

    name: str
    mask: int
    value: int
    opcode: Field
    flags: list[str]
    slots: str


class Row(NamedTuple):
    """An opcode."""

    mnemonic: str
    opcode: str
    profile: str
    numbers: str
    flags: str = ""


class Table:
    """The part of a table that one processor has, at one wave size."""

    def __init__(self, texts: Iterable[str], processor: Processor) -> None:
        self.processor = processor
        self.formats: dict[str, Format] = {}
        self.rows: dict[str, list[Row]] = {}
        """By mnemonic."""
        self.aliases: dict[str, str] = {}
        self._profiles: dict[str, str] = {}
        self._by_number: dict[str, list[Row]] = {}
        self._slot_lines = Memo(self._read_slot_lines)
        self._slots = Memo(self._make_slot)
        self._forms = Memo(self._make_form)
        names = processor.arch.name, processor.generation.rows_of
        audiences = {*names, *(f"{name}/{processor.wave_size}" for name in names)}
        for paragraph in [each for text in texts for each in text.split("\n\n")[1:]]:
            heading, _, body = paragraph.partition("\n")
            kind, name, *rest = heading.split()
            if kind == "profile":
                self._profiles[name] = body
            elif kind == "format":
                opcode = field(rest[2].strip("-"))
                self.formats[name] = Format(name, int(rest[0], 16), int(rest[1], 16), opcode, rest[3:], body)
            elif audiences & {name, *rest}:
                self._read_rows(body)

    def _read_rows(self, body: str) -> None:
        for line in body.splitlines():
            kind, mnemonic, other, *rest = line.split(maxsplit=5)
            if kind == "alias":
                self.aliases[mnemonic] = other
            else:
                self._add_row(Row(mnemonic, mnemonic if other == "=" else other, *rest))

    def _add_row(self, row: Row) -> None:
        self.rows.setdefault(row.mnemonic, []).append(row)
        for number in row.numbers.split(","):
            self._by_number.setdefault(number, []).append(row)

    def add(self, new: NewInstruction) -> None:
        """Add a row for a plugin's instruction."""
        name = self.processor.arch.name
        models = self.rows.get(self.aliases.get(new.like, new.like))
        if not models:
            raise PluginError(f"can't add {new.name}: {name} has no {new.like}")
        if new.name in self.rows or not (new.name.isidentifier() and new.name.islower()):
            raise PluginError(f"can't add {new.name!r}: it must be a lower-case name that {name} doesn't have")
        offered = [number.partition(":")[0] for number in models[0].numbers.split(",")]
        if not new.numbers or not new.numbers.keys() <= set(offered):
            raise PluginError(f"can't add {new.name}: give its number in {' or '.join(offered)}, like {new.like}")
        for encoding, number in new.numbers.items():
            format_ = self.formats[encoding]
            owners = self.formats_of(format_.value | format_.opcode.put(number))
            if not 0 <= number <= format_.opcode.values or any(each.mask > format_.mask for each in owners):
                raise PluginError(f"can't add {new.name}: {encoding} has no opcode number {number}")
            if taken := self._by_number.get(f"{encoding}:{number}"):
                raise PluginError(f"can't add {new.name}: on {name}, {encoding} {number} is {taken[0].mnemonic}")
        numbers = ",".join(f"{encoding}:{number}" for encoding, number in new.numbers.items())
        self._add_row(models[0]._replace(mnemonic=new.name, opcode=new.name, numbers=numbers))

    def formats_of(self, word: int, known: int = 0xFFFFFFFF) -> list[Format]:
        """Return the formats that a first word may be in, going by the bits under `known`."""
        return [each for each in self.formats.values() if not (word ^ each.value) & each.mask & known]

    def forms_numbered(self, format_: Format, number: int) -> list[Form]:
        """Return the forms that have a value in a format's opcode field."""
        rows = self._by_number.get(f"{format_.name}:{number}", ())
        return [form for row in rows for form in self.forms_of(row, format_.name)]

    def forms_of(self, row: Row, only_format: str = "") -> Iterator[Form]:
        """Yield a row's forms, in the order that the assembler prefers."""
        for line in self._profiles[row.profile].splitlines():
            name = line.split(maxsplit=1)[0]
            if only_format in ("", name) and f",{name}:" in f",{row.numbers}":
                yield self._forms[row, line]

    def _make_form(self, key: tuple[Row, str]) -> Form:
        row, line = key
        name, suffix, size, mask, value, own_flags, *labels = line.split()
        format_ = self.formats[name]
        number = dict(each.split(":") for each in row.numbers.split(","))[name]
        flags = {*format_.flags, *row.flags.split(), *own_flags.split(",")} - {"-"}
        notes = frozenset(flag for flag in flags if ":" in flag)
        lines = self._slot_lines[name]
        return Form(
            self.processor,
            row.mnemonic,
            suffix.strip("-"),
            row.opcode,
            name,
            int(size),
            int(mask, 16) | format_.mask | format_.opcode.mask,
            int(value, 16) | format_.value | format_.opcode.put(int(number)),
            frozenset(flags - notes),
            notes,
            [self._slots[lines[label], int(size)] for label in labels],
        )

    def _read_slot_lines(self, format_name: str) -> dict[str, str]:
        return dict(line.split(maxsplit=1) for line in self.formats[format_name].slots.splitlines())

    def _make_slot(self, key: tuple[str, int]) -> Slot:
        line, size = key
        kind, role, *settings = line.split()
        return KINDS[kind](role, dict(setting.partition("=")[::2] for setting in settings), self.processor, size)
