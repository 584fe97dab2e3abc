"""Floating-point instructions against NumPy and exact fractions."""

import math
import operator
import re
from fractions import Fraction

import numpy as np
import pytest

from tests.support.alu import (
    ROLES,
    TEN,
    Bench,
    assert_same_floats,
    bits,
    compute,
    decoder,
    floats,
    homes,
    integers,
    limits,
    on_floats,
    parse,
    plain,
    rounded,
)

ml_dtypes = pytest.importorskip("ml_dtypes")

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
TYPES |= {f"{sign}{width}": np.dtype(f"{sign}{width // 8}") for sign in "iu" for width in (16, 32)}
KEEP_SUBNORMALS = 0x3F0
OPCODES = sorted(set().union(*(decoder(arch).opcodes for arch in TEN)))


def opcodes_like(pattern):
    return [opcode for opcode in OPCODES if re.fullmatch(pattern, opcode)]


def type_of(opcode):
    return TYPES[re.findall(r"b?f\d\d", opcode)[-1]]


def exact_fma(a, b, c, direction=0, dtype=None):
    dtype = dtype or a.dtype

    def one(x, y, z):
        if not (math.isfinite(x) and math.isfinite(y)):
            return x * y + z
        if not math.isfinite(z):
            return z
        exact = Fraction(x) * Fraction(y) + Fraction(z)
        return rounded(exact, dtype, direction) if exact else -(-x * y - z) if direction == 2 else x * y + z

    return np.array([one(*map(float, each)) for each in zip(a, b, c, strict=True)]).astype(dtype)


def flushed(a):
    return np.where(abs(a) < limits(a.dtype).tiny, a * 0, a).astype(a.dtype)


def extreme(pick, keeps_nan):
    def one(x, y):
        numbers = [value for value in (x, y) if not math.isnan(value)]
        if len(numbers) < (2 if keeps_nan else 1):
            return math.nan
        return pick(numbers, key=lambda value: (value, math.copysign(1, value)))

    return lambda a, b: np.array(list(map(one, a.tolist(), b.tolist()))).astype(a.dtype)


EXTREMES = {"min": extreme(min, False), "max": extreme(max, False)}
EXTREMES |= {"minimum": extreme(min, True), "maximum": extreme(max, True)}


def chained(first, second):
    return lambda a, b, c: EXTREMES[second](EXTREMES[first](a, b), c)


def legacy_product(a, b):
    return np.where((a == 0) | (b == 0), np.float32(0), a * b)


def legacy_fma(*sources):
    a, b, c = map(flushed, sources)
    return flushed(np.where((a == 0) | (b == 0), np.float32(0) + c, exact_fma(a, b, c)))


def unfused(product):
    return lambda a, b, c: flushed(flushed(product(flushed(a), flushed(b))) + flushed(c))


def lighting(a, b, c):
    lowest = np.finfo(np.float32).min
    return np.where((b <= lowest) | np.isnan(b) | (c <= 0) | np.isnan(c), lowest, legacy_product(a, b))


ARITHMETIC = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "subrev": (2, lambda a, b: b - a),
    "mul": (2, lambda a, b: exact_fma(a, b, -np.zeros_like(a))),
    "(fma|fmac|fmaak|fmamk)": (3, exact_fma),
    "fma_legacy(?=_f16)": (3, exact_fma),
    "(mad|mac|madak|madmk|mad_legacy(?=_f16))": (3, unfused(operator.mul)),
    "mul_legacy": (2, legacy_product),
    "(mad|mac)_legacy(?=_f32)": (3, unfused(legacy_product)),
    "fmac?_legacy(?=_f32)": (3, legacy_fma),
    "mullit": (3, lighting),
    "floor": (1, np.floor),
    "ceil": (1, np.ceil),
    "trunc": (1, np.trunc),
    "rndne": (1, np.rint),
    "fract": (1, lambda a: np.minimum(a - np.floor(a), np.nextafter(a.dtype.type(1), a.dtype.type(0)))),
    "frexp_mant": (1, lambda a: np.frexp(a)[0]),
    **{f"{name}(_num)?": (2, function) for name, function in EXTREMES.items()},
    **{f"{name}3(_num)?": (3, chained(name, name)) for name in EXTREMES},
    **{a + b: (3, chained(a, b)) for pair in (("min", "max"), ("minimum", "maximum")) for a, b in (pair, pair[::-1])},
}
ARITHMETIC_CASES = {
    opcode: case for stem, case in ARITHMETIC.items() for opcode in opcodes_like(rf"[sv]_(pk_)?{stem}_b?f\d\d")
}


