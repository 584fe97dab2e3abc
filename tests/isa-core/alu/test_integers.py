"""Integer instructions against Python's unbounded integers."""

import inspect
import operator
import re

import pytest

from tests.support.alu import ROLES, TEN, compute, decoder, homes, integers, parse, plain


def signed(value, width):
    return (value + (1 << width - 1)) % (1 << width) - (1 << width - 1)


def between(value, low, high):
    return sorted((low, value, high))[1]


def digits(value, width):
    return f"{value % (1 << width):0{width}b}"


def fields(value, size, count):
    return [value >> size * place & (1 << size) - 1 for place in range(count)]


def packed(values, size):
    return sum(value % (1 << size) << size * place for place, value in enumerate(values))


def distance(a, b, size, masked=False):
    pairs = zip(fields(a, size, 32 // size), fields(b, size, 32 // size), strict=True)
    return sum(abs(x - y) for x, y in pairs if y or not masked)


def sliding(a, b, c, size, masked):
    return packed(
        [distance(a >> 8 * step, b, 8, masked) + total for step, total in enumerate(fields(c, size, 4))], size
    )


def field(a, start, count, t):
    count = min(count, t.width)
    value = (a >> start % t.width) % (1 << count)
    return signed(value, count) if t.is_signed and count else value


def permuted(a, b, c):
    table = fields(a << 32 | b, 8, 8)
    table += [-(table[place] >> 7) for place in (1, 3, 5, 7)] + [0]
    return packed([table[selector] if selector < 13 else 255 for selector in fields(c, 8, 4)], 8)


def leading(a, t):
    text = digits(a, t.width)
    return text.find("0" if t.is_signed and text[0] == "1" else "1")


def short(value, width, t):
    return signed(value, width) if t.is_signed else value % (1 << width)


def nonzero(function):
    """Mark a scalar instruction whose SCC says whether its result is not zero."""
    function.tests_result = True
    return function


class Type:
    """The type that an opcode ends with, which is that of its first source."""

    def __init__(self, opcode):
        kind, width = re.findall(r"_([biu])(\d+)", opcode)[-1]
        self.is_signed, self.width = kind == "i", int(width)
        self.min = -(1 << self.width - 1) if self.is_signed else 0
        self.max = self.min + (1 << self.width) - 1

    def flagged(self, value):
        return value, not self.min <= value <= self.max

    def held(self, value):
        return between(value, self.min, self.max)


# Each function takes the sources, signed if the opcode is; and if it asks, `t`, `scc` and `old`, the destination.
REFERENCES = {
    "v_mov_b16 v_mov_b32 v_mov_b64 s_mov_b32 s_mov_b64 v_cvt_i32_i16 v_cvt_u32_u16": lambda a: a,
    "v_accvgpr_mov_b32 v_accvgpr_read_b32 v_accvgpr_write_b32": lambda a: a,
    "s_sext_i32_i8 s_sext_i32_i16": lambda a, t: signed(a, t.width),
    "v_cndmask_b16 v_cndmask_b32": lambda a, b, c: b if c else a,
    "s_cselect_b32 s_cselect_b64": lambda a, b, scc: a if scc else b,
    "s_cmov_b32 s_cmov_b64": lambda a, old, scc: a if scc else old,
    "s_pack_ll_b32_b16": lambda a, b: packed([a, b], 16),
    "s_pack_lh_b32_b16": lambda a, b: packed([a, b >> 16], 16),
    "s_pack_hl_b32_b16": lambda a, b: packed([a >> 16, b], 16),
    "s_pack_hh_b32_b16": lambda a, b: packed([a >> 16, b >> 16], 16),
    "v_add_u16 v_add_i16 v_add_u32 v_add_i32 v_add_nc_u16 v_add_nc_u64 s_add_nc_u64": lambda a, b: a + b,
    "v_sub_u16 v_sub_i16 v_sub_u32 v_sub_i32 v_sub_nc_u16 v_sub_nc_u64 s_sub_nc_u64": lambda a, b: a - b,
    "v_pk_add_u16 v_pk_add_i16": lambda a, b: a + b,
    "v_pk_sub_u16 v_pk_sub_i16": lambda a, b: a - b,
    "v_subrev_u16 v_subrev_u32": lambda a, b: b - a,
    "v_add_co_u32 s_add_u32 s_add_i32": lambda a, b, t: t.flagged(a + b),
    "v_sub_co_u32 s_sub_u32 s_sub_i32": lambda a, b, t: t.flagged(a - b),
    "v_subrev_co_u32": lambda a, b, t: t.flagged(b - a),
    "v_addc_co_u32": lambda a, b, c, t: t.flagged(a + b + c),
    "v_subb_co_u32": lambda a, b, c, t: t.flagged(a - b - c),
    "v_subbrev_co_u32": lambda a, b, c, t: t.flagged(b - a - c),
    "s_addc_u32": lambda a, b, scc, t: t.flagged(a + b + scc),
    "s_subb_u32": lambda a, b, scc, t: t.flagged(a - b - scc),
    "s_lshl1_add_u32": lambda a, b, t: t.flagged(2 * a + b),
    "s_lshl2_add_u32": lambda a, b, t: t.flagged(4 * a + b),
    "s_lshl3_add_u32": lambda a, b, t: t.flagged(8 * a + b),
    "s_lshl4_add_u32": lambda a, b, t: t.flagged(16 * a + b),
    "v_add3_u32": lambda a, b, c: a + b + c,
    "v_xad_u32": lambda a, b, c: (a ^ b) + c,
    "v_add_lshl_u32": lambda a, b, c: (a + b) * 2 ** (c % 32),
    "v_lshl_add_u32": lambda a, b, c: a * 2 ** (b % 32) + c,
    "v_lshl_add_u64": lambda a, b, c: a * [1, 2, 4, 8, 16, 1, 1, 1][b % 8] + c,
    "s_abs_i32": nonzero(lambda a: abs(a)),
    "s_absdiff_i32": nonzero(lambda a, b: abs(signed(a - b, 32))),
    "v_mul_lo_u16 v_mul_lo_u32 v_mul_lo_i32 v_mul_u64 v_pk_mul_lo_u16 s_mul_i32 s_mul_u64": lambda a, b: a * b,
    "v_mul_hi_u32 v_mul_hi_i32 s_mul_hi_u32 s_mul_hi_i32": lambda a, b: a * b >> 32,
    "v_mul_u32_u24 v_mul_i32_i24": lambda a, b, t: short(a, 24, t) * short(b, 24, t),
    "v_mul_hi_u32_u24 v_mul_hi_i32_i24": lambda a, b, t: short(a, 24, t) * short(b, 24, t) >> 32,
    "v_mad_u32_u24 v_mad_i32_i24": lambda a, b, c, t: short(a, 24, t) * short(b, 24, t) + c,
    "v_mad_u16 v_mad_i16 v_mad_legacy_u16 v_mad_legacy_i16 v_pk_mad_u16 v_pk_mad_i16": lambda a, b, c: a * b + c,
    "v_mad_u32 v_mad_u32_u16 v_mad_i32_i16 v_mad_nc_u64_u32 v_mad_nc_i64_i32": lambda a, b, c: a * b + c,
    "v_mad_u64_u32 v_mad_i64_i32": lambda a, b, c: (a * b + c, (a * b + c) >> 64 & 1),
    "v_and_b16 v_and_b32 s_and_b32 s_and_b64": nonzero(lambda a, b: a & b),
    "v_or_b16 v_or_b32 s_or_b32 s_or_b64": nonzero(lambda a, b: a | b),
    "v_xor_b16 v_xor_b32 s_xor_b32 s_xor_b64": nonzero(lambda a, b: a ^ b),
    "v_xnor_b32 s_xnor_b32 s_xnor_b64": nonzero(lambda a, b: ~a ^ b),
    "v_not_b16 v_not_b32 s_not_b32 s_not_b64": nonzero(lambda a: -1 - a),
    "s_nand_b32 s_nand_b64": nonzero(lambda a, b: ~a | ~b),
    "s_nor_b32 s_nor_b64": nonzero(lambda a, b: ~a & ~b),
    "s_andn2_b32 s_andn2_b64": nonzero(lambda a, b: a - (a & b)),
    "s_orn2_b32 s_orn2_b64": nonzero(lambda a, b: ~(b - (a & b))),
    "v_or3_b32": lambda a, b, c: a | b | c,
    "v_xor3_b32": lambda a, b, c: a ^ b ^ c,
    "v_and_or_b32": lambda a, b, c: (a & b) | c,
    "v_bfi_b32": lambda a, b, c: (a & b) | (~a & c),
    "v_lshl_or_b32": lambda a, b, c: a * 2 ** (b % 32) | c,
    "v_lshlrev_b16 v_lshlrev_b32 v_lshlrev_b64 v_pk_lshlrev_b16": lambda a, b, t: b * 2 ** (a % t.width),
    "v_lshrrev_b16 v_lshrrev_b32 v_lshrrev_b64 v_pk_lshrrev_b16": lambda a, b, t: b // 2 ** (a % t.width),
    "v_ashrrev_i16 v_ashrrev_i32 v_ashrrev_i64 v_pk_ashrrev_i16": lambda a, b, t: b // 2 ** (a % t.width),
    "s_lshl_b32 s_lshl_b64": nonzero(lambda a, b, t: a * 2 ** (b % t.width)),
    "s_lshr_b32 s_lshr_b64 s_ashr_i32 s_ashr_i64": nonzero(lambda a, b, t: a // 2 ** (b % t.width)),
    "v_alignbit_b32": lambda a, b, c: (a << 32 | b) >> c % 32,
    "v_alignbyte_b32": lambda a, b, c: (a << 32 | b) >> c % 4 * 8,
    "v_bfm_b32 s_bfm_b32 s_bfm_b64": lambda a, b, t: int("0" + "1" * (a % t.width) + "0" * (b % t.width), 2),
    "v_bfe_u32 v_bfe_i32": lambda a, b, c, t: field(a, b, c % 32, t),
    "s_bfe_u32 s_bfe_i32 s_bfe_u64 s_bfe_i64": nonzero(lambda a, b, t: field(a, b, b >> 16 & 127, t)),
    "s_bitset0_b32 s_bitset0_b64": lambda a, old, t: old & ~(1 << a % t.width),
    "s_bitset1_b32 s_bitset1_b64": lambda a, old, t: old | 1 << a % t.width,
    "s_bitcmp0_b32 s_bitcmp0_b64": lambda a, b, t: (None, digits(a, t.width)[~(b % t.width)] == "0"),
    "s_bitcmp1_b32 s_bitcmp1_b64": lambda a, b, t: (None, digits(a, t.width)[~(b % t.width)] == "1"),
    "v_bfrev_b32 s_brev_b32 s_brev_b64": lambda a, t: int(digits(a, t.width)[::-1], 2),
    "s_wqm_b32 s_wqm_b64": nonzero(lambda a: packed([15 * bool(quad) for quad in fields(a, 4, 16)], 4)),
    "s_quadmask_b32 s_quadmask_b64": nonzero(lambda a: packed([bool(quad) for quad in fields(a, 4, 16)], 1)),
    "s_bitreplicate_b64_b32": lambda a: packed([3 * bit for bit in fields(a, 1, 32)], 2),
    "v_bcnt_u32_b32": lambda a, b: digits(a, 32).count("1") + b,
    "s_bcnt1_i32_b32 s_bcnt1_i32_b64": nonzero(lambda a, t: digits(a, t.width).count("1")),
    "s_bcnt0_i32_b32 s_bcnt0_i32_b64": nonzero(lambda a, t: digits(a, t.width).count("0")),
    "v_ffbl_b32 s_ff1_i32_b32 s_ff1_i32_b64": lambda a, t: digits(a, t.width)[::-1].find("1"),
    "s_ff0_i32_b32 s_ff0_i32_b64": lambda a, t: digits(a, t.width)[::-1].find("0"),
    "v_ffbh_u32 v_ffbh_i32 s_flbit_i32_b32 s_flbit_i32_b64 s_flbit_i32 s_flbit_i32_i64": leading,
    "s_min_u32 s_min_i32": lambda a, b: (min(a, b), a < b),
    "s_max_u32 s_max_i32": lambda a, b: (max(a, b), a > b),
    "v_min_{iu}{16,32,64} v_pk_min_{iu}16": lambda a, b: min(a, b),
    "v_max_{iu}{16,32,64} v_pk_max_{iu}16": lambda a, b: max(a, b),
    "v_min3_{iu}{16,32} v_pk_min3_{iu}16": lambda a, b, c: min(a, b, c),
    "v_max3_{iu}{16,32} v_pk_max3_{iu}16": lambda a, b, c: max(a, b, c),
    "v_med3_{iu}{16,32}": lambda a, b, c: sorted((a, b, c))[1],
    "v_minmax_{iu}32": lambda a, b, c: max(min(a, b), c),
    "v_maxmin_{iu}32": lambda a, b, c: min(max(a, b), c),
    "v_add_min_{iu}32 v_pk_add_min_{iu}16": lambda a, b, c, t: min(t.held(a + b), c),
    "v_add_max_{iu}32 v_pk_add_max_{iu}16": lambda a, b, c, t: max(t.held(a + b), c),
    "v_perm_b32": permuted,
    "v_cvt_pk_u16_u32": lambda a, b: packed([min(a, 65535), min(b, 65535)], 16),
    "v_cvt_pk_i16_i32": lambda a, b: packed([between(x, -32768, 32767) for x in (a, b)], 16),
    "v_sat_pk_u8_i16": lambda a: packed([between(signed(x, 16), 0, 255) for x in fields(a, 16, 2)], 8),
    "v_sat_pk4_u4_u8": lambda a: packed([min(x, 15) for x in fields(a, 8, 4)], 4),
    "v_sat_pk4_i4_i8": lambda a: packed([between(signed(x, 8), -8, 7) for x in fields(a, 8, 4)], 4),
    "v_ashr_pk_u8_i32": lambda a, b, c: packed([between(x >> c % 32, 0, 255) for x in (a, b)], 8),
    "v_ashr_pk_i8_i32": lambda a, b, c: packed([between(x >> c % 32, -128, 127) for x in (a, b)], 8),
    "v_lerp_u8": lambda a, b, c: packed(
        [(x + y + z % 2) // 2 for x, y, z in zip(*(fields(each, 8, 4) for each in (a, b, c)), strict=True)], 8
    ),
    "v_sad_u8 v_sad_u16 v_sad_u32": lambda a, b, c, t: distance(a, b, t.width) + c,
    "v_sad_hi_u8": lambda a, b, c: 65536 * distance(a, b, 8) + c,
    "v_msad_u8": lambda a, b, c: distance(a, b, 8, masked=True) + c,
    "v_qsad_pk_u16_u8": lambda a, b, c: sliding(a, b, c, 16, masked=False),
    "v_mqsad_pk_u16_u8": lambda a, b, c: sliding(a, b, c, 16, masked=True),
    "v_mqsad_u32_u8": lambda a, b, c: sliding(a, b, c, 32, masked=True),
}


def expand(pattern):
    match = re.search(r"\{(.*?)\}", pattern)
    if not match:
        return [pattern]
    choices = match[1].split(",") if "," in match[1] else match[1]
    return [name for choice in choices for name in expand(pattern.replace(match[0], choice, 1))]


BY_OPCODE = {name: function for key, function in REFERENCES.items() for word in key.split() for name in expand(word)}


def reference(opcode, function, operands, given):
    """Return the exact result, which may not fit, and the flag if there is one."""
    t = Type(opcode)
    extras = {"t": t, "scc": given.get("scc"), "old": given.get("sdst")}
    names = list(inspect.signature(function).parameters)

    def call(values, widths):
        values = [signed(*pair) for pair in zip(values, widths, strict=True)] if t.is_signed else values
        return function(*values, **{name: extras[name] for name in names if name in extras})

    roles = ROLES[: len([name for name in names if name not in extras])]
    if opcode.startswith("v_pk_"):
        return [call([given[role] >> half & 0xFFFF for role in roles], [16] * len(roles)) for half in (0, 16)], None
    result = call([given[role] for role in roles], [operands[role].size_bits for role in roles])
    return ([result[0]], result[1]) if isinstance(result, tuple) else ([result], None)


def check(inst, function, rng, fit=lambda value: value):
    operands, is_scalar = inst.operands, "SALU" in inst.flags
    count = 48 if is_scalar else 256
    roles = [role for role in ("sdst", *ROLES) if role in operands and (is_scalar or role != "sdst")]
    sources = {role: integers(rng, operands[role].size_bits, count) for role in roles}
    for role in [role for role in roles if operands[role].type == "mask"] + ["scc"] * is_scalar:
        sources[role] = rng.integers(2, size=count).tolist()
    if inst.opcode == "v_perm_b32":
        sources["src2"] = [selectors & 0x1F0F_0F0F for selectors in sources["src2"]]
    if inst.opcode.startswith("s_bfe"):
        sources["src1"] = [packed(rng.integers(70, size=2).tolist(), 16) for _ in range(count)]
    results, flags = compute(inst, sources)
    for index in range(count):
        given = {role: values[index] for role, values in sources.items()}
        exact, flag = reference(inst.opcode, function, operands, given)
        if results:
            width = (operands.get("vdst") or operands["sdst"]).size_bits
            assert results[index] == packed(map(fit, exact), width // len(exact)), (inst, given)
        if is_scalar and flag is None:
            flag = results[index] != 0 if hasattr(function, "tests_result") else given["scc"]
        assert flag is None or flags[index] == flag, (inst, given)


@pytest.mark.parametrize("opcode", BY_OPCODE)
def test_result_and_flag(opcode, rng):
    for arch in homes(opcode):
        check(plain(arch, opcode), BY_OPCODE[opcode], rng)


@pytest.mark.parametrize(
    ("arch", "text", "low", "high"),
    [
        ("gfx942", "v_add_u32 v0, v1, v2", 0, 2**32 - 1),
        ("gfx942", "v_subrev_u32 v0, v1, v2", 0, 2**32 - 1),
        ("gfx942", "v_add_i32 v0, v1, v2", -(2**31), 2**31 - 1),
        ("gfx1100", "v_sub_nc_i32 v0, v1, v2", -(2**31), 2**31 - 1),
        ("gfx1030", "v_sub_nc_i16 v0, v1, v2", -32768, 32767),
        ("gfx1030", "v_add_nc_u16 v0, v1, v2", 0, 65535),
        ("gfx942", "v_add_co_u32 v0, s[2:3], v1, v2", 0, 2**32 - 1),
        ("gfx942", "v_addc_co_u32 v0, s[2:3], v1, v2, s[4:5]", 0, 2**32 - 1),
        ("gfx942", "v_subb_co_u32 v0, s[2:3], v1, v2, s[4:5]", 0, 2**32 - 1),
        ("gfx942", "v_mul_u32_u24 v0, v1, v2", 0, 2**32 - 1),
        ("gfx942", "v_mad_i32_i24 v0, v1, v2, v3", -(2**31), 2**31 - 1),
        ("gfx942", "v_mad_i32_i16 v0, v1, v2, v3", -(2**31), 2**31 - 1),
        ("gfx942", "v_mad_u16 v0, v1, v2, v3", 0, 65535),
        ("gfx942", "v_pk_mad_i16 v0, v1, v2, v3", -32768, 32767),
        ("gfx942", "v_pk_sub_u16 v0, v1, v2", 0, 65535),
        ("gfx942", "v_sad_u32 v0, v1, v2, v3", 0, 2**32 - 1),
        ("gfx942", "v_mad_u64_u32 v[0:1], s[2:3], v2, v3, v[4:5]", 0, 2**64 - 1),
        ("gfx942", "v_mad_i64_i32 v[0:1], s[2:3], v2, v3, v[4:5]", -(2**63), 2**63 - 1),
        ("gfx1250", "v_add_nc_u64 v[0:1], v[2:3], v[4:5]", 0, 2**64 - 1),
        ("gfx1250", "v_add_min_i32 v0, v1, v2, v3", 0, 2**31 - 1),
        ("gfx1250", "v_pk_max3_i16 v0, v1, v2, v3", 0, 32767),
    ],
)
def test_clamp_saturates(arch, text, low, high, rng):
    inst = parse(arch, f"{text} clamp")
    check(inst, BY_OPCODE[inst.opcode], rng, fit=lambda value: between(value, low, high))


@pytest.mark.parametrize("arch", TEN)
def test_comparisons(arch, rng):
    relations = {**vars(operator), "lg": operator.ne, "f": lambda a, b: False, "t": lambda a, b: True}
    matches = [re.fullmatch(r"[sv]_cmpx?_(\w+)_[iu]\d+", opcode) for opcode in sorted(decoder(arch).opcodes)]
    for match in filter(None, matches):
        inst, t = plain(arch, match[0]), Type(match[0])
        a, b = ([t.min, t.max, t.min, 1, 7, -1 & t.max, *integers(rng, t.width, 2)][::step] for step in (1, -1))
        a, b = ([value % (1 << t.width) for value in values] for values in ([*a, 5], [*b, 5]))
        expected = [relations[match[1]](short(x, t.width, t), short(y, t.width, t)) for x, y in zip(a, b, strict=True)]
        assert compute(inst, {"src0": a, "src1": b})[1] == expected, inst


@pytest.mark.parametrize("relation", ["eq", "lg", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize(("suffix", "immediate"), [("i32", -3), ("u32", 0xFFFD)])
def test_comparisons_with_an_immediate(relation, suffix, immediate):
    inst = parse("gfx942", f"s_cmpk_{relation}_{suffix} s0, {immediate}")
    values = [value % 2**32 for value in (-4, -3, -2, 0xFFFC, 0xFFFD, 0xFFFE)]
    holds = getattr(operator, relation.replace("lg", "ne"))
    expected = [holds(short(value, 32, Type(inst.opcode)), immediate) for value in values]
    assert compute(inst, {"src0": values})[1] == expected


@pytest.mark.parametrize("width", [16, 32])
@pytest.mark.parametrize("table", range(0, 256, 15))
def test_bitop3_reads_its_truth_table(table, width, rng):
    a, b, c = (integers(rng, width, 16) for _ in range(3))
    inst = parse("gfx950", f"v_bitop3_b{width} v0, v1, v2, v3 bitop3:{table}")
    rows = [zip(*(fields(value, 1, width) for value in values), strict=True) for values in zip(a, b, c, strict=True)]
    expected = [packed([table >> 4 * x + 2 * y + z for x, y, z in row], 1) for row in rows]
    assert compute(inst, {"src0": a, "src1": b, "src2": c})[0] == expected


def test_perm_with_constant_selectors(rng):
    a, b = integers(rng, 32, 32), integers(rng, 32, 32)
    for selectors in rng.integers(15, size=(60, 4)).tolist():
        inst = parse("gfx1100", f"v_perm_b32 v0, v1, v2, {packed(selectors, 8)}")
        expected = [permuted(x, y, packed(selectors, 8)) for x, y in zip(a, b, strict=True)]
        assert compute(inst, {"src0": a, "src1": b})[0] == expected, inst
