"""Names each profile after its operands: `VOP2(f32,f32)->f32`. docs/table-format.md explains the names."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from amdgpu_tables.forms import Form
from amdgpu_tables.slots import Slot

_ADDRESS_ROLES = {"addr", "vaddr", "saddr", "sbase", "srsrc", "soffset"}
_TELLING_SETTINGS = ("partial", "updated", "returns_half", "signed", "unsigned", "neg", "sext", "half", "double")

Trait = tuple[int, str]
"""A property of a profile, after its rank. The lower the rank, the more it tells a reader."""


def profile_names(profiles: Sequence[list[Form]]) -> list[str]:
    """Return a distinct name for each profile. Of several with one signature, the first gets the plain name."""
    by_signature: dict[str, list[int]] = {}
    for index, forms in enumerate(profiles):
        by_signature.setdefault(_signature(forms), []).append(index)
    names: dict[str, int] = {}
    for signature, indices in by_signature.items():
        usual = _traits(profiles[indices[0]])
        differences = {index: _differences(_traits(profiles[index]), usual) for index in indices}
        for index in sorted(indices, key=lambda index: len(differences[index])):
            names[next(name for name in _candidates(signature, differences[index]) if name not in names)] = index
    return sorted(names, key=names.__getitem__)


def _signature(forms: list[Form]) -> str:
    """Describe the first of the forms that need the fewest keywords, such as `offen` or `tfe`."""
    form = min(forms, key=lambda form: sum(slot.kind == "word" for slot in form.slots))
    operands = [slot for slot in form.slots if not slot.is_modifier and slot.kind not in ("off", "byte_offset")]
    results = [_word(slot) for slot in operands if slot.settings.get("writes")]
    words = [_word(slot) for slot in operands if not slot.settings.get("writes")]
    sources = [word for place, word in enumerate(words) if word != "addr" or "addr" not in words[:place]]
    return f"{form.format.name}({','.join(sources)})" + (f"->{','.join(results)}" if results else "")


def _word(slot: Slot) -> str:
    if slot.kind == "address":  # With its number of registers, for an image of one dimension and of three.
        choices = str(slot.settings["widths"]).split("/")[:3:2]
        return "coords" + "-".join(str(sum(map(int, choice.lstrip("!").split(".")))) for choice in choices)
    if slot.role in _ADDRESS_ROLES:
        return "addr"
    if slot.role == "ssamp":
        return "sampler"
    if slot.kind == "register":
        return str(slot.settings["type"]) + ".part" * bool(slot.settings.get("partial") and slot.settings["bits"] != 16)
    return str(slot.settings.get("name", slot.kind))


def _traits(forms: list[Form]) -> set[Trait]:
    traits: set[Trait] = set()
    for form in forms:
        traits |= {(0, form.format.name), *((1, flag) for flag in form.flags & {"DPP", "SDWA"})}
        for slot in form.slots:
            settings = slot.settings
            traits |= {(4, name) for name in _TELLING_SETTINGS if settings.get(name)}
            traits.add((2 if slot.is_modifier else 5, slot.role))
            if "access" in settings:
                traits.add((3, str(settings["access"]).lower()))
            for name in ("accepts", "constant", "excludes", "shows"):
                if settings.get(name):
                    traits.add((6, f"{slot.role}.{name}={settings[name]}"))
        traits |= {(7, flag) for flag in form.flags - set.intersection(*(each.flags for each in forms))}
    return traits


def _differences(traits: set[Trait], usual: set[Trait]) -> list[str]:
    """Return what a profile has and lacks beside the usual one, the most telling first."""
    ordered = sorted(traits ^ usual, key=lambda trait: (trait[0], trait in usual, trait[1]))
    return [f"+no_{text}" if (rank, text) in usual else f"+{text}" for rank, text in ordered]


def _candidates(signature: str, differences: list[str]) -> Iterator[str]:
    """Yield possible names, the shortest first."""
    if not differences:
        yield signature
    for count in (1, 2):
        yield from (signature + "".join(chosen) for chosen in itertools.combinations(differences, count))
    yield from (f"{signature}{''.join(differences[:1])}~{number}" for number in itertools.count(2))
