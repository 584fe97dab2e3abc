"""Describes an instruction's operands as slots: a kind, and the settings that the kind's class in roc_isa reads."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from amdgpu_tables.instruction import Real, field_text, register_class
from amdgpu_tables.records import Record

Settings = dict[str, str | int | bool | None]


@dataclass
class Slot:
    """One operand or modifier. A setting that is True is written as its bare name."""

    kind: str
    role: str
    settings: Settings = field(default_factory=dict)
    is_modifier: bool = False

    def __str__(self) -> str:
        given = {key: value for key, value in self.settings.items() if value is not None and value is not False}
        return " ".join([self.kind, self.role, *(k if v is True else f"{k}={v}" for k, v in given.items())])

    def but(self, role: str, **settings: str | int | bool | None) -> Slot:
        """Return a copy with another role, and some settings changed."""
        return Slot(self.kind, role, self.settings | settings, self.is_modifier)


_ROLES = {"vsrc": "src0", "idx": "index", "vaddr0": "vaddr", "rsrc": "srsrc", "samp": "ssamp", "vdst1": "src0"}
_CONSTANT_TYPES = {
    "INT16": "i16", "INT32": "i32", "INT64": "i64", "FP16": "f16", "BF16": "bf16", "FP32": "f32", "FP64": "f64",
    "V2INT16": "v2i16", "V2FP16": "v2f16", "V2BF16": "v2bf16", "V2INT32": "v2i32", "V2FP32": "v2f32",
    "V2FP16_SPLAT": "splat", "NOINLINE_V2FP16": "noinline",
}  # fmt: skip
_EXCLUDED = {"XM0": "m0", "XEXEC_HI": "exec_hi", "XEXEC(?!_HI)": "exec", "XNULL": "null"}
_SYMBOLIC = {
    "printSWaitCnt": "waitcnt", "printDepCtr": "depctr", "printSDelayALU": "delay", "printHwreg": "hwreg",
    "printSendMsg": "sendmsg", "printGPRIdxMode": "gpr_index", "printEndpgm": "optional_number",
    "printExpTgt": "export_target", "printInterpSlot": "parameter",
}  # fmt: skip


def is_register(kind: Record) -> bool:
    """Tell whether an operand's class is one of registers, with or without constants."""
    return "RegClass" in kind or "RegisterClassLike" in kind["!superclasses"]


def role_of(real: Real, name: str) -> str:
    """Return the role of one of LLVM's operands, which is the same in every generation and encoding."""
    name = re.sub(r"^v(?=src\d)|[XY]$", "", name)
    written = _is_written(real, name)
    if name == "sdst" and not written:
        return "src0"
    if name == "vdata" and written:
        return "vdst"
    if name == "src1" and re.search(r"\$immX?, \$v?src1", real.syntax):
        return "src2"
    return _ROLES.get(name, name)


def _is_written(real: Real, name: str) -> bool:
    """LLVM has an indexed result, and a subvector loop's register, among the inputs."""
    is_hidden_result = name in ("sdst", "vdst") and bool(re.search("movrel(d|sd)|subvector", real.mnemonic))
    return is_hidden_result or name in real.outputs


def operand_slot(real: Real, name: str, with_modifiers: bool = False) -> Slot:
    """Describe an operand that stands before the modifiers."""
    kind = real.operands[name]
    if is_register(kind):
        return _register(real, name, with_modifiers)
    at = field_text(real.fields.get(name, {}))
    method, decoder = kind.get("PrintMethod", ""), kind.get("DecoderMethod", "")
    if name in ("imm", "immX"):
        return _literal(real, name)
    if decoder == "decodeSplitBarrier":
        return Slot("register", name, {"at": at, "bits": 32, "accepts": "c", "type": "i32"})
    if method == "printSMEMOffset":
        return Slot("byte_offset", "offset", {"at": at, "unsigned": real.fact("is_buffer")})
    if method == "printInterpAttr":
        return Slot("attribute", "attr", {"at": at, "channel": field_text(real.fields["attrchan"])})
    decoded_as = {"decodeSOPPBrTarget": "branch", "decodeVersionImm": "version"}
    plain = "hexadecimal" if method == "printU16ImmOperand" else "number"
    role = "src0" if method == "printInterpSlot" else "simm16" if method == "printGPRIdxMode" else name
    signed = kind["!name"] == "s16imm"
    return Slot(decoded_as.get(decoder) or _SYMBOLIC.get(method, plain), role, {"at": at, "signed": signed})


def _literal(real: Real, name: str) -> Slot:
    """The constant of `v_fmaak_f32` and its like, which takes the place of a source."""
    bits = re.fullmatch(r"OPERAND_KIMM(\d+)", real.operands[name].get("OperandType", ""))
    if not bits:
        return Slot("literal", "src0", {"type": "i32", "short": True})
    return Slot("literal", "src1" if re.search(r"\$immX?, ", real.syntax) else "src2", {"type": f"f{bits[1]}"})


