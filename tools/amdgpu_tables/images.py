"""The operands of image instructions, whose widths follow the modifiers."""

from __future__ import annotations

import functools
import re

from amdgpu_tables.instruction import Real, concatenate, field_text, number
from amdgpu_tables.records import Record, Records
from amdgpu_tables.slots import Slot, operand_slot


def size_of(real: Real) -> int:
    """Return an instruction's size, with the words that hold scattered addresses."""
    return int(real.record["Size"]) + 4 * number(real.record.get("nsa"))


def data_slot(real: Real) -> Slot:
    """Describe the data: a register for each channel, halved by d16, and one more with tfe."""
    slot = operand_slot(real, "vdata")
    if "dmask" not in real.fields:
        return slot
    options = [name for name in ("d16", "tfe") if name in real.fields]
    possible = {number(each.get("VDataDwords")) for each in _variants(real)}
    widths = []
    for selector in range(16 << len(options)):
        given = {name: selector >> 4 + place & 1 for place, name in enumerate(options)}
        channels = 4 if "Gather4" in real.flags else max((selector & 15).bit_count(), 1)
        width = ((channels + 1) // 2 if given.get("d16") else channels) + given.get("tfe", 0)
        widths.append(f"{width}" if width in possible else f"!{number(real.record['VDataDwords'])}")
    by = concatenate(real.fields[name] for name in ("dmask", *options))
    return slot.but(slot.role, by=field_text(by), widths="/".join(widths), because=",".join(["dmask", *options]))


def address_slot(real: Real) -> Slot:
    """Describe the address: one run of registers, or a list of them."""
    names = [name for name in real.operands if re.fullmatch(r"vaddr\d*", name)]
    scattered = {name: {bit: 56 + 8 * place + bit for bit in range(8)} for place, name in enumerate(names)}
    fields = [real.fields.get(name) or scattered[name] for name in names]
    settings: dict[str, str | int | bool | None] = {"at": "/".join(map(field_text, fields))}
    own = _widths(real.records, real.record)
    if "dim" not in real.fields:
        return Slot("address", "vaddr", settings | {"widths": own, "any_width": "dmask" in real.fields})
    by_size = {
        number(each["VAddrDwords"]): (_widths(real.records, each), number(each.get("nsa"))) for each in _variants(real)
    }
    widths = []
    for a16 in (False, True):
        for dimension in sorted(real.records.of_class("AMDGPUDimProps"), key=lambda each: number(each["Encoding"])):
            size = _address_size(real, dimension, a16)
            shape, extra_words = by_size.get(16 if size > 12 and len(names) == 1 else size, (own, -1))
            if shape.count(".") >= len(names):
                shape, extra_words = own, -1
            widths.append(shape if extra_words == number(real.record.get("nsa")) else f"!{shape}")
    by = concatenate([real.fields["dim"], real.fields["a16"]])
    return Slot("address", "vaddr", settings | {"by": field_text(by), "widths": "/".join(widths)})


def _address_size(real: Real, dimension: Record, a16: bool) -> int:
    base = real.records[real.record["BaseOpcode"]]
    components = number(dimension["NumCoords"]) * base.get("Coordinates", 0) + base.get("LodOrClampOrMip", 0)
    gradients = number(dimension["NumGradients"]) * base.get("Gradients", 0)
    if base.get("G16"):
        gradients = (gradients // 2 + 1) // 2 * 2
    return int(number(base["NumExtraArgs"]) + ((components + 1) // 2 if a16 else components) + gradients)


def _widths(records: Records, record: Record) -> str:
    """The width of each address operand, joined by dots."""
    kinds = [records[kind] for kind, name in record["InOperandList"][1:] if name.startswith("vaddr")]
    return ".".join(str(int(re.findall(r"_(\d+)", kind.get("RegClass", kind["!name"]))[0]) // 32) for kind in kinds)


def _variants(real: Real) -> list[Record]:
    return _all_variants(real.records)[real.record["BaseOpcode"], real.record["MIMGEncoding"]]


@functools.cache
def _all_variants(records: Records) -> dict[tuple[str, str], list[Record]]:
    variants: dict[tuple[str, str], list[Record]] = {}
    for record in records.of_class("MIMG"):
        if "MIMGEncoding" in record:
            variants.setdefault((record["BaseOpcode"], record["MIMGEncoding"]), []).append(record)
    return variants
