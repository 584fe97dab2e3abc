"""Modifiers that decode, but that the processor lacks or that no manual gives a meaning. Each is a fault."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roc_isa.amdgpu.generation import Quirk
from roc_isa.errors import Unsupported

if TYPE_CHECKING:
    from roc_isa.instruction import Instruction

_ROLES = "src0", "src1", "src2", "vdst"
_OPTIONAL = {"scale_offset": Quirk.SCALED_OFFSETS, "nv": Quirk.NON_VOLATILE}


def undefined(inst: Instruction, modifier: str) -> Unsupported:
    """Return the error for a modifier whose effect on an instruction is not known."""
    return Unsupported(f"no manual says what {modifier} does to {inst.mnemonic}")


def check_memory_modifiers(inst: Instruction, quirks: frozenset[Quirk]) -> None:
    """Refuse the bits that only other processors with the same encodings have."""
    for modifier, quirk in _OPTIONAL.items():
        if inst.modifiers.get(modifier) and quirk not in quirks:
            raise Unsupported(f"{inst.arch.name} has no {modifier}")


def check_dpp_sources(inst: Instruction) -> None:
    """Refuse the sources that DPP takes only on other processors."""
    first, second = inst.operands.get("src0"), inst.operands.get("src1")
    if first and first.width > 1 and not inst.arch.has("dpp-64bit"):
        raise Unsupported(f"{inst.arch.name} has no DPP for a 64-bit source")
    if second and not second.is_vgpr and not inst.arch.has("dpp-src1-sgpr"):
        raise Unsupported(f"{inst.arch.name} has no DPP with a second source that is not a VGPR")


def check_op_sel(inst: Instruction, meaningful: int = 0) -> None:
    """Refuse `op_sel` for an operand that has no halves, unless the instruction gives that bit another meaning."""
    selected = inst.modifiers.get("op_sel", 0) & ~meaningful
    for place, role in enumerate(_ROLES if selected else ()):
        if selected >> place & 1 and not (role in inst.operands and inst.operands[role].size_bits == 16):
            raise undefined(inst, f"op_sel for {role}")
