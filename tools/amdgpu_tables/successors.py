"""The processors that are newer than LLVM 22, each as its differences from one that LLVM 22 has.

The facts are those of the LLVM in Triton 3.9, whose assembler the tests compare the tables with.
"""

from __future__ import annotations

import copy
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from amdgpu_tables.forms import Form
from amdgpu_tables.opcodes import aliases_of
from amdgpu_tables.records import Records
from amdgpu_tables.selection import forms_of

_NOTHING = "$^"


@dataclass(frozen=True)
class Successor:
    """A processor's differences from its model. Each pattern is matched against the start of a mnemonic."""

    model: str
    gains: str = ""
    loses: str = ""
    """LLVM's names of features."""
    drops: str = _NOTHING
    """The model's instructions that it lacks."""
    donor: str = ""
    borrows: str = _NOTHING
    """The donor's instructions that it has, with the donor's encodings."""
    renames: str = _NOTHING
    """The model's instructions that keep their encodings, and gain `_num` in their mnemonics."""


_GFX1170 = Successor(
    "gfx1153",
    gains="dot11-insts fp8-conversion-insts gfx11-7-insts ieee-minimum-maximum-insts minimum3-maximum3-f16"
    " minimum3-maximum3-f32",
    loses="dot5-insts required-export-priority",
    drops=r"v_(dot2acc|wmma|med3_f)",
    donor="gfx1200",
    borrows=r"v_(wmma|swmmac|med3_num|(pk_)?(minimum|maximum)|(cvt|dot4)\w*_[bf][fp]8)",
    renames=r"v_(dual_|pk_)?(min|max)\w*_f(16|32|64)",
)
_NARROW_WMMA = r"v_wmma_(?!f32_16x16x4_f32|ld_scale)"
"""The dense products of factors narrower than f32."""

SUCCESSORS = {
    "gfx1154": Successor("gfx1153"),
    **dict.fromkeys(("gfx1170", "gfx1171", "gfx1172"), _GFX1170),
    "gfx11-7-generic": replace(_GFX1170, gains=f"{_GFX1170.gains} requires-cov6"),
    "gfx1250-strict": Successor(
        "gfx1250", gains="gfx1250-strict needs-aligned-2addr-lds", loses="wmma-n16-insts", drops=_NARROW_WMMA
    ),
    "gfx12-5-generic": Successor(
        "gfx1250",
        gains="requires-cov6",
        loses="cube-insts cvt-norm-insts cvt-pknorm-vop2-insts cvt-pknorm-vop3-insts lerp-inst qsad-insts sad-insts"
        " swmmac-gfx1250-insts wmma-n16-insts",
        drops=rf"{_NARROW_WMMA}|v_(swmmac|cube|cvt_(pk_)?norm|lerp|m?q?sad)",
    ),
}

_LATER_FEATURES = dict.fromkeys(("gfx1250", "gfx1251"), "swmmac-gfx1250-insts wmma-n16-insts")
"""Features that LLVM 22's processors have and it has no name for, since none of them goes without."""


class InstructionSet(NamedTuple):
    """What one processor has, at one wave size."""

    forms: list[Form]
    aliases: dict[str, str]


def features_of(records: Records, processor: str) -> frozenset[str]:
    """Return the names of any processor's features."""
    if successor := SUCCESSORS.get(processor):
        return features_of(records, successor.model).union(successor.gains.split()).difference(successor.loses.split())
    return records.features(processor).union(_LATER_FEATURES.get(processor, "").split())


def instructions_of(records: Records, processor: str, wave_size: int) -> InstructionSet:
    """Return any processor's forms and aliases."""
    successor = SUCCESSORS.get(processor)
    if successor is None:
        features = records.features(processor) | {f"wavefrontsize{wave_size}"}
        features |= {"real-true16"} if "true16" in features else set()
        major = next(major for major in (12, 11, 10, 9) if f"gfx{major}-insts" in features)
        forms = forms_of(records, features, major)
        return InstructionSet(forms, aliases_of(records, features, forms))

    model = instructions_of(records, successor.model, wave_size)
    donor = instructions_of(records, successor.donor, wave_size) if successor.donor else InstructionSet([], {})
    kept = [form for form in model.forms if not re.match(successor.drops, form.real.mnemonic)]
    forms = [_with_num(form) if re.match(successor.renames, form.real.mnemonic) else form for form in kept]
    forms += [form for form in donor.forms if re.match(successor.borrows, form.real.mnemonic)]
    mnemonics = {form.real.mnemonic for form in forms}
    new = mnemonics - {form.real.mnemonic for form in kept}
    aliases = {old: name for old, name in model.aliases.items() if name in mnemonics}
    return InstructionSet(forms, aliases | {old: name for old, name in donor.aliases.items() if name in new})


def _with_num(form: Form) -> Form:
    """Return a minimum or a maximum under its later name: `v_min_f32` is `v_min_num_f32`."""
    real = copy.copy(form.real)
    real.mnemonic = "_num_".join(real.mnemonic.rsplit("_", 1))
    return replace(form, real=real)
