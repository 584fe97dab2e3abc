"""Operands, and the sets of registers that instructions read and write."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple


class RegisterClass(enum.Enum):
    """A file of general registers. The value is the prefix of their names."""

    SGPR = "s"
    VGPR = "v"
    AGPR = "a"
    GPR = "x"
    """The integer registers of a CPU."""


class RegisterRef(NamedTuple):
    """A run of `width` general registers."""

    register_class: RegisterClass
    first: int
    width: int = 1

    @property
    def names(self) -> list[str]:
        """The name of each register: `["v4", "v5"]`."""
        prefix = self.register_class.value
        return [f"{prefix}{number}" for number in range(self.first, self.first + self.width)]


class RegisterSet(frozenset[str]):
    """Single registers by name: `v4`, `s0`, `a7`, `vcc_lo`, `scc`.

    `in` also takes a RegisterRef, which must be in the set whole, and `vcc` or `exec`, which stand for their low half.
    """

    def __contains__(self, item: object) -> bool:
        if isinstance(item, RegisterRef):
            return self.issuperset(item.names)
        return super().__contains__(item) or super().__contains__(f"{item}_lo")


class OperandKind(enum.Enum):
    """Where an operand's value lives."""

    VGPR = enum.auto()
    AGPR = enum.auto()
    SGPR = enum.auto()
    GPR = enum.auto()
    """An integer register of a CPU."""
    SPECIAL = enum.auto()
    """A register with a fixed purpose: vcc, exec, m0, null, scc, a trap temporary, an aperture."""
    INLINE = enum.auto()
    """A constant that the operand's code stands for."""
    LITERAL = enum.auto()
    """A constant that follows the instruction."""
    IMMEDIATE = enum.auto()
    """A number in a field of the instruction."""
    MEMORY = enum.auto()
    """The memory that the instruction reads or writes."""

    __hash__ = object.__hash__  # Enum's own is written in Python, and kinds are looked up for every operand


_CLASS_OF = {
    OperandKind.VGPR: RegisterClass.VGPR,
    OperandKind.AGPR: RegisterClass.AGPR,
    OperandKind.SGPR: RegisterClass.SGPR,
    OperandKind.GPR: RegisterClass.GPR,
}
_CONSTANTS = (OperandKind.INLINE, OperandKind.LITERAL, OperandKind.IMMEDIATE)


@dataclass(frozen=True, slots=True)
class Operand:
    """One source or destination of an instruction."""

    kind: OperandKind
    name: str
    """Its text, without modifiers: `v[2:3]`, `vcc_lo`, `0.5`, `0x3e00`."""
    size_bits: int = 32
    index: int = 0
    """The first register. For a special register or an inline constant, its source-operand code."""
    type: str = "i32"
    """What the instruction takes it for: `i16`, `f16`, `bf16`, `v2f16`, `i32`, `f32`, `v2f32`, `f64`, `mask`..."""
    value: int = 0
    """For a constant, the bits that the hardware supplies for that type, as an unsigned number."""
    neg: bool = False
    abs: bool = False
    sext: bool = False
    high: bool = False
    """Whether it is the upper 16 bits of its register."""
    fieldless: bool = False
    """Whether the opcode implies it, so that no operand field names it."""

    def __str__(self) -> str:
        return self.name

    @property
    def register(self) -> RegisterRef | None:
        """The general registers that it names, if any. A fieldless operand names none."""
        register_class = _CLASS_OF.get(self.kind)
        if register_class is None or self.fieldless:
            return None
        return RegisterRef(register_class, self.index, 1 if self.kind is OperandKind.GPR else self.width)

    @property
    def width(self) -> int:
        """How many 32-bit words it spans."""
        return (self.size_bits + 31) // 32

    @property
    def is_constant(self) -> bool:
        """Whether `value` is its value."""
        return self.kind in _CONSTANTS

    @property
    def is_vgpr(self) -> bool:
        """Whether it names vector registers, of either bank."""
        return self.kind in (OperandKind.VGPR, OperandKind.AGPR) and not self.fieldless

    @property
    def reads_value(self) -> bool:
        """Whether a wave can read a value through it. Of the fieldless operands, only constants carry one."""
        return self.is_constant or not (self.fieldless or self.kind is OperandKind.MEMORY)

    @property
    def is_writable(self) -> bool:
        """Whether a wave can store a value through it."""
        return self.reads_value and not self.is_constant

    @property
    def encoding_value(self) -> int:
        """The number that stands for it: a literal's or an immediate's bits, and otherwise `index`."""
        return self.value if self.kind in (OperandKind.LITERAL, OperandKind.IMMEDIATE) else self.index

    @property
    def literal64_value(self) -> int | None:
        """The value of a literal that is 64 bits wide, and None for any other operand."""
        return self.value if self.kind is OperandKind.LITERAL and self.size_bits == 64 else None
