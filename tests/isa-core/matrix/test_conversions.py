"""Conversions of small floats against ml_dtypes."""

from __future__ import annotations

import re

import ml_dtypes
import numpy as np
import pytest

import roc_isa
import roc_vm
from roc_isa.amdgpu.matrix import TYPE_BITS
from tests.support.matrices import DTYPES, KEEP_SUBNORMALS, SATURATE, Array, execute, packed, registers_text, unpacked

SOURCE, SECOND, RESULT, SEED, SCALE = 0, 32, 64, 100, 101
OLD = 0xA1B2_C3D4
_NAME = re.compile(r"v_cvt(_scale|_scalef32)?(_sr)?(?:_(2x)?pk(\d*))?_([a-z]+\d+)_([a-z]+\d+)")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def lanes_of(target: str) -> int:
    return roc_isa.get_architecture(target).wave_sizes[0]


def same(actual: Array, expected: Array) -> None:
    """Compare values and the signs of zeros."""
    actual, expected = actual.astype(float), expected.astype(float)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def finite_values(dtype: type, width: int) -> Array:
    values = np.arange(1 << width, dtype=np.uint8).view(dtype).astype(float)
    return np.unique(values[np.isfinite(values)])


def hard_values(dtype: type, width: int) -> Array:
    """Each value of a format, each tie, the f32 on either side of those, and what lies beyond them all."""
    values = finite_values(dtype, width)
    values = np.append(values, 2 * values[-1] - values[-2])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype("f4")
    extremes = np.array([-0.0, 1e-30, -1e-42, 1e30, -1e30, np.inf, -np.inf], "f4")
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf), extremes])