def run_elementwise(inst, sources, mode=None):
    dtype = sources[0].dtype
    if not inst.opcode.startswith("v_pk_"):
        return on_floats(inst, dtype, *sources, mode=mode)
    whole = f"u{2 * dtype.itemsize}"
    return on_floats(inst, whole, *[source.view(whole) for source in sources], mode=mode).view(dtype)


def test_every_pattern_names_an_opcode():
    assert all(opcodes_like(rf"[sv]_(pk_)?{stem}_b?f\d\d") for stem in ARITHMETIC)


@pytest.mark.parametrize("opcode", ARITHMETIC_CASES)
def test_arithmetic(opcode, rng):
    arity, reference = ARITHMETIC_CASES[opcode]
    for arch in homes(opcode):
        inst, dtype = plain(arch, opcode), type_of(opcode)
        sources = [floats(rng, dtype, 32 if opcode[0] == "s" else 256) for _ in range(arity)]
        if arity == 3:
            sources[2][::4] = -(sources[0] * sources[1])[::4]  # This leaves only what the product's rounding loses.
        for role, source in zip(ROLES, sources, strict=False):
            if inst.operands[role].is_constant:
                bits(source)[:] = inst.operands[role].value
        assert_same_floats(run_elementwise(inst, sources), reference(*sources), *sources)


@pytest.mark.parametrize("direction", [1, 2, 3], ids=["up", "down", "toward zero"])
@pytest.mark.parametrize("suffix", ["f16", "f32", "f64"])
def test_rounding_modes(suffix, direction, rng):
    a, b, c = (floats(rng, TYPES[suffix], 192) for _ in range(3))
    ones, zeros = np.ones_like(a), np.full_like(a, 0.0 if direction == 2 else -0.0)
    mode = KEEP_SUBNORMALS | (direction if suffix == "f32" else direction << 2)
    for stem, sources, terms in [
        ("fma", (a, b, c), (a, b, c)),
        ("add", (a, c), (a, ones, c)),
        ("mul", (a, b), (a, b, zeros)),
    ]:
        actual = run_elementwise(plain("gfx942", f"v_{stem}_{suffix}"), sources, mode)
        assert_same_floats(actual, exact_fma(*terms, direction), *sources)


def test_bf16_arithmetic_ignores_the_mode(rng):
    sources = [floats(rng, ml_dtypes.bfloat16, 256) for _ in range(3)]
    actual = run_elementwise(plain("gfx1250", "v_pk_fma_bf16"), sources, mode=0x00F)
    assert_same_floats(actual, exact_fma(*sources), *sources)


@pytest.mark.parametrize("setting", range(4))
@pytest.mark.parametrize("suffix", ["f16", "f32", "f64"])
def test_denormal_modes(suffix, setting, rng):
    info = limits(TYPES[suffix])
    a, b = ((rng.uniform(-2, 2, 128) * info.tiny).astype(info.dtype) for _ in range(2))
    mode = 0x3C0 | setting << 4 if suffix == "f32" else 0x330 | setting << 6
    x, y = (a, b) if setting & 1 else (flushed(a), flushed(b))
    total = run_elementwise(plain("gfx942", f"v_add_{suffix}"), [a, b], mode)
    assert_same_floats(total, x + y if setting & 2 else flushed(x + y), a, b)
    assert_same_floats(run_elementwise(plain("gfx942", f"v_max_{suffix}"), [a, b], mode), EXTREMES["max"](x, y))
    sources = {"src0": bits(a).tolist(), "src1": bits(b).tolist()}
    assert compute(plain("gfx942", f"v_cmp_lt_{suffix}"), sources, mode)[1] == (x < y).tolist()


