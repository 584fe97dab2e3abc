"""Layouts against places that AMD's matrix calculator and manuals give, and against the decoder's operands."""

import pytest

import roc_isa
from roc_isa.amdgpu.matrix import COPY, SPARE, bits
from roc_isa.semantics import coverage
from tests.support.matrices import shapes_of

TARGETS = ("gfx908", "gfx90a", "gfx942", "gfx9-4-generic", "gfx950", "gfx1030", "gfx1100", "gfx1200", "gfx1250")
TARGETS += ("gfx1170", "gfx1250-strict", "gfx12-5-generic")


@pytest.mark.parametrize("target", TARGETS)
def test_the_shapes_are_the_decoders_matrix_instructions(target: str) -> None:
    shapes = shapes_of(target)
    for wave_size in roc_isa.get_architecture(target).wave_sizes:
        decoder = roc_isa.Decoder(target, wave_size)
        candidates = (opcode for opcode in decoder.opcodes if any(word in opcode for word in ("mfma", "wmma")))
        opcodes = set(candidates) - coverage(target).excluded.keys()
        assert {shape.opcode for shape in shapes if shape.wave_size == wave_size} == opcodes
        for shape in shapes:
            if shape.wave_size == wave_size and not shape.modifiers:
                operands = decoder.decode(decoder.examples(shape.opcode)[0]).operands
                layouts = {"vdst": shape.d, "src0": shape.a, "src1": shape.b, "src2": shape.c, "index": shape.indices}
                widths = {role: layout.registers for role, layout in layouts.items() if layout}
                assert {role: operands[role].width for role in widths} == widths, shape.opcode


@pytest.mark.parametrize("target", TARGETS)
def test_each_element_has_one_place(target: str) -> None:
    for shape in shapes_of(target):
        m, n, block = bits("m", shape.m), bits("n", shape.n), bits("block", shape.blocks)
        k, kept = bits("k", shape.k), bits("k", shape.k // (1 + shape.sparse))
        runs = k[shape.scale_block.bit_length() - 1 :]
        for layout, coordinates in [
            *[(shape.a, m + kept), (shape.b, n + k), (shape.c, m + n), (shape.d, m + n)],
            *[(shape.indices, m + kept), (shape.a_scale, m + runs), (shape.b_scale, n + runs)],
        ]:
            if layout:
                used = [bit for bit in layout.lanes + layout.elements if bit not in (COPY, SPARE)]
                assert sorted(used) == sorted(coordinates + block), shape.opcode
                assert 1 << len(layout.lanes) == shape.wave_size


# Target, opcode, wave size, operand, its type where there is a choice, coordinates; and the lane and element.
PLACES = [
    ("gfx942", "v_mfma_f32_32x32x1f32", 64, "d", "f32", {"block": 1, "m": 27, "n": 31}, 31, 31),
    ("gfx942", "v_mfma_f32_32x32x8f16", 64, "d", "f32", {"m": 12, "n": 0}, 32, 4),
    ("gfx942", "v_mfma_f32_4x4x4f16", 64, "d", "f32", {"block": 15, "m": 3, "n": 3}, 63, 3),
    ("gfx942", "v_mfma_f64_16x16x4f64", 64, "d", "f64", {"m": 6, "n": 1}, 33, 1),
    ("gfx942", "v_mfma_f64_4x4x4f64", 64, "d", "f64", {"block": 1, "m": 2, "n": 3}, 39, 0),
    ("gfx950", "v_smfmac_f32_16x16x64_f16", 64, "b", "f16", {"k": 43, "n": 2}, 18, 11),
    ("gfx950", "v_smfmac_i32_32x32x64_i8", 64, "b", "i8", {"k": 52, "n": 17}, 49, 20),
    ("gfx950", "v_mfma_f32_32x32x64_f8f6f4", 64, "a", "fp4", {"m": 5, "k": 33}, 37, 1),
    ("gfx1100", "v_wmma_f32_16x16x16_f16", 32, "d", "f32", {"m": 5, "n": 3}, 19, 2),
    ("gfx1100", "v_wmma_f16_16x16x16_f16", 64, "d", "f16", {"m": 7, "n": 3}, 51, 2),
    ("gfx1200", "v_wmma_f32_16x16x16_f16", 32, "b", "f16", {"k": 13, "n": 3}, 19, 5),
    ("gfx1200", "v_wmma_f32_16x16x16_f16", 64, "d", "f32", {"m": 5, "n": 0}, 32, 1),
    ("gfx1200", "v_wmma_i32_16x16x16_iu8", 64, "b", "iu8", {"k": 6, "n": 1}, 33, 2),
    ("gfx1200", "v_wmma_i32_16x16x32_iu4", 64, "b", "iu4", {"k": 17, "n": 1}, 17, 1),
    ("gfx1250", "v_wmma_f32_16x16x4_f32", 32, "a", "f32", {"m": 1, "k": 3}, 17, 1),
    ("gfx1250", "v_wmma_f32_16x16x32_f16", 32, "a", "f16", {"m": 1, "k": 24}, 17, 8),
    ("gfx1250", "v_wmma_i32_16x16x64_iu8", 32, "a", "iu8", {"m": 1, "k": 28}, 17, 12),
    ("gfx1250", "v_wmma_f32_16x16x128_f8f6f4", 32, "a", "fp8", {"m": 2, "k": 80}, 18, 32),
    ("gfx1250", "v_wmma_f32_16x16x128_f8f6f4", 32, "a", "fp6", {"m": 2, "k": 97}, 18, 33),
    ("gfx1250", "v_wmma_scale16_f32_32x16x128_f4", 32, "a_scale", "e8m0", {"m": 24, "k": 80}, 24, 5),
    ("gfx1250", "v_wmma_f32_32x16x128_f4", 32, "d", "f32", {"m": 25, "n": 4}, 20, 9),
    ("gfx1250", "v_swmmac_f32_16x16x64_f16", 32, "b", "f16", {"k": 48, "n": 0}, 16, 16),
    ("gfx1250", "v_swmmac_f32_16x16x64_f16", 32, "indices", "index", {"m": 1, "k": 18}, 17, 2),
]


@pytest.mark.parametrize(("target", "opcode", "lanes", "operand", "type", "coordinates", "lane", "element"), PLACES)
def test_known_places(
    target: str, opcode: str, lanes: int, operand: str, type: str, coordinates: dict[str, int], lane: int, element: int
) -> None:
    layouts = (getattr(each, operand) for each in shapes_of(target) if (each.opcode, each.wave_size) == (opcode, lanes))
    layout = next(layout for layout in layouts if layout.type == type)
    assert layout.place(coordinates) == (lane, element)
    assert layout.coordinates(lane, element).items() >= coordinates.items()
