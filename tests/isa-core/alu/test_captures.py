"""Values that were captured on GPUs, and the rules that they show, on other opcodes and generations.

The rows of `captures.tsv` are from the tests of AMD's rocjitsu (see NOTICE), transcribed by a model. They are in
hexadecimal: v0 and up, v6 and v7 before, v6 (or both) after, and each MODE in which the result is that.
"""

import csv
import functools
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests.support import waves
from tests.support.alu import (
    Bench,
    assert_same_floats,
    bits,
    compute,
    decoder,
    floats,
    limits,
    on_floats,
    parse,
    plain,
    rounded,
)

CAPTURES = list(csv.DictReader(Path(__file__).with_name("captures.tsv").read_text().splitlines(), delimiter="\t"))
TYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64}
IEEE = 0x200
hexadecimal = functools.partial(int, base=16)


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201"])
def test_captured_values(arch):
    bench, wrong = Bench(arch), []
    for row in (row for row in CAPTURES if row["arch"] == arch):
        inst, sources = decoder(arch).decode(bytes.fromhex(row["bytes"])), row["sources"].split()
        for mode in row["modes"].split():
            bench.v[:6], bench.v[6:8], bench.wave.mode = 0, hexadecimal(row["before"]), hexadecimal(mode)
            bench.v[: len(sources)] = [[hexadecimal(source)] for source in sources]
            bench.unit.execute(inst, bench.wave)
            result = f"{bench.v[7, 0]:08x}{bench.v[6, 0]:08x}"[-len(row["after"]) :]
            wrong += [(row["text"], sources, mode, result, row["after"])] * (result != row["after"])
    assert not wrong


@pytest.mark.parametrize(("arch", "mode"), [("gfx1100", 0x000), ("gfx1201", 0x80_00F0), ("gfx1201", 0x056)])
def test_the_engines_agree_on_the_captured_instructions(arch, mode):
    """Each lane has the sources of some capture, and v8 and v9 gather the results."""
    rows = [row for row in CAPTURES if row["arch"] == arch and "0x" not in row["text"]]
    texts = list({row["text"].split()[0]: row["text"] for row in rows}.values())
    gather = "v_mad_u32_u24 v8, v8, 31, v6\nv_alignbit_b32 v9, v9, v9, 5\nv_add3_u32 v9, v9, v6, v7"
    body = "\n".join([f"s_setreg_imm32_b32 hwreg(1, 0, 24), {mode}", *(f"{text}\n{gather}" for text in texts)])
    sources = sorted({(*map(hexadecimal, row["sources"].split()), 0, 0, 0, 0, 0)[:6] for row in rows})
    for start in range(0, len(sources), 32):
        given = {0: np.resize(np.uint32(sources[start:]), (32, 6))}
        np.testing.assert_array_equal(*(waves.run(arch, body, engine, v=given).v for engine in ("jit", "numpy")))


@pytest.mark.parametrize("arch", ["gfx942", "gfx1030", "gfx1100"])
@pytest.mark.parametrize("suffix", TYPES)
def test_without_ieee_mode_a_signalling_nan_passes(arch, suffix):
    info = limits(TYPES[suffix])
    nan = int(bits(np.array([-np.inf], info.dtype))[0]) | 5
    for stem in "add", "mul", "fma", "ldexp", "floor", "fract", "frexp_mant", "rcp", "sqrt", "max":
        inst = plain(arch, f"v_{stem}_{suffix}")
        sources = {role: [nan] for role in ("src0", "src1", "src2") if role in inst.operands}
        assert compute(inst, sources, 0xF0)[0] == [nan], stem
        assert compute(inst, sources, 0xF0 | IEEE)[0] == [nan | 1 << info.nmant - 1], stem


def test_a_signalling_nan_survives_widening_but_not_narrowing():
    assert compute(plain("gfx1100", "v_cvt_f64_f32"), {"src0": [0x7FA1_2345]}, 0xF0)[0] == [0x7FF4_2468_A000_0000]
    assert compute(plain("gfx1100", "v_cvt_f16_f32"), {"src0": [0x7FA1_2345]}, 0xF0)[0] == [0x7F09]


