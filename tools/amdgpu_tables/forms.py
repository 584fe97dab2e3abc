"""Turns one of LLVM's instructions into a form: its format, fixed bits and slots."""

from __future__ import annotations

import copy
import re
from dataclasses import dataclass, replace

from amdgpu_tables import images
from amdgpu_tables.facts import flags_of
from amdgpu_tables.formats import Format
from amdgpu_tables.instruction import Real, field_text
from amdgpu_tables.modifiers import is_modifier, modifier_slots
from amdgpu_tables.slots import Slot, operand_slot

_WORDS = ("idxen", "offen", "lds", "tfe", "gds", "done", "row_en")
_PARTIAL_RESULTS = (
    r"^s_(cmov|bitset|subvector_loop)",
    r"_d16(_hi)?(_|$)(?!.*xy(zw)?$)",
    r"_load_block",
    r"^v_((fma|mad)_mix(lo|hi)|permlanex?16|cvt_pkaccum)",
)
_FORMAT_WIDTHS = {"cbsz": ("src0", 8), "blgp": ("src1", 8), "matrix_a_fmt": ("src0", 16), "matrix_b_fmt": ("src1", 16)}


@dataclass
class Form:
    """One encoding of one instruction."""

    real: Real
    format: Format
    size: int
    suffix: str
    slots: list[Slot]
    flags: set[str]
    fixed: dict[int, int]
    """The value of each bit that is no operand's."""
    loose: set[int]
    """The bits that operands fill."""
    selects: set[int]
    """The fixed bits that a word must have right, to be this form. The others are unused fields."""
    defaults: int = 0
    """Bits that the assembler sets, and the decoder ignores."""

    @property
    def number(self) -> int:
        """The value of its opcode field."""
        return sum(self.fixed[position] << place for place, position in enumerate(self.format.opcode_bits))


def build_form(real: Real, format_: Format, features: frozenset[str], returns_at: int | None) -> Form:
    """Describe an instruction, or one half of a dual-issue pair."""
    fixed = dict(real.fixed)
    size = images.size_of(real) if "BaseOpcode" in real.record else real.record["Size"]
    if literal := real.fields.get("imm") or real.fields.get("immX"):
        size = min(literal.values()) // 8
    if "dpp8" in real.fields:
        fixed |= {position: 0xE8 >> place & 1 for place, position in real.fields["fi"].items() if place > 1}
    flags = flags_of(real, features)
    slots = _written_slots(real, features, returns_at)
    _add_vcc(format_, slots, flags, features)
    _add_ties(real, slots, features)
    if real.mnemonic == "v_dual_bitop2_b32":
        slots.append(Slot("implied", "src2", {"name": "0", "hidden": True}))
    roles = [slot.role for slot in slots if slot.kind != "off"]
    assert len(roles) == len(set(roles)), f"{real.name} has two operands with one role"
    loose = {position for bits in real.fields.values() for position in bits.values()} - fixed.keys()
    prefix = [bit for bit in range(32) if format_.mask >> bit & 1]
    selects = {
        *prefix,
        *format_.opcode_bits,
        *format_.selects,
        *(range(80, 96) if size == 16 and "VALU" in flags else ()),
    }
    if real.mnemonic == "v_illegal":
        selects |= fixed.keys()
    if "atomic" in flags and returns_at is not None:
        selects.add(returns_at)
    if "BaseOpcode" in real.record and "dmask" not in real.fields:
        selects |= {6, 16, 62}  # a16, wherever the generation has it
    fixed = {position: bit for position, bit in fixed.items() if position < 8 * size}
    return Form(real, format_, size, _suffix(real), slots, flags, fixed, loose, selects & fixed.keys(), _defaults(real))