def test_fp16_overflow_mode_keeps_only_true_infinities():
    a, b = np.float16([60000, -60000, np.inf, 2]), np.float16([2, 2, 2, 2])
    saturating = KEEP_SUBNORMALS | 1 << 23
    for opcode in "v_mul_f16", "v_pk_mul_f16":
        assert run_elementwise(plain("gfx942", opcode), [a, b], saturating).tolist() == [65504, -65504, np.inf, 4]
    inverses = run_elementwise(plain("gfx942", "v_rcp_f16"), [np.float16([0, 2**-24])], saturating)
    narrowed = on_floats(plain("gfx942", "v_cvt_f16_f32"), np.float16, np.float32([np.inf, 1e9]), mode=saturating)
    assert (inverses.tolist(), narrowed.tolist()) == ([65504, 65504], [np.inf, 65504])


@pytest.mark.parametrize(("arch", "mode", "wins"), [("gfx942", 0x3F0, 1), ("gfx942", 0x1F0, 0), ("gfx1200", 0xF0, 0)])
@pytest.mark.parametrize("opcode", ["v_min_f32", "v_max_f32"])
def test_a_signalling_nan_wins_only_in_ieee_mode(opcode, arch, mode, wins):
    signalling, one = 0x7F80_0001, 0x3F80_0000
    results, _ = compute(plain(arch, opcode), {"src0": [signalling, one], "src1": [one, signalling]}, mode)
    assert results == [signalling | 1 << 22 if wins else one] * 2


@pytest.mark.parametrize("opcode", ["v_med3_f16", "v_med3_f32"])
def test_median(opcode, rng):
    sources = np.stack([floats(rng, type_of(opcode), 256) for _ in range(3)])
    expected = np.where(np.isnan(sources).any(0), np.fmin.reduce(sources), np.sort(sources, 0)[1])
    np.testing.assert_array_equal(run_elementwise(plain("gfx942", opcode), list(sources)), expected)


@pytest.mark.parametrize("opcode", opcodes_like(r"v_ldexp_f\d\d"))
def test_ldexp_rounds_once(opcode, rng):
    dtype = type_of(opcode)
    a, reach = floats(rng, dtype, 1024), 2 * limits(dtype).maxexp + 70
    exponents = rng.integers(-reach, reach, 1024).astype(np.int16 if dtype is np.float16 else np.int32)
    exponents[:512] = limits(dtype).minexp - np.frexp(a[:512])[1] - rng.integers(0, limits(dtype).nmant + 2, 512)
    exponents[-2:] = np.iinfo(exponents.dtype).min, np.iinfo(exponents.dtype).max
    assert_same_floats(on_floats(plain("gfx942", opcode), dtype, a, exponents), np.ldexp(a, exponents), a, exponents)


@pytest.mark.parametrize("exponent", [-1023, -1022, -3, 1023, 1024])
def test_ldexp_by_a_constant(exponent, rng):
    a, inst = floats(rng, np.float64, 64), parse("gfx1100", f"v_ldexp_f64 v[0:1], v[2:3], {exponent}")
    assert_same_floats(on_floats(inst, np.float64, a), np.ldexp(a, exponent), a)


@pytest.mark.parametrize("opcode", opcodes_like(r"v_frexp_exp_\w+"))
def test_frexp_exponent(opcode, rng):
    a = floats(rng, type_of(opcode), 256)
    actual = on_floats(plain("gfx942", opcode), TYPES[opcode.split("_")[3]], a)
    np.testing.assert_array_equal(actual, np.where(np.isfinite(a), np.frexp(a)[1], 0))


@pytest.mark.parametrize("arch", ["gfx908", "gfx1030", "gfx1150", "gfx1250"])
def test_comparisons(arch):
    ordered = {"f": "", "lt": "<", "eq": "=", "le": "<=", "gt": ">", "lg": "<>", "ge": ">=", "o": "<=>"}
    others = {{"f": "tru", "o": "u"}.get(name, f"n{name}"): set("<=>?") - set(signs) for name, signs in ordered.items()}
    a, b, outcomes = [-1, 0.0, 2, np.nan, 1, -np.inf], [1, -0.0, 1, 1, np.nan, -np.inf], "<=>??="
    matches = [re.fullmatch(r"[sv]_cmpx?_(?!class)(\w+)_(f\d\d)", opcode) for opcode in sorted(decoder(arch).opcodes)]
    for match in filter(None, matches):
        sources = {role: bits(np.array(x, TYPES[match[2]])).tolist() for role, x in (("src0", a), ("src1", b))}
        expected = [outcome in (ordered | others)[match[1]] for outcome in outcomes]
        assert compute(plain(arch, match[0]), sources)[1] == expected, match[0]