@pytest.mark.parametrize("direction", range(4))
@pytest.mark.parametrize("suffix", TYPES)
def test_results_are_flushed_before_they_round_as_subnormals(suffix, direction, rng):
    info = limits(TYPES[suffix])
    tiny = Fraction(float(info.tiny))
    a = (rng.choice([-1, 1], 128) * (1 + rng.integers(0, 4, 128) * float(info.eps)) * float(info.tiny)).astype(
        info.dtype
    )
    b = (1 - rng.integers(0, 8, 128) * float(info.epsneg)).astype(info.dtype)
    wide = [
        rounded(16 * Fraction(x) * Fraction(y), info.dtype, direction)
        for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    expected = [x / 16 if abs(x) >= 16 * tiny else x * 0 for x in wide]
    for stem, sources in ("mul", [a, b]), ("fma", [a, b, a * 0]):
        actual = on_floats(plain("gfx942", f"v_{stem}_{suffix}"), info.dtype, *sources, mode=IEEE | direction * 5)
        assert_same_floats(actual, expected, a, b)


@pytest.mark.parametrize("direction", range(4))
@pytest.mark.parametrize("suffix", TYPES)
def test_the_largest_sources_are_flushed_by_their_results_too(suffix, direction):
    info, mode = limits(TYPES[suffix]), IEEE | direction * 5
    largest, to_smallest_normal = np.full(2, info.max), info.minexp - info.maxexp + 1
    powers = np.array([to_smallest_normal, to_smallest_normal - 1], np.int16 if suffix == "f16" else np.int32)
    scaled = on_floats(plain("gfx942", f"v_ldexp_{suffix}"), info.dtype, largest, powers, mode=mode)
    assert scaled.tolist() == [np.ldexp(float(info.max), to_smallest_normal), 0]
    halved = on_floats(
        plain("gfx942", f"v_fma_{suffix}"), info.dtype, largest, largest / largest, largest / -2, mode=mode
    )
    assert (halved == largest / 2).all()


@pytest.mark.parametrize("direction", range(4))
@pytest.mark.parametrize(("omod", "factor"), [("mul:2", 2), ("mul:4", 4), ("div:2", Fraction(1, 2))])
@pytest.mark.parametrize(("arch", "suffix"), [("gfx942", "f32"), ("gfx1030", "f16"), ("gfx1250", "f32")])
def test_omod_scales_the_rounded_result(arch, suffix, omod, factor, direction, rng):
    a = floats(rng, TYPES[suffix], 128, finite=True)
    tiny = float(limits(a.dtype).tiny)

    def scaled(x):
        if abs(x) < tiny:
            return 0.0
        return x * 0 if abs(x) * factor < tiny else rounded(Fraction(x) * factor, a.dtype, direction)

    inst = parse(arch, f"v_mul_{suffix} v0, v1, 1.0 {omod}")
    assert_same_floats(on_floats(inst, a.dtype, a, mode=direction * 5), list(map(scaled, a.tolist())), a)


@pytest.mark.parametrize("direction", range(4))
def test_a_mixed_fma_rounds_once_beside_ties(direction, rng):
    below = rng.integers(1, 0x7BFF, 256).astype(np.uint16)
    below[::2] %= 0x500
    a = (below.view(np.float16).astype(np.float32) + (below + 1).view(np.float16)) / 2
    c = (a * rng.choice([-(2.0**-30), 0, 2.0**-30], 256)).astype(np.float32)
    expected = [
        rounded(Fraction(x) + Fraction(z), np.float16, direction) for x, z in zip(a.tolist(), c.tolist(), strict=True)
    ]
    inst = parse("gfx942", "v_fma_mixlo_f16 v0, v1, v2, v3")
    assert_same_floats(on_floats(inst, np.float16, a, np.ones_like(a), c, mode=0x3F0 | direction << 2), expected, a, c)


@pytest.mark.parametrize(("name", "function"), [("exp", np.exp2), ("log", np.log2)])
def test_f16_exponentials_and_logarithms_are_correctly_rounded(name, function):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_same_floats(
        on_floats(plain("gfx942", f"v_{name}_f16"), np.float16, every), function(every.astype(float)), every
    )


@pytest.mark.parametrize(("suffix", "limit"), [("f32", 96), ("f64", 768)])
def test_div_scale_compares_exponent_fields(suffix, limit, rng):
    denominator, numerator = (floats(rng, TYPES[suffix], 512) for _ in range(2))
    low, high = ((bits(abs(each)) >> limits(each.dtype).nmant).astype(int) for each in (denominator, numerator))
    sources = {"src0": bits(numerator).tolist(), "src1": bits(denominator).tolist(), "src2": bits(numerator).tolist()}
    assert compute(plain("gfx942", f"v_div_scale_{suffix}"), sources)[1] == (abs(high - low) >= limit).tolist()


@pytest.mark.parametrize(
    ("text", "mode", "sources", "expected"),
    [
        ("v_cvt_pk_fp8_f32 v0.l, v1, v2", 0x80_00F0, [0xFF80_0000, 0x7FC0_0000], 0xFFFF),
        ("v_cvt_pk_bf8_f32 v0.l, v1, v2", 0x80_00F0, [0x7F80_0000, 0x7FC0_0000], 0xFE7C),
        ("v_cvt_f32_fp8 v0, v1", 0xF0, [0x7F], 0xFFC0_0000),
        ("v_fma_mixlo_f16 v0, v1, v2, v3", 0, [0, 0x7F80_0000, 0x7FE9_A000], 0xFE00),
        ("v_fma_dx9_zero_f32 v0, v1, v2, v3", 0xF0, [0x8000_0000, 0x3F80_0000, 0x8000_0000], 0),
        ("v_fract_f32 v0, v1", 0xF2, [0x4000_0000], 0),
        ("v_frexp_mant_f32 v0, v1", 0xF0, [0x7F80_0001], 0x7FC0_0001),
        ("v_div_fixup_f32 v0, v1, v2, v3", 0, [5, 0xC000_0000, 0x0080_0000], 0x8000_0005),
        ("v_cubesc_f32 v0, v1, v2, v3", 0, [1, 0, 0x8000_0002], 1),
    ],
)
def test_special_values_that_rocjitsu_reports_of_gfx1201(text, mode, sources, expected):
    given = {f"src{place}": [source] for place, source in enumerate(sources)}
    assert compute(parse("gfx1201", text), given, mode)[0] == [expected]
