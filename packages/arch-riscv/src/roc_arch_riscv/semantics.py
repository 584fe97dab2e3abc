"""What the instructions do. A wave of one lane is a hart, whose x registers are its first scalar registers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from roc_arch_riscv.processors import register_bits
from roc_isa.extending import (
    SIGNED,
    U32,
    U64,
    UNSIGNED,
    Address,
    Architecture,
    Bool,
    Definitions,
    Instruction,
    Int,
    Machine,
    Operand,
    Space,
    Stop,
    join,
    split,
)


class Hart(Machine):
    """Register x`n` is scalar register `n` on RV32I, and the pair from `2n` on RV64I."""

    @property
    def word(self) -> type[Int]:
        return UNSIGNED[register_bits(self.arch)]

    def read(self, operand: Operand) -> list[U32]:
        if operand.register is None:
            return [U32(operand.value >> 32 * half & 0xFFFFFFFF) for half in range(operand.width)]
        return [self.scalar(operand.index * operand.width + half) for half in range(operand.width)]

    def write(self, operand: Operand, dwords: Sequence[U32]) -> None:
        if operand.register is not None:
            for half, dword in enumerate(dwords):
                self.set_scalar(operand.index * operand.width + half, dword)

    def source(self, inst: Instruction, role: str) -> Int:
        return _joined(self.read(inst.operands[role]))

    def result(self, inst: Instruction, value: Int | Bool) -> None:
        """Set `rd`. A narrower value is extended as its type says."""
        self.write(inst.operands["rd"], _dwords(value.to(self.word)))

    def effective_address(self, inst: Instruction) -> U64:
        return (self.source(inst, "rs1") + self.source(inst, "imm")).to(U64)


class HartDefinitions(Definitions):
    machine = Hart


BASE = HartDefinitions()


def _joined(dwords: Sequence[U32]) -> Int:
    return dwords[0] if len(dwords) == 1 else join(dwords[0], dwords[1], U64)


def _dwords(value: Int) -> Sequence[U32]:
    return split(value, U32) if value.width == 64 else [value.to(U32)]


def _signed(value: Int) -> Int:
    return value.view(SIGNED[value.width])


_ARITHMETIC: dict[str, Callable[[Any, Any], Int | Bool]] = {
    "add addi addw addiw": operator.add,
    "sub subw": operator.sub,
    "and andi": operator.and_,
    "or ori": operator.or_,
    "xor xori": operator.xor,
    "sll slli sllw slliw": lambda a, b: a << (b & a.width - 1),
    "srl srli srlw srliw": lambda a, b: a >> (b & a.width - 1),
    "sra srai sraw sraiw": lambda a, b: _signed(a) >> (b & a.width - 1),
    "slt slti": lambda a, b: _signed(a) < _signed(b),
    "sltu sltiu": operator.lt,
}
_CONDITIONS: dict[str, Callable[[Any, Any], Bool]] = {
    "beq": operator.eq,
    "bne": operator.ne,
    "bltu": operator.lt,
    "bgeu": operator.ge,
    "blt": lambda a, b: _signed(a) < _signed(b),
    "bge": lambda a, b: _signed(a) >= _signed(b),
}
_LOADS = {"lb": SIGNED[8], "lh": SIGNED[16], "lw": SIGNED[32], "ld": U64}
_LOADS |= {"lbu": UNSIGNED[8], "lhu": UNSIGNED[16], "lwu": U32}
_STORES = {"sb": 8, "sh": 16, "sw": 32, "sd": 64}


def _compute(function: Callable[[Any, Any], Any], on_words: bool, hart: Hart, inst: Instruction) -> None:
    a, b = hart.source(inst, "rs1"), hart.source(inst, "rs2" if "rs2" in inst.operands else "imm")
    hart.result(inst, _signed(function(a.to(U32), b.to(U32))) if on_words else function(a, b))


def _branch_if(condition: Callable[[Any, Any], Bool], hart: Hart, inst: Instruction) -> None:
    _branch(hart, inst, condition(hart.source(inst, "rs1"), hart.source(inst, "rs2")))


def _branch(hart: Hart, inst: Instruction, when: Bool) -> None:
    assert inst.branch_offset is not None
    if inst.branch_offset % 4:
        hart.fault("the target isn't a multiple of four", when)
    else:
        hart.branch(hart.offset + inst.branch_offset, when)


def _load(element: type[Int], hart: Hart, inst: Instruction) -> None:
    hart.result(inst, _joined(hart.load_scalar(hart.effective_address(inst), element.width // 8)).to(element))


def _store(bits: int, hart: Hart, inst: Instruction) -> None:
    address = Address(Space.GLOBAL, hart.effective_address(inst), U32(0), Bool(True))
    hart.store(address, bits // 8, _dwords(hart.source(inst, "rs2").to(UNSIGNED[bits])))


BASE.actions |= {
    **{
        name: partial(_compute, action, name.endswith("w"))
        for names, action in _ARITHMETIC.items()
        for name in names.split()
    },
    **{name: partial(_branch_if, condition) for name, condition in _CONDITIONS.items()},
    **{name: partial(_load, element) for name, element in _LOADS.items()},
    **{name: partial(_store, bits) for name, bits in _STORES.items()},
}


def _upper(hart: Hart, inst: Instruction) -> Int:
    return _signed(hart.source(inst, "imm").to(U32) << 12).to(hart.word)


@BASE.define("lui")
def load_upper(hart: Hart, inst: Instruction) -> None:
    hart.result(inst, _upper(hart, inst))


@BASE.define("auipc")
def add_upper_to_pc(hart: Hart, inst: Instruction) -> None:
    hart.result(inst, hart.address_of(hart.offset).to(hart.word) + _upper(hart, inst))


@BASE.define("jal")
def jump_and_link(hart: Hart, inst: Instruction) -> None:
    hart.result(inst, hart.address_of(hart.next_offset))
    _branch(hart, inst, Bool(True))


@BASE.define("jalr")
def jump_to_register(hart: Hart, inst: Instruction) -> None:
    target = hart.effective_address(inst) & ~1
    hart.fault("the target isn't a multiple of four", target.bit(1))
    hart.result(inst, hart.address_of(hart.next_offset))
    hart.jump(target)


@BASE.define("fence", "fence.tso")
def fence(hart: Hart, inst: Instruction) -> None:
    hart.fence()


@BASE.define("ebreak")
def halt(hart: Hart, inst: Instruction) -> None:
    hart.stop(Stop.END)


@BASE.define("unimp")
def trap(hart: Hart, inst: Instruction) -> None:
    hart.fault("the program trapped")


BASE.exclude("system-call", "ecall")


def definitions(arch: Architecture) -> list[Definitions]:
    """Return a processor's tables."""
    return [BASE]
