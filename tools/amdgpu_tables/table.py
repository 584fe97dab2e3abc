"""Writes the table of a group of processors. docs/table-format.md describes the layout."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from amdgpu_tables.forms import Form
from amdgpu_tables.instruction import field_text
from amdgpu_tables.profiles import profile_names

_HEADER = "# Written by tools/generate_tables.py from LLVM's records: see NOTICE. Don't edit.\n"


@dataclass
class Target:
    """What one processor has, at one wave size."""

    name: str
    forms: list[Form]
    opcodes: list[str]
    aliases: dict[str, str]


Profile = tuple[str, ...]
"""The line of each form."""


class _Row(NamedTuple):
    """An opcode's line, before its profile has a name. An alias has no profile."""

    start: str
    profile: Profile = ()
    end: str = ""

    def text(self, names: dict[Profile, str]) -> str:
        return f"  {self.start} {names[self.profile]} {self.end}" if self.profile else f"  {self.start}"


class _Writer:
    def __init__(self, targets: list[Target]) -> None:
        self.formats = {form.format.name: form.format for target in targets for form in target.forms}
        self.format_flags = {
            name: set.intersection(*(f.flags for target in targets for f in target.forms if f.format.name == name))
            for name in self.formats
        }
        self.slots: dict[tuple[str, str], str] = {}
        self.profiles: dict[Profile, list[Form]] = {}
        """The forms of the first opcode that has each."""
        self._taken: set[tuple[str, str]] = set()

    def rows(self, target: Target) -> list[_Row]:
        """Return a line for each of a target's instructions and aliases."""
        groups: dict[tuple[str, str], list[Form]] = {}
        for form, opcode in zip(target.forms, target.opcodes, strict=True):
            groups.setdefault((form.real.mnemonic, opcode), []).append(form)
        rows = [self._row(mnemonic, opcode, forms) for (mnemonic, opcode), forms in sorted(groups.items())]
        return rows + [_Row(f"alias {old} {new}") for old, new in sorted(target.aliases.items())]

    def _row(self, mnemonic: str, opcode: str, forms: list[Form]) -> _Row:
        shared = set.intersection(*(form.flags - self.format_flags[form.format.name] for form in forms))
        numbers = {form.format.name: form.number for form in forms}
        assert all(numbers[form.format.name] == form.number for form in forms), mnemonic
        lines = tuple(self._form(form, shared) for form in forms)
        self.profiles.setdefault(lines, forms)
        codes = ",".join(f"{name}:{number}" for name, number in numbers.items())
        names = f"{mnemonic} {opcode if opcode != mnemonic else '='}"
        return _Row(f"op {names}", lines, " ".join([codes, *sorted(shared)]))

    def _form(self, form: Form, shared: set[str]) -> str:
        elsewhere = {*form.format.opcode_bits, *(bit for bit in range(32) if form.format.mask >> bit & 1)}
        if form.format.name.startswith("VOPD"):
            elsewhere |= set(range(12, 26))
        mask = sum(1 << position for position in form.selects - elsewhere)
        value = sum(bit << position for position, bit in form.fixed.items() if position not in elsewhere)
        flags = ",".join(sorted(form.flags - shared - self.format_flags[form.format.name])) or "-"
        slots = [self._slot(form.format.name, str(slot), slot.role, slot.settings.get("type")) for slot in form.slots]
        head = f"  {form.format.name} {form.suffix or '-'} {form.size} {mask:x} {value | form.defaults:x} {flags}"
        return " ".join([head, *slots])

    def _slot(self, format_: str, text: str, role: str, value_type: object) -> str:
        if (format_, text) not in self.slots:
            self.slots[format_, text] = self._unique(format_, f"{role}.{value_type}" if value_type else role)
        return self.slots[format_, text]

    def _unique(self, scope: str, stem: str) -> str:
        name, count = stem, 1
        while (scope, name) in self._taken:
            count += 1
            name = f"{stem}~{count}"
        self._taken.add((scope, name))
        return name

    def head(self, names: dict[Profile, str]) -> list[str]:
        """Return the lines for the formats, their slots and the profiles that the rows so far use."""
        lines = []
        for name, format_ in sorted(self.formats.items()):
            opcode = field_text(dict(enumerate(format_.opcode_bits))) or "-"
            flags = sorted(self.format_flags[name])
            lines.append(" ".join([f"\nformat {name} {format_.mask:08x} {format_.value:08x} {opcode}", *flags]))
            lines += sorted(f"  {label} {text}" for (scope, text), label in self.slots.items() if scope == name)
        for forms, name in sorted(names.items(), key=lambda item: item[1]):
            lines += [f"\nprofile {name}", *forms]
        return lines


def render(targets: list[Target]) -> str:
    """Return the text of a table."""
    writer = _Writer(targets)
    owners: dict[_Row, list[str]] = {}
    for target in targets:
        for row in writer.rows(target):
            owners.setdefault(row, []).append(target.name)
    profiles = [profile for profile, _ in Counter(row.profile for row in owners if row.profile).most_common()]
    names = dict(zip(profiles, profile_names([writer.profiles[profile] for profile in profiles]), strict=True))
    sections: dict[str, list[str]] = {}
    for row, processors in owners.items():
        sections.setdefault(_audience(processors, [target.name for target in targets]), []).append(row.text(names))
    lines = writer.head(names)
    for audience, rows in sorted(sections.items(), key=lambda item: (-len(item[0]), item[0])):
        lines += [f"\nfor {audience}", *sorted(rows)]
    return _HEADER + "\n".join(lines) + "\n"


def _audience(names: list[str], everyone: list[str]) -> str:
    """Name a processor without its wave sizes where it has a row at all of them."""
    missing = {name.split("/")[0] for name in everyone if name not in names}
    return " ".join(dict.fromkeys(name if name.split("/")[0] in missing else name.split("/")[0] for name in names))
