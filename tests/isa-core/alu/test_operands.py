"""What is applied around every vector instruction: EXEC, constants, modifiers, halves, SDWA, packing and indexing."""

import numpy as np
import pytest

import roc_isa
import roc_vm
from tests.support.alu import TEN, Bench, decoder

MARK = 0xAAAA_BBBB


def filled(arch, lanes=None):
    bench = Bench(arch, lanes)
    bench.v[:32] = np.random.default_rng(1).integers(2**32, size=(32, bench.lanes))
    bench.v[0] = MARK
    return bench


def halves(row, dtype=np.uint16):
    return row.view(dtype)[::2], row.view(dtype)[1::2]


@pytest.mark.parametrize(("arch", "lanes"), [*((arch, None) for arch in TEN), ("gfx1030", 64), ("gfx1200", 64)])
def test_inactive_lanes_keep_their_value_and_give_zero_in_masks(arch, lanes):
    bench = filled(arch, lanes)
    active = bench.lane % 3 == 1
    bench.wave.exec, bench.wave.vcc = bench.mask(active), -1
    bench.run(f"v_add_co_u32 v0, {'vcc' if bench.lanes == 64 else 'vcc_lo'}, v1, v2")
    total = bench.v[1].astype(np.uint64) + bench.v[2]
    np.testing.assert_array_equal(bench.v[0], np.where(active, total % 2**32, MARK))
    assert bench.wave.vcc == bench.mask(active & (total >= 2**32))


@pytest.mark.parametrize("arch", TEN)
def test_cmpx_writes_a_scalar_too_only_on_cdna(arch):
    bench = filled(arch)
    is_cdna, bench.wave.vcc = bench.lanes == 64, 5
    bench.wave.exec = bench.mask(bench.lane > 3)
    bench.run(f"v_cmpx_lt_u32 {'vcc, ' * is_cdna}v1, v2")
    expected = bench.mask((bench.v[1] < bench.v[2]) & (bench.lane > 3))
    assert (bench.wave.exec, bench.wave.vcc) == (expected, expected if is_cdna else 5)


@pytest.mark.parametrize("arch", ["gfx1010", "gfx1100", "gfx1250"])
def test_in_wave32_vcc_hi_is_an_ordinary_register(arch):
    bench = filled(arch)
    bench.run("s_mov_b32 vcc_hi, 0x1234", "v_cmp_ne_u32 vcc_lo, v1, v1", "v_add_co_u32 v3, vcc_lo, 0, v2")
    bench.run("s_mov_b32 s0, vcc_hi", "v_mov_b32 v0, vcc_hi")
    assert (bench.s[0], bench.v[0, 0], bench.wave.vcc) == (0x1234, 0x1234, 0)


