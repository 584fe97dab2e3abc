"""Gives each operation one name for all architectures: its mnemonic on the earliest one that has it."""

from __future__ import annotations

import re

from amdgpu_tables.forms import Form
from amdgpu_tables.records import Records

_DECORATIONS = r"(_(t16|fake16|e32|e64|dpp8?|sdwa|nosdst|vgprcd|mac|twoaddr|threeaddr|w32|w64|f8_f8))+$"


def operation_of(form: Form) -> str:
    """Return LLVM's name for the operation that a form encodes."""
    pseudo = form.real.pseudo
    name = pseudo.get("OpName") or pseudo.get("Mnemonic") or pseudo.get("BaseOpcode") or form.real.mnemonic
    return re.sub(_DECORATIONS, "", name.strip().lower())


def aliases_of(records: Records, features: frozenset[str], forms: list[Form]) -> dict[str, str]:
    """Return the other spellings that the assembler takes for a processor's mnemonics."""
    mnemonics = {form.real.mnemonic for form in forms}
    aliases = {form.real.pseudo["Mnemonic"]: form.real.mnemonic for form in forms if "MFMA" in form.flags}
    aliases = {
        old: new
        for old, new in aliases.items()
        if old not in mnemonics and "f8f6f4" not in old and "_vgprcd" not in old
    }
    aliases |= {old.removesuffix("_1k"): new for old, new in aliases.items()}
    aliases |= {f"v_{m}_f64": f"v_{m}_num_f64" for m in ("min", "max") if f"v_{m}_num_f64" in mnemonics}
    aliases |= {"v_mul_lo_i32": "v_mul_lo_u32"} if "gfx9" in features else {}
    for alias in records.of_class("MnemonicAlias"):
        old, new = (re.sub("_e32$|_e64$", "", alias[key]) for key in ("FromMnemonic", "ToMnemonic"))
        applies = all(records.holds(predicate, features) for predicate in alias.get("Predicates", ()))
        if applies and new in mnemonics and old not in mnemonics and not re.search("_(t16|fake16|gfx1|pseudo)", old):
            aliases[old] = new
    return aliases


class Opcodes:
    """The names given so far. Processors must come earliest first."""

    def __init__(self) -> None:
        self._by_operation: dict[str, str] = {}
        self._by_mnemonic: dict[str, str] = {}

    def assign(self, forms: list[Form], aliases: dict[str, str]) -> list[str]:
        """Return the opcode of each of a processor's forms."""
        old_names: dict[str, list[str]] = {}
        for old, new in aliases.items():
            old_names.setdefault(new, []).append(old)
        opcodes: dict[tuple[str, bool], str] = {}
        for form in sorted(forms, key=lambda form: form.format.name.startswith("VOPD")):
            key = _key(form)
            if key not in opcodes:
                opcodes[key] = self._name(form, old_names.get(form.real.mnemonic, []))
        return [opcodes[_key(form)] for form in forms]

    def _name(self, form: Form, old_names: list[str]) -> str:
        mnemonic, operation = form.real.mnemonic, operation_of(form)
        if _key(form)[1]:
            return operation
        if operation not in self._by_operation:
            own = mnemonic.replace("v_dual_", "v_")
            known = [
                self._by_mnemonic[name]
                for name in (own, *old_names, own.replace("_num_", "_"))
                if name in self._by_mnemonic
            ]
            if re.search("_iu[48]$", own):  # these take either signedness, and only share a spelling with the old ones
                known = []
            self._by_operation[operation] = known[0] if known else own
        self._by_mnemonic.setdefault(mnemonic, self._by_operation[operation])
        return self._by_operation[operation]


def _key(form: Form) -> tuple[str, bool]:
    """A flat load to LDS is an operation of its own, though older processors spell it with a modifier."""
    return form.real.mnemonic, "FLAT" in form.flags and form.real.syntax.endswith(" lds")
