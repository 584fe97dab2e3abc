"""One of LLVM's encodable instructions, with its record's fields in handy shapes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property

from amdgpu_tables.records import Record, Records

Bits = dict[int, int]
"""A field: for each bit of its value, the bit of the instruction that holds it."""

_FLAG_BITS = {
    "SALU": 0, "VALU": 1, "VOP1": 7, "VOP2": 8, "VOPC": 9, "VOP3": 10, "VOP3P": 12, "SDWA": 14, "DPP": 15,
    "TRANS": 16, "MUBUF": 17, "MTBUF": 18, "SMRD": 19, "MIMG": 20, "VIMAGE": 21, "VSAMPLE": 22, "EXP": 23,
    "FLAT": 24, "DS": 25, "LDSDIR": 28, "VINTERP": 29, "VOPD3": 30, "VM_CNT": 32, "EXP_CNT": 33, "LGKM_CNT": 34,
    "Gather4": 37, "TENSOR_CNT": 38, "ASYNC_CNT": 41, "VOP3_OPSEL": 42, "IsPacked": 49, "FlatGlobal": 51,
    "IsMAI": 54, "IsDOT": 55, "FlatScratch": 56, "IsAtomicNoRet": 57, "IsAtomicRet": 58, "IsWMMA": 59,
    "GWS": 62, "IsSWMMAC": 63,
}  # fmt: skip


def number(bits: list[int] | None) -> int:
    """Return the value of one of TableGen's bit lists."""
    return sum((bit or 0) << place for place, bit in enumerate(bits or ()))


def field_text(bits: Bits) -> str:
    """Spell a field as its runs, `low:width`, with `@first` where a run doesn't follow on from the last one."""
    runs: list[list[int]] = []
    for place, position in sorted(bits.items()):
        if runs and (place, position) == (runs[-1][2] + runs[-1][1], runs[-1][0] + runs[-1][1]):
            runs[-1][1] += 1
        else:
            runs.append([position, 1, place])
    texts, following = [], 0
    for low, width, first in runs:
        texts.append(f"{low}" + (f":{width}" if width > 1 else "") + (f"@{first}" if first != following else ""))
        following = first + width
    return ",".join(texts)


def concatenate(fields: Iterable[Bits]) -> Bits:
    """Return one field whose value is those of several, the first lowest."""
    return dict(enumerate(position for bits in fields for _, position in sorted(bits.items())))


def register_class(kind: Record) -> str:
    """Return the name of the register class of an operand's class, which may be one itself."""
    return str(kind.get("RegClass") or kind["!name"])


class Real:
    """An instruction that has an encoding. `pseudo` is the operation that it encodes, or else its own record."""

    def __init__(self, records: Records, record: Record, pseudo: Record | None) -> None:
        self.records = records
        self.record = record
        self.pseudo = pseudo or record
        self.name: str = record["!name"]
        text: str = re.sub(r"[{}]", "", record["AsmString"])
        head = re.split(r"\W", text)[0]
        self.syntax = text.removeprefix(head)
        self.mnemonic = re.sub(r"(_e32|_e64|_dpp|_sdwa)+$", "", head)
        self.written_suffix = head.removeprefix(self.mnemonic)

    @cached_property
    def flags(self) -> frozenset[str]:
        """LLVM's target flags that are set."""
        return frozenset(name for name, bit in _FLAG_BITS.items() if self.record["TSFlags"][bit])

    @cached_property
    def outputs(self) -> dict[str, Record]:
        """The class of each output, by its name."""
        return {name: self.records[kind] for kind, name in self.record["OutOperandList"][1:]}

    @cached_property
    def operands(self) -> dict[str, Record]:
        """The class of each output and input, by its name."""
        return self.outputs | {name: self.records[kind] for kind, name in self.record["InOperandList"][1:]}

    @cached_property
    def fields(self) -> dict[str, Bits]:
        """Where each operand is encoded."""
        fields: dict[str, Bits] = {}
        for position, bit in enumerate(self.record["Inst"]):
            match = isinstance(bit, str) and re.fullmatch(r"(\w+)(?:\{(\d+)\})?", bit)
            if match and match[1] in self.operands:
                fields.setdefault(match[1], {}).setdefault(int(match[2] or 0), position)
        return fields

    @cached_property
    def fixed(self) -> dict[int, int]:
        """The value of each bit that LLVM fixes."""
        return {position: bit for position, bit in enumerate(self.record["Inst"]) if isinstance(bit, int)}

    @cached_property
    def ties(self) -> dict[str, str]:
        """For each input that shares its registers with an output, that output."""
        pairs = re.findall(r"\$(\w+) *= *\$(\w+)", self.record.get("Constraints", ""))
        return {b if a in self.outputs else a: a if a in self.outputs else b for a, b in pairs}

    def fact(self, name: str) -> bool:
        """Tell whether a property is set, here or on the pseudo-instruction."""
        return bool(self.record.get(name) or self.pseudo.get(name))

    def modifier_bit(self, source: str, bit: int) -> int | None:
        """Return where one bit of a source's modifiers is encoded."""
        return self.fields.get(f"{source}_modifiers", {}).get(bit)
