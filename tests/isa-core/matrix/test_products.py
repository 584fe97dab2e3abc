"""Every matrix instruction against NumPy's product, and each modifier against what it is to do to the operands."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pytest

import roc_isa
import roc_vm
from roc_isa.amdgpu.matrix import MIXED_FORMATS, SPARE, Layout, MatrixShape
from tests.support.matrices import (
    DTYPES,
    KEEP_SUBNORMALS,
    SATURATE,
    Array,
    execute,
    packed,
    positions,
    registers_text,
    shapes_of,
    unpacked,
)

A, B, C, D, EXTRA = 0, 16, 32, 64, 96
TARGETS = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1200", "gfx1250")


def registers(layout: Layout, matrix: Array, *axes: str) -> Array:
    return packed(matrix[positions(layout, "block", *axes)].astype(DTYPES[layout.type]), layout.bits)


@dataclass
class Case:
    """An instruction with operands whose sums are exact, in any order. Matrices are f64, with blocks first."""

    target: str
    shape: MatrixShape

    def __post_init__(self) -> None:
        shape, self.random = self.shape, np.random.default_rng(self.shape.k)
        self.a = self.values(shape.a.type, shape.m, shape.k // (1 + shape.sparse))
        self.b = self.values(shape.b.type, shape.k, shape.n)
        self.c = self.random.integers(-100, 100, (shape.blocks, shape.m, shape.n)).astype(float)
        pairs = np.sort(self.random.random((1, shape.m, shape.k // 4, 4)).argsort()[..., :2])
        self.indices = pairs.reshape(1, shape.m, -1)
        runs = shape.k // (shape.scale_block or shape.k)
        self.a_scale, self.b_scale = (
            2.0 ** self.random.integers(-1, 2, (1, side, runs)).repeat(shape.k // runs, axis=2)
            for side in (shape.m, shape.n)
        )

    def values(self, type: str, *sides: int) -> Array:
        size = self.shape.blocks, *sides
        low, high = {"i8": (-128, 128), "iu8": (0, 256), "iu4": (0, 16)}.get(type, (None, None))
        if low is not None:
            return self.random.integers(low, high, size).astype(float)
        return self.random.choice([-6, -3, -1.5, -0.5, 0, 0.5, 1, 2, 4], size)

    def inputs(self) -> dict[int, Array]:
        shape = self.shape
        inputs = {A: registers(shape.a, self.a, "m", "k"), B: registers(shape.b, self.b, "k", "n")}
        inputs[D if shape.sparse else C] = registers(shape.c, self.c, "m", "n")
        if shape.indices:
            inputs[EXTRA] = registers(shape.indices, self.indices, "m", "k")
        if shape.a_scale and shape.b_scale:
            inputs[EXTRA] = registers(shape.a_scale, self.a_scale, "m", "k")
            inputs[EXTRA + 2] = registers(shape.b_scale, self.b_scale, "n", "k")
        return inputs

    def text(self, modifiers: str = "", c: str | None = None, scales: str | None = None) -> str:
        shape, bank = self.shape, "a" if self.target == "gfx908" else "v"
        third = (EXTRA, shape.indices.registers, "v") if shape.indices else (C, shape.c.registers, bank)
        operands = [registers_text(D, shape.d.registers, bank), registers_text(A, shape.a.registers)]
        operands += [registers_text(B, shape.b.registers), c or registers_text(*third)]
        if shape.a_scale:
            operands.append(scales or ", ".join(registers_text(EXTRA + at, shape.a_scale.registers) for at in (0, 2)))
        formats = " ".join(
            f"{name}:MATRIX_FMT_{MIXED_FORMATS[code].upper()}" if name.startswith("matrix") else f"{name}:{code}"
            for name, code in shape.modifiers
        )
        suffix = f"{modifiers} {formats}" if self.target == "gfx950" else f"{formats} {modifiers}"
        line = f"{roc_isa.Decoder(self.target).mnemonic(shape.opcode)} {', '.join(operands)} {suffix}"
        if bank == "v":
            return line
        moves_in = (f"v_accvgpr_write_b32 a{C + index}, v{C + index}" for index in range(shape.c.registers))
        moves_out = (f"v_accvgpr_read_b32 v{D + index}, a{D + index}" for index in range(shape.d.registers))
        return "\n".join([*moves_in, line, *moves_out])

    def product(self) -> Array:
        a, b = self.a, self.b
        if self.shape.sparse:  # Only the rows of B that A has a place for take part.
            rows = self.indices[0] + np.arange(self.shape.k // 2) // 2 * 4
            with np.errstate(invalid="ignore"):
                return (a[0, :, :, None] * b[0, rows]).sum(axis=1) + self.c
        if self.shape.scale_block:
            a, b = a * self.a_scale, b * self.b_scale.transpose(0, 2, 1)
        return a @ b + self.c

    def check(
        self,
        expected: Array | None = None,
        text: str | None = None,
        inputs: dict[int, Array] | None = None,
        mode: int = KEEP_SUBNORMALS,
        engine: str = "numpy",
    ) -> None:
        layout, dtype = self.shape.d, DTYPES[self.shape.d.type]
        after = execute(self.target, text or self.text(), inputs or self.inputs(), mode, engine)
        results = unpacked(after[D : D + layout.registers], layout.bits, dtype)
        wanted = (self.product() if expected is None else expected)[positions(layout, "block", "m", "n")].astype(dtype)
        step = 2 if SPARE in layout.elements else 1
        np.testing.assert_array_equal(results[:, ::step].astype(float), wanted[:, ::step].astype(float))


def case(target: str, opcode: str, lanes: int | None = None, types: tuple[str, str] | None = None) -> Case:
    shapes = (shape for shape in shapes_of(target) if shape.opcode == opcode and lanes in (None, shape.wave_size))
    return Case(target, next(shape for shape in shapes if types in (None, (shape.a.type, shape.b.type))))


def every_shape() -> list[tuple[str, MatrixShape]]:
    """Of the 25 pairs of formats that an opcode may take, five: each format once on each side."""
    return [
        (target, shape)
        for target in TARGETS
        for shape in shapes_of(target)
        if not shape.modifiers or (shape.modifiers[1][1] - shape.modifiers[0][1]) % 5 == 2
    ]


def name(value: object) -> str:
    return f"{value.opcode}-{value.a.type}-{value.wave_size}" if isinstance(value, MatrixShape) else str(value)


@pytest.mark.parametrize(("target", "shape"), every_shape(), ids=name)
def test_every_shape(target: str, shape: MatrixShape) -> None:
    Case(target, shape).check()


@pytest.mark.parametrize(("target", "shape"), every_shape()[::13], ids=name)
def test_a_sample_of_shapes_on_the_jit(target: str, shape: MatrixShape) -> None:
    Case(target, shape).check(engine="jit")


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_the_engines_round_alike(target: str) -> None:
    one = case(target, "v_mfma_f32_32x32x8f16" if target == "gfx942" else "v_wmma_f32_16x16x16_f16")
    inputs = {first: one.random.integers(1 << 32, size=rows.shape, dtype="u4") for first, rows in one.inputs().items()}
    np.testing.assert_array_equal(*(execute(target, one.text(), inputs, engine=engine) for engine in ("numpy", "jit")))


@pytest.mark.parametrize(
    ("target", "opcode"),
    [
        ("gfx942", "v_mfma_f32_16x16x16f16"),
        ("gfx942", "v_mfma_f64_16x16x4f64"),
        ("gfx942", "v_mfma_f64_4x4x4f64"),
        ("gfx1100", "v_wmma_f16_16x16x16_f16"),
        ("gfx1200", "v_wmma_f16_16x16x16_f16"),
        ("gfx1200", "v_wmma_bf16_16x16x16_bf16"),
        ("gfx1250", "v_wmma_bf16_16x16x32_bf16"),
        ("gfx1250", "v_wmma_bf16f32_16x16x32_bf16"),
    ],
)
def test_a_constant_is_every_element_of_c(target: str, opcode: str) -> None:
    one = case(target, opcode)
    one.check(one.a @ one.b + 2, one.text(c="2.0"))


def test_exec_is_ignored() -> None:
    one = case("gfx942", "v_mfma_f32_16x16x16f16")
    one.check(text="s_mov_b64 exec, 5\n" + one.text())


@pytest.mark.parametrize(
    ("opcode", "cbsz", "abid"),
    [("v_mfma_f32_32x32x1f32", 1, 1), ("v_mfma_f32_16x16x4f16", 1, 0), ("v_mfma_i32_4x4x4i8", 3, 5)],
)
def test_blocks_of_a_are_broadcast(opcode: str, cbsz: int, abid: int) -> None:
    one = case("gfx942", opcode)
    sources = (np.arange(one.shape.blocks) >> cbsz << cbsz) + abid
    one.check(one.a[sources] @ one.b + one.c, one.text(f"cbsz:{cbsz} abid:{abid}"))


def test_a_broadcast_beyond_the_blocks_is_a_fault() -> None:
    one = case("gfx942", "v_mfma_f32_32x32x1f32")
    with pytest.raises(roc_vm.KernelFault, match="cbsz:2"):
        one.check(text=one.text("cbsz:2"))


@pytest.mark.parametrize(
    ("blgp", "sources"), [*enumerate(["0123", "0101", "2323", "1230", "0000", "1111", "2222", "3333"])]
)
def test_lane_groups_of_b_are_permuted(blgp: int, sources: str) -> None:
    one = case("gfx90a", "v_mfma_f32_16x16x1f32")
    one.check(one.a @ one.b[list(map(int, sources))] + one.c, one.text(f"blgp:{blgp}"))


@pytest.mark.parametrize("signs", [(1, 0, 0), (0, 1, 1), (1, 1, 0)])
def test_blgp_negates_doubles(signs: tuple[int, int, int]) -> None:
    one = case("gfx942", "v_mfma_f64_16x16x4f64")
    a, b, c = (matrix * (-1) ** sign for matrix, sign in zip((one.a, one.b, one.c), signs, strict=True))
    one.check(a @ b + c, one.text(f"neg:{list(signs)}"))


@pytest.mark.parametrize(("target", "flushes"), [("gfx908", False), ("gfx90a", True), ("gfx942", False)])
def test_subnormal_halves_are_flushed_on_cdna2_only(target: str, flushes: bool) -> None:
    one = case(target, "v_mfma_f32_16x16x16f16")
    one.a, one.c = one.a * 2.0**-20, one.c * 0
    one.check(one.c if flushes else one.product(), mode=0)


@pytest.mark.parametrize("mode", [0, KEEP_SUBNORMALS])
def test_subnormal_singles_follow_the_mode(mode: int) -> None:
    one = case("gfx942", "v_mfma_f32_16x16x4f32")
    one.a, one.c = one.a * 2.0**-140, one.c * 2.0**-140
    one.check(one.product() if mode else one.c, mode=mode)


def test_xf32_keeps_ten_bits() -> None:
    one = case("gfx942", "v_mfma_f32_16x16x8_xf32")
    expected = one.product()
    one.a = one.a * (1 + 2.0**-12)
    one.check(expected)


@pytest.mark.parametrize(
    ("target", "opcode", "large", "largest"),
    [
        ("gfx1200", "v_wmma_f16_16x16x16_f16", 2.0**10, 65504),
        ("gfx942", "v_mfma_f32_16x16x16bf16_1k", 2.0**100, float(np.finfo("f4").max)),
    ],
)
def test_the_overflow_mode_saturates_but_keeps_true_infinities(
    target: str, opcode: str, large: float, largest: float
) -> None:
    one = case(target, opcode)
    one.a, one.b, one.c = abs(one.a) * large, abs(one.b) * large, one.c * 0
    one.c[0, 3, 5] = np.inf
    exact = one.product()
    one.check(np.where(exact > largest, np.inf, exact))
    one.check(np.where(np.isinf(exact), exact, exact.clip(max=largest)), mode=KEEP_SUBNORMALS | SATURATE)


@pytest.mark.parametrize("opcode", ["v_wmma_i32_16x16x16_iu8", "v_wmma_i32_16x16x16_iu4"])
@pytest.mark.parametrize("signs", [(1, 0), (0, 1), (1, 1)])
def test_neg_makes_integers_signed(opcode: str, signs: tuple[int, int]) -> None:
    one = case("gfx1100", opcode)
    top = 1 << one.shape.a.bits
    a, b = (matrix - sign * top * (matrix >= top // 2) for matrix, sign in zip((one.a, one.b), signs, strict=True))
    one.check(a @ b + one.c, one.text(f"neg_lo:{[*signs, 0]}"))


def test_integers_wrap_unless_clamped() -> None:
    one = case("gfx1250", "v_wmma_i32_16x16x64_iu8")
    one.a[0, 0], one.b[0, :, 0] = 255, 255
    one.c = one.c + (2**31 - 1_000_000)
    one.check((one.product() + 2**31) % 2**32 - 2**31)
    one.check(one.product().clip(max=2**31 - 1), one.text("clamp"))


def test_neg_applies_to_even_and_odd_columns_and_to_c() -> None:
    one = case("gfx1200", "v_wmma_f32_16x16x16_bf16")
    even = np.where(np.arange(16) % 2, 1, -1)
    one.check((one.a * even) @ (one.b * -even[:, None]) - abs(one.c), one.text("neg_lo:[1,0,1] neg_hi:[0,1,1]"))


def test_op_sel_picks_a_half_and_keeps_the_other() -> None:
    one = case("gfx1100", "v_wmma_f16_16x16x16_f16")
    inputs = one.inputs()
    inputs[C], inputs[D] = inputs[C] & 0xFFFF_0000, np.full_like(inputs[C], 0x1234_5678)
    halves = unpacked(execute("gfx1100", one.text("op_sel:[0,0,1]"), inputs)[D : D + 8], 16, np.float16)
    np.testing.assert_array_equal(halves[:, 1::2], one.product()[positions(one.shape.d, "block", "m", "n")][:, 1::2])
    assert (halves[:, ::2].view("u2") == 0x5678).all()


def test_each_half_of_an_rdna3_wave_uses_its_own_copy() -> None:
    one = case("gfx1100", "v_wmma_f32_16x16x16_f16")
    inputs = one.inputs()
    inputs[A][:, 16:] ^= 0x8000_8000
    one.check(np.where(np.arange(16)[:, None] % 2, -one.a, one.a) @ one.b + one.c, inputs=inputs)


@pytest.mark.parametrize(
    ("target", "opcode", "lanes", "modifiers", "mask"),
    [
        ("gfx942", "v_smfmac_f32_16x16x32_f16", 64, "abid:2", 0x00FF_0000),
        ("gfx942", "v_smfmac_f32_16x16x32_f16", 64, "cbsz:1 abid:2", 0x0000_00FF),
        ("gfx942", "v_smfmac_i32_32x32x32_i8", 64, "abid:1", 0xFFFF_0000),
        ("gfx950", "v_smfmac_f32_16x16x64_bf16", 64, "abid:1", 0xFFFF_0000),
        ("gfx1200", "v_swmmac_f32_16x16x32_f16", 32, "index_key:1", 0xFFFF_0000),
        ("gfx1200", "v_swmmac_f32_16x16x32_fp8_bf8", 64, "index_key:3", 0xFF00_0000),
    ],
)
def test_a_set_of_indices_is_chosen(target: str, opcode: str, lanes: int, modifiers: str, mask: int) -> None:
    one = case(target, opcode, lanes)
    inputs = one.inputs()
    inputs[EXTRA] &= mask
    one.check(text=one.text(modifiers), inputs=inputs)


def test_rows_of_b_that_are_not_selected_may_hold_anything() -> None:
    one = case("gfx942", "v_smfmac_f32_32x32x16_f16")
    one.b = np.where(one.random.random(one.b.shape) < 0.1, one.random.choice([np.inf, -np.inf, np.nan], 32), one.b)
    one.a[0, 3, 2] = np.inf
    expected = one.product()
    assert all(test(expected).any() for test in (np.isfinite, np.isnan, np.isposinf, np.isneginf))
    one.check(expected)


def test_op_sel_picks_the_byte_of_a_scale() -> None:
    one = case("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", types=("fp8", "fp4"))
    inputs = one.inputs()
    inputs[EXTRA] &= 0x0000_FF00
    inputs[EXTRA + 2] &= 0x00FF_0000
    one.check(text=one.text("op_sel:[1,0,0] op_sel_hi:[0,1,0]"), inputs=inputs)


def test_scales_may_cancel_beyond_the_range_of_f32_or_be_nan() -> None:
    one = case("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", types=("fp4", "fp4"))
    one.a_scale, one.b_scale = one.a_scale * 2.0**126, one.b_scale * 2.0**-126
    one.a_scale[0, 2, :32] = np.nan
    one.check()


def test_a_constant_scale_on_cdna4_is_a_float() -> None:
    one = case("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", types=("fp4", "fp4"))
    words = np.frombuffer(roc_isa.assemble(one.text(), "gfx950"), "u4").copy()
    words[1] = words[1] >> 18 << 18 | 240 << 9 | 246  # 0.5 and 4.0, which LLVM's syntax doesn't allow here.
    one.check(2 * one.a @ one.b + one.c, f".long {', '.join(map(str, words))}")


def test_an_inline_zero_is_the_neutral_scale_on_gfx1250() -> None:
    one = case("gfx1250", "v_wmma_scale_f32_16x16x128_f8f6f4", types=("fp8", "fp4"))
    one.check(one.a @ one.b + one.c, one.text(scales="0, 0"))
    one.check(4 * one.a @ one.b + one.c, "s_mov_b32 s4, 0x3381\n" + one.text(scales="s4, 0"))


def test_scales_in_the_upper_lanes_and_in_e4m3() -> None:
    one = case("gfx1250", "v_wmma_scale16_f32_16x16x128_f8f6f4", types=("fp4", "fp4"))
    one.a_scale = one.a_scale * 1.5
    inputs = one.inputs()
    assert one.shape.a_scale
    inputs[EXTRA] = packed(one.a_scale[positions(one.shape.a_scale, "block", "m", "k")].astype(DTYPES["fp8"]), 8)
    inputs[EXTRA][:, :16] = inputs[EXTRA + 2][:, 16:] = 0
    one.check(text=one.text("matrix_a_scale:MATRIX_SCALE_ROW1 matrix_a_scale_fmt:MATRIX_SCALE_FMT_E4M3"), inputs=inputs)