@pytest.mark.parametrize(
    ("arch", "text", "expected"),
    [
        ("gfx942", "v_add_u16 v0, 1, 2", 0x0000_0003),
        ("gfx942", "v_add_f16 v0, 1.0, 1.0", 0x0000_4000),
        ("gfx942", "v_mad_legacy_u16 v0, 2, 3, 1", 0x0000_0007),
        ("gfx942", "v_mad_u16 v0, 2, 3, 1", 0xAAAA_0007),
        ("gfx942", "v_mad_u16 v0, 2, 3, 1 op_sel:[0,0,0,1]", 0x0007_BBBB),
        ("gfx942", "v_fma_f16 v0, 1.0, 1.0, 1.0", 0xAAAA_4000),
        ("gfx942", "v_max3_i16 v0, v0, v0, v0 op_sel:[1,1,1,0]", 0xAAAA_AAAA),
        ("gfx950", "v_ashr_pk_u8_i32 v0, 4, 2, 1", 0xAAAA_0102),
        ("gfx1010", "v_add_f16 v0, 1.0, 1.0", 0xAAAA_4000),
        ("gfx1030", "v_cvt_f16_f32 v0, 2.0", 0xAAAA_4000),
        ("gfx1030", "v_sat_pk_u8_i16 v0, 7", 0x0000_0007),
        ("gfx1100", "v_sat_pk_u8_i16 v0.h, 7", 0x0007_BBBB),
        ("gfx1100", "v_mov_b16 v0.l, v0.h", 0xAAAA_AAAA),
        ("gfx1100", "v_add_nc_u16 v0.h, v0.l, 1", 0xBBBC_BBBB),
        ("gfx1100", "v_swap_b16 v0.l, v0.h", 0xBBBB_AAAA),
        ("gfx1100", "v_cndmask_b32 v0, -|v0|, 0, s0", 0xAAAA_BBBB),
        ("gfx1100", "v_cndmask_b32 v0, |v0|, 0, s0", 0x2AAA_BBBB),
        ("gfx1100", "v_cndmask_b16 v0.l, -v0.h, 0, s0", 0xAAAA_2AAA),
        ("gfx942", "v_alignbit_b32 v0, 0, v0, v0 op_sel:[0,0,1,0]", MARK >> 10),
        ("gfx1100", "v_alignbyte_b32 v0, 0, v0, v0.h", MARK >> 16),
        # In a packed operand, an inline constant is a 32-bit value.
        ("gfx942", "v_pk_add_u16 v0, 0, 3", 0x0000_0003),
        ("gfx942", "v_pk_add_u16 v0, 0, -2", 0xFFFF_FFFE),
        ("gfx1030", "v_pk_add_u16 v0, 0, 1.0", 0x3F80_0000),
        ("gfx1100", "v_pk_add_f16 v0, 0, 1.0", 0x0000_3C00),
        ("gfx1100", "v_pk_add_f16 v0, 0, 1.0 op_sel_hi:[1,0]", 0x3C00_3C00),
        ("gfx1250", "v_pk_add_bf16 v0, 0, 2.0 op_sel_hi:[1,0]", 0x4000_4000),
        ("gfx1250", "v_pk_add_bf16 v0, 0, 2.0 op_sel:[0,1]", 0x4000_4000),
        ("gfx1250", "v_rcp_bf16_e64 v0.l, 2.0 op_sel:[1,0]", 0xAAAA_3F00),
        ("gfx942", "v_fma_mix_f32 v0, 2.0, 2.0, 0 op_sel_hi:[1,0,0]", 0x4080_0000),
    ],
)
def test_halves_and_constants(arch, text, expected):
    bench = filled(arch)
    bench.run(text)
    assert bench.v[0].tolist() == [expected] * bench.lanes


@pytest.mark.parametrize(("arch", "expected"), [("gfx1030", [3, 1]), ("gfx1100", [3, 3])])
def test_pk_fmac_repeats_an_inline_constant_from_gfx11_on(arch, expected):
    bench = Bench(arch)
    bench.v[:2].view(np.float16)[:] = 1
    bench.run("v_pk_fmac_f16 v0, 2.0, v1")
    assert bench.v[0].view(np.float16)[:2].tolist() == expected


def test_wide_literals():
    bench = Bench("gfx1100")
    bench.run("v_add_f64 v[0:1], 0x40080000, 1.0", "s_mov_b64 s[0:1], 0xfffffff0", "s_ashr_i64 s[2:3], 0x80000000, 1")
    assert bench.v[:2, 0].copy().view(np.float64)[0] == 4.0
    assert (bench.pair(0), bench.pair(2)) == (0xFFFF_FFF0, -(2**30) % 2**64)


@pytest.mark.parametrize("selection", range(16))
def test_packed_sources_are_picked_and_negated(selection):
    (a_low, b_low, a_high, b_high) = picks = [selection >> bit & 1 for bit in range(4)]
    modifiers = "op_sel:[{},{}] op_sel_hi:[{},{}] neg_lo:[1,0] neg_hi:[0,1]".format(*picks)
    a, b = [1, 2], [16, 64]
    expected = [b[b_low] - a[a_low], a[a_high] - b[b_high]]
    bench = Bench("gfx942")
    bench.v[1], bench.v[2] = (np.float16(pair).view(np.uint32) for pair in (a, b))
    bench.v[4:6], bench.s[6:8] = np.float32(a).view(np.uint32)[:, None], np.float32(b).view(np.uint32)
    bench.run(f"v_pk_add_f16 v0, v1, v2 {modifiers}", f"v_pk_add_f32 v[8:9], v[4:5], s[6:7] {modifiers}")
    assert bench.v[0].view(np.float16)[:2].tolist() == bench.v[8:10, 0].view(np.float32).tolist() == expected
    bench.run(f"v_pk_mov_b32 v[8:9], v[4:5], s[6:7] op_sel:[{a_low},{b_low}]")
    assert bench.v[8:10, 0].view(np.float32).tolist() == [a[a_low], b[b_low]]


