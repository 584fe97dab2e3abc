"""Malformed bytes are refused, and the text of any other bytes never assembles to another instruction."""

import random

import pytest

import roc_isa
from roc_isa import Decoder, InvalidInstruction, OperandKind
from tests.support.encodings import FAMILIES, all_forms, random_instance, try_assemble, words

LITERAL64 = (0x11223344, 0x55667788)
SCALED_PRODUCT = "v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[24:39], v[0:7], v200, v196"


def changed(arch, line, low, width, value, *tail):
    """Return a line's bytes with one field replaced, and more words after them."""
    data = roc_isa.assemble(line, arch)
    word = int.from_bytes(data, "little") & ~((1 << width) - 1 << low) | value << low
    return word.to_bytes(len(data), "little") + words(*tail)


@pytest.mark.parametrize(
    ("arch", "line", "change", "message"),
    [
        ("gfx1250", "v_rcp_f32 v3, v1", (0, 9, 254, *LITERAL64), "no room for a 64-bit literal"),
        ("gfx1250", "s_add_co_u32 s1, s2, s3", (8, 8, 254, *LITERAL64), "no room for a 64-bit literal"),
        ("gfx1250", "v_add3_u32 v1, v4, v2, v3", (32, 9, 254, *LITERAL64), "no room for a 64-bit literal"),
        ("gfx1250", "v_rsq_f64_e64 v[0:1], v[2:3]", (32, 9, 254, *LITERAL64), "no room for a 64-bit literal"),
        ("gfx1250", "v_fmaak_f32 v1, v2, v3, 0x1234", (0, 9, 254, 0), "no room for a 64-bit literal"),
        ("gfx1250", "s_and_b64 s[0:1], 0x1122334455, s[2:3]", (8, 8, 255), "32-bit literal beside a 64-bit one"),
        ("gfx1250", "v_fmaak_f64 v[0:1], v[2:3], v[4:5], 0.3", (0, 9, 255), "32-bit literal beside a 64-bit one"),
        ("gfx1250", "s_cmp_eq_u32 s3, s4", (8, 8, 255), "cut short"),
        ("gfx1250", "s_mov_b64 s[0:1], s[2:3]", (0, 8, 254, 0), "cut short"),
        ("gfx1250", SCALED_PRODUCT, (75, 3, 7), "matrix_a_fmt 7 is reserved"),
        ("gfx1030", "v_nop", (0, 9, 0xFA), "cut short"),
        ("gfx1030", "buffer_load_dword v1, off, s[0:3], s4", (56, 8, 255, 0), "no room for a literal"),
        ("gfx942", "v_add3_u32 v1, v4, v2, v3", (32, 9, 255, 0), "no room for a literal"),
        *((arch, "v_readfirstlane_b32 s9, v2", (24, 1, 1), "code 137 names no register") for arch in FAMILIES),
        ("gfx1100", "v_readlane_b32 s9, v2, 0", (0, 8, 255, 0), "code 255 names no register"),
        ("gfx942", "v_cmp_eq_u32_e64 s[0:1], v1, v2", (0, 8, 235), "code 235 names no register"),
        ("gfx1200", "image_load v0, v1, s[0:7] dmask:1 dim:1D", (41, 9, 132), "code 132 names no register"),
        ("gfx1200", "image_load v0, v1, s[0:7] dmask:1 dim:1D", (41, 9, 260), "code 260 names no register"),
        ("gfx1030", "s_mov_b32 s0, s1", (0, 8, 230), "no register of this processor"),
        ("gfx1100", "v_mov_b32 v0, s1", (0, 9, 254), "no register of this processor"),
        ("gfx942", "s_load_dword s0, s[2:3], s4 offset:8", (57, 7, 125), "no register of this processor"),
        ("gfx942", "v_mov_b64 v[0:1], v[2:3]", (17, 8, 255), "names no 64-bit register"),
        ("gfx942", "flat_load_dword v0, v[2:3]", (12, 1, 1), "negative offset"),
        ("gfx942", "s_buffer_load_dword s0, s[4:7], 0", (52, 1, 1), "negative offset"),
        ("gfx942", "s_set_gpr_idx_on s0, 1", (12, 1, 1), "mode 0x11 is reserved"),
        ("gfx1100", "v_mov_b32_dpp v0, v1 row_shl:1", (40, 9, 0x130), "dpp_ctrl 0x130 is reserved"),
        ("gfx1200", "global_load_b32 v0, v[2:3], off", (52, 3, 7), "hint 7 is reserved"),
    ],
)
def test_malformed_words_are_refused_and_listed_as_data(arch, line, change, message):
    data = changed(arch, line, *change)
    with pytest.raises(InvalidInstruction, match=message):
        Decoder(arch).decode(data)
    assert Decoder(arch).listing(data).lines()[0] == f".long {int.from_bytes(data[:4], 'little'):#010x}"