def half_of(real: Real, side: str) -> Real:
    """Return the X or Y instruction of a dual-issue pair as an instruction of its own."""
    text = real.record["AsmString"].split(" :: ")["XY".index(side)]
    names = (name := re.split("[ $]", text)[0], name.replace("_num", ""))
    component = next(each for each in real.records.of_class("VOPD_Component") if each["VOPDName"] in names)
    own = set(re.findall(r"\$(\w+?)(?:_modifiers)?\b", text)) | {f"src2{side}"}

    def keep(operands: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
        return operands[0], *(each for each in operands[1:] if each[1].removesuffix("_modifiers") in own)

    record = real.record | {
        "AsmString": text,
        "OutOperandList": keep(real.record["OutOperandList"]),
        "InOperandList": keep(real.record["InOperandList"]),
        "Constraints": f"$vdst{side} = $src2{side}" if f"src2{side}" in real.operands else "",
        "Uses": [name for name in component.get("Uses", ()) if name != "VCC" or "VOPD3" not in real.flags],
    }
    half = Real(real.records, record, component | {"Uses": record["Uses"]})
    half.fields = copy.copy(real.fields)
    if "imm" in own and "imm" not in half.fields:
        half.fields["imm"] = real.fields["immX"]
    return half


def _suffix(real: Real) -> str:
    first = next(iter(real.operands.values()), {})
    if real.written_suffix or not real.syntax.startswith("$") or real.mnemonic.startswith("v_dual"):
        return real.written_suffix
    if first.get("PrintMethod") == "printVINTRPDst":
        return "_e32"
    if first.get("PrintMethod") != "printVOPDst":
        return ""
    if "DPP" in real.flags:
        return "_e64_dpp" if "VOP3" in real.flags else "_dpp"
    if "SDWA" in real.flags:
        return "_sdwa"
    if real.record.get("IsSingle") or "VOP_Real" not in real.record["!superclasses"]:
        return ""
    return "_e64" if "VOP3" in real.flags else "_e32" if real.flags & {"VOP1", "VOP2"} else ""


def _written_slots(real: Real, features: frozenset[str], returns_at: int | None) -> list[Slot]:
    """The slots that the instruction's text shows, the modifiers last."""
    syntax = re.sub(r",? ?\bvcc(_lo)?\b", "", real.syntax)
    syntax = re.sub(r"\[\$vaddr0.*\]", "$vaddr0", syntax.replace(",$format $soffset", ", $soffset$format"))
    slots = []
    follows_comma = not re.match(r" ?\$(offset|cpol|dpp\w+)", syntax) or "SMRD" in real.flags
    for token in re.findall(r"\$?\w+|,", syntax):
        name = token.removeprefix("$")
        source = name.removesuffix("_modifiers")
        if token == ",":
            follows_comma = True
            continue
        if token in _WORDS:
            slots.append(Slot("word", token, is_modifier=True))
        elif token in ("off", "m0"):
            slots.append(Slot("off", "off") if token == "off" else Slot("implied", "src0", {"name": "m0"}))
        elif "EXP" in real.flags and re.fullmatch(r"src\d", name):
            slots += [_exports(real)] if name == "src0" else []
        elif "BaseOpcode" in real.record and name in ("vdata", "vaddr", "vaddr0"):
            slots.append(images.data_slot(real) if name == "vdata" else images.address_slot(real))
        elif follows_comma or not is_modifier(real, name):
            slots += [] if name == "attrchan" else [_sized(real, operand_slot(real, source, source != name))]
        else:
            slots += [replace(slot, is_modifier=True) for slot in modifier_slots(real, name, features, returns_at)]
        follows_comma = False
    return slots


def _exports(real: Real) -> Slot:
    at = "/".join(field_text(real.fields[f"src{place}"]) for place in range(4))
    compressed = real.fields.get("compr", {}).get(0)
    return Slot("exports", "src", {"at": at, "enabled": field_text(real.fields["en"]), "compressed": compressed})


def _sized(real: Real, slot: Slot) -> Slot:
    """Narrow a matrix whose format, of 8, 6 or 4 bits, is in a modifier."""
    for name, (role, full) in _FORMAT_WIDTHS.items():
        if "f8f6f4" in real.mnemonic and name in real.fields and slot.role == role:
            widths = "/".join(str(full * bits // 8) for bits in (8, 8, 6, 6, 4, 8, 8, 8))
            slot = slot.but(role, by=field_text(real.fields[name]), widths=widths, because=name)
            if name.startswith("matrix"):  # with a reserved format for one matrix, both are shown whole
                other = real.fields["matrix_b_fmt" if role == "src0" else "matrix_a_fmt"]
                slot.settings |= {"unless": field_text(other), "is_in": "e0", "then": full}
    return slot


def _add_vcc(format_: Format, slots: list[Slot], flags: set[str], features: frozenset[str]) -> None:
    """Make operands of the vcc that a 32-bit vector instruction implies."""
    if format_.name not in ("VOPC", "VOP2", "VOPD.x", "VOPD.y"):
        return
    roles = [slot.role for slot in slots]
    carries = "writes:vcc" in flags and "vdst" in roles
    optional = not carries or "gfx10-insts" in features
    if "reads:vcc" in flags:
        hidden = format_.name.startswith("VOPD")
        slots.insert(
            roles.index("src1") + 1, Slot("implied", "src2", {"name": "vcc", "hidden": hidden, "optional": optional})
        )
    if "writes:vcc" in flags and "sdst" not in roles:
        slots.insert(int(carries), Slot("implied", "sdst", {"name": "vcc", "writes": True, "optional": optional}))
    flags -= {"reads:vcc", "writes:vcc"}


def _add_ties(real: Real, slots: list[Slot], features: frozenset[str]) -> None:
    """Add the operands that share a field with one in the text, and mark results that keep part of the old value."""
    by_role = {slot.role: slot for slot in slots}
    result = by_role.get("vdst") or by_role.get("sdst")
    untold = {"src2": "vdst"} if real.mnemonic == "v_pk_fmac_f16" else {}
    for source, output in (real.ties | untold).items():
        source = re.sub("[XY]$", "", source)
        if source == "old":
            continue
        if output in ("src0_out", "vdst1") and result:
            slots.append(by_role["src0"].but("vdst1", writes=True, hidden=True))
            by_role["src0"].settings["writes"] = False
        elif output == "addr" or output.startswith("ray_"):
            by_role["addr" if output == "addr" else "vaddr"].settings |= {"updated": True, "writes": False}
        elif source == "vdata" and "BaseOpcode" in real.record:
            slots.append(_atomic_result(real, by_role["vdata"].but("vdst", writes=True, hidden=True)))
        elif result and source in ("src0", "src2", "sdata", "srcTiedDef", "vdata_in") and source not in by_role:
            if (source == "vdata_in" and "atomic" not in real.mnemonic) or real.mnemonic.startswith("v_cvt"):
                result.settings["partial"] = True
                continue
            role = {"srcTiedDef": "src2", "vdata_in": "vdata"}.get(source, source)
            if source == "srcTiedDef":
                by_role["src2"].role = "index"
            slots.append(result.but(role, writes=False, hidden=True))
            _atomic_result(real, result)
        elif result:
            result.settings["partial"] = True
    if result and _keeps_old_bits(real, result, features):
        result.settings["partial"] = True


def _atomic_result(real: Real, slot: Slot) -> Slot:
    """A compare-and-swap takes two values, and returns one."""
    if "cmpswap" in real.mnemonic:
        slot.settings["returns_half"] = True
    return slot


def _keeps_old_bits(real: Real, result: Slot, features: frozenset[str]) -> bool:
    if any(re.search(pattern, real.mnemonic) for pattern in _PARTIAL_RESULTS):
        return True
    if re.match("v_wmma_b?f16", real.mnemonic) and "$op_sel" in real.syntax:  # one half of each register
        return True
    if result.settings.get("bits") != 16 or result.role != "vdst":
        return False
    return "gfx10-insts" in features or "$op_sel" in real.syntax or bool(re.match("v_(mad|mac|fma)", real.mnemonic))


def _defaults(real: Real) -> int:
    if real.record.get("PostEncoderMethod") == "postEncodeVOPCX":
        return 0x7E
    is_packed = "VOP3P" in real.flags or re.match("v_accvgpr_(read|write)", real.mnemonic)
    if not is_packed or real.operands.keys() & {"matrix_b_fmt", "matrix_b_scale", "matrix_b_reuse"}:
        return 0
    unused = [
        bit for n, bit in enumerate((59, 60, 14)) if "op_sel_hi" not in real.operands or f"src{n}" not in real.operands
    ]
    return sum(1 << bit for bit in unused)
