"""A matrix instruction with operands, and the product that NumPy expects of it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import roc_isa
from roc_isa.amdgpu.matrix import MIXED_FORMATS, SPARE, Layout, MatrixShape
from tests.support import rdna_sums
from tests.support.matrices import (
    DTYPES,
    KEEP_SUBNORMALS,
    Array,
    execute,
    packed,
    positions,
    registers_text,
    shapes_of,
    unpacked,
)

A, B, C, D, EXTRA = 0, 16, 32, 64, 96


def registers(layout: Layout, matrix: Array, *axes: str) -> Array:
    return packed(matrix[positions(layout, "block", *axes)].astype(DTYPES[layout.type]), layout.bits)


@dataclass
class Case:
    """An instruction with operands whose sums are exact in f32, in any order. Matrices are f64, with blocks first."""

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
        if self.target in rdna_sums.TARGETS and self.shape.d.type != "i32":
            return rdna_sums.product(self.target, self.shape, a[0], b[0], self.c[0], self.indices[0])[None]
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


def name(value: object) -> str:
    return f"{value.opcode}-{value.a.type}-{value.wave_size}" if isinstance(value, MatrixShape) else str(value)
