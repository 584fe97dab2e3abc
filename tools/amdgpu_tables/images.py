"""The operands of image instructions, whose widths follow the modifiers."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from amdgpu_tables.instruction import Real, concatenate, field_text, number, register_class
from amdgpu_tables.records import Record, Records
from amdgpu_tables.slots import Settings, Slot, operand_slot


class _Widths(NamedTuple):
    """An operand's widths for each value of some modifiers: None where LLVM has no such variant."""

    by: str
    choices: list[str | None]
    own: str

    def settings(self, other: _Widths | None) -> Settings:
        """Where either operand has no variant, both are shown as in the record that LLVM decodes to."""
        widths = "/".join(choice or f"!{self.own}" for choice in self.choices)
        settings: Settings = {"by": self.by, "widths": widths}
        if other and None in other.choices:
            missing = sum(1 << place for place, choice in enumerate(other.choices) if choice is None)
            settings |= {"unless": other.by, "is_in": f"{missing:x}", "then": self.own}
        return settings


def size_of(real: Real) -> int:
    """Return an instruction's size, with the words that hold scattered addresses."""
    return int(real.record["Size"]) + 4 * number(real.record.get("nsa"))


def data_slot(real: Real) -> Slot:
    """Describe the data."""
    slot, widths = operand_slot(real, "vdata"), _data_widths(real)
    if widths:
        because = ",".join(name for name in ("dmask", "d16", "tfe") if name in real.fields)
        slot.settings |= widths.settings(_address_widths(real)) | {"because": because}
    return slot


def address_slot(real: Real) -> Slot:
    """Describe the address: one run of registers, or a list of them."""
    names = [name for name in real.operands if re.fullmatch(r"vaddr\d*", name)]
    fields = [
        real.fields.get(name) or {bit: 56 + 8 * place + bit for bit in range(8)} for place, name in enumerate(names)
    ]
    widths = _address_widths(real)
    fixed: Settings = {"widths": _shape(real.records, real.record), "any_width": "dmask" in real.fields}
    settings = widths.settings(_data_widths(real)) if widths else fixed
    return Slot("address", "vaddr", {"at": "/".join(map(field_text, fields)), **settings})


def _data_widths(real: Real) -> _Widths | None:
    """A register for each channel, halved by d16, and one more with tfe."""
    if "dmask" not in real.fields or "vdata" not in real.fields:
        return None
    options = [name for name in ("d16", "tfe") if name in real.fields]
    possible = {number(each.get("VDataDwords")) for each in _variants(real)}
    choices = []
    for selector in range(16 << len(options)):
        given = {name: selector >> 4 + place & 1 for place, name in enumerate(options)}
        channels = 4 if "Gather4" in real.flags else max((selector & 15).bit_count(), 1)
        width = ((channels + 1) // 2 if given.get("d16") else channels) + given.get("tfe", 0)
        choices.append(str(width) if width in possible else None)
    by = concatenate(real.fields[name] for name in ("dmask", *options))
    return _Widths(field_text(by), choices, str(number(real.record["VDataDwords"])))


def _address_widths(real: Real) -> _Widths | None:
    if "dim" not in real.fields:
        return None
    own = _shape(real.records, real.record)
    by_size = {number(each["VAddrDwords"]): each for each in _variants(real)}
    dimensions = sorted(real.records.of_class("AMDGPUDimProps"), key=lambda each: number(each["Encoding"]))
    choices: list[str | None] = []
    for size in (_address_size(real, dimension, a16) for a16 in (False, True) for dimension in dimensions):
        variant = by_size.get(16 if size > 12 and "." not in own else size)
        if variant is None or (shape := _shape(real.records, variant)).count(".") > own.count("."):
            choices.append(None)
        else:
            choices.append(shape if variant.get("nsa") == real.record.get("nsa") else f"!{shape}")
    return _Widths(field_text(concatenate([real.fields["dim"], real.fields["a16"]])), choices, own)


def _address_size(real: Real, dimension: Record, a16: bool) -> int:
    base = real.records[real.record["BaseOpcode"]]
    components = number(dimension["NumCoords"]) * base.get("Coordinates", 0) + base.get("LodOrClampOrMip", 0)
    gradients = number(dimension["NumGradients"]) * base.get("Gradients", 0)
    if base.get("G16"):
        gradients = (gradients // 2 + 1) // 2 * 2
    return int(number(base["NumExtraArgs"]) + ((components + 1) // 2 if a16 else components) + gradients)


def _shape(records: Records, record: Record) -> str:
    """The width of each address operand, joined by dots."""
    kinds = [records[kind] for kind, name in record["InOperandList"][1:] if name.startswith("vaddr")]
    return ".".join(str(int(re.findall(r"_(\d+)", register_class(kind))[0]) // 32) for kind in kinds)


def _variants(real: Real) -> list[Record]:
    return _all_variants(real.records)[real.record["BaseOpcode"], real.record["MIMGEncoding"]]


@functools.cache
def _all_variants(records: Records) -> dict[tuple[str, str], list[Record]]:
    variants: dict[tuple[str, str], list[Record]] = {}
    for record in records.of_class("MIMG"):
        if "MIMGEncoding" in record:
            variants.setdefault((record["BaseOpcode"], record["MIMGEncoding"]), []).append(record)
    return variants
