"""The decoder's handling of targets, bad input, whole sections and added instructions."""

import random

import numpy as np
import pytest

import roc_isa
from roc_isa import Decoder, InvalidInstruction, PluginError, Unsupported
from roc_isa.assembly.expressions import Scope
from roc_isa.assembly.lexer import Tokens
from roc_isa.encodings import Codec, NewInstruction
from tests.support.encodings import FAMILIES, words


def test_every_processor_decodes_and_has_only_its_own_instructions():
    for arch in roc_isa.architectures():
        if arch.isa == "amdgpu":
            assert str(Decoder(arch.name).decode(words(0x7E020280))) == "v_mov_b32_e32 v1, 0"
    has_dot = {name: "v_dot2_f32_f16" in Decoder(name).opcodes for name in ("gfx1010", "gfx1011", "gfx10-1-generic")}
    assert has_dot == {"gfx1010": False, "gfx1011": True, "gfx10-1-generic": False}
    assert Decoder("gfx90a:xnack+").arch.name == "gfx90a"


@pytest.mark.parametrize("dtype", ["u1", "<u2", "<u4", "<u8"])
def test_offsets_count_bytes_in_any_buffer(dtype):
    data, decoder = np.frombuffer(words(*range(0xBF800000, 0xBF800010)), dtype), Decoder("gfx942")
    for buffer in (data, memoryview(data), np.repeat(data, 2)[::2]):
        assert [str(decoder.decode(buffer, 4 * n)) for n in range(16)] == [f"s_nop {n}" for n in range(16)]
        assert decoder.listing(buffer, [60]).lines() == [f"s_nop {n}" for n in range(16)]


def test_what_a_processor_lacks_is_refused_by_name():
    with pytest.raises(Unsupported, match="gfx942 has no wave size 32: use 64"):
        Decoder("gfx942", wave_size=32)
    with pytest.raises(Unsupported, match="unknown syntax 'sp3'"):
        Decoder("gfx942").decode(words(0xBF800000)).disassemble("sp3")
    with pytest.raises(Unsupported, match="gfx908 has no opcode v_mov_b64"):
        Decoder("gfx908").mnemonic("v_mov_b64")


@pytest.mark.parametrize(
    ("data", "offset", "message"),
    [
        (b"", 0, "0 are left"),
        (b"\x00\x00\x80", 0, "3 are left"),
        (words(0xBF800000), 8, "0 are left"),
        (words(0xBF800000), -4, "negative"),
        (words(0xFFFFFFFF), 0, "0xffffffff is not a gfx942 instruction"),
        (words(0xBE8000FF), 0, "s_mov_b32 is cut short: it takes 8 bytes"),
        (words(0xBE8000D1), 0, "operand code 209"),
    ],
)
def test_bad_words_say_what_is_wrong(data, offset, message):
    with pytest.raises(InvalidInstruction, match=message):
        Decoder("gfx942").decode(data, offset)


@pytest.mark.parametrize(
    ("line", "place", "shipped"),
    [
        ("v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[24:39], v[0:7], v200, v196", 1, 0x000389C8),
        ("v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[24:39], v[0:7], v200, v196", 1, 0x020389C8),
        ("v_wmma_f32_32x16x128_f4 v[124:139], v[0:15], v[16:23], v[124:139]", 0, 0xCC88007C),
        ("tensor_load_to_lds s[0:3], s[4:11]", 0, 0x00000000_D0310000),
    ],
)
def test_shipped_gfx1250_code_sets_unused_bits_otherwise(line, place, shipped):
    data = bytearray(roc_isa.assemble(line, "gfx1250"))
    size = 8 if line.startswith("tensor") else 4
    assert data[4 * place : 4 * place + size] != shipped.to_bytes(size, "little")
    data[4 * place : 4 * place + size] = shipped.to_bytes(size, "little")
    instruction = Decoder("gfx1250").decode(data)
    assert (str(instruction), instruction.size) == (line, len(data))


