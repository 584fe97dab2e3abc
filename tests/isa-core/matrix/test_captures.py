"""Matrix and dot instructions against what real GPUs computed. The files in `captures` say where that comes from."""

import itertools
import struct
from pathlib import Path

import numpy as np
import pytest

from tests.support.matrices import DTYPES, execute, packed, positions
from tests.support.products import A, B, C, D, case

ENGINES = pytest.mark.parametrize("engine", ["numpy", "jit"])


def rows_in(file):
    lines = (Path(__file__).with_name("captures") / file).read_text().splitlines()
    return [line.split() for line in lines if not line.startswith("#")]


def by_opcode(file):
    sections = {}
    for row in rows_in(file):
        if len(row) == 1:
            rows = sections[row[0]] = []
        else:
            rows.append(row)
    return sections


def words(texts):
    return np.array([int(text, 16) for text in texts], "u4")


def everywhere(word, lanes=32, registers=1):
    return np.full((registers, lanes), word, "u4")


DOTS, WMMA_ROWS, MFMA_ROWS = map(by_opcode, ("dots.txt", "wmma_rows.txt", "mfma_rows.txt"))


@ENGINES
@pytest.mark.parametrize(
    ("target", "opcode"),
    [(target, opcode) for opcode in DOTS for target in ("gfx1100", "gfx1201")["dot4" in opcode :]],
)
def test_dots(target, opcode, engine):
    rows = [(*row[:3], row[3] if target == "gfx1100" or row[4] == "=" else row[4]) for row in DOTS[opcode]]
    table = np.resize([words(row) for row in rows if row[3] != "-"], (3, 32, 4))
    half = ".l" * opcode.startswith("v_dot2_f16")
    text = "\n".join(f"{opcode} v{at + 3}{half}, v{at}, v{at + 1}, v{at + 2}{half}" for at in (0, 4, 8))
    after = execute(target, text, {4 * part: table[part].T[:3].copy() for part in range(3)}, engine=engine)
    np.testing.assert_array_equal(after[3:12:4], table[..., 3])


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize(
    ("type", "constant", "expected"),
    [
        ("f16", "1", [0x3440_0000, 0x3380_0000, 0x3400_0000, 0]),
        ("f16", "1.0", [0x4040_0000, 0x3F80_0000, 0x4000_0000, 0]),
        ("f16", "0.15915494", [0x3EF4_8000, 0x3E23_0000, 0x3EA3_0000, 0]),
        ("bf16", "1.0", [0x4040_0000] * 4),
        ("bf16", "0.15915494", [0x3EF3_0000] * 4),
    ],
)
def test_inline_constants_in_dots(target, type, constant, expected):
    one_and_two = everywhere(0x4000_3C00 if type == "f16" else 0x4000_3F80)
    code = {"1": 129, "1.0": 242, "0.15915494": 248}[constant]
    for (low, high), result in zip(itertools.product((0, 1), repeat=2), expected, strict=True):
        first = (0xCC13_0010 if type == "f16" else 0xCC1A_0010) | low << 11
        text = f".long {first}, {code | 256 << 9 | 128 << 18 | (2 | high) << 27}"
        assert execute(target, text, {0: one_and_two})[16, 0] == result


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize("opcode", WMMA_ROWS)
def test_rdna4_wmma(opcode, lanes):
    one = case("gfx1201", opcode, lanes)
    for row in map(words, WMMA_ROWS[opcode]):
        a, b = (packed(part.astype("u2").reshape(lanes // 16, -1).repeat(16, 0), 16) for part in np.split(row[:32], 2))
        after = execute("gfx1201", one.text(), {A: a, B: b, C: everywhere(row[32], lanes, 8)})
        np.testing.assert_array_equal(after[D : D + 256 // lanes], row[33 + (lanes == 64)])


@ENGINES
@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_rdna3_wmma_of_small_integers(type, engine):
    one, numbers = case("gfx1100", f"v_wmma_f32_16x16x16_{type}"), np.arange(256.0).reshape(1, 16, 16)
    one.a, one.b, one.c = numbers * 7 % 17 - 8, numbers * 11 % 17 - 8, numbers * 13 % 129 - 64
    after = execute("gfx1100", one.text(), one.inputs(), engine=engine)
    np.testing.assert_array_equal(
        after[D : D + 8].reshape(16, 16), [words(row) for row in rows_in("small_integers.txt")]
    )


@pytest.mark.parametrize("opcode", MFMA_ROWS)
def test_mi300x_mfma(opcode):
    one = case("gfx942", opcode)
    shape = one.shape
    for row in MFMA_ROWS[opcode]:
        bits = words(text.ljust(8, "0") for text in row)
        a, b = np.split(bits[:-2].view("f4"), 2)
        inputs = {
            first: packed(values[positions(layout, "k")].astype(DTYPES[layout.type]), layout.bits)
            for first, values, layout in ((A, a, shape.a), (B, b, shape.b))
        }
        after = execute("gfx942", one.text(), {**inputs, C: everywhere(bits[-2], 64, shape.c.registers)})
        np.testing.assert_array_equal(after[D : D + shape.d.registers], bits[-1], " ".join(row))


INTEGER_ACCUMULATORS = "0 1 ffffffff 7fffffff 80000000 7ffff000 80001000 12345678"
FLOAT_ACCUMULATORS = "0 1 80000000 3f800001 bf800001 43800001 c3800001 80000001"
# Each type's storage, its sign bit, and its least magnitude that isn't finite.
FINITE = {
    "f16": ("u2", 0x8000, 0x7C00),
    "bf16": ("u2", 0x8000, 0x7F80),
    "fp8": ("u1", 0x80, 0x7F),
    "bf8": ("u1", 0x80, 0x7C),
}


def captured_inputs(fill, target, lanes):
    """Return v0 to v32 as they were for a capture: one word for each eight registers, or draws of xorshift32.

    Draws are taken as they are for "bits". A float type, or A's and B's, makes the factors finite.
    """
    if "," in fill:
        return words(fill.split(",")).repeat(8)[:33, None].repeat(lanes, 1)
    state, draws = 0x1205_6101 if fill == "integers" else 0x1205_6F10, []
    for _ in range(33 * lanes):
        state ^= state << 13 & 0xFFFF_FFFF
        state ^= state >> 17
        state ^= state << 5 & 0xFFFF_FFFF
        draws.append(state)
    registers = np.array(draws, "u4").reshape(33, lanes)
    if fill != "bits":
        accumulators = INTEGER_ACCUMULATORS if fill == "integers" else FLOAT_ACCUMULATORS
        registers[16:32] = words(accumulators.split())[registers[16:32] >> 24 & 7]
    if fill not in ("bits", "integers"):
        for operand, type in zip((registers[:8], registers[8:16]), itertools.cycle(fill.split("_"))):
            dtype, sign, limit = FINITE[type]
            factors = operand.view(dtype)
            factors[:] = factors & sign | (factors & sign - 1) % limit
    pairs = np.array([4, 8, 12, 9, 13, 14], "u4")
    registers[32] = sum(pairs[(registers[32] >> shift & 15) % 6] << shift for shift in range(0, 32, 4))
    if target == "gfx1100":
        registers[:16] = np.tile(registers[:16, :16], lanes // 16)
    return registers


@pytest.mark.parametrize("row", rows_in("tiles.txt"), ids=lambda row: "-".join(row[:5]))
def test_tiles(row):
    target, lanes, first, second, fill, *samples = row
    inputs = {0: captured_inputs(fill, target, int(lanes))}
    numbers, expected = zip(*(sample.split(":") for sample in samples), strict=True)
    for engine in ("numpy", "jit")[: 1 + (len(samples) > 20)]:
        after = execute(target, f".long 0x{first}, 0x{second}", inputs, engine=engine)[int(first, 16) & 255 :]
        np.testing.assert_array_equal(after.ravel()[list(map(int, numbers))], words(expected))


PACKED_FACTORS = {"f16": (0x4000_3C00, 0x4400_4200, 0xC500_C500), "bf16": (0x4000_3F80, 0x4080_4040, 0xC0A0_C0A0)}
INLINE_CODES = (128, 129, 144, 192, 193, 208, 240, 241, 242, 243, 244, 246, 248)
INLINE_RESULTS = {
    "f16": "0 1 10 40 ffff fff0 3800 b800 3c00 bc00 4000 4400 3118",
    "bf16": "0 1 10 40 ffff fff0 3f00 bf00 3f80 bf80 4000 4080 3e22",
}
# For neg_hi from 0 to 7, the results for neg_lo from 0 to 7, as places among the eight values of each type.
SIGN_RESULTS = "01102332 45546776 45546776 01102332 23320110 67764554 67764554 23320110"
SIGNED_VALUES = {"f16": "5530 5060 55d0 51a0 d1a0 d5d0 d060 d530", "bf16": "42a6 420c 42ba 4234 c234 c2ba c20c c2a6"}


def packed_operand_cases(type):
    """Yield the captures of rocjitsu's packed_operand_cases.h: two words, A, B and C, and each 16-bit result."""
    opcode, factors = 0xCC42_0018 if type == "f16" else 0xCC43_0018, PACKED_FACTORS[type]
    values = words(SIGNED_VALUES[type].split())
    for code, result in zip(INLINE_CODES, words(INLINE_RESULTS[type].split()), strict=True):
        yield opcode | 0x4000, 0x1802_1100 | code << 18, (0, 0, factors[2]), result
    for high, low in itertools.product(range(8), repeat=2):
        place = int(SIGN_RESULTS.split()[high][low])
        yield opcode | 0x4000 | high << 8, 0x1C42_1100 | low << 29, factors, values[place]
    for op_sel, op_sel_hi in itertools.product(range(4), range(8)):
        yield opcode | op_sel << 11 | op_sel_hi >> 2 << 14, 0x0442_1100 | (op_sel_hi & 3) << 27, factors, values[0]
    yield opcode | 0xC000, 0x1C42_1100, factors, values[0]


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_modifiers_and_constants_with_16_bit_results(target, type):
    for (first, second, operands, half), is_high in itertools.product(packed_operand_cases(type), (0, 1)):
        expected = int(half) * 0x1_0001
        if target == "gfx1100":
            half = 0 if type == "bf16" and half < 0x80 else int(half)
            expected = half << 16 | 0x1234 if is_high else 0x5678_0000 | half
        inputs = {8 * at: everywhere(word, registers=8) for at, word in enumerate((*operands, 0x5678_1234))}
        after = execute(target, f".long {first | is_high << 13}, {second}", inputs)
        assert (after[24:28] == expected).all(), struct.pack(">II", first | is_high << 13, second).hex(" ", 4)