def _register(real: Real, name: str, with_modifiers: bool) -> Slot:
    kind = real.operands[name]
    group = register_class(kind)
    decoder: str = kind.get("DecoderMethod", "")
    field_bits = dict(real.fields.get(name) or real.fields[real.ties.get(name) or _tied_input(real, name)])
    size = int(re.search(r"_(\d+)", group)[1])  # type: ignore[index]
    is_half = size == 16
    constant = _constant_type(real, kind)
    if size == 32 and constant in ("i16", "f16", "bf16"):
        size = 16
    high = _high_bit(real, name)
    if is_half and "Lo128" in group:
        high = field_bits[7]
    value_type = _value_type(real, name, size, constant)
    if size == 32 and value_type in ("i16", "f16", "bf16"):
        size = 16
    settings: Settings = {
        "at": field_text(field_bits),
        "flip": _flip(group, decoder, field_bits) or None,
        "bits": "wave" if size == 1 else size,
        "accepts": _accepts(group, kind),
        "type": value_type,
        "constant": constant if constant != value_type else None,
        "writes": _is_written(real, name),
        "half": is_half,
        "packed_high": is_half and "Lo128" in group,
        "high": high if size == 16 else None,
        "excludes": ",".join(register for mark, register in _EXCLUDED.items() if re.search(mark, group) and size > 1)
        or None,
        "unaligned": "TR6_B96" in real.name.replace("B96_TR_B6", "TR6_B96") and name == "vdst",
        "even": group == "AV_LdSt_32_Align2",
    }
    if "_mix" in real.mnemonic and name.startswith("src"):
        settings |= {"narrow": real.modifier_bit(name, 3), "high": real.modifier_bit(name, 2)}
        # The records allow these sources no literal, but LLVM's assembler and the hardware do.
        settings["accepts"] = _accepts(group, kind).replace("c", "cl")
    if with_modifiers:
        is_float = real.operands[f"{name}_modifiers"]["PrintMethod"] == "printOperandAndFPInputMods"
        places = {"neg": 0, "abs": 1} if is_float else {"sext": 4}
        settings |= {key: real.modifier_bit(name, bit) for key, bit in places.items()}
    if decoder == "decodeOperandVOPDDstY":
        settings |= {"at": field_text(field_bits | {0: real.fields["vdstX"][0]}), "flip": 257}
    is_mask_or_vcc = decoder == "decodeSDWAVopcDst"
    scalar_result = name == "vdst" and group.startswith("SReg")
    return Slot(
        "mask_or_vcc" if is_mask_or_vcc else "register", "sdst" if scalar_result else role_of(real, name), settings
    )


def _tied_input(real: Real, output: str) -> str:
    return next(name for name, tied in real.ties.items() if tied == output and name in real.fields)


def _flip(group: str, decoder: str, field_bits: dict[int, int]) -> int:
    """What turns the field's value into a source code: bit 8 for a vector register, and bit 9 for an accumulator."""
    if decoder.startswith("decodeSDWASrc"):
        return 256
    vector = 256 if group[0] in "VA" and 8 not in field_bits else 0
    return vector | (512 if group.startswith(("AGPR", "AReg")) else 0)


def _accepts(group: str, kind: Record) -> str:
    """Vector, accumulator and scalar registers, LDS direct, inline constants and literals, by their initials."""
    prefixes = {"VS_": "vsd", "VRegOrLds": "vd", "SRegOrLds": "sd", "AV_": "va", "V": "v", "A": "a", "S": "s"}
    registers = next(letters for prefix, letters in prefixes.items() if group.startswith(prefix))
    if not re.search("_(16|32)", group):
        registers = registers.replace("d", "")
    operand_type = kind.get("OperandType", "")
    return registers + ("cl" if "REG_IMM" in operand_type else "c" if "REG_INLINE" in operand_type else "")


def _constant_type(real: Real, kind: Record) -> str | None:
    match = re.fullmatch(r"OPERAND_REG_(?:IMM|INLINE_A?C)_(\w+)", kind.get("OperandType", ""))
    constant = _CONSTANT_TYPES[match[1]] if match else None
    return "signed64" if constant == "i64" and "_i64" in real.mnemonic else constant


def _value_type(real: Real, name: str, size: int, constant: str | None) -> str:
    """Prefer the type in the operation's profile, which all its encodings share."""
    if size == 1:
        return "mask"
    profile = real.records[real.pseudo["Pfl"]] if "Pfl" in real.pseudo else {}
    key = {"vdst": "DstVT", "src0": "Src0VT", "src1": "Src1VT", "src2": "Src2VT"}
    declared = profile.get(key.get(re.sub(r"^v(?=src\d)|[XY]$", "", name), ""), "")
    match = re.fullmatch(r"(?:v(\d+))?(?:i|f|bf)(\d+)", declared)
    if match and max(int(match[1] or 1) * int(match[2]), 32) == max(size, 32) and int(match[2]) > 1:
        return "i32" if declared == "i8" else str(declared)
    plain = {"signed64": "i64", "splat": "v2f16", "noinline": "v2f16"}.get(constant or "", constant)
    return plain or (f"i{size}" if size <= 64 else f"v{size // 32}i32")


def _high_bit(real: Real, name: str) -> int | None:
    """The bit of op_sel that picks the upper half of a 16-bit operand."""
    is_half = "_16" in register_class(real.operands[name])
    if "VOP3P" in real.flags or not (is_half or "$op_sel" in real.syntax):
        return None
    return real.modifier_bit("src0", 3) if name == "vdst" else real.modifier_bit(name, 2)
