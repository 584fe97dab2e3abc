"""The primitive operations that an instruction is traced into, and that every engine consumes.

A node is *uniform* (one value for the wave) or *varying* (one for each lane). Integers have no sign; operations do.

Lane-wise primitives (`roc_isa.semantics.evaluate` defines each exactly):

    const, lanes                     the bits in `attr`: one number, or one for each lane
    add sub mul and or xor           wrapping
    udiv                             x / 0 is x
    shl lshr ashr, fshr              the amount is taken modulo the width; fshr(high, low, amount) is a funnel shift
    smin smax umin umax, eq ne slt sle ult ule, select
    ctpop ctlz cttz bitreverse       counting the zeros of 0 gives the width
    zext sext trunc bitcast
    high, pack, mul_high             the upper half; pack(low, high); the upper half of an unsigned 32-bit product
    fadd fsub fmul fdiv fma sqrt     to nearest even. A NaN result is the first NaN operand made quiet, or else -NaN
    fma_directed                     f64, with the `Rounding` in `attr`
    floor ceil ftrunc rint, feq flt fle funord
    fpext fptrunc from_half to_half sitofp uitofp, fptosi fptoui (in range only)
    lookup                           an entry of the table in `attr`
    rarely(condition, usual, *args)  `usual`, or where the condition holds, the lane-wise `Subroutine` in `attr`
    lane_bit                         each lane's bit of a uniform mask

Primitives that see the whole wave:

    ballot                           the mask of the lanes where a condition holds
    read_lane(value, lane), shuffle(value), permute(value, source), push(value, target, mask)
    contract                         a matrix product; see `Contraction`
    call, param, result              a `Subroutine`'s call, its arguments, and one result of a call, load or product

State and effects:

    origin                           the address that the trace's code offsets count from
    get, get_indexed, put_indexed    a register as the trace found it; the trace lists its plain writes apart
    load store atomic                (base, low, high, mask, pitch, room, *data); see `Access`
    load_scalar(address, room), fence, fault(condition)
"""

from __future__ import annotations

import enum
import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from roc_isa.lazy import cached_property

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "f32": 32, "f64": 64}
"""The width of each type. A node with no value, or with several, has the type `void`."""

_serials = itertools.count()


class Node:
    """One primitive operation and its result. Nodes are immutable, and are compared by identity."""

    __slots__ = ("args", "attr", "op", "serial", "type", "varying")

    def __init__(self, op: str, type: str, args: tuple[Node, ...], attr: Any, varying: bool) -> None:
        self.op = op
        self.type = type
        self.args = args
        self.attr = attr
        self.varying = varying
        self.serial = next(_serials)

    def __repr__(self) -> str:
        operands = [f"%{arg.serial}" for arg in self.args] + ([] if self.attr is None else [repr(self.attr)])
        return f"%{self.serial} = {self.op}.{self.type} {', '.join(operands)}"


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Return the roots and all that they depend on, in the order that they were made."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for arg in stack.pop().args:
            if arg not in seen:
                seen.add(arg)
                stack.append(arg)
    return sorted(seen, key=lambda node: node.serial)


class Rounding(enum.IntEnum):
    """The direction of rounding. The first four are numbered as in an AMD GPU's MODE register."""

    NEAREST = 0
    UP = 1
    DOWN = 2
    ZERO = 3
    ODD = 4
    """Toward zero, with the last bit set if that was inexact: it makes a second rounding harmless."""


class File(enum.IntEnum):
    """A file of 32-bit registers."""

    SCALAR = 0
    VECTOR = 1
    GROUP = 2
    """Uniform registers that the waves of a workgroup share."""


FILE_SIZES = {File.SCALAR: 192, File.VECTOR: 1024, File.GROUP: 256}


class Space(enum.IntEnum):
    """An address space."""

    GLOBAL = 0
    """Buffers, the code object and scratch. An access outside all of them faults."""

    LOCAL = 1
    """The workgroup's LDS. Addresses wrap at 32 bits; a dword outside it reads as zero and is not written."""


class Stop(enum.IntEnum):
    """Why a wave gives way to the scheduler."""

    JUMP = 0
    """It only needs the code at its new address."""

    END = 1
    BARRIER = 2
    """It may go on when every live wave's `Slot.SIGNALS` has reached its own `Slot.WAITS`."""

    SLEEP = 3
    BLOCKED = 4
    """It tries the instruction again, and only another wave of its workgroup can change the outcome."""

    QUANTUM = 5


@dataclass(frozen=True, slots=True)
class Access:
    """What is fixed about a memory operation.

    A lane's address is `base + (high << 32 | low)`. Its consecutive dwords lie `pitch` bytes apart. It moves only the
    dwords that end within `room` bytes. What is not loaded, in lanes outside `mask` too, is zero. Lanes store and
    update in rising order.
    """

    space: Space
    size: int
    offset: int
    """Where the instruction is, from the trace's origin."""

    update: Subroutine | None = None
    """For an atomic, the new value as a function of the old one and the data."""

    in_buffer: bool = False
    """Whether `room` comes from a buffer descriptor."""


@dataclass(frozen=True, slots=True)
class Fault:
    """Why and where a `fault` operation ends the launch."""

    reason: str
    offset: int


@dataclass(frozen=True)
class Contraction:
    """The layout of a matrix product over lists of values `a`, `b` and `c`.

    An index counts elements through a list: `value * lanes + lane`. Result `r` starts in each lane as `c[r]`. Then, for
    each `k` in turn, one fused multiply-add adds `a[a_index[r][lane] + a_step[k]] * b[b_index[r][lane] + b_step[k]]`.
    Any NaN that results is the positive quiet one.
    """

    a_count: int
    b_count: int
    a_index: tuple[tuple[int, ...], ...]
    b_index: tuple[tuple[int, ...], ...]
    a_step: tuple[int, ...]
    b_step: tuple[int, ...]

    def __post_init__(self) -> None:
        lanes = len(self.a_index[0])
        for count, index, step in (self.a_count, self.a_index, self.a_step), (self.b_count, self.b_index, self.b_step):
            if min(map(min, index)) + min(step) < 0 or max(map(max, index)) + max(step) >= count * lanes:
                raise ValueError("a matrix layout reaches outside its operand")


@dataclass(frozen=True, eq=False, repr=False)
class Subroutine:
    """A pure function that is traced once and shared. Its parameters come in groups, each of one type."""

    name: str
    params: tuple[tuple[Node, ...], ...]
    results: tuple[Node, ...]

    @cached_property
    def operations(self) -> list[Node]:
        """Its body."""
        return in_order(self.results)

    @cached_property
    def digest(self) -> str:
        """A name that depends on what it computes, and on nothing else."""
        number = {node: index for index, node in enumerate(self.operations)}
        body = [(node.op, node.type, node.attr, [number[arg] for arg in node.args]) for node in self.operations]
        signature = [[param.type for param in group] for group in self.params], [number[r] for r in self.results]
        return hashlib.sha256(repr((body, signature)).encode()).hexdigest()[:24]

    def __repr__(self) -> str:
        return f"{self.name}.{self.digest}"
