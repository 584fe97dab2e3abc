"""SCC and EXEC as the scalar unit leaves them, on every architecture."""

import re

import numpy as np
import pytest

from tests.support.alu import TEN, Bench, decoder, parse

pytestmark = pytest.mark.parametrize("arch", TEN)

ONES, MARK = 2**64 - 1, 0xA5A5_5A5A
EXEC_UPDATES = {
    "and": lambda source, old: source & old,
    "or": lambda source, old: source | old,
    "xor": lambda source, old: source ^ old,
    "nand": lambda source, old: ~source | ~old,
    "nor": lambda source, old: ~source & ~old,
    "xnor": lambda source, old: ~source ^ old,
    "andn1": lambda source, old: old & ~source,
    "orn1": lambda source, old: old | ~source,
    "andn2": lambda source, old: source & ~old,
    "orn2": lambda source, old: source | ~old,
}
SOURCES_AND_MASKS = [
    (0x3333_CCCC_5555_AAAA, 0x0F0F_F0F0_0FF0_0FF0),
    (0x000F_000F_000F_000F, 0x00FF_00FF_00FF_00FF),
    (0xF0F0_F0F0_F0F0_F0F0, 0x0F0F_0F0F_0F0F_0F0F),
    (ONES, 0x00FF_00FF_00FF_00FF),
    (0xF0F0_F0F0_F0F0_F0F0, ONES),
    *((source, old) for source in (0, ONES) for old in (0, ONES)),
]


def spelled(arch, opcode):
    return decoder(arch).mnemonic(opcode)


def registers(first, width):
    return f"s{first}" if width == 32 else f"s[{first}:{first + 1}]"


def assert_scc(bench, expected):
    """SCC must show both to the user and to the next instruction that reads it."""
    assert bench.wave.scc == expected
    bench.s[8] = MARK
    bench.run("s_cmovk_i32 s8, 0x1234")
    assert bench.s[8] == (0x1234 if expected else MARK)


def exec_updates(arch):
    matches = (re.fullmatch(r"s_(\w+)_(save|wr)exec_b(\d+)", opcode) for opcode in sorted(decoder(arch).opcodes))
    return [(match[0], match[1], match[2] == "save", int(match[3])) for match in matches if match]


def test_which_exec_updates_there_are(arch):
    widths = (32, 64) if 32 in decoder(arch).arch.wave_sizes else (64,)
    saves = {(name, width) for _, name, is_save, width in exec_updates(arch) if is_save}
    writes = {spelled(arch, opcode) for opcode, _, is_save, _ in exec_updates(arch) if not is_save}
    assert saves == {(name, width) for name in EXEC_UPDATES for width in widths}
    stems = ("and_not0", "and_not1") if decoder(arch).arch.version[0] >= 11 else ("andn1", "andn2")
    assert writes == {f"s_{stem}_wrexec_b{width}" for stem in stems for width in widths}


@pytest.mark.parametrize("target", [4, 0], ids=["apart", "over its source"])
def test_exec_updates(arch, target):
    bench = Bench(arch)
    for opcode, name, is_save, width in exec_updates(arch):
        ones, rest = (1 << width) - 1, MARK << 32 if width == 32 else 0
        for source, old in SOURCES_AND_MASKS:
            new = EXEC_UPDATES[name](source, old) & ones
            bench.set_pair(4, MARK << 32 | MARK)
            bench.set_pair(0, source & ones | rest)
            bench.wave.exec_raw, bench.wave.scc = old & ones | rest, not new
            bench.run(f"{spelled(arch, opcode)} {registers(target, width)}, {registers(0, width)}")
            assert bench.pair(target) == (old & ones if is_save else new) | rest, opcode
            assert target == 0 or bench.pair(0) == source & ones | rest
            assert (bench.wave.exec_raw, bench.wave.exec) == (new | rest, new % (1 << bench.lanes)), opcode
            assert_scc(bench, new != 0)


