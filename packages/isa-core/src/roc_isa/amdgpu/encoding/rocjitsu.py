"""The syntax of AMD's rocjitsu emulator, as its differences from LLVM's."""

from __future__ import annotations

import re

from roc_isa.amdgpu.encoding.form import Form
from roc_isa.amdgpu.encoding.slot import Slot
from roc_isa.operand import OperandKind

# A scale is a prefix there, and no part of the name.
_RENAMED = {
    "v_mfma_scale_f32_16x16x128_f8f6f4": "v_mfma_f32_16x16x128_f8f6f4",
    "v_mfma_scale_f32_32x32x64_f8f6f4": "v_mfma_f32_32x32x64_f8f6f4",
}
# Every 32-bit vector instruction has a suffix, and a 64-bit one has none.
_SUFFIXES = {("VOP1", ""): "_e32", ("VOP2", ""): "_e32", ("VOP3", "_e64"): "", ("VOP3", "_e64_dpp"): "_dpp"}
_UNSHOWN = {("DS", "offset"), ("DS", "offset0"), ("DS", "offset1")}
_SPELLINGS = ((re.compile(r"\ba(?=[\d\[])"), "acc"), (re.compile(r"(?<=\d)\.[lh]\b"), ""))


def mnemonic(form: Form) -> str:
    """Return a form's mnemonic."""
    return _RENAMED.get(form.mnemonic, form.mnemonic) + _SUFFIXES.get((form.encoding, form.suffix), form.suffix)


def text(form: Form, word: int) -> str:
    """Return an instruction's text."""
    if form.halves:
        return " :: ".join(text(half, word) for half in form.halves)
    shown = [slot for slot in form.modifiers if (form.encoding, slot.role) not in _UNSHOWN]
    pieces = [_operand(slot, word) for slot in form.operands]
    pieces += ["".join(slot.texts[word & slot.mask] for slot in shown)] if form.modifiers else []
    return mnemonic(form) + form.template.removeprefix(form.mnemonic + form.suffix) % tuple(pieces)


def _operand(slot: Slot, word: int) -> str:
    spelt = slot.texts[word & slot.mask]
    for entry in slot.operands[word & slot.mask]:
        if entry.operand.kind is OperandKind.LITERAL:  # in hexadecimal, at the operand's own width
            return re.sub(r"lit(64)?\(\w+\)|(?<![\w.])(?<!^-(?=\|))-?\d[\w.]*", entry.operand.name, spelt, count=1)
    for pattern, replacement in _SPELLINGS:
        spelt = pattern.sub(replacement, spelt)
    return spelt