def test_gfx1250_repeats_a_scalar_in_packed_f32():
    bench = Bench("gfx1250")
    bench.s[:2] = np.float32([3, 5]).view(np.uint32)
    data = bytearray(roc_isa.assemble("v_pk_add_f32 v[0:1], s[0:1], 1.0 op_sel_hi:[0,0]", "gfx1250"))
    data[7] |= 0x18  # The assembler refuses op_sel_hi for scalars here.
    bench.unit.execute(bench.unit.decoder.decode(bytes(data)), bench.wave)
    assert bench.v[:2, 0].view(np.float32).tolist() == [4, 4]


def after(arch, text, mode, values):
    bench = Bench(arch)
    bench.wave.mode, bench.v[1].view(np.float32)[: len(values)] = mode, values
    bench.run(text)
    return [repr(value) for value in bench.v[0].view(np.float32)[: len(values)].tolist()]


def test_clamp():
    values, text = [-1, -0.0, 0.25, 7, np.nan], "v_mul_f32 v0, v1, 1.0 clamp"
    for arch, mode in ("gfx942", 0x3F0), ("gfx1200", 0xF0):
        assert after(arch, text, mode, values) == ["0.0", "0.0", "0.25", "1.0", "0.0"]
    assert after("gfx942", text, 0x2F0, values)[-1] == "nan"


@pytest.mark.parametrize(
    ("arch", "mode", "applies"),
    [("gfx942", 0x100, True), ("gfx942", 0x300, False), ("gfx1100", 0x130, False), ("gfx1200", 0xF0, True)],
)
def test_output_modifier(arch, mode, applies):
    for modifier, factor in ("mul:2", 2), ("mul:4", 4), ("div:2", 0.5):
        expected = [repr(3.0 * factor), "0.0"] if applies else ["3.0", "-0.0"]
        assert after(arch, f"v_mul_f32 v0, v1, 1.0 {modifier}", mode, [3, -0.0]) == expected
    assert after(arch, "v_mul_f32 v0, -|v1|, -1.0 clamp div:2", mode, [-1.5]) == ["0.75" if applies else "1.0"]


FIELDS = {**{f"BYTE_{n}": (1, n) for n in range(4)}, "WORD_0": (2, 0), "WORD_1": (2, 1), "DWORD": (4, 0)}


