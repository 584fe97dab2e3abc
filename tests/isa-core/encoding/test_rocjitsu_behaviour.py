"""What AMD's rocjitsu requires of decoding, operands and def/use."""

import pytest

import roc_isa
from roc_isa import Decoder, InvalidInstruction, Operand, OperandKind, RegisterClass, RegisterRef
from tests.support.encodings import words

CDNA = ("cdna1", "cdna2", "cdna3", "cdna4")
WITH_PAIRS = ("rdna3", "rdna3_5", "rdna4")
SINCE_RDNA3 = (*WITH_PAIRS, "gfx1250")
FAMILIES = (*CDNA, "rdna1", "rdna2", *SINCE_RDNA3)


def decode(arch, *values):
    return Decoder(arch).decode(words(*values))


def text(instruction):
    return instruction.disassemble(syntax="rocjitsu")


def v(first, width=1):
    return RegisterRef(RegisterClass.VGPR, first, width)


def a(first, width=1):
    return RegisterRef(RegisterClass.AGPR, first, width)


def s(first, width=1):
    return RegisterRef(RegisterClass.SGPR, first, width)


def test_families_have_stable_numbers():
    numbers = {arch.family: arch.number for arch in roc_isa.architectures()}
    assert [numbers[family] for family in FAMILIES] == [0, 1, 2, 3, 4, 5, 6, 7, 8, 11]
    assert max(numbers.values()) == 11


@pytest.mark.parametrize("family", FAMILIES)
def test_the_simplest_instructions(family):
    end = 0xBFB00000 if family in SINCE_RDNA3 else 0xBF810000
    found = [decode(family, word) for word in (0xBF800000, end)]
    assert [(each.mnemonic, each.size) for each in found] == [("s_nop", 4), ("s_endpgm", 4)]


def test_saveexec_lists_exec_and_scc_as_inert_operands():
    instruction = decode("cdna4", 0xBE802000, 0)
    assert (instruction.mnemonic, text(instruction)) == ("s_and_saveexec_b64", "s_and_saveexec_b64 s[0:1], s[0:1]")
    result, *written = instruction.dst_operands
    _, *read = instruction.src_operands
    assert not result.fieldless and result.register == s(0, 2)
    assert [(each.size_bits, each.encoding_value) for each in written + read] == [(64, 126), (1, 253), (64, 126)]
    for each in written + read:
        assert each.fieldless
        assert not (each.register or each.is_vgpr or each.reads_value or each.is_writable)


def test_a_placeholder_is_inert_but_a_fieldless_literal_has_a_value():
    def abilities(operand):
        return operand.is_vgpr, operand.register is not None, operand.reads_value, operand.is_writable

    assert abilities(Operand(OperandKind.VGPR, "v[0:3]", 128)) == (True, True, True, True)
    assert abilities(Operand(OperandKind.VGPR, "v[0:3]", 128, fieldless=True)) == (False, False, False, False)
    literal = Decoder("rdna4").decode(roc_isa.assemble("v_fmaak_f32 v0, v1, v2, 0x1234", "rdna4")).src_operands[2]
    assert literal.fieldless and literal.value == 0x1234
    assert abilities(literal) == (False, False, True, False)


def test_rdna4_keeps_the_old_wait_with_the_layout_of_rdna3():
    instruction = decode("rdna4", 0xBF890400)
    assert (instruction.mnemonic, text(instruction)) == ("s_waitcnt", "s_waitcnt vmcnt(1) expcnt(0) lgkmcnt(0)")


@pytest.mark.parametrize("family", CDNA[:3])
@pytest.mark.parametrize(("number", "mnemonic"), [(36, "v_madmk_f16_e32"), (37, "v_madak_f16_e32")])
def test_a_half_precision_literal_is_16_bits_wide(family, number, mnemonic):
    instruction = decode(family, number << 25 | 256, 0xDEAD3E00)
    assert instruction.mnemonic == mnemonic
    assert [each.encoding_value for each in instruction.src_operands if each.name == "0x3e00"] == [0x3E00]
    assert "0x3e00" in text(instruction) and "0x-" not in text(instruction)


def test_a_literal_is_named_by_its_unsigned_bits():
    assert decode("rdna4", 0xBE8000FF, 0x80000000).src_operands[0].name == "0x80000000"


def test_operands_that_share_a_literal_read_it_at_their_own_widths():
    instruction = decode("rdna3", 0xD72F0000, 255 << 9 | 255, 0xAF123456)
    double, word = instruction.src_operands
    assert instruction.mnemonic == "v_trig_preop_f64"
    assert (double.size_bits, double.literal64_value) == (64, 0xAF12345600000000)
    assert (word.size_bits, word.literal64_value, word.encoding_value) == (32, None, 0xAF123456)


def assert_reads_memory(instruction, count):
    assert len(instruction.src_operands) == count
    assert [each.register for each in instruction.src_operands if each.fieldless] == [None]


