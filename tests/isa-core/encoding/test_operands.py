"""Roles, constants, modifiers and def/use. The expected values follow from the manuals."""

import numpy as np
import pytest

import roc_isa
from roc_isa import Decoder, OperandKind
from tests.support.encodings import FAMILIES


def instruction_of(arch, line, wave_size=None):
    return Decoder(arch, wave_size).decode(roc_isa.assemble(line, arch, wave_size))


DPP = "quad_perm:[1,0,3,2] bank_mask:0xf"


@pytest.mark.parametrize(
    ("arch", "line", "defs", "uses"),
    [
        ("gfx942", "v_add_f32 v1, s2, v3", "v1", "s2 v3 exec_lo exec_hi mode"),
        ("gfx942", "v_fmac_f32 v1, v2, v3", "v1", "v1 v2 v3 exec_lo exec_hi mode"),
        ("gfx1030", "v_pk_fmac_f16 v1, v2, v3", "v1", "v1 v2 v3 exec_lo mode"),
        ("gfx942", "v_addc_co_u32 v1, vcc, v2, v3, vcc", "v1 vcc_lo vcc_hi", "v2 v3 vcc_lo vcc_hi exec_lo exec_hi"),
        ("gfx1100", "v_cndmask_b32 v1, v2, v3, vcc_lo", "v1", "v2 v3 vcc_lo exec_lo"),
        ("gfx1100", "v_cmpx_eq_u32 v2, v3", "exec_lo", "v2 v3 exec_lo"),
        ("gfx908", "v_cmpx_eq_u32 vcc, v2, v3", "vcc_lo vcc_hi exec_lo exec_hi", "v2 v3 exec_lo exec_hi"),
        ("gfx1100", "v_div_fmas_f32 v1, v2, v3, v4", "v1", "v2 v3 v4 vcc_lo exec_lo mode"),
        ("gfx1100", "v_add_nc_u16 v1.h, v2.l, v3.h", "v1", "v1 v2 v3 exec_lo"),
        ("gfx908", "v_add_u16 v1, v2, v3", "v1", "v2 v3 exec_lo exec_hi"),
        ("gfx1030", "v_mov_b32_sdwa v1, v2 dst_sel:BYTE_1 dst_unused:UNUSED_PRESERVE", "v1", "v1 v2 exec_lo"),
        ("gfx1030", "v_mov_b32_sdwa v1, v2 dst_sel:BYTE_1 dst_unused:UNUSED_PAD", "v1", "v2 exec_lo"),
        ("gfx1100", f"v_mov_b32 v1, v2 {DPP} row_mask:0x3 bound_ctrl:1", "v1", "v1 v2 exec_lo"),
        ("gfx1100", f"v_mov_b32 v1, v2 {DPP} row_mask:0xf", "v1", "v1 v2 exec_lo"),
        ("gfx1100", f"v_mov_b32 v1, v2 {DPP} row_mask:0xf bound_ctrl:1", "v1", "v2 exec_lo"),
        ("gfx1100", "v_writelane_b32 v1, s2, m0", "v1", "v1 s2 m0"),
        ("gfx1100", "v_swap_b32 v1, v2", "v1 v2", "v1 v2 exec_lo"),
        ("gfx1100", "v_dual_fmac_f32 v0, v1, v2 :: v_dual_mov_b32 v3, s4", "v0 v3", "v0 v1 v2 s4 exec_lo mode"),
        ("gfx942", "s_cmov_b32 s1, s2", "s1", "s1 s2 scc"),
        ("gfx942", "s_bitset1_b32 s1, 3", "s1", "s1"),
        ("gfx942", "s_addc_u32 ttmp3, m0, vcc_hi", "ttmp3 scc", "m0 vcc_hi scc"),
        ("gfx1100", "s_and_saveexec_b64 s[2:3], vcc", "s2 s3 exec_lo exec_hi scc", "vcc_lo vcc_hi exec_lo exec_hi"),
        ("gfx1100", "s_add_u32 null, s1, 5", "scc", "s1"),
        ("gfx942", "s_cmpk_eq_u32 s1, 5", "scc", "s1"),
        ("gfx942", "s_cbranch_vccz 1", "", "vcc_lo vcc_hi"),
        ("gfx1100", "ds_load_b32 v1, v2", "v1", "v2 exec_lo"),
        ("gfx1100", "ds_load_u16_d16_hi v1, v2", "v1", "v1 v2 exec_lo"),
        ("gfx1100", "ds_load_addtid_b32 v1", "v1", "m0 exec_lo"),
        ("gfx1030", "ds_add_u32 v1, v2 gds", "", "v1 v2 m0 exec_lo"),
        ("gfx1100", "global_atomic_add_u32 v1, v2, s[4:5]", "", "v1 v2 s4 s5 exec_lo"),
        ("gfx1100", "buffer_atomic_cmpswap_b32 v[2:3], off, s[4:7], 0 glc", "v2", "v2 v3 s4 s5 s6 s7 exec_lo"),
        ("gfx1030", "buffer_load_dword off, s[4:7], 0 lds", "", "s4 s5 s6 s7 m0 exec_lo"),
        ("gfx1100", "image_load v[1:2], [v7, v5], s[0:7] dmask:0x5 dim:2D", "v1 v2", "v5 v7 s0:8 exec_lo"),
        ("gfx1100", "image_atomic_add v1, v5, s[0:7] dmask:0x1 dim:1D", "", "v1 v5 s0:8 exec_lo"),
        ("gfx1100", "image_atomic_add v1, v5, s[0:7] dmask:0x1 dim:1D glc", "v1", "v1 v5 s0:8 exec_lo"),
        ("gfx1100", "s_movreld_b32 s104, s1", "s104 s105", "s1 s104 s105 m0"),
        ("gfx1100", "v_movreld_b32 v254, v1", "v254 v255", "v1 v254 v255 m0 exec_lo"),
        ("gfx1100", "s_movrels_b32 s0, s100", "s0", "s100 s101 s102 s103 s104 s105 m0"),
    ],
)
def test_what_an_instruction_reads_and_writes(arch, line, defs, uses):
    instruction = instruction_of(arch, line)
    expected = set(uses.replace("s0:8", "s0 s1 s2 s3 s4 s5 s6 s7").split())
    assert instruction.defs | instruction.implicit_defs == set(defs.split())
    assert instruction.uses | instruction.implicit_uses == expected
    assert all(name[0] in "vsa" and name[1].isdigit() for name in instruction.defs | instruction.uses)