class Conversion:
    """What an opcode's name says."""

    def __init__(self, target: str, opcode: str) -> None:
        match = _NAME.fullmatch(opcode)
        assert match
        self.target, self.opcode, self.lanes = target, opcode, lanes_of(target)
        self.scale, self.stochastic, interleaves, count, self.to, self.source = match.groups()
        self.count = 1 if count is None else int(count or 2) * (2 if interleaves else 1)
        self.widens = TYPE_BITS[self.source] <= 8
        self.small, self.wide = (self.source, self.to) if self.widens else (self.to, self.source)
        self.dtype = DTYPES[self.small + "fnuz" * (target == "gfx942")]
        self.width = TYPE_BITS[self.small]
        self.sources = 2 if interleaves or (self.count, self.source, self.stochastic) == (2, "f32", None) else 1

    def run(self, elements: Array, seeds: Array, exponents: Array, mode: int = 0, engine: str = "numpy") -> Array:
        """Convert each lane's row of elements."""
        sources = [packed(elements[:, first :: self.sources], TYPE_BITS[self.source]) for first in range(self.sources)]
        scales = (exponents + 127).astype("u4")
        inputs = dict(zip((SOURCE, SECOND), sources, strict=False)) | {SEED: seeds}
        inputs[SCALE] = scales * 0x0101_0101 if self.scale == "_scale" else scales << 23 | 0x12345
        inputs[RESULT] = np.full(self.lanes, OLD, "u4")
        decoder = roc_isa.Decoder(self.target)
        example = decoder.decode(decoder.examples(self.opcode)[0])

        def operand(role: str, first: int) -> str:
            given = example.operands[role]
            return registers_text(first, given.width) + ".l" * given.name.endswith((".l", ".h"))

        firsts = [SOURCE, SECOND][: self.sources] + [SEED] * bool(self.stochastic) + [SCALE] * bool(self.scale)
        operands = [operand("vdst", RESULT), *(operand(f"src{index}", first) for index, first in enumerate(firsts))]
        after = execute(self.target, f"{self.opcode} {', '.join(operands)}", inputs, KEEP_SUBNORMALS | mode, engine)
        bits = self.count * TYPE_BITS[self.to]
        if bits < 32:
            assert (after[RESULT] >> bits == OLD >> bits).all()
        dtype = DTYPES[self.to] if self.widens else self.dtype
        return unpacked(after[RESULT : RESULT - (-bits // 32)], TYPE_BITS[self.to], dtype)[:, : self.count]

    def check(self, mode: int = 0, engine: str = "numpy") -> None:
        random = np.random.default_rng(0)
        size = self.lanes, self.count
        exponents = np.tile(random.integers(-4, 5, 16), self.lanes // 16) * bool(self.scale)
        scales, seeds = 2.0 ** exponents[:, None], random.integers(1 << 32, size=self.lanes, dtype="u4")
        if self.widens:
            elements = random.integers(1 << self.width, size=size, dtype="u1").view(self.dtype)
            exact = elements.astype(float) * scales
            largest = float(ml_dtypes.finfo(DTYPES[self.to]).max)
            expected = np.where(np.isinf(exact), exact, exact.clip(-largest, largest)) if mode else exact
            same(self.run(elements, seeds, exponents, mode, engine), expected.astype(DTYPES[self.to]))
            return
        elements = (random.choice(hard_values(self.dtype, self.width), size) * scales).astype(DTYPES[self.source])
        exact, largest = elements.astype(float) / scales, float(ml_dtypes.finfo(self.dtype).max)
        if self.count == 8 and self.width == 8 and mode:
            exact[np.isinf(exact)] = np.nan
        if mode or self.width < 8:
            exact = exact.clip(-largest, largest)
        if self.stochastic:
            exact = round_at_random(exact, self.fractions(seeds), ml_dtypes.finfo(self.dtype))
        same(self.run(elements, seeds, exponents, mode, engine), exact.astype("f4").astype(self.dtype))

    def fractions(self, seeds: Array) -> Array:
        states = [seeds]
        for _ in range(self.count):
            states.append(states[-1] << 1 ^ np.where(states[-1] >> 31, 197, 0).astype("u4"))
        rows = np.stack(states, axis=1)
        return (rows.view("u2") / 2**16 if self.target == "gfx1250" and self.count > 1 else rows / 2**32)[
            :, : self.count
        ]


def round_at_random(exact: Array, fractions: Array, info: np.finfo) -> Array:
    step = 2.0 ** (np.floor(np.log2(np.maximum(abs(exact), float(info.smallest_normal)))) - info.nmant)
    return np.where(np.isfinite(exact), np.copysign(np.floor(abs(exact) / step + fractions) * step, exact), exact)


def every_conversion() -> list[tuple[str, str]]:
    return [
        (target, opcode)
        for target in ("gfx942", "gfx950", "gfx1170", "gfx1200", "gfx1250")
        for opcode in sorted(roc_isa.Decoder(target).opcodes)
        if re.fullmatch(r"v_cvt.*_(fp|bf)[468](_.*)?", opcode)
    ]


@pytest.mark.parametrize(("target", "opcode"), every_conversion())
def test_every_conversion(target: str, opcode: str) -> None:
    Conversion(target, opcode).check()
    if "8" in opcode:
        Conversion(target, opcode).check(SATURATE)


@pytest.mark.parametrize(("target", "opcode"), every_conversion()[::11])
def test_a_sample_of_conversions_on_the_jit(target: str, opcode: str) -> None:
    Conversion(target, opcode).check(engine="jit")


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1170", "gfx1200"])
@pytest.mark.parametrize("small", ["fp8", "bf8"])
def test_all_codes_and_all_ties_in_each_processors_own_format(target: str, small: str) -> None:
    widen, narrow = Conversion(target, f"v_cvt_pk_f32_{small}"), Conversion(target, f"v_cvt_pk_{small}_f32")
    zeros = np.zeros(widen.lanes, "u4")
    for codes in np.arange(256, dtype="u1").view(widen.dtype).reshape(-1, widen.lanes, 2):
        same(widen.run(codes, zeros, zeros), codes)
    values = np.append(hard_values(widen.dtype, 8), np.float32("nan"))
    for row in np.resize(values, (len(values) // widen.lanes // 2 + 1, widen.lanes, 2)):
        same(narrow.run(row, zeros, zeros), row.astype(widen.dtype))


def one_lane(target: str, text: str, *values: float) -> Array:
    """Return lane 0's registers after an instruction, with v1 and those after it set, and v0 at OLD."""
    words = [np.float32(value).view("u4") if isinstance(value, float) else value for value in (OLD, *values)]
    return execute(target, text, {0: np.array(words, "u4")[:, None].repeat(lanes_of(target), axis=1)})[:, 0]


FP8_1234, FP4_PAIRS = 0x4844_4038, 0x7654_3210  # 1, 2, 3, 4; and 0, 0.5, 1, 1.5, 2, 3, 4, 6.


@pytest.mark.parametrize(
    ("target", "text", "source", "expected"),
    [
        ("gfx942", "v_cvt_f32_fp8_sdwa v2, v1 src0_sel:BYTE_2", FP8_1234, [1.5]),
        ("gfx942", "v_cvt_pk_f32_fp8_sdwa v[2:3], v1 src0_sel:WORD_1", FP8_1234, [1.5, 2]),
        ("gfx950", "v_cvt_scalef32_f32_fp8 v2, v1, 2.0 op_sel:[1,0,0]", FP8_1234, [4]),
        ("gfx950", "v_cvt_scalef32_f32_fp8 v2, v1, 2.0 op_sel:[0,1,0]", FP8_1234, [6]),
        ("gfx950", "v_cvt_scalef32_pk_f32_fp8 v[2:3], v1, 0.5 op_sel:[1,0,0]", FP8_1234, [1.5, 2]),
        ("gfx950", "v_cvt_scalef32_pk_f32_fp4 v[2:3], v1, 1.0 op_sel:[0,1,0]", FP4_PAIRS, [2, 3]),
        ("gfx1200", "v_cvt_f32_fp8_e64 v2, v1 byte_sel:1", FP8_1234, [2]),
        ("gfx1200", "v_cvt_f32_fp8_e64 v2, v1 byte_sel:2", FP8_1234, [3]),
        ("gfx1200", "v_cvt_pk_f32_fp8_e32 v[2:3], v1.h", FP8_1234, [3, 4]),
        ("gfx1250", "v_cvt_pk_f32_fp8_e64 v[2:3], v1.h op_sel:[1,0]", FP8_1234, [3, 4]),
        ("gfx1250", "v_cvt_f32_fp8_e64 v2, v1 clamp", 0xFE, [114688]),
        ("gfx1250", "v_cvt_f32_fp8_e64 v2, v1 clamp", 0x01, [2**-17]),
    ],
)
def test_a_part_of_the_source_is_chosen(target: str, text: str, source: int, expected: list[float]) -> None:
    assert one_lane(target, text, source)[2 : 2 + len(expected)].view("f4").tolist() == expected


@pytest.mark.parametrize(
    ("target", "text", "sources", "expected"),
    [
        ("gfx950", "v_cvt_scalef32_pk_fp4_f32 v0, v1, v2, 1.0", (1.0, -6.0), 0xA1B2_C3F2),
        ("gfx950", "v_cvt_scalef32_pk_fp4_f32 v0, v1, v2, 1.0 op_sel:[0,0,1,0]", (1.0, -6.0), 0xA1B2_F2D4),
        ("gfx950", "v_cvt_scalef32_pk_fp4_f32 v0, v1, v2, 1.0 op_sel:[0,0,0,1]", (1.0, -6.0), 0xA1F2_C3D4),
        ("gfx950", "v_cvt_scalef32_pk_fp4_f16 v0, v1, 1.0 op_sel:[0,0,1,1]", (0xC600_3C00,), 0xF2B2_C3D4),
        ("gfx950", "v_cvt_scalef32_pk_fp4_f16 v0, v1, 1.0 op_sel:[0,0,1,0]", (0xC600_3C00,), 0xA1B2_F2D4),
        ("gfx950", "v_cvt_scalef32_pk_fp8_f16 v0, -v1, 1.0 op_sel:[0,0,1]", (0x4000_3C00,), 0xC0B8_C3D4),
        ("gfx950", "v_cvt_scalef32_f16_fp8 v0, v1, 1.0 op_sel:[1,0,1]", (FP8_1234,), 0x4000_C3D4),
        ("gfx950", "v_cvt_sr_bf16_f32 v0, v1, v2 op_sel:[0,0,1]", (1.0, 0), 0x3F80_C3D4),
        ("gfx942", "v_cvt_pk_fp8_f32 v0, v1, -v2 op_sel:[0,0,1]", (1.0, 2.0), 0xC840_C3D4),
        ("gfx942", "v_cvt_sr_fp8_f32 v0, v1, v2 op_sel:[0,0,1,0]", (1.0, 0), 0xA1B2_40D4),
        ("gfx942", "v_cvt_sr_fp8_f32 v0, v1, v2 op_sel:[0,0,0,1]", (1.0, 0), 0xA140_C3D4),
        ("gfx1200", "v_cvt_sr_fp8_f32 v0, v1, v2 byte_sel:1", (1.0, 0), 0xA1B2_38D4),
        ("gfx1200", "v_cvt_pk_fp8_f32 v0.h, v1, v2 op_sel:[0,0,1]", (1.0, 2.0), 0x4038_C3D4),
        ("gfx1250", "v_cvt_pk_fp8_f32 v0.l, v1, v2 clamp", (1.0, 114688.0), 0xA1B2_FE78),
        ("gfx1250", "v_cvt_f16_fp8_e64 v0.h, v1 op_sel:[0,1] byte_sel:1", (FP8_1234,), 0x4000_C3D4),
        ("gfx1250", "v_cvt_sr_fp8_f16 v0, v1.h, v2 op_sel:[1,0,0] byte_sel:3", (0x4000_3C00, 0), 0x40B2_C3D4),
    ],
)
def test_a_part_of_the_destination_is_written(target: str, text: str, sources: tuple[float], expected: int) -> None:
    assert hex(one_lane(target, text, *sources)[0]) == hex(expected)


def test_a_choice_of_scales_that_is_not_known_is_a_fault() -> None:
    with pytest.raises(roc_vm.KernelFault, match="scale_sel:12"):
        one_lane("gfx1250", "v_cvt_scale_pk8_f32_fp8 v[8:15], v[0:1], v4 scale_sel:12")


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_halves_round_stochastically(type: str) -> None:
    random, dtype = np.random.default_rng(0), DTYPES[type]
    values = (random.standard_normal((2, 64)) * 2.0 ** random.integers(-26, 18, (2, 64))).astype("f4")
    values[0, :3] = np.inf, np.nan, -0.0
    seeds = random.integers(1 << 32, size=64, dtype="u4")
    one = execute("gfx950", f"v_cvt_sr_{type}_f32 v3, v0, v2", {0: values, 2: seeds})[3]
    expected = round_at_random(values[0].astype(float), seeds / 2**32, ml_dtypes.finfo(dtype))
    same(unpacked(one, 16, dtype)[:, 0], expected.astype(dtype))
    two = execute("gfx1250", f"v_cvt_sr_pk_{type}_f32 v3, v0, v1, v2", {0: values[:, :32].copy(), 2: seeds[:32]})[3]
    fractions = seeds[:32, None].view("u2") / 2**16
    expected = round_at_random(values[:, :32].T.astype(float), fractions, ml_dtypes.finfo(dtype))
    same(unpacked(two, 16, dtype), expected.astype(dtype))
