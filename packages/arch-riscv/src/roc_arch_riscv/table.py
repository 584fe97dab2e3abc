"""The instructions and their spellings. Decoding, printing, parsing and encoding all read these tables."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

REGISTER_NAMES = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{number}" for number in range(8)),
    *(f"s{number}" for number in range(2, 12)),
    *(f"t{number}" for number in range(3, 7)),
)
RA, T1 = 1, 6
FENCE_LETTERS = "iorw"


class Field(NamedTuple):
    """An operand's bits. Each piece is its place in the word, its place in the value, and its width."""

    pieces: tuple[tuple[int, int, int], ...]
    signed: bool = False

    @property
    def values(self) -> range:
        """What the field can hold."""
        step, span = 1 << min(at for _, at, _ in self.pieces), 1 << max(at + width for _, at, width in self.pieces)
        return range(-span // 2, span // 2, step) if self.signed else range(0, span, step)

    def extract(self, word: int) -> int:
        value = sum((word >> place & (1 << width) - 1) << at for place, at, width in self.pieces)
        return value - ((word >> 31) << max(at + width for _, at, width in self.pieces)) if self.signed else value

    def insert(self, value: int) -> int:
        return sum((value >> at & (1 << width) - 1) << place for place, at, width in self.pieces)


def _bits(place: int, width: int, signed: bool = False) -> Field:
    return Field(((place, 0, width),), signed)


_RD, _RS1, _RS2 = _bits(7, 5), _bits(15, 5), _bits(20, 5)
UPPER, LOWER = _bits(12, 20), _bits(20, 12, signed=True)
_STORE = Field(((7, 0, 5), (25, 5, 7)), signed=True)
_BRANCH = Field(((8, 1, 4), (25, 5, 6), (7, 11, 1), (31, 12, 1)), signed=True)
_JUMP = Field(((21, 1, 10), (20, 11, 1), (12, 12, 8), (31, 20, 1)), signed=True)


class Opcode(NamedTuple):
    name: str
    encoding: str
    syntax: str
    """Its operands, by the names of their fields."""
    fields: Mapping[str, Field]
    match: int
    mask: int
    flags: frozenset[str]


class Form(NamedTuple):
    """One way to write an instruction. The fields that its syntax leaves out are fixed."""

    mnemonic: str
    syntax: str
    opcode: str
    fixed: Mapping[str, int] = {}


def _group(
    encoding: str, syntax: str, fields: dict[str, Field], major: int, flags: str = "", /, **functions: int
) -> list[Opcode]:
    """Each function is funct3 in its last hexadecimal digit, and funct7 above that."""
    mask = 0xFFFFFFFF - sum(field.insert(-1) for field in fields.values())
    return [
        Opcode(
            name, encoding, syntax, fields, major | (code & 7) << 12 | code >> 4 << 25, mask, frozenset(flags.split())
        )
        for name, code in functions.items()
    ]


@functools.cache
def opcodes(register_bits: int) -> dict[str, Opcode]:
    """Return the instructions of RV32I or RV64I."""
    three = functools.partial(_group, "R", "rd, rs1, rs2", {"rd": _RD, "rs1": _RS1, "rs2": _RS2})
    immediate = functools.partial(_group, "I", "rd, rs1, imm", {"rd": _RD, "rs1": _RS1, "imm": LOWER})
    indirect = functools.partial(_group, "I", "rd, imm(rs1)", {"rd": _RD, "rs1": _RS1, "imm": LOWER})
    store = functools.partial(_group, "S", "rs2, imm(rs1)", {"rs1": _RS1, "rs2": _RS2, "imm": _STORE}, 0x23, "store")
    branch = functools.partial(_group, "B", "rs1, rs2, imm", {"rs1": _RS1, "rs2": _RS2, "imm": _BRANCH}, 0x63)
    upper = functools.partial(_group, "U", "rd, imm", {"rd": _RD, "imm": UPPER})
    bare = functools.partial(_group, "I", "", {})

    def shift(bits: int, major: int, **functions: int) -> list[Opcode]:
        fields = {"rd": _RD, "rs1": _RS1, "imm": _bits(20, bits.bit_length() - 1)}
        return _group("I", "rd, rs1, imm", fields, major, "", **functions)

    rows = [
        *upper(0x37, lui=0),
        *upper(0x17, auipc=0),
        *_group("J", "rd, imm", {"rd": _RD, "imm": _JUMP}, 0x6F, jal=0),
        *indirect(0x67, "indirect", jalr=0),
        *branch("branch conditional terminator", beq=0, bne=1, blt=4, bge=5, bltu=6, bgeu=7),
        *indirect(0x03, "load", lb=0, lh=1, lw=2, lbu=4, lhu=5),
        *store(sb=0, sh=1, sw=2),
        *immediate(0x13, addi=0, slti=2, sltiu=3, xori=4, ori=6, andi=7),
        *shift(register_bits, 0x13, slli=1, srli=5, srai=0x205),
        *three(0x33, add=0, sub=0x200, sll=1, slt=2, sltu=3, xor=4, srl=5, sra=0x205, **{"or": 6, "and": 7}),
        *_group("I", "pred, succ", {"pred": _bits(24, 4), "succ": _bits(20, 4)}, 0x0F, fence=0),
        *bare(0x8330000F, **{"fence.tso": 0}),
        *bare(0x00000073, ecall=0),
        *bare(0x00100073, "terminator barrier", ebreak=0),
        *bare(0xC0001073, "terminator barrier", unimp=0),
    ]
    if register_bits == 64:
        rows += [
            *indirect(0x03, "load", ld=3, lwu=6),
            *store(sd=3),
            *immediate(0x1B, addiw=0),
            *shift(32, 0x1B, slliw=1, srliw=5, sraiw=0x205),
            *three(0x3B, addw=0, subw=0x200, sllw=1, srlw=5, sraw=0x205),
        ]
    return {row.name: row for row in rows}


PRINTED_ALIASES = (
    Form("nop", "", "addi", {"rd": 0, "rs1": 0, "imm": 0}),
    Form("li", "rd, imm", "addi", {"rs1": 0}),
    Form("mv", "rd, rs1", "addi", {"imm": 0}),
    Form("not", "rd, rs1", "xori", {"imm": -1}),
    Form("zext.b", "rd, rs1", "andi", {"imm": 255}),
    Form("sext.w", "rd, rs1", "addiw", {"imm": 0}),
    Form("neg", "rd, rs2", "sub", {"rs1": 0}),
    Form("negw", "rd, rs2", "subw", {"rs1": 0}),
    Form("seqz", "rd, rs1", "sltiu", {"imm": 1}),
    Form("snez", "rd, rs2", "sltu", {"rs1": 0}),
    Form("sltz", "rd, rs1", "slt", {"rs2": 0}),
    Form("sgtz", "rd, rs2", "slt", {"rs1": 0}),
    Form("beqz", "rs1, imm", "beq", {"rs2": 0}),
    Form("bnez", "rs1, imm", "bne", {"rs2": 0}),
    Form("blez", "rs2, imm", "bge", {"rs1": 0}),
    Form("bgez", "rs1, imm", "bge", {"rs2": 0}),
    Form("bltz", "rs1, imm", "blt", {"rs2": 0}),
    Form("bgtz", "rs2, imm", "blt", {"rs1": 0}),
    Form("j", "imm", "jal", {"rd": 0}),
    Form("jal", "imm", "jal", {"rd": RA}),
    Form("ret", "", "jalr", {"rd": 0, "rs1": RA, "imm": 0}),
    Form("jr", "rs1", "jalr", {"rd": 0, "imm": 0}),
    Form("jr", "imm(rs1)", "jalr", {"rd": 0}),
    Form("jalr", "rs1", "jalr", {"rd": RA, "imm": 0}),
    Form("jalr", "imm(rs1)", "jalr", {"rd": RA}),
    Form("jalr", "rd, rs1", "jalr", {"imm": 0}),
    Form("fence", "", "fence", {"pred": 15, "succ": 15}),
)
"""The first that fits an instruction is how it is printed."""

_SWAPPED = {"bgt": "blt", "ble": "bge", "bgtu": "bltu", "bleu": "bgeu"}
_WITH_IMMEDIATE = {name: f"{name}i" for name in ("add", "and", "or", "xor", "sll", "srl", "sra", "slt")}
_WITH_IMMEDIATE |= {"sltu": "sltiu", "addw": "addiw", "sllw": "slliw", "srlw": "srliw", "sraw": "sraiw"}
OTHER_ALIASES = (
    *(Form(alias, "rs2, rs1, imm", name) for alias, name in _SWAPPED.items()),
    *(Form(alias, "rd, rs1, imm", name) for alias, name in _WITH_IMMEDIATE.items()),
    Form("sgt", "rd, rs2, rs1", "slt"),
    Form("sgtu", "rd, rs2, rs1", "sltu"),
    Form("jalr", "rd, rs1, imm", "jalr"),
    Form("jalr", "rs1, imm", "jalr", {"rd": RA}),
    Form("jr", "rs1, imm", "jalr", {"rd": 0}),
    Form("scall", "", "ecall"),
    Form("sbreak", "", "ebreak"),
)