def test_a_listing_goes_on_after_bad_words_and_restarts_at_symbols():
    data = words(0xBF800000, 0xFFFFFFFF, 0xBE8000FF, 0xBF82FFFD, 0xBE8000FF, 0xBF82FFFD) + b"\x01\x02"
    listing = Decoder("gfx942").listing(data, starts=[12])
    assert list(listing) == [
        (0, "s_nop 0"),
        (4, ".long 0xffffffff"),
        (8, ".long 0xbe8000ff"),
        (12, "s_branch 65533"),
        (16, "s_mov_b32 s0, 0xbf82fffd"),
        (24, ".byte 0x01, 0x02"),
    ]
    assert listing.branches() == {3: 4}
    assert len(Decoder("gfx942").listing(b"")) == 0


def test_padding_is_two_or_more_zero_words():
    listing = Decoder("gfx1100").listing(words(0, 0xBF800000, 0, 0, 0, 0xBE8000FF, 0, 0, 0))
    assert listing.lines(padding=False) == ["v_illegal", "s_nop 0", "s_mov_b32 s0, lit(0x0)"]
    assert len(listing.lines()) == 8


@pytest.mark.parametrize("arch", FAMILIES)
def test_any_bytes_decode_or_are_refused_and_list_as_they_decode(arch):
    decoder, rng = Decoder(arch), random.Random(arch)
    pieces = [data for opcode in rng.sample(sorted(decoder.opcodes), 40) for data in decoder.examples(opcode)]
    pieces += [piece[:4] + rng.randbytes(4) for piece in pieces] + [rng.randbytes(4) for _ in range(400)]
    data = b"".join(rng.choices(pieces, k=2000)) + rng.randbytes(rng.randrange(4))
    starts = sorted({0, *(4 * rng.randrange(len(data) // 4) for _ in range(50))})
    listing = decoder.listing(data, starts)
    assert list(listing) == list(Codec.listing(decoder._codec, data, starts))
    assert b"".join(listing.encodings[kind] for kind in listing.line_kinds) == data
    for encoding, opcode in zip(listing.encodings, listing.opcodes, strict=True):
        if opcode:
            instruction = decoder.decode(encoding).in_mode(rng.getrandbits(8), rng.getrandbits(4))
            assert instruction.disassemble("rocjitsu").startswith(instruction.mnemonic.split()[0])
            assert instruction.defs.isdisjoint(instruction.implicit_defs)
            assert instruction.uses.isdisjoint(instruction.implicit_uses)
            assert len(instruction.src_operands + instruction.dst_operands) >= len(instruction.operands)


def extended(arch, new):
    codec = roc_isa.target(arch).encodings[0].codec(32, None)
    return new.codec(32, codec)


def test_a_new_instruction_gets_all_the_forms_of_its_model():
    codec = extended("gfx1100", NewInstruction("v_nand_b32", like="v_xor_b32", numbers={"VOP2": 0x3D}))
    for operands in ("v1, s2, v3", "v1, v2, v3 row_shl:1"):
        model = int.from_bytes(roc_isa.assemble(f"v_xor_b32 {operands}", "gfx1100"), "little")
        data, _ = codec.encode(Tokens(f"v_nand_b32 {operands}"), Scope())
        assert int.from_bytes(data, "little") == model & ~(63 << 25) | 0x3D << 25
        assert (codec.decode(data, 0).opcode, codec.decode(data, 0).defs) == ("v_nand_b32", {"v1"})
    assert "v_nand_b32" in codec.opcodes and "v_nand_b32" not in Decoder("gfx1030").opcodes


@pytest.mark.parametrize(
    ("name", "like", "numbers", "message"),
    [
        ("v_new", "v_none", {"VOP2": 0x3D}, "gfx1100 has no v_none"),
        ("v_and_b32", "v_xor_b32", {"VOP2": 0x3D}, "a lower-case name that gfx1100 doesn't have"),
        ("v_new", "v_xor_b32", {"SOP2": 0x3D}, "give its number in VOP2 or VOP3"),
        ("v_new", "v_xor_b32", {"VOP2": 0x3E}, "VOP2 has no opcode number 62"),
        ("v_new", "v_xor_b32", {"VOP2": 3}, "VOP2 3 is v_add_f32"),
    ],
)
def test_a_new_instruction_may_not_clash(name, like, numbers, message):
    with pytest.raises(PluginError, match=message):
        extended("gfx1100", NewInstruction(name, like, numbers))