def test_masks_are_as_wide_as_the_wave():
    wide = instruction_of("gfx1100", "v_cmp_eq_u32 s[2:3], v1, v2", wave_size=64)
    assert (wide.defs, wide.implicit_uses) == ({"s2", "s3"}, {"exec_lo", "exec_hi"})
    assert Decoder("gfx1100").decode(wide.data).defs == {"s2"}


@pytest.mark.parametrize(
    ("line", "defs", "uses"),
    [
        ("v_fma_f32 v1, v2, v3, v4", "v257", "v258 v515 v772"),
        ("v_fmac_f32 v1, v2, v3", "v257", "v257 v258 v515"),
        ("v_fmamk_f32 v1, v2, 0x1234, v3", "v257", "v258 v771"),
        ("v_dual_mov_b32 v1, v2 :: v_dual_add_f32 v4, s0, v3", "v257 v260", "v258 s0 v515"),
        ("global_store_b32 v1, v2, s[0:1]", "", "v257 v514 s0 s1"),
        ("buffer_store_b32 v1, v2, s[0:3], null offen", "", "v257 v258 s0 s1 s2 s3"),
        ("ds_store_2addr_b32 v1, v2, v3", "", "v257 v514 v771"),
    ],
)
def test_the_vgpr_banks_in_force_move_registers(line, defs, uses):
    plain = instruction_of("gfx1250", line)
    moved = plain.in_mode(vgpr_msb=0b01_11_10_01)
    assert (moved.defs, moved.uses) == (set(defs.split()), set(uses.split()))
    assert all(int(name[1:]) < 256 for name in plain.defs | plain.uses)


def test_gpr_indexing_reaches_every_register_from_the_named_one_up():
    indexed = instruction_of("gfx90a", "v_mov_b32 v1, v250").in_mode(gpr_index=1)
    assert (indexed.indexed, indexed.defs) == ({"src0"}, {"v1"})
    assert indexed.uses == {f"v{number}" for number in range(250, 256)} and "m0" in indexed.implicit_uses


def bits(value, dtype):
    return int.from_bytes(np.array(value, dtype).tobytes(), "little")