def test_a_scalar_address_of_all_ones_is_none_on_rdna3():
    instruction = decode("rdna3", 0xDC560000, 0x027F0001)
    assert instruction.mnemonic == "global_load_b64"
    assert_reads_memory(instruction, 2)
    assert instruction.uses == {"v1", "v2"}


def dual(x, y):
    return 0x32 << 26 | x << 22 | y << 17 | 2 << 9 | 257, 4 << 9 | 259, 0


@pytest.mark.parametrize("family", WITH_PAIRS)
def test_dual_issue_pairs(family):
    num = "_num" * (family == "rdna4")
    expected = {
        (9, 8): ("cndmask_b32", "mov_b32"),
        (10, 11): (f"max{num}_f32", f"min{num}_f32"),
        (12, 18): ("dot2acc_f32_f16", "and_b32"),
        (13, 16): ("dot2acc_f32_bf16", "add_nc_u32"),
    }
    for numbers, (x, y) in expected.items():
        instruction = decode(family, *dual(*numbers))
        assert (instruction.mnemonic, instruction.size) == (f"v_dual_{x} :: v_dual_{y}", 8)
        assert f"v_dual_{x} " in text(instruction) and f"v_dual_{y} " in text(instruction)
    with_literal = decode(family, 0xC8D006FF, 0x04020080, 0x4F7FFFFE)
    assert (with_literal.mnemonic, with_literal.size) == ("v_dual_mul_f32 :: v_dual_mov_b32", 12)
    assert "0x4f7ffffe" in text(with_literal)


@pytest.mark.parametrize("family", WITH_PAIRS)
def test_only_gfx1250_has_the_longer_pairs(family):
    with pytest.raises(InvalidInstruction):
        decode(family, 0xCF455083, 0x00000086, 0x0A000001)
    assert len(decode("gfx1250", 0xCF455083, 0x00000086, 0x0A000001).parts) == 2


@pytest.mark.parametrize("family", ["cdna1", "cdna4"])
@pytest.mark.parametrize("to_lds", [False, True])
def test_a_buffer_load_to_lds_says_so(family, to_lds):
    instruction = decode(family, 0xE0500000 | to_lds << 16, 0)
    assert instruction.mnemonic == "buffer_load_dword"
    assert (" lds" in text(instruction)) == to_lds


def test_an_lds_read_may_fill_accumulators():
    instruction = decode("cdna3", 0xDA704746, 0x3E0000F3)
    assert (instruction.mnemonic, text(instruction)) == ("ds_read2st64_b32", "ds_read2st64_b32 acc[62:63], v243")
    assert (instruction.defs, instruction.uses) == ({"a62", "a63"}, {"v243"})


@pytest.mark.parametrize(
    ("second_word", "spelt", "sources"),
    [
        (0x1E22A554, "acc[84:85], acc[82:83], acc[136:151]", [a(84, 2), a(82, 2), a(136, 16)]),
        (0x0E22A554, "acc[84:85], v[82:83], acc[136:151]", [a(84, 2), v(82, 2), a(136, 16)]),
        (0x1622A554, "v[84:85], acc[82:83], acc[136:151]", [v(84, 2), a(82, 2), a(136, 16)]),
        (0x1A02A554, "acc[84:85], acc[82:83], 0", [a(84, 2), a(82, 2)]),
    ],
)
def test_each_matrix_has_a_bank_of_its_own(second_word, spelt, sources):
    instruction = decode("cdna3", 0xD3E08088, second_word)
    assert instruction.mnemonic == "v_mfma_f32_32x32x8_bf16"
    assert text(instruction) == f"v_mfma_f32_32x32x8_bf16 acc[136:151], {spelt}"
    assert instruction.defs == set(a(136, 16).names)
    assert instruction.uses == {name for source in sources for name in source.names}


@pytest.mark.parametrize(
    ("mnemonic", "to_vgprs", "to_accumulators", "width"),
    [
        ("global_load_dword", (0xDC508000, 0x057F0002), (0xDC508000, 0x05FF0002), 1),
        ("scratch_load_dword", (0xDC504000, 0x05020000), (0xDC504000, 0x05820000), 1),
        ("image_load", (0xF0000100, 0x00020502), (0xF0010100, 0x00020502), 4),
    ],
)
def test_one_bit_sends_a_load_to_the_accumulators(mnemonic, to_vgprs, to_accumulators, width):
    for values, bank in ((to_vgprs, v), (to_accumulators, a)):
        instruction = decode("cdna2", *values)
        assert (instruction.mnemonic, instruction.dst_operands[0].register) == (mnemonic, bank(5, width))
        assert instruction.defs == set(bank(5).names)


