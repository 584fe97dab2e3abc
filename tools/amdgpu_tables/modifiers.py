"""Describes an instruction's modifiers as slots."""

from __future__ import annotations

import re

from amdgpu_tables.instruction import Bits, Real, field_text
from amdgpu_tables.slots import Settings, Slot

_KINDS = {
    "printOModSI": "omod", "printDPPCtrl": "dpp_control", "printDPP8": "dpp8", "printSwizzle": "swizzle",
    "printFORMAT": "buffer_format", "printBitOp3": "truth_table", "printDim": "dimension",
}  # fmt: skip
_NAMED_VALUES = {
    **dict.fromkeys(("dst_sel", "src0_sel", "src1_sel"), "select"),
    **dict.fromkeys(("matrix_a_fmt", "matrix_b_fmt"), "matrix_format"),
    **dict.fromkeys(("matrix_a_scale", "matrix_b_scale"), "matrix_scale"),
    **dict.fromkeys(("matrix_a_scale_fmt", "matrix_b_scale_fmt"), "matrix_scale_format"),
    "dst_unused": "unused",
}
_SOURCE_BITS = {
    "printOpSel": ("op_sel", 2),
    "printOpSelHi": ("op_sel_hi", 3),
    "printNegLo": ("neg_lo", 0),
    "printNegHi": ("neg_hi", 1),
}


def is_modifier(real: Real, name: str) -> bool:
    """Tell whether an operand that follows no comma is a modifier."""
    return name not in ("tgt", "attrchan") and real.operands[name].get("PrintMethod") != "printEndpgm"


def modifier_slots(real: Real, name: str, features: frozenset[str], returns_at: int | None) -> list[Slot]:
    """Describe a modifier. `returns_at` is the bit that makes an atomic of this format return its old value."""
    kind = real.operands[name]
    method = kind.get("PrintMethod", "")
    if method in _SOURCE_BITS:
        return _per_source(real, *_SOURCE_BITS[method])
    bits = real.fields.get(name, {})
    if name == "cpol":
        is_atomic = bool(real.flags & {"IsAtomicRet", "IsAtomicNoRet"}) and returns_at is not None
        return _cache_policy(real, {0: returns_at} | bits if is_atomic else bits, features)  # type: ignore[arg-type]
    if not bits or (name == "gds" and "gds" not in features):
        always = name == "a16" and real.records[real.record["BaseOpcode"]].get("A16")
        return [Slot("word", name)] if always else []
    at = field_text(bits)
    if kind["!name"] == "Dpp8FI":
        return [Slot("dpp8_fetch", "fi", {"at": field_text({0: bits[0], 1: bits[1]})})]
    if method in _KINDS:
        return [Slot(_KINDS[method], name, {"at": at, "double": name == "dpp_ctrl" and _is_double(real)})]
    if name in _NAMED_VALUES:
        return [Slot("choice", name, {"at": at, "names": _NAMED_VALUES[name]})]
    if name == "blgp" and "gfx940-insts" in features and "_f64_" in real.mnemonic:
        return [Slot("bit_list", "blgp", {"at": at, "shows": "012", "keyword": "neg"})]
    if name == "r128":
        keyword = "a16" if "r128-a16" in features else "r128"
        return [] if "TENSOR_CNT" in real.flags else [Slot("flag", keyword, {"at": at})]
    if "printNamedBit" in method:
        return [Slot("flag", name, {"at": at})]
    return [_integer(real, name, features)]


def _is_double(real: Real) -> bool:
    """Tell whether an instruction runs on the double-precision unit, which has few DPP patterns."""
    groups = [
        real.operands[name].get("RegClass", "") for name in ("vdst", "src0", "src1", "src2") if name in real.operands
    ]
    multiplies = real.mnemonic in ("v_mul_lo_u32", "v_mul_hi_u32", "v_mul_hi_i32", "v_mad_u32")
    return multiplies or any(group.startswith("VReg_64") for group in groups)


