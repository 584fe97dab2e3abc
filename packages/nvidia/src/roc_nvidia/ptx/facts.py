"""What is known of a value before the kernel runs: its lowest bits, its `Pattern`, and the pointers it comes from."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import NamedTuple

from roc_isa.semantics.ir import Node
from roc_isa.semantics.ops import BITS
from roc_nvidia.ptx.patterns import Pattern, pattern_of

_LOW_BITS_SUFFICE = {"add": operator.add, "sub": operator.sub, "xor": operator.xor}
"""The lowest bits of these operations' results depend only on as many of their operands'."""


class InKernarg(NamedTuple):
    """An address in the kernarg segment, or half of that of its start."""

    offset: int
    half: str | None = None


class Fact(NamedTuple):
    """What holds for a value in every lane, whether active or not."""

    known: int = 0
    """How many of its lowest bits are known."""
    bits: int = 0
    pointers: frozenset[int] = frozenset()
    """The offsets of the pointer arguments that it is computed from. That is a guess, which accesses check."""
    in_kernarg: InKernarg | None = None
    pattern: Pattern | None = None

    @property
    def zeros(self) -> int:
        """How many of its lowest bits are known to be zero."""
        return _trailing_zeros(self.bits, self.known)

    def meet(self, other: Fact) -> Fact:
        """Return what holds for a value that may be either."""
        if self == other:
            return self
        known = _trailing_zeros(self.bits ^ other.bits, min(self.known, other.known))
        in_kernarg = self.in_kernarg if self.in_kernarg == other.in_kernarg else None
        pattern = self.pattern and other.pattern and self.pattern.meet(other.pattern)
        return Fact(known, self.bits % (1 << known), self.pointers | other.pointers, in_kernarg, pattern)


UNKNOWN = Fact()


def _trailing_zeros(bits: int, most: int) -> int:
    return min((bits & -bits).bit_length() - 1, most) if bits else most


def fact_of(node: Node, facts: Mapping[Node, Fact]) -> Fact:
    """Return what holds for a constant, or for a pure operation given the facts of its operands."""
    operands = [facts.get(arg) or fact_of(arg, facts) for arg in node.args]
    pattern = pattern_of(node, [each.pattern for each in operands], [each.zeros for each in operands])
    return _of_every_lane(node, operands)._replace(pattern=pattern)


def _of_every_lane(node: Node, operands: list[Fact]) -> Fact:
    if node.op == "const":
        return Fact(BITS[node.type], node.attr)
    if node.op == "lanes":
        return functools.reduce(Fact.meet, [Fact(BITS[node.type], bits) for bits in set(node.attr)])
    if node.type not in ("i32", "i64") or node.op == "ballot":
        return UNKNOWN
    if node.op == "select":
        return operands[1].meet(operands[2])
    known, bits = _low_bits(node, *operands)
    known = min(known, BITS[node.type])
    pointers = UNKNOWN.pointers.union(*(each.pointers for each in operands))
    return Fact(known, bits % (1 << known), pointers, _in_kernarg(node, *operands))


def _low_bits(node: Node, first: Fact, second: Fact = UNKNOWN, *_: Fact) -> tuple[int, int]:
    both = min(first.known, second.known)
    if node.op in _LOW_BITS_SUFFICE:
        return both, _LOW_BITS_SUFFICE[node.op](first.bits, second.bits)
    match node.op:
        case "or":
            return both, first.bits | second.bits
        case "and":
            return max(both, first.zeros, second.zeros), first.bits & second.bits
        case "mul":
            return max(both, first.zeros + second.zeros), first.bits * second.bits
        case "shl" | "lshr" | "ashr" if node["amount"].op == "const":
            places = second.bits % BITS[node.type]
            if node.op == "shl":
                return first.known + places, first.bits << places
            return max(first.known - places, 0), first.bits >> places
        case "shl":
            return first.zeros, 0
        case "zext" | "sext" | "trunc" | "pack" | "read_lane":
            return first.known, first.bits
    return 0, 0


def _in_kernarg(node: Node, first: Fact, second: Fact = UNKNOWN, *_: Fact) -> InKernarg | None:
    place = first.in_kernarg
    if place is None:
        return None
    if node.op == "pack":
        return InKernarg(0) if (place.half, second.in_kernarg) == ("low", InKernarg(0, "high")) else None
    if place.half or second.known < 64:
        return None
    if node.op == "add":
        return InKernarg((place.offset + second.bits) % (1 << 64))
    return InKernarg(place.offset & ~3) if node.op == "and" and second.bits == (1 << 64) - 4 else None