@pytest.mark.parametrize("arch", ["gfx908", "gfx1030"])
@pytest.mark.parametrize("name", FIELDS)
def test_sdwa(arch, name):
    size, place = FIELDS[name]
    bench = filled(arch)

    def part(row, kind):
        return row.view(f"{kind}{size}")[place :: 4 // size]

    bench.run(f"v_xor_b32_sdwa v0, sext(v1), v2 dst_sel:DWORD src0_sel:{name} src1_sel:{name}")
    np.testing.assert_array_equal(bench.v[0], part(bench.v[1], "i").astype(np.uint32) ^ part(bench.v[2], "u"))
    low = bench.v[1].view(f"i{size}")[:: 4 // size]
    for unused, rest in ("PAD", 0), ("PRESERVE", MARK), ("SEXT", np.where(low < 0, -1 << 8 * size * place, 0)):
        expected = np.broadcast_to(rest, bench.lanes).astype(np.uint32)
        part(expected, "i")[:] = low
        bench.v[0] = MARK
        bench.run(f"v_mov_b32_sdwa v0, v1 dst_sel:{name} dst_unused:UNUSED_{unused} src0_sel:DWORD")
        np.testing.assert_array_equal(bench.v[0], expected, unused)


def test_sdwa_with_halves_and_compares():
    bench = Bench("gfx942")
    bench.v[1], bench.v[2] = np.float16([1, -3]).view(np.uint32), np.float16([0.5, 8]).view(np.uint32)
    bench.run("v_mul_f16_sdwa v0, |v1|, -v2 dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:WORD_1 src1_sel:WORD_0")
    bench.run("v_cmp_lt_f16_sdwa s[2:3], v1, v2 src0_sel:WORD_1 src1_sel:WORD_0")
    assert (bench.v[0].view(np.float16)[:2].tolist(), bench.pair(2)) == ([0, -1.5], 2**64 - 1)


def test_gpr_indexing():
    bench = filled("gfx942")
    before, bench.s[:2] = bench.v.copy(), (3, 0x105)
    bench.run("s_set_gpr_idx_on s0, gpr_idx(SRC1)", "v_xor_b32 v0, v1, v2")
    bench.run("s_set_gpr_idx_idx s1", "s_set_gpr_idx_mode gpr_idx(SRC0,DST)", "v_mov_b32 v20, v10", "v_mov_b32 v21, s0")
    bench.run("s_set_gpr_idx_off", "v_mov_b32 v30, v10")
    before[[0, 25, 30]], before[26] = (before[1] ^ before[5], before[15], before[10]), 3
    np.testing.assert_array_equal(bench.v, before)


@pytest.mark.parametrize("arch", ["gfx1010", "gfx1100", "gfx1250"])
@pytest.mark.parametrize(
    ("text", "m0", "moves"),
    [
        ("v_movrels_b32 v1, v2", 7, {1: 9}),
        ("v_movreld_b32 v1, v2", 7, {8: 2}),
        ("v_movrelsd_b32 v1, v2", 7, {8: 9}),
        ("v_movrelsd_2_b32 v1, v2", 20 << 16 | 7, {21: 9}),
        ("v_swaprel_b32 v1, v2", 20 << 16 | 7, {21: 9, 9: 21}),
        ("v_swap_b32 v1, v2", 7, {1: 2, 2: 1}),
    ],
)
def test_relative_vector_moves(arch, text, m0, moves):
    bench = filled(arch)
    expected, bench.wave.m0, bench.wave.exec = bench.v.copy(), m0, 0xFFFF
    expected[list(moves), :16] = bench.v[list(moves.values()), :16]
    bench.run(text)
    np.testing.assert_array_equal(bench.v, expected)


@pytest.mark.parametrize("arch", TEN)
def test_relative_scalar_moves(arch):
    bench = Bench(arch)
    bench.s[:40], bench.wave.m0 = range(40), 10
    bench.run(
        "s_movrels_b32 s0, s5", "s_movrels_b64 s[2:3], s[6:7]", "s_movreld_b32 s11, s4", "s_movreld_b64 s[20:21], -1"
    )
    assert bench.s[[0, 2, 3, 21, 30, 31]].tolist() == [15, 16, 17, 4, 2**32 - 1, 2**32 - 1]
    if "s_movrelsd_2_b32" in decoder(arch).opcodes:
        bench.wave.m0 = 30 << 16 | 3
        bench.run("s_movrelsd_2_b32 s5, s6")
        assert bench.s[35] == 9


@pytest.mark.parametrize("text", ["v_nop", "v_clrexcp", "v_pipeflush"])
def test_instructions_that_do_nothing(text):
    bench = filled("gfx1030")
    before = bench.v.copy(), bench.s.copy()
    bench.run(text)
    np.testing.assert_equal((bench.v, bench.s), before)


def test_vskip_skips_only_vector_instructions():
    bench = filled("gfx942")
    bench.run("s_setvskip 1, 0", "v_mov_b32 v0, 1", "s_mov_b32 s0, 1", "s_setvskip 0, 0", "v_mov_b32 v1, 1")
    assert (bench.v[0, 0], bench.s[0], bench.v[1, 0]) == (MARK, 1, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [("lds_param_load v0, attr0.x", "lds_param_load is a graphics"), ("v_illegal", "v_illegal is an illegal")],
)
def test_faults_by_name(text, message):
    with pytest.raises(roc_vm.KernelFault, match=message):
        Bench("gfx1100").run(text)