def _integer(real: Real, name: str, features: frozenset[str]) -> Slot:
    kind, bits = real.operands[name], real.fields[name]
    is_scalar = "SMRD" in real.flags
    is_flat = kind.get("PrintMethod") == "printFlatOffset"
    signed = is_scalar or (is_flat and bool(real.flags & {"FlatGlobal", "FlatScratch"} or "gfx12" in features))
    top_bit_clear = (
        (is_flat and not signed) or (name == "offset" and real.fact("is_buffer")) or len(bits) == 24 * (not signed)
    )
    settings: Settings = {
        "at": field_text(bits),
        "signed": signed,
        "top_bit_clear": top_bit_clear and not (is_flat and len(bits) == 11),
        "hexadecimal": bool(kind.get("PrintInHex")) or is_scalar,
        "always": bool(kind.get("AlwaysPrint")) or is_scalar,
        "default": 15 if name in ("row_mask", "bank_mask") else None,
    }
    keyword = kind.get("Prefix") or re.sub(r"_\d+bit$", "", name)
    return Slot("bound_control" if name == "bound_ctrl" else "integer", keyword, settings)


def _per_source(real: Real, name: str, bit: int) -> list[Slot]:
    """A list with an entry for each source, and perhaps one for the destination, which is bit 3 of its value."""
    sources = [0, 1, 2][: max((n + 1 for n in range(3) if f"src{n}" in real.operands), default=0)]
    if "MFMA_SCALE" in real.name or real.flags & {"IsWMMA", "IsSWMMAC"}:
        sources = [0, 1, 2]
    places = {n: real.modifier_bit(f"src{n}", bit) for n in sources}
    if name == "op_sel" and re.match(r"V_CVT_PK_F32_(BF|FP)8\w+_e64_gfx12$", real.name):
        places = {0: real.modifier_bit("src0", 2), 1: real.modifier_bit("src0", 3)}
    elif name == "op_sel" and re.match(r"v_permlanex?16(_var)?_b32", real.mnemonic):
        places = {n: places[n] for n in (0, 1)}
    elif name == "op_sel" and "VOP3_OPSEL" in real.flags and real.outputs.keys() & {"vdst", "sdst"}:
        places[3] = real.modifier_bit("src0", 3)
    bits = {place: position for place, position in places.items() if position is not None}
    ones = name == "op_sel_hi" and "IsPacked" in real.flags
    return [
        Slot(
            "bit_list",
            name,
            {
                "at": field_text(bits),
                "shows": "".join(map(str, places)),
                "ones": ones,
                "unset": ones and "MFMA_SCALE" in real.name,
            },
        )
    ]


def _cache_policy(real: Real, bits: Bits, features: frozenset[str]) -> list[Slot]:
    def flags(names: dict[str, int]) -> list[Slot]:
        return [Slot("flag", name, {"at": bits[bit]}) for name, bit in names.items() if bit in bits]

    if "gfx12" not in features:
        if "gfx940-insts" in features and "SMRD" not in real.flags:
            return flags({"sc0": 0, "nt": 1, "sc1": 4})
        return flags({"glc": 0, "slc": 1} | ({"dlc": 2} if "gfx10-insts" in features else {})) + flags(
            {"scc": 4} if "gfx90a-insts" in features else {}
        )
    scope = field_text({bit - 3: bits[bit] for bit in (3, 4) if bit in bits})
    hint = field_text({bit: bits[bit] for bit in range(3) if bit in bits})
    return [
        *flags({"scale_offset": 11}),
        *([Slot("temporal_hint", "th", {"at": hint, "scope": scope, "access": _access(real)})] if hint else []),
        *([Slot("choice", "scope", {"at": scope, "names": "scope"})] if scope else []),
        *flags({"nv": 5}),
    ]


def _access(real: Real) -> str:
    if real.flags & {"IsAtomicRet", "IsAtomicNoRet"}:
        return "ATOMIC"
    return (
        "STORE"
        if real.record.get("mayStore") and ("store" in real.mnemonic or not real.record.get("mayLoad"))
        else "LOAD"
    )
