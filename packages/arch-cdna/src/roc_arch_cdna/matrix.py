"""The MFMA and SMFMAC instructions of CDNA 1 to 4."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from roc_arch_cdna.summation import summation
from roc_isa.amdgpu.extending import MIXED_FORMATS, TYPE_BITS, Layout, MatrixShape, Subnormals, bits
from roc_isa.extending import Architecture

_LANES = 64
_RESULT_TYPES = {"i8": "i32", "f64": "f64"}
_FP8_PAIRS = tuple(itertools.product(("fp8", "bf8"), repeat=2))


@functools.cache
def shapes(arch: Architecture) -> tuple[MatrixShape, ...]:
    """Return a processor's matrix instructions."""
    found = [*_first_generations(arch), *_later_generations(arch)]
    if arch.has("gfx950-insts"):
        found += _mixed_formats()
    return tuple(_with_float_rules(arch, shape) for shape in found)


def _first_generations(arch: Architecture) -> Iterator[MatrixShape]:
    """Yield the shapes that CDNA 1 and 2 brought. Each type has five, which give a lane the same number of columns."""
    families = [("f32", "f32", 1), ("f16", "f16", 4), ("i8", "i8", 4)]
    if not arch.has("gfx940-insts"):
        families.append(("bf16", "bf16", 2))
    if arch.has("gfx90a-insts"):
        families.append(("bf16", "bf16_1k", 4))
        yield _dense("v_mfma_f64_16x16x4f64", 16, 4, "f64", "f64")
        yield _dense("v_mfma_f64_4x4x4f64", 4, 4, "f64", "f64", blocks=4)
    for type, suffix, run in families:
        for side, blocks in (32, 2), (16, 4), (4, 16), (32, 1), (16, 1):
            if type == "i8" and blocks == 1 and arch.has("gfx940-insts"):
                continue
            k = run * _LANES // side // blocks
            opcode = f"v_mfma_{_RESULT_TYPES.get(type, 'f32')}_{side}x{side}x{k}{suffix}"
            yield _dense(opcode, side, k, type, type, blocks)


def _later_generations(arch: Architecture) -> Iterator[MatrixShape]:
    """Yield the shapes of CDNA 3 and 4, by the number of registers that a lane has for A."""
    if not arch.has("gfx940-insts"):
        return
    dense: list[tuple[str, str, int]] = [("i8", "i8", 2)]
    sparse: list[tuple[str, str, int]] = [(type, type, 2) for type in ("f16", "bf16", "i8")]
    if arch.has("xf32-insts"):
        dense.append(("xf32", "xf32", 2))
    if arch.has("fp8-insts"):
        dense += [(a, b, 2) for a, b in _FP8_PAIRS]
        sparse += [(a, b, 2) for a, b in _FP8_PAIRS]
    if arch.has("gfx950-insts"):
        dense += [(type, type, 4) for type in ("f16", "bf16", "i8")]
        sparse += [(a, b, 4) for a, b, _ in sparse]
    for name, build, rows, density in ("mfma", _dense, dense, 1), ("smfmac", _sparse, sparse, 2):
        for (a, b, registers), side in itertools.product(rows, (16, 32)):
            k = registers * 32 // TYPE_BITS[a] * _LANES // side * density
            is_fp8 = (a, b) in _FP8_PAIRS
            opcode = f"v_{name}_{_RESULT_TYPES.get(a, 'f32')}_{side}x{side}x{k}_{f'{a}_{b}' if is_fp8 else a}"
            variant = "fnuz" if is_fp8 and not arch.has("gfx950-insts") else ""
            yield build(opcode, side, k, a + variant, b + variant)


def _mixed_formats() -> Iterator[MatrixShape]:
    for (side, k), a, b in itertools.product(((16, 128), (32, 64)), MIXED_FORMATS, MIXED_FORMATS):
        name = f"f32_{side}x{side}x{k}_f8f6f4"
        modifiers = ("cbsz", MIXED_FORMATS.index(a)), ("blgp", MIXED_FORMATS.index(b))
        shape = replace(_dense(f"v_mfma_{name}", side, k, a, b), modifiers=modifiers)
        a_scale, b_scale = (Layout.of("e8m0", bits(axis, side) + bits("k", k)[5:], []) for axis in "mn")
        yield shape
        yield replace(shape, opcode=f"v_mfma_scale_{name}", a_scale=a_scale, b_scale=b_scale, scale_block=32)


def _dense(opcode: str, side: int, k: int, a: str, b: str, blocks: int = 1) -> MatrixShape:
    result = _result(_RESULT_TYPES.get(a, "f32"), side, blocks)
    inputs = _input(a, "m", side, k, blocks), _input(b, "n", side, k, blocks)
    return MatrixShape(opcode, side, side, k, *inputs, result, result, blocks)


def _sparse(opcode: str, side: int, k: int, a: str, b: str) -> MatrixShape:
    kept = _input(a, "m", side, k // 2)
    return replace(_dense(opcode, side, k, a, b), a=kept, indices=Layout.of("index", kept.lanes, kept.elements))


@functools.cache
def _input(type: str, axis: str, side: int, k: int, blocks: int = 1) -> Layout:
    """Give each lane a run of consecutive columns, or two runs if one would take eight registers."""
    run = k * side * blocks // _LANES
    if run * TYPE_BITS[type] == 256:
        run //= 2
    lanes = bits(axis, side) + bits("block", blocks) + bits("k", k)[run.bit_length() - 1 :]
    return Layout.of(type, lanes[:6], bits("k", k))


@functools.cache
def _result(type: str, side: int, blocks: int) -> Layout:
    """Give each lane runs of four consecutive rows, or single rows of doubles."""
    m, n, block = bits("m", side), bits("n", side), bits("block", blocks)
    lanes = n + block + m if type == "f64" else n + m[2:] + block
    return Layout.of(type, lanes[:6], m + block)


def _with_float_rules(arch: Architecture, shape: MatrixShape) -> MatrixShape:
    subnormals = Subnormals.BY_MODE if shape.a.type == "f32" else Subnormals.KEEP
    if shape.a.bits == 16 and arch.has("gfx90a-insts") and not arch.has("gfx940-insts"):
        subnormals = Subnormals.FLUSH
    saturable = arch.has("gfx940-insts") and shape.d.type != "f64"
    return replace(shape, summation=summation(arch, shape), subnormals=subnormals, saturable=saturable)
