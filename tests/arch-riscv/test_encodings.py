"""RV32I and RV64I against llvm-mc, in both directions."""

import random
import re

import pytest

import roc_isa
from tests.support.toolchain import link, llvm_object, run, section

ARCHS = ["rv32i", "rv64i"]
MAJORS = [0x03, 0x0F, 0x13, 0x17, 0x1B, 0x23, 0x33, 0x37, 0x3B, 0x63, 0x67, 0x6F]


def random_words(seed, count):
    """Words of the base set's major opcodes, with the field values that aliases and fixed bits depend on."""
    rng = random.Random(seed)
    for _ in range(count):
        rd, rs1, rs2 = (rng.choice([0, 1, 31, rng.randrange(32), rng.randrange(32)]) for _ in range(3))
        funct7 = rng.choice([0, 0, 0x20, 1, 7, 0x7F, rng.randrange(128)])
        yield funct7 << 25 | rs2 << 20 | rs1 << 15 | rng.randrange(8) << 12 | rd << 7 | rng.choice(MAJORS)
    yield from (0x73, 0x100073, 0xC0001073, 0x8330000F, 0x0FF0000F, 0x0310000F, 0x0F, 0x13, 0x8067)


def llvm_texts(arch, words):
    lines = "".join(f"{byte:#x}\n" for word in words for byte in word.to_bytes(4, "little"))
    output = run("llvm-mc", f"-triple=riscv{arch[2:4]}", "--disassemble", "--show-encoding", stdin=lines).decode()
    found = re.findall(r"^\s*(.*?)\s*# encoding: \[(.*)\]", output, re.MULTILINE)
    return {bytes(int(byte, 16) for byte in data.split(",")): " ".join(text.split()) for text, data in found}


@pytest.mark.parametrize("arch", ARCHS)
def test_text_is_llvms_and_assembles_back(arch):
    words = sorted(set(random_words(1, 12_000)))
    expected = llvm_texts(arch, words)
    decoder, seen, lines, code = roc_isa.Decoder(arch), set(), [], b""
    for data in (word.to_bytes(4, "little") for word in words):
        if expected.get(data, "fence.i") == "fence.i":  # Zifencei isn't part of the base set.
            with pytest.raises(roc_isa.InvalidInstruction):
                decoder.decode(data)
            continue
        inst = decoder.decode(data)
        assert inst.disassemble() == expected[data]
        seen.add(inst.opcode)
        lines += [inst.disassemble(), inst.disassemble("rocjitsu")]
        code += 2 * data
    assert seen == decoder.opcodes
    assert roc_isa.assemble("\n".join(lines), arch) == code


PROGRAM = """
    .option nopic
    .text
start:  li a0, 0x12345678; li a1, -2048; li a2, 0x7ffff800; li a3, 4096  # several on a line
1:  la t0, table
    lui a0, %hi(table + 2044)
    addi a0, a0, %lo(table + 2044)
    sw a1, %lo(table)(a0)
2:  auipc a4, %pcrel_hi(table)
    lw a5, %pcrel_lo(2b)(a4)
    lw a5, table
    sh a5, table + 2, t2
    lbu x5, (fp)
    bgt a0, a1, 1b
    bleu a0, a1, 1f
    call far
    call t0, far
    tail start
    jump far, t3
    add a0, a0, 1
    sgtu a0, a1, a2
    sext.b a0, a1
    zext.h a0, a1
    jalr t0, t1, 4
    fence rw, w
    .align 4
1:  beqz a0, start
    jal far
    .zero 5000
far: ret
    .data
    .p2align 3
table: .word start, far - start
    .half 7
"""


@pytest.mark.parametrize("arch", ARCHS)
def test_a_program_links_as_llvms_does(arch, tmp_path):
    script = tmp_path / "flat.ld"
    script.write_text("SECTIONS { .text 0 : { *(.text) } .data : { *(.data) } }")
    expected = link(llvm_object(PROGRAM, arch), options=("-T", str(script), "-e0", "--oformat=binary"))
    assert roc_isa.assemble(PROGRAM, arch) == expected


@pytest.mark.parametrize("arch", ARCHS)
def test_li_of_32_bits_expands_as_in_llvm(arch):
    rng = random.Random(2)
    values = [rng.randrange(-(2**31), 2**31) >> rng.randrange(32) << rng.choice([0, 0, 12]) for _ in range(300)]
    text = "".join(f"li a0, {value}\n" for value in values if abs(value) < 2**31 and value != 2048)
    assert roc_isa.assemble(text, arch) == section(llvm_object(text, arch), ".text")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("addi a0, a0, 2048", "1:14: 2048 is out of range: expected a number from -2048 to 2047"),
        ("beq a0, a1, 3", "expected an even number"),
        ("ld a0, 0(a1)", "1:1: unknown instruction 'ld' (it needs rv64i)"),
        ("addii a0, a0, 1", "did you mean addi?"),
        ("lw a0, a1", "expected `lw rd, imm(rs1)`"),
        ("lui a0, %lo(1)", "%lo doesn't suit"),
        ("slli a0, a0, 32", "from 0 to 31"),
        ("beqz a0, far\n.zero 5000\nfar:", "1:1: 5004 is out of range"),
        ("x: addi a0, a0, %pcrel_lo(x)", "takes the label of an auipc"),
    ],
)
def test_errors(line, message):
    with pytest.raises(roc_isa.AssemblyError, match=re.escape(message)):
        roc_isa.assemble(line, "rv32i")


def test_registers_and_control_flow():
    def decode(text):
        return roc_isa.Decoder("rv64i").decode(roc_isa.assemble(text, "rv64i"))

    assert (decode("add a0, zero, sp").defs, decode("add a0, zero, sp").uses) == ({"x10"}, {"x2"})
    assert (decode("sd a0, 8(a1)").defs, decode("sd a0, 8(a1)").uses) == (set(), {"x10", "x11"})
    assert decode("bnez a0, -8").branch_offset == -8
    assert "call" in decode("jal 16").flags
    assert "return" in decode("ret").flags
    assert [roc_isa.get_architecture(name).number for name in ARCHS] == [9, 10]
