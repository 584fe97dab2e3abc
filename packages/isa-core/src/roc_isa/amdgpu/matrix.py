"""The shapes of matrix instructions, and where each element of their operands is in a wave's registers.

Every layout is a permutation of bits: each bit of a lane's number, and each bit of an element's number within the
lane's registers, is one bit of one coordinate. The VM derives its products from that, and the compiler its addresses.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roc_isa.amdgpu.summation import Summation

TYPE_BITS = {
    "f64": 64,
    "f32": 32,
    "xf32": 32,
    "i32": 32,
    "f16": 16,
    "bf16": 16,
    **dict.fromkeys(("i8", "iu8", "fp8", "bf8", "fp8fnuz", "bf8fnuz", "e8m0"), 8),
    "fp6": 6,
    "bf6": 6,
    "fp4": 4,
    "iu4": 4,
    "index": 2,
}
"""The width of each element type. An `iu` type is signed if the operand's bit of `neg_lo` is set."""

MIXED_FORMATS = ("fp8", "bf8", "fp6", "bf6", "fp4")
"""The types that an `f8f6f4` instruction takes, in the order of their codes."""


class Bit(NamedTuple):
    """One bit of a coordinate. The axes are `m`, `n`, `k` and `block`, for D[m, n] = A[m, k] @ B[k, n] + C[m, n]."""

    axis: str
    position: int


COPY = Bit("copy", 0)
"""A lane bit that changes no coordinate: both lanes hold the element, and each copy serves the lanes on its side."""

SPARE = Bit("spare", 0)
"""A bit that changes no coordinate, because only one side of it is read: the lower, unless a modifier says not."""


def bits(axis: str, size: int) -> list[Bit]:
    """Return the bits of a coordinate that runs up to `size`, the lowest first."""
    return [Bit(axis, position) for position in range(size.bit_length() - 1)]


@dataclass(frozen=True)
class Layout:
    """One operand of a matrix instruction. A lane's elements are packed into its registers from the lowest bit up."""

    type: str
    lanes: tuple[Bit, ...]
    """What each bit of the lane's number stands for, the lowest first."""

    elements: tuple[Bit, ...]
    """What each bit of the element's number stands for."""

    @classmethod
    def of(cls, type: str, lanes: Sequence[Bit], coordinates: Iterable[Bit]) -> Layout:
        """Return the layout whose elements count through those bits of `coordinates` that the lanes don't.

        If they leave part of a register over, spare bits follow.
        """
        elements = [bit for bit in coordinates if bit is SPARE or bit not in lanes]
        while TYPE_BITS[type] << len(elements) < 32:
            elements.append(SPARE)
        return cls(type, tuple(lanes), tuple(elements))

    @property
    def bits(self) -> int:
        """The width of an element."""
        return TYPE_BITS[self.type]

    @property
    def count(self) -> int:
        """How many elements a lane has room for."""
        return 1 << len(self.elements)

    @property
    def registers(self) -> int:
        """How many registers the operand takes."""
        return self.count * self.bits // 32

    def coordinates(self, lane: int, element: int) -> dict[str, int]:
        """Return which element of the matrix this is, by axis."""
        found = dict.fromkeys(("m", "n", "k", "block"), 0)
        for number, meanings in (lane, self.lanes), (element, self.elements):
            for index, (axis, position) in enumerate(meanings):
                if axis in found:
                    found[axis] |= (number >> index & 1) << position
        return found

    def place(self, coordinates: Mapping[str, int], near: int = 0, spare: int = 0) -> tuple[int, int]:
        """Return the lane and the element number of an element of the matrix.

        Of several copies, it is the one that serves the lane `near`. `spare` gives the spare bits, the element's first.
        """
        numbers = []
        for meanings in self.elements, self.lanes:
            number = 0
            for index, bit in enumerate(meanings):
                if bit is SPARE:
                    spare, value = divmod(spare, 2)
                else:
                    value = near >> index if bit is COPY else coordinates.get(bit.axis, 0) >> bit.position
                number |= (value & 1) << index
            numbers.append(number)
        return numbers[1], numbers[0]


class Subnormals(enum.Enum):
    """What a matrix instruction does with subnormal numbers."""

    KEEP = enum.auto()
    FLUSH = enum.auto()
    """It takes them for zero in every operand, and in the result."""

    BY_MODE = enum.auto()
    """It takes those of A and B for zero if the wave's float mode says so."""


@dataclass(frozen=True)
class MatrixShape:
    """One matrix instruction in one wave size, with one choice of types: `blocks` products D = A @ B + C."""

    opcode: str
    m: int
    n: int
    k: int
    a: Layout
    b: Layout
    c: Layout
    d: Layout
    blocks: int = 1
    indices: Layout | None = None
    """For a sparse A, which keeps two of every four columns: the place among its four of each kept element.

    In this layout and in A's, `k` counts kept columns only. The destination is then C too.
    """

    a_scale: Layout | None = None
    b_scale: Layout | None = None
    """The scale of each run of `scale_block` elements along `k`. The layout lacks the bits of `k` within a run."""

    scale_block: int = 0
    modifiers: tuple[tuple[str, int], ...] = ()
    """The modifiers that choose these types, if the opcode has several."""

    summation: Summation | None = None
    """How the hardware sums, where that has been measured. Without it, the sum is a chain of FMAs."""

    subnormals: Subnormals = Subnormals.KEEP
    """What the chain does with them."""

    saturable: bool = False
    """Whether a result that overflows becomes the largest finite one when MODE.FP16_OVFL is set."""

    @property
    def wave_size(self) -> int:
        return 1 << len(self.d.lanes)

    @property
    def sparse(self) -> bool:
        return self.indices is not None