@pytest.mark.parametrize(
    ("arch", "line", "kind", "value"),
    [
        ("gfx942", "v_add_f32 v0, -4.0, v1", OperandKind.INLINE, bits(-4, np.float32)),
        ("gfx942", "v_add_f16 v0, 0.15915494, v1", OperandKind.INLINE, bits(0.5 / np.pi, np.float16)),
        ("gfx942", "v_add_f64 v[0:1], 0.5, v[0:1]", OperandKind.INLINE, bits(0.5, np.float64)),
        ("gfx942", "v_add_u16 v0, -2, v1", OperandKind.INLINE, 0xFFFE),
        ("gfx942", "s_mov_b64 s[0:1], -2", OperandKind.INLINE, bits(-2, np.int64)),
        ("gfx942", "v_pk_add_f16 v0, 1.0, v1", OperandKind.INLINE, bits(1, np.float16)),
        ("gfx942", "v_pk_add_u16 v0, 1.0, v1", OperandKind.INLINE, bits(1, np.float32)),
        ("gfx942", "v_add_f32 v0, 0.1, v1", OperandKind.LITERAL, bits(0.1, np.float32)),
        ("gfx942", "v_sqrt_f64 v[0:1], 2.5", OperandKind.LITERAL, bits(2.5, np.float64)),
        ("gfx942", "s_mov_b64 s[0:1], 0xff65cf7a", OperandKind.LITERAL, 0xFF65CF7A),
        ("gfx942", "v_cmp_lt_i64 vcc, -100, v[0:1]", OperandKind.LITERAL, bits(-100, np.int64)),
        ("gfx1250", "v_sqrt_f64 v[0:1], 0.1", OperandKind.LITERAL, bits(0.1, np.float64)),
        ("gfx1100", "v_fma_mix_f32 v0, 1.0, v1, v2", OperandKind.INLINE, bits(1, np.float32)),
    ],
)
def test_a_constant_has_the_bits_of_its_type(arch, line, kind, value):
    operand = instruction_of(arch, line).operands["src0"]
    assert (operand.kind, operand.value) == (kind, value)


def test_modifiers_are_signed_and_named():
    load = instruction_of("gfx942", "global_load_dword v1, v[2:3], off offset:-8 sc1")
    assert {name: value for name, value in load.modifiers.items() if value} == {"offset": -8, "sc1": 1}
    assert list(load.operands) == ["vdst", "vaddr"]
    halves = instruction_of("gfx1100", "v_add_f16 v1.h, -|v2.l|, v3.h mul:2")
    assert (halves.modifiers["op_sel"], halves.modifiers["omod"]) == (0b1010, 1)
    described = [(each.high, each.neg, each.abs) for each in halves.operands.values()]
    assert described == [(True, False, False), (False, True, True), (True, False, False)]


def test_a_branch_knows_how_far_it_goes():
    assert [instruction_of("gfx942", f"s_branch {words}").branch_offset for words in (0, 3, -2)] == [4, 16, -4]
    assert instruction_of("gfx942", "s_nop 3").branch_offset is None


@pytest.mark.parametrize(
    ("opcode", "mnemonic"),
    [
        ("global_load_dword", "global_load_b32"),
        ("v_add_u32", "v_add_nc_u32"),
        ("s_andn1_saveexec_b64", "s_and_not0_saveexec_b64"),
        ("v_max_f64", "v_max_num_f64"),
        ("v_dot4_i32_iu8", "v_dot4_i32_iu8"),
    ],
)
def test_an_opcode_keeps_its_first_name(opcode, mnemonic):
    decoder = Decoder("gfx1200")
    assert decoder.mnemonic(opcode) == mnemonic
    assert decoder.decode(decoder.examples(opcode)[0]).opcode == opcode


@pytest.mark.parametrize("arch", FAMILIES[1::4])
def test_every_opcode_has_examples_whose_alu_encodings_share_their_roles(arch):
    decoder = Decoder(arch)
    for opcode in decoder.opcodes:
        found = [decoder.decode(data) for data in decoder.examples(opcode)]
        own = [part for each in found for part in each.parts or [each] if part.opcode == opcode]
        assert own, opcode
        if "VALU" in own[0].flags:
            assert len({frozenset(each.operands) for each in own}) == 1, opcode