def test_registers_of_wrexec(arch):
    for opcode, _, is_save, width in exec_updates(arch):
        if not is_save:
            inst = parse(arch, f"{spelled(arch, opcode)} {registers(4, width)}, {registers(0, width)}")
            assert inst.mnemonic == spelled(arch, opcode)
            assert (inst.uses, inst.defs) == (({"s0", "s1"}, {"s4", "s5"}) if width == 64 else ({"s0"}, {"s4"}))
            assert [(each.fieldless, each.register) for each in inst.src_operands[1:]] == [(True, None)]
            assert [(each.fieldless, each.register) for each in inst.dst_operands[1:]] == [(True, None)] * 2
            assert inst.src_operands[0].register[1:] == (0, width // 32)
            assert inst.dst_operands[0].register[1:] == (4, width // 32)


def test_addk_flags_signed_overflow(arch):
    bench = Bench(arch)
    for old, immediate, overflows in (2**31 - 1, 1, True), (-1, 1, False), (-(2**31), -1, True), (5, -3, False):
        bench.s[4], bench.wave.scc = old % 2**32, not overflows
        bench.run(f"{spelled(arch, 's_addk_i32')} s4, {immediate}")
        assert bench.s[4] == (old + immediate) % 2**32
        assert_scc(bench, overflows)


@pytest.mark.parametrize("scc", [0, 1])
def test_mulk_and_movk_extend_their_immediate_and_keep_scc(arch, scc):
    bench = Bench(arch)
    for old, immediate in (7, 3), (7, -3), (0x1234_5678, 0), (0x8000_0001, 2):
        bench.s[4], bench.wave.scc = old, scc
        bench.run(f"s_mulk_i32 s4, {immediate}", f"s_movk_i32 s5, {immediate}")
        assert (bench.s[4], bench.s[5]) == (old * immediate % 2**32, immediate % 2**32)
        assert_scc(bench, scc)


def test_addk_and_mulk_list_their_destination_as_a_source(arch):
    for opcode, implied in ("s_addk_i32", 1), ("s_mulk_i32", 0):
        inst = parse(arch, f"{spelled(arch, opcode)} s4, 1")
        (old, immediate), (target, *others) = inst.src_operands, inst.dst_operands
        assert old == target
        assert (old.name, old.register[1:], inst.uses, inst.defs) == ("s4", (4, 1), {"s4"}, {"s4"})
        assert (immediate.register, immediate.encoding_value, immediate.name) == (None, 1, "1")
        assert [(each.fieldless, each.register) for each in others] == [(True, None)] * implied


def test_scc_of_two_sources(arch):
    bench = Bench(arch)
    for opcode, a, b, before, result, after in [
        *[("s_add_u32", -1, 1, 0, 0, 1), ("s_add_u32", 7, 5, 1, 12, 0)],
        *[("s_sub_u32", 0, 1, 0, -1, 1), ("s_sub_u32", 7, 5, 1, 2, 0)],
        *[("s_add_i32", 2**31 - 1, 1, 0, 2**31, 1), ("s_add_i32", -1, 1, 1, 0, 0)],
        *[("s_sub_i32", 2**31, 1, 0, 2**31 - 1, 1), ("s_sub_i32", 5, 3, 1, 2, 0)],
        *[("s_and_b32", 0xF3, 15, 0, 3, 1), ("s_and_b32", 0xF0, 15, 1, 0, 0)],
        *[("s_min_i32", -4, 3, 0, -4, 1), ("s_min_i32", 4, -2, 1, -2, 0)],
        *[("s_max_i32", 7, 3, 0, 7, 1), ("s_max_i32", -4, 3, 1, 3, 0), ("s_max_i32", 2**31, 2**31, 1, 2**31, 0)],
        *[("s_max_u32", 7, 3, 0, 7, 1), ("s_max_u32", 3, 7, 1, 7, 0), ("s_max_u32", -1, -1, 1, -1, 0)],
        *[("s_addc_u32", 1, 2, 0, 3, 0), ("s_addc_u32", 1, 2, 1, 4, 0)],
        *[("s_addc_u32", -1, 1, 0, 0, 1), ("s_addc_u32", -1, 0, 1, 0, 1)],
        *[("s_subb_u32", 5, 3, 0, 2, 0), ("s_subb_u32", 5, 3, 1, 1, 0)],
        *[("s_subb_u32", 0, 1, 0, -1, 1), ("s_subb_u32", 0, 0, 1, -1, 1)],
    ]:
        bench.s[:2], bench.wave.scc = (a % 2**32, b % 2**32), before
        bench.run(f"{spelled(arch, opcode)} s2, s0, s1")
        assert bench.s[2] == result % 2**32, opcode
        assert_scc(bench, after)


def test_comparisons_set_scc(arch):
    bench = Bench(arch)
    cases = [("s_cmp_eq_i32 s0, s1", 5, 5, 1), ("s_cmp_eq_i32 s0, s1", 5, 6, 0)]
    cases += [("s_bitcmp0_b32 s0, s1", 0, 31, 1), ("s_bitcmp0_b32 s0, s1", 2**31, 31, 0)]
    if "s_cmpk_eq_i32" in decoder(arch).opcodes:
        cases += [("s_cmpk_eq_i32 s0, -1", 2**32 - 1, 0, 1), ("s_cmpk_eq_i32 s0, -1", 0xFFFF, 0, 0)]
        cases += [("s_cmpk_eq_u32 s0, 0xffff", 2**32 - 1, 0, 0), ("s_cmpk_eq_u32 s0, 0xffff", 0xFFFF, 0, 1)]
        cases += [("s_cmpk_lt_i32 s0, 3", 2**31, 0, 1), ("s_cmpk_lt_u32 s0, 3", 2**31, 0, 0)]
    for text, a, b, holds in cases:
        bench.s[:2], bench.wave.scc = (a, b), not holds
        bench.run(text)
        assert_scc(bench, holds)


def single(value):
    return int(np.float32(value).view(np.uint32))


def half(value):
    return int(np.float16(value).view(np.uint16))


KEEP_SCC = [
    *[("s_cvt_f32_i32", 1, single(1)), ("s_cvt_f32_u32", 1, single(1)), ("s_cvt_f16_f32", single(1), half(1))],
    *[("s_cvt_f32_f16", half(1), single(1)), ("s_cvt_hi_f32_f16", half(1) << 16, single(1))],
    *[("s_cvt_i32_f32", single(x), n) for x, n in ((1, 1), (np.nan, 0), (2**31, 2**31 - 1), (-(2**31) - 256, 2**31))],
    *[("s_cvt_u32_f32", single(x), n) for x, n in ((1, 1), (np.nan, 0), (-1, 0), (2**32, 2**32 - 1))],
    *[("s_ff0_i32_b32", 15, 4), ("s_ff0_i32_b64", 2**32 - 1, 32), ("s_ff1_i32_b32", 256, 8)],
    *[("s_ff1_i32_b64", 2**32, 32), ("s_flbit_i32_b32", 0xF0_0000, 8), ("s_flbit_i32_b64", 2**32, 31)],
    *[("s_flbit_i32", x, n) for x, n in ((2**30, 1), (0, 2**32 - 1), (2**32 - 1, 2**32 - 1))],
    *[("s_flbit_i32_i64", x, n) for x, n in ((2**32, 31), (2**40 + 2**31, 23), (0, 2**32 - 1), (ONES, 2**32 - 1))],
    *[("s_brev_b32", 1, 2**31), ("s_brev_b64", 1, 2**63)],
    *[
        (f"s_{name}_{suffix}", encode(1.5), encode(whole))
        for name, whole in (("ceil", 2), ("floor", 1), ("trunc", 1), ("rndne", 2))
        for suffix, encode in (("f32", single), ("f16", half))
    ],
]


@pytest.mark.parametrize("scc", [0, 1])
def test_conversions_scans_and_roundings_keep_scc(arch, scc):
    bench = Bench(arch)
    for opcode, source, result in KEEP_SCC:
        if opcode in decoder(arch).opcodes:
            result_width = 64 if opcode == "s_brev_b64" else 32
            bench.set_pair(0, source)
            bench.set_pair(2, MARK << 32 | MARK)
            bench.wave.scc = scc
            bench.run(f"{spelled(arch, opcode)} {registers(2, result_width)}, {registers(0, 32 << ('64' in opcode))}")
            assert (bench.pair(2), bench.wave.scc) == (result | (MARK << 32) * (result_width == 32), scc), opcode


def test_a_scan_between_two_adds_passes_the_carry_on(arch):
    bench = Bench(arch)
    bench.s[[0, 1, 4, 5, 10, 12]] = 1, 0, 2**32 - 1, 0x54, MARK, 1
    bench.run(f"{spelled(arch, 's_add_u32')} s0, s4, s0")
    assert (bench.s[0], bench.wave.scc) == (0, 1)
    bench.run(f"{spelled(arch, 's_ff1_i32_b32')} s10, s12")
    assert (bench.s[10], bench.wave.scc) == (0, 1)
    bench.run(f"{spelled(arch, 's_addc_u32')} s1, s5, s1")
    assert (bench.s[1], bench.wave.scc) == (0x55, 0)