@pytest.mark.parametrize("opcode", opcodes_like(r"v_cmpx?_class_f\d\d"))
def test_classes(opcode, rng):
    info = limits(type_of(opcode))
    sizes = [np.inf, info.tiny, info.tiny - info.smallest_subnormal, 0.0]
    members = bits(np.array([np.inf, np.nan, *np.negative(sizes), *sizes[::-1]], info.dtype)).tolist()
    members[0] += 1
    masks = [0x003, 0x204, 0x1F8, 0x207, 0x200, 0x260, *(1 << bit for bit in range(10))]
    variable = plain("gfx1100", opcode)
    for mask in masks:
        expected = [mask >> bit & 1 for bit in range(10)]
        fixed = parse("gfx1100", re.sub(r"_e32 (.*), \S+$", rf"_e64 \1, {mask}", str(variable)))
        assert fixed.operands["src1"].is_constant
        for inst in variable, fixed:
            assert compute(inst, {"src0": members, "src1": [mask] * 10}, mode=0)[1] == expected, inst


def converted(values, dtype, direction=0):
    def one(value):
        if np.dtype(dtype).kind in "iu":
            return 0 if math.isnan(value) else int(min(max(value, np.iinfo(dtype).min), np.iinfo(dtype).max))
        return rounded(Fraction(value), dtype, direction) if value and math.isfinite(value) else value

    return np.array([one(value) for value in values.tolist()]).astype(dtype)


def any_values(rng, dtype, count):
    if np.dtype(dtype).kind in "iu":
        return np.array(integers(rng, 8 * dtype.itemsize, count), f"u{dtype.itemsize}").view(dtype)
    scaled = rng.normal(size=count) * 2.0 ** rng.integers(-26, 34, count)
    return np.where(rng.random(count) < 0.5, floats(rng, dtype, count), scaled.astype(dtype))


@pytest.mark.parametrize("opcode", opcodes_like(r"[sv]_cvt_(f\d\d_(b?f|i|u)\d\d|[iu]\d\d_f\d\d)"))
def test_conversions_in_each_rounding_mode(opcode, rng):
    result, source = (TYPES[name] for name in opcode.split("_")[2:])
    for direction in range(4):
        a = any_values(rng, source, 24 if opcode[0] == "s" else 192)
        mode = KEEP_SUBNORMALS | (direction if result is np.float32 else direction << 2)
        assert_same_floats(
            on_floats(plain(homes(opcode)[0], opcode), result, a, mode=mode), converted(a, result, direction), a
        )


def normalized(a, dtype):
    scaled = np.rint(np.clip(a.astype(np.float64), -1, 1) * np.iinfo(dtype).max)
    return converted(scaled, dtype)


PACKS = {
    "v_cvt_pkrtz_f16_f32": lambda a: converted(a, np.float16, 3),
    "s_cvt_pk_rtz_f16_f32": lambda a: converted(a, np.float16, 3),
    "v_cvt_pk_f16_f32": lambda a: a.astype(np.float16),
    "v_cvt_pk_bf16_f32": lambda a: a.astype(ml_dtypes.bfloat16),
    "v_cvt_pk_i16_f32": lambda a: converted(a, np.int16),
    "v_cvt_pk_u16_f32": lambda a: converted(a, np.uint16),
    "v_pack_b32_f16": lambda a: a,
    **dict.fromkeys(("v_cvt_pknorm_i16_f16", "v_cvt_pknorm_i16_f32"), lambda a: normalized(a, np.int16)),
    **dict.fromkeys(("v_cvt_pknorm_u16_f16", "v_cvt_pknorm_u16_f32"), lambda a: normalized(a, np.uint16)),
}


@pytest.mark.parametrize("opcode", PACKS)
def test_packing_conversions_ignore_the_rounding_mode(opcode, rng):
    a = any_values(rng, type_of(opcode), 256)
    expected = PACKS[opcode](a)
    actual = on_floats(plain(homes(opcode)[0], opcode), np.uint32, a[::2], a[1::2], mode=KEEP_SUBNORMALS | 5)
    assert_same_floats(actual.view(expected.dtype), expected, a)


