"""Where roc and LLVM 22 differ on purpose. docs/instructions.md lists the same."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from roc_isa import Instruction, OperandKind


class Difference(NamedTuple):
    """What roc and LLVM each made of some bytes or some text. None is a refusal."""

    instruction: Instruction | None
    ours: str | bytes | None
    theirs: str | bytes | None
    error: str = ""
    """Why roc refused."""

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, str(self.instruction)))

    def has(self, *flags: str) -> bool:
        return self.instruction is not None and self.instruction.flags >= set(flags)


def _has_unused_bits_set(case: Difference) -> bool:
    if case.instruction is None:
        return False
    form, word = case.instruction.form, case.instruction.word
    used = 0
    for slot in form.slots:
        used |= slot.mask
    return bool((word ^ form.value) & ~used & (1 << 8 * form.size) - 1)


def _kinds(case: Difference) -> set[OperandKind]:
    return {operand.kind for operand in case.instruction.src_operands + case.instruction.dst_operands}


def _has_odd_image_data(case: Difference) -> bool:
    data = [operand for role, operand in case.instruction.operands.items() if case.instruction.encoding == "MIMG"]
    is_aligned = case.instruction.arch.has("vgpr-align2")
    return any(each.is_vgpr and ((is_aligned and each.index % 2) or each.index + each.width > 256) for each in data)


def _has_three_temporaries(case: Difference) -> bool:
    return case.says(r"ttmp\[(0:2|4:6|8:10|12:14)\]")


_UNREADABLE = (
    r"NT_RETURN scope:SCOPE_SYS",
    r"TH_ATOMIC_0x",
    r"^v_fmac_f16_e64\w* \w+\.h",
    r"src_(scc|vccz|execz|pops)",
    r"(_[bf][fp]8|ldexp_f16)_sdwa.*sext",
    r"_f64.*(neg\(|\|)0x",
    r"^v_(ashr|lsh[lr])rev_[bi]64",
)

Errata = dict[str, Callable[[Difference], bool]]

_LACKS_WIDE_PAIRS: Errata = {
    "LLVM 22 lacks gfx1251's arithmetic on pairs of 64-bit numbers": lambda case: (
        case.theirs is None and case.says(r"^v_pk_\w+64 ")
    )
}

DECODING: Errata = {
    **_LACKS_WIDE_PAIRS,
    "roc ignores unused fields, which LLVM wants to have one value": lambda case: (
        (case.theirs is None or case.says(r"\.[lh]\b|op_sel")) and _has_unused_bits_set(case)
    ),
    "LLVM takes gfx9's encoding of v_fma_mix on later processors": lambda case: (
        case.ours is None and str(case.theirs).startswith("v_fma_mix") and "0xd3a" in case.error
    ),
    "on gfx11, roc takes a scalar address of all ones for none": lambda case: (
        case.theirs is None and case.says("^global.*, off") and case.instruction.word >> 48 & 127 == 127
    ),
    "roc refuses a register, a literal or a selector that can't exist there, and LLVM prints one": lambda case: (
        case.ours is None and bool(re.search("names no|reserved", case.error))
    ),
    "LLVM prints a 64-bit literal as the shorter constant that has its value": lambda case: (
        case.says(r"lit64\(0x\w{9}") and case.theirs is not None
    ),
    "LLVM prints a double's literal as a number that assembles to an inline constant": lambda case: (
        case.says(r"_f64.*lit\(") and case.theirs is not None and "lit(" not in str(case.theirs)
    ),
    "LLVM prints a sign-extended literal as one that gfx1250 takes for positive": lambda case: (
        case.says(r"_i64.* (0xffffffff\w{8}|lit\(0xffffffff\w{8})") and case.theirs is not None
    ),
    "LLVM leaves out the part of s_delay_alu that has no name": lambda case: (
        case.says("^s_delay_alu 0x") and "()" in str(case.theirs)
    ),
    "LLVM reads a constant, or dpp_ctrl, from the wrong operand in some DPP forms with a tied operand": lambda case: (
        case.has("DPP") and case.says(r"^v_(fmac|cvt_(pk|sr)_[bf]|fma_mix(lo|hi)|dot)")
    ),
    "LLVM shows a VGPR where an interpolation's 16-bit source is none": lambda case: (
        case.says("^v_interp.*_f16_f32") and _kinds(case) != {OperandKind.VGPR}
    ),
    "LLVM shows one register of an image's run that is misaligned or ends past v255": lambda case: (
        case.instruction is not None and _has_odd_image_data(case)
    ),
    "LLVM takes a 12-byte gfx1250 instruction's second word for its literal": lambda case: (
        case.ours is None and bool(re.search("gfx125.* (cut short|no room)", case.error))
    ),
    "LLVM misreads a constant in the place of a result or of a matrix of variable width": lambda case: case.says(
        r"^\w+ lit\(|f8f6f4 ([^ ]+, ){1,2}[-\dl]"
    ),
    "LLVM puts the vcc of v_cndmask_b32_dpp between the bars of its second source": lambda case: case.says(
        r"^v_cndmask_b32_dpp .*\|, vcc"
    ),
    "LLVM has no run of three trap temporaries": _has_three_temporaries,
}

ENCODING: Errata = {
    **_LACKS_WIDE_PAIRS,
    "LLVM takes an operand that the hardware forbids": lambda case: (
        case.ours is None
        and (
            case.says(r"^v_s_|^s_\w*barrier\w* .*src_|_dpp .*0x\w+,|^v_dual.*(src_lds_direct|dot2acc)|lit64|mfma.*src_")
            or bool(re.search("exec|read-only|one literal|low word", case.error))
        )
    ),
    "LLVM refuses to read some legal text that it prints": lambda case: (
        case.theirs is None and case.says("|".join(_UNREADABLE))
    ),
    "LLVM has no run of three trap temporaries": _has_three_temporaries,
    "LLVM's choice of encoding for a dual dot product on gfx1250": lambda case: case.says("dual_dot2acc"),
    "roc negates a pair's constant itself, where LLVM takes the encoding with neg bits": lambda case: (
        case.says(r"^v_dual.*neg\(") and None not in (case.ours, case.theirs) and len(case.ours) <= len(case.theirs)
    ),
    "on gfx12, both halves of a pair may read one VGPR, as newer compilers have them do": lambda case: (
        case.theirs is None and case.says("^v_dual") and case.instruction.arch.version[:2] == (12, 0)
    ),
    "LLVM turns the inline constant of v_pk_fmac_f16 into a literal for one half only": lambda case: case.says(
        r"^v_pk_fmac_f16 .*\d\.\d"
    ),
    "LLVM encodes the float that it prints for the literal of s_setreg_imm32_b32 as 0": lambda case: case.says(
        r"^s_setreg_imm32_b32 .*\d\.\d"
    ),
    "LLVM forgets lit() in some operands, and widens a double's": lambda case: case.says(r"lit(64)?\("),
}


def reason_for(errata: Errata, case: Difference) -> str | None:
    """Return why a difference is as it should be, if it is."""
    for reason, applies in errata.items():
        if applies(case):
            return reason
    return None
