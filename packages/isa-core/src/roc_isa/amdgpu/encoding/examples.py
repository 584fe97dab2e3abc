"""A plain, legal instance of each form."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from roc_isa.amdgpu.encoding.form import Form, pair
from roc_isa.amdgpu.encoding.graphics import Exports, ImageAddress
from roc_isa.amdgpu.encoding.processor import AGPR, VGPR
from roc_isa.amdgpu.encoding.registers import Literal, MaskOrVcc, Register
from roc_isa.assembly.expressions import Scope
from roc_isa.assembly.lexer import Tokens
from roc_isa.errors import RocError

if TYPE_CHECKING:
    from roc_isa.amdgpu.encoding.codec import AmdCodec

# The values to try for modifiers whose default may be illegal.
_SETTINGS = {
    "dmask": (1, 3, 15),
    "dim": range(8),
    "a16": (0, 1),
    "dpp_ctrl": (0xE4, 0x150),
    "dpp8": (0xFAC688,),
    "offset": (0, 16),
}
_LITERALS = {"f16": 0x4248, "f32": 0x42480000, "i32": 0x42480000, "f64": 0x4248 << 48}


def example(codec: AmdCodec, form: Form) -> bytes | None:
    """Return an instruction of a form that the assembler takes, or None if the form is one that only decodes."""
    if form.encoding == "VOPD":
        side = "x" if ".y" in form.format else "y"
        partner_format = f"VOPD.{side}{form.format[6:]}"
        partner = next(codec.table.forms_of(codec.table.rows["v_dual_mov_b32"][0], partner_format))
        form = pair(partner, form) if side == "x" else pair(form, partner)
    for word in _candidates(form):
        try:
            data = codec.encode(Tokens(form.text(word)), Scope())[0]
        except RocError:
            continue
        found = codec.decode(data, 0).form
        if found is form or (found.halves and found.halves == form.halves):
            return data
    return None


def _candidates(form: Form) -> Iterator[int]:
    for scalar_sources, same_parity in itertools.product((True, False), (False, True)):
        word = _plain_word(form, scalar_sources, same_parity)
        varied = [slot for slot in form.slots if slot.role in _SETTINGS and slot.mask]
        for values in itertools.product(*(_SETTINGS[slot.role] for slot in varied)):
            yield word | sum(slot.field.put(value) for slot, value in zip(varied, values, strict=True))


def _plain_word(form: Form, scalar_sources: bool, same_parity: bool) -> int:
    """Each operand gets registers of its own, and each modifier its default."""
    word, processor = form.value, form.processor
    free = {"v": 0, "s": 0}
    for slot in form.slots:
        word |= slot.default
        if slot.role == "vdst" and free["v"]:  # the second of a pair goes to other banks
            free["v"] += 1 if form.size == 8 or not same_parity else 2
        if isinstance(slot, Literal):
            word |= slot.field.put(_LITERALS[slot.settings["type"]])
        elif isinstance(slot, ImageAddress):
            word |= sum(field.put(128 + 4 * place) for place, field in enumerate(slot.fields))
        elif isinstance(slot, Exports):
            word |= 15
        elif isinstance(slot, Register) and not slot.hidden and not isinstance(slot, MaskOrVcc):
            file = next((letter for letter in "vas" if letter in slot.accepts), "c")
            if file == "s" and slot.role.startswith("src") and slot.type != "mask" and not scalar_sources:
                code = 129 if "c" in slot.accepts else processor.null
            elif file == "c":
                code = 129
            else:
                bank = "s" if file == "s" else "v"
                code = free[bank] + {"v": VGPR, "a": AGPR, "s": 0}[file]
                free[bank] += max(4, -(-slot.width // 4) * 4)
            word |= slot.field.put(code ^ int(slot.settings.get("flip", 0)))
    return word