def test_other_conversions(rng):
    a, words = any_values(rng, np.float32, 256), any_values(rng, TYPES["u32"], 256)
    a[0] = np.nextafter(np.float32(0.5), np.float32(0))
    halves, places = floats(rng, np.float16, 256), words[::-1] % 4
    with_byte = words.copy()
    with_byte.view(np.uint8).reshape(-1, 4)[np.arange(256), places] = converted(np.rint(a), np.uint8)
    no_nans = np.where(np.isnan(a), np.copysign(np.inf, a), a).astype(np.float64)
    for opcode, sources, expected in [
        ("v_cvt_flr_i32_f32", [a], converted(np.floor(no_nans), np.int32)),
        ("v_cvt_rpi_i32_f32", [a], converted(np.floor(no_nans + 0.5), np.int32)),
        ("v_cvt_norm_i16_f16", [halves], normalized(halves, np.int16)),
        ("v_cvt_norm_u16_f16", [halves], normalized(halves, np.uint16)),
        ("v_cvt_off_f32_i4", [words], np.float32(((words + 8) % 16 - 8.0) / 16)),
        ("v_cvt_pk_u8_f32", [a, words[::-1], words], with_byte),
        *((f"v_cvt_f32_ubyte{n}", [words], np.float32(words.view(np.uint8)[n::4])) for n in range(4)),
    ]:
        np.testing.assert_array_equal(on_floats(plain("gfx942", opcode), expected.dtype, *sources), expected, opcode)
    sources = {"src0": bits(a).tolist(), "src1": places.tolist(), "vdst": words.tolist()}
    assert compute(plain("gfx908", "v_cvt_pkaccum_u8_f32"), sources)[0] == with_byte.tolist()


@pytest.mark.parametrize(("arch", "suffix"), [("gfx908", "f16"), ("gfx1100", "f16"), ("gfx1250", "bf16")])
def test_mixed_multiply_add(arch, suffix, rng):
    dtype = TYPES[suffix]
    pairs, b, c = floats(rng, dtype, 512), floats(rng, np.float32, 256), floats(rng, dtype, 512)
    sources = pairs.view(np.uint32), b, c.view(np.uint32)
    terms = [-pairs[1::2].astype(np.float32), abs(b), c[::2].astype(np.float32)]
    operands = "v0, -v1, |v2|, v3 op_sel:[1,0,0] op_sel_hi:[1,0,1]"
    single = parse(arch, f"v_fma_mix_f32{'_bf16' * (suffix == 'bf16')} {operands}")
    assert_same_floats(whole_registers(single, sources).view(np.float32), exact_fma(*terms))
    expected = exact_fma(*terms, dtype=dtype)
    for half, name in enumerate(("lo", "hi")):
        results = whole_registers(parse(arch, f"v_fma_mix{name}_{suffix} {operands}"), sources)
        assert_same_floats(results.view(dtype)[half::2], expected)
        assert (results.view(np.uint16)[1 - half :: 2] == 0x1234).all()


def whole_registers(inst, sources):
    bench, results = Bench(inst.arch.name), []
    for start in range(0, 256, bench.lanes):
        bench.v[:4] = [[0x1234_1234] * bench.lanes, *(bits(source)[start:][: bench.lanes] for source in sources)]
        bench.unit.execute(inst, bench.wave)
        results += bench.v[0].tolist()
    return np.array(results, np.uint32)


def test_mixed_and_packed_bf16_round_once():
    """The exact results lie just above a tie, which rounding to f32 first would make exact."""
    one, above_one, tiny = (np.float32([x]) for x in (1, 1 + 2**-8, 2**-40))
    mixed = parse("gfx1250", "v_fma_mixlo_bf16 v0, v1, v2, v3")
    assert on_floats(mixed, ml_dtypes.bfloat16, one, above_one, tiny)[0] == 1 + 2**-7
    sources = [np.full(2, x, ml_dtypes.bfloat16) for x in (1 + 2**-4, 1 + 2**-4, 2**-40)]
    assert run_elementwise(plain("gfx1250", "v_pk_fma_bf16"), sources)[0] == 1 + 2**-3 + 2**-7