@pytest.mark.parametrize(
    ("values", "spelt"),
    [
        ((0x46040504, 0, 0xC1F00000), "v_fmamk_f64_e32 v[2:3], v[4:5], 0xc1f0000000000000, v[2:3]"),
        ((0x48040504, 0, 0xC1F00000), "v_fmaak_f64_e32 v[2:3], v[4:5], v[2:3], 0xc1f0000000000000"),
        ((0xD7620086, 0x02030CFF, 0xFF), "v_and_b16 v134, 0xff, v134"),
        ((0xD44C0002, 0x02021805), "v_cmp_gt_u32 s2, s5, v12"),
        ((0xEC054006, 2, 1), "flat_load_b64 v[2:3], v1, s[6:7]"),
        ((0xEE054006, 2, 10), "global_load_b64 v[2:3], v10, s[6:7]"),
        ((0xEE06C006, 0x01000000, 10), "global_store_b64 v10, v[2:3], s[6:7]"),
    ],
)
def test_gfx1250_text(values, spelt):
    instruction = decode("gfx1250", *values)
    assert (text(instruction), instruction.mnemonic, instruction.size) == (spelt, spelt.split()[0], 4 * len(values))


@pytest.mark.parametrize(("first_word", "mnemonic"), [(0xEC054000, "flat_load_b64"), (0xEE054000, "global_load_b64")])
def test_an_address_is_one_register_beside_a_scalar_base_and_two_without(first_word, mnemonic):
    based, unbased = decode("gfx1250", first_word | 6, 2, 10), decode("gfx1250", first_word | 0x7C, 2, 10)
    assert based.mnemonic == unbased.mnemonic == mnemonic
    assert_reads_memory(based, 3)
    assert_reads_memory(unbased, 2)
    assert (based.uses, unbased.uses) == ({"v10", "s6", "s7"}, {"v10", "v11"})


def test_a_store_with_a_scalar_base_and_a_compare_use_single_registers():
    store = decode("gfx1250", 0xEE06C006, 0x01000000, 10)
    assert v(10) in store.uses and v(10, 2) not in store.uses
    assert decode("gfx1250", 0xD44C0002, 0x02021805).defs == {"s2"}


@pytest.mark.parametrize(("format_", "width"), [(0, 8), (2, 6), (4, 4)])
def test_a_matrix_is_as_wide_as_its_format_needs(format_, width):
    instruction = decode("cdna4", 0xD3AD0024 | format_ << 8, 0x00024100 | format_ << 29)
    assert instruction.mnemonic == "v_mfma_f32_16x16x128_f8f6f4"
    for first in (0, 32):
        assert v(first, width) in instruction.uses and v(first, width + 1) not in instruction.uses


def test_a_matrix_product_stands_alone_or_after_its_scales():
    alone, scaled = decode("cdna4", 0xD3AD0024, 0x0492F572), decode("cdna4", 0xD3AC0000, 0, 0xD3AD0000, 0x04020100)
    assert alone.mnemonic == scaled.mnemonic == "v_mfma_f32_16x16x128_f8f6f4"
    assert (alone.size, scaled.size) == (8, 16)
    assert v(36, 4) in alone.defs


@pytest.mark.parametrize("family", FAMILIES)
def test_which_wrexec_instructions_exist_and_what_they_touch(family):
    decoder = Decoder(family)
    for stem in ("s_andn1", "s_andn2", "s_and_not0", "s_and_not1"):
        for bits, operands in ((32, "s4, s8"), (64, "s[4:5], s[8:9]")):
            mnemonic = f"{stem}_wrexec_b{bits}"
            exists = ("not" in stem) == (family in SINCE_RDNA3) and (bits == 64 or family not in CDNA)
            assert (mnemonic in decoder.mnemonics) == exists
            if exists:
                instruction = decoder.decode(roc_isa.assemble(f"{mnemonic} {operands}", family))
                source, result = s(8, bits // 32), s(4, bits // 32)
                assert instruction.mnemonic == mnemonic
                assert [(each.register, each.fieldless) for each in instruction.src_operands] == [
                    (source, False),
                    (None, True),
                ]
                assert [each.register for each in instruction.dst_operands] == [result, None, None]
                assert all(each.fieldless for each in instruction.dst_operands[1:])
                assert (instruction.uses, instruction.defs) == (set(source.names), set(result.names))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("opcode", "sets_scc"), [("s_addk_i32", True), ("s_mulk_i32", False)])
def test_an_accumulating_immediate_instruction_reads_its_result(family, opcode, sets_scc):
    decoder = Decoder(family)
    instruction = decoder.decode(roc_isa.assemble(f"{decoder.mnemonic(opcode)} s4, 1", family))
    register, immediate = instruction.src_operands
    result, *implied = instruction.dst_operands
    assert register == result and (register.name, register.register) == ("s4", s(4))
    assert (immediate.name, immediate.encoding_value, immediate.register) == ("1", 1, None)
    assert [(each.fieldless, each.register) for each in implied] == [(True, None)] * sets_scc
    assert instruction.uses == instruction.defs == {"s4"}