@pytest.mark.parametrize(
    ("arch", "line", "change"),
    [
        ("gfx1250", "v_rcp_f64 v[0:1], v[2:3]", (0, 9, 254, 0, 0x40091EB8)),
        ("gfx1250", "v_rcp_f64 v[0:1], v[2:3]", (0, 9, 254, 0, 0x3FF00000)),
        ("gfx1250", "s_mov_b64 s[0:1], s[2:3]", (0, 8, 254, 0xFFFFFFFF, 0xFFFFFFFF)),
        ("gfx942", "v_rcp_f64 v[0:1], v[2:3]", (0, 9, 255, 0x40)),
        ("gfx1100", "v_rcp_f64 v[0:1], v[2:3]", (0, 9, 255, 0x3FF00000)),
        ("gfx1030", "v_add_f16 v0, v1, v2", (0, 9, 255, 0x3C003C00)),
        ("gfx1100", "s_delay_alu 0", (0, 16, 0x7F)),
        ("gfx1200", "global_atomic_add_u32 v[2:3], v0, off", (52, 3, 4)),
    ],
)
def test_odd_words_keep_their_bytes(arch, line, change):
    data = changed(arch, line, *change)
    assert roc_isa.assemble(str(Decoder(arch).decode(data)), arch) == data


def test_a_sign_extended_literal_keeps_its_value():
    text = str(Decoder("gfx1250").decode(changed("gfx1250", "s_ashr_i64 s[0:1], s[2:3], 1", 0, 8, 255, 0x80000000)))
    assert Decoder("gfx1250").decode(roc_isa.assemble(text, "gfx1250")).operands["src0"].value == 2**64 - 2**31


def meaning(instruction):
    """What an instruction does, whichever way its constants are encoded."""

    def value(operand):
        if operand.kind not in (OperandKind.INLINE, OperandKind.LITERAL):
            return operand.name
        return "constant" if operand.size_bits == 16 or "16" in operand.type else operand.value

    return [
        (part.opcode, {role: value(each) for role, each in part.operands.items() if role != "simm16"})
        for part in instruction.parts or [instruction]
    ]


@pytest.mark.parametrize("arch", FAMILIES)
def test_damaged_instructions_never_print_as_others(arch):
    decoder, rng, exact = Decoder(arch), random.Random(arch), 0
    forms = list(all_forms(decoder, rng))
    for form in rng.sample(forms, 1200):
        word = int.from_bytes(random_instance(form, rng) + rng.randbytes(8), "little") ^ 1 << rng.randrange(64)
        try:
            instruction = decoder.decode(word.to_bytes(28, "little"))
        except InvalidInstruction:
            continue
        again = try_assemble(decoder, str(instruction))
        if isinstance(again, str):  # An illegal operand.
            assert "symbol" not in again or "::" in str(instruction), instruction
        elif again == instruction.data:
            exact += 1
        elif instruction.opcode != "exp":  # LLVM's syntax can't enable half of a compressed source.
            assert meaning(decoder.decode(again)) == meaning(instruction), instruction.data.hex()
    assert exact > 400
