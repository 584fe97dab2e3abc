"""Chooses the instructions of one processor, and works out the bits that tell their forms apart."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator

from amdgpu_tables.formats import FORMATS, Format
from amdgpu_tables.forms import Form, build_form, half_of
from amdgpu_tables.instruction import Real
from amdgpu_tables.records import Records

# LLVM's decoder tables in the order that it tries them, each with the feature that turns it on.
_TABLES = {
    "GFX10_B": "gfx10_b-encoding", "GFX950": "gfx950-insts", "GFX9_DL": "gfx9", "GFX940": "gfx940-insts",
    "GFX90A": "gfx90a-insts", "GFX8": "gfx9", "GFX9": "gfx9", "GFX10": "gfx10",
    **dict.fromkeys(("GFX1250", "GFX1250_FAKE16"), "gfx1250-insts"),
    **dict.fromkeys(("GFX12", "GFX12_FAKE16", "GFX12W64"), "gfx12"),
    **dict.fromkeys(("GFX11", "GFX11_FAKE16", "GFX11W64"), "gfx11"),
    "AMDGPU": "gfx10-insts",
}  # fmt: skip
_SHAPING_FEATURES = {
    "gds",
    "architected-flat-scratch",
    "gfx10-insts",
    "gfx12",
    "gfx90a-insts",
    "gfx940-insts",
    "r128-a16",
}
_VARIANTS = ("", "SDWA", "DPP")


@functools.cache
def _reals(records: Records) -> list[Real]:
    instructions = records.of_class("AMDGPUInst")
    pseudos = {each["PseudoInstr"]: each for each in instructions if each.get("isPseudo") and "PseudoInstr" in each}
    return [
        Real(records, each, pseudos.get(each.get("PseudoInstr")))
        for each in instructions
        if "Inst" in each and each.get("DecoderNamespace", "") in _TABLES
        if not any(each.get(key) for key in ("isPseudo", "isCodeGenOnly", "isAsmParserOnly"))
        if not each["!name"].endswith("_format")
    ]


def forms_of(records: Records, features: frozenset[str], major: int) -> list[Form]:
    """Return a processor's forms, in the order that the assembler prefers them."""
    order = [name for name, feature in _TABLES.items() if feature in features]
    reals = [
        real
        for real in _reals(records)
        if real.record["DecoderNamespace"] in order
        and all(records.holds(predicate, features) for predicate in real.record.get("Predicates", ()))
    ]
    reals.sort(
        key=lambda real: ("fake16" in real.name, order.index(real.record["DecoderNamespace"]), "_alt" in real.name)
    )
    return _forms(tuple(reals), features & _SHAPING_FEATURES, major)


@functools.cache
def _forms(reals: tuple[Real, ...], features: frozenset[str], major: int) -> list[Form]:
    placed = [each for real in reals for each in _place(real, FORMATS[major])]
    returns_at = {each.name: real.fields["cpol"][0] for real, each in placed if 0 in real.fields.get("cpol", ())}
    plain = {(real.mnemonic, each.name): real.pseudo for real, each in reversed(placed) if _variant(real) == ""}
    buckets: dict[tuple[str, int], list[Form]] = {}
    for real, format_ in placed:
        if _variant(real):
            real.pseudo = plain.get((real.mnemonic, format_.name), real.pseudo)
        form = build_form(real, format_, features, returns_at.get(format_.name))
        bucket = buckets.setdefault((format_.name, form.number), [])
        if not any(_shadows(earlier, form) for earlier in bucket):
            bucket.append(form)
    for bucket in buckets.values():
        _discriminate(bucket)
        bucket += _null_aliases(bucket) if major == 11 else []
    return sorted(itertools.chain(*buckets.values()), key=_preference)


def _variant(real: Real) -> str:
    return next((name for name in _VARIANTS if name in real.flags), "")


def _place(real: Real, formats: tuple[Format, ...]) -> Iterator[tuple[Real, Format]]:
    """Yield an instruction with its format; or, for a dual-issue pair, each of its halves."""
    word = sum(bit << position for position, bit in real.fixed.items() if position < 32)
    matching = [each for each in formats if word & each.mask == each.value and each.flag in ("", *real.flags)]
    if "OpX" in real.record:
        yield from zip((_half(real, "X"), _half(real, "Y")), matching, strict=True)
    else:
        yield real, matching[0]


_halves: dict[tuple[str, ...], Real] = {}


def _half(real: Real, side: str) -> Real:
    """One half does for all the pairs that it is in."""
    key = (str(real.record[f"Op{side}"]), side, real.record["DecoderNamespace"], str("VOPD3" in real.flags))
    if key not in _halves:
        _halves[key] = half_of(real, side)
    return _halves[key]


def _shadows(earlier: Form, later: Form) -> bool:
    """Tell whether the decoder would never reach the later form."""
    if earlier.format.name.startswith("VOPD"):
        return True
    if "fake16" in later.real.name and "fake16" not in earlier.real.name:
        return True
    if "_alt" in later.real.name:  # a second place for the offset register, which one bit chooses
        return False
    same_variant = (earlier.size, earlier.real.syntax) == (later.size, later.real.syntax)
    replaced = earlier.real.record["DecoderNamespace"] != later.real.record["DecoderNamespace"]
    if replaced and earlier.format.name.startswith("VOP") and earlier.size < 16 > later.size:
        return _variant(earlier.real) == _variant(later.real) and ("dpp8" in earlier.real.fields) == (
            "dpp8" in later.real.fields
        )
    return (same_variant or replaced) and earlier.size == later.size and earlier.fixed.items() <= later.fixed.items()


def _discriminate(bucket: list[Form]) -> None:
    """Make the bits that tell the forms of one opcode number apart count for each of them."""
    for one, other in itertools.permutations(bucket, 2):
        conflicts = {position for position, bit in one.fixed.items() if other.fixed.get(position, bit) != bit}
        marker = set(range(32, 41) if one.format.name.startswith("VOP3") else range(9))
        if _variant(one.real):
            one.selects |= marker & one.fixed.keys()
        elif not _variant(other.real) and (one.size == other.size or conflicts):
            one.selects |= conflicts or one.fixed.keys() & other.loose


def _null_aliases(bucket: list[Form]) -> list[Form]:
    """On gfx11, a scalar address of all ones means none, as it does before."""
    return [
        dataclasses.replace(form, fixed=form.fixed | dict.fromkeys(range(48, 55), 1))
        for form in bucket
        if form.format.name == "GLOBAL" and form.selects >= set(range(48, 55))
    ]


def _preference(form: Form) -> tuple[bool, bool, int, int]:
    """The shortest first; and of two that assemble the same text, the one that LLVM picks."""
    is_wide = form.format.name.startswith("VOP3") and bool(_variant(form.real))
    length = len(form.slots) if form.format.name == "SMEM" else form.size
    return bool(re.search("_alt|_agpr", form.real.name)), is_wide, _VARIANTS.index(_variant(form.real)), length
