"""Buffer descriptors: where an offset and an index lead, and how much of that is in range.

A descriptor is only known at run time. So each formula here serves all its settings, and leaves as much as it can to
uniform values, which the instructions of a trace that use one descriptor share.
"""

from __future__ import annotations

from collections.abc import Sequence

from roc_isa.semantics import U32, U64, Address, Bool, Int, Space, join, lane_id, maximum, minimum, select
from roc_isa.semantics.functions import N

UNLIMITED = U32.max
STRIDE_SCALES = (1, 4, 8, 32)


def excess(a: N, b: N) -> N:
    """Return how far `a` is above `b`, or 0."""
    return a if b.known == 0 else maximum(a, b) - b


class BufferDescriptor:
    """What most layouts share. A generation's subclass has its format field, its range check, and what else differs."""

    scratch_flags = 0
    """What the last dword of a private segment buffer needs so that no range check applies."""

    def __init__(self, words: Sequence[U32], formatted: bool = False) -> None:
        self.words = words
        self.formatted = formatted
        """Whether the instruction converts its data."""

    @classmethod
    def of_scratch(cls, lanes: int) -> tuple[int, int, int]:
        """Return the last three dwords of a private segment buffer, but for the base address."""
        swizzled, adds_lane = 1 << 31, 1 << 23
        return swizzled, UNLIMITED, (lanes // 8).bit_length() - 1 << 21 | adds_lane | cls.scratch_flags

    @property
    def base(self) -> U64:
        return join(self.words[0], self.words[1] & 0xFFFF, U64)

    @property
    def records(self) -> U32:
        return self.words[2]

    @property
    def plain_stride(self) -> U32:
        return self.words[1].field(16, 14)

    @property
    def stride(self) -> U32:
        return self.plain_stride

    @property
    def scalar_size(self) -> U64:
        """The bytes that scalar instructions may reach."""
        return maximum(self.plain_stride, 1).to(U64) * self.records.to(U64)

    @property
    def format(self) -> U32:
        """The code of the format, as a typed instruction of the same processor would have it."""
        raise NotImplementedError

    @property
    def has_format(self) -> Bool:
        return self.format != 0

    @property
    def adds_lane(self) -> Bool:
        return self.words[3].bit(23)

    @property
    def swizzled(self) -> Bool:
        return self.words[1] >> 31 != 0

    @property
    def element_size(self) -> U32:
        """How many bytes of one record lie together when records are interleaved."""
        return U32(4)

    def selector(self, channel: int) -> U32:
        """Return what a formatted access has in a channel: 0 or 1 for that constant, or 4 + a component's number."""
        return self.words[3].field(3 * channel, 3)

    def locate(self, index: U32 | None, offset: U32, immediate: int, scalar: U32, active: Bool) -> Address:
        """Return the address of each lane's record `index`, at `offset + immediate + scalar`."""
        offset += immediate
        record = select(self.adds_lane, lane_id(), 0) + (0 if index is None else index)
        limit = self.limit(record, index is not None, scalar)
        if not self.formatted:  # A descriptor with no format is unbound.
            limit = select(self.has_format | self.adds_lane, limit, 0)
        room = excess(limit, offset)
        scalar, offset = self.divide(scalar, offset)

        # Linear addressing is the interleaving of one record.
        interleaved = select(self.swizzled, U32(8) << self.words[3].field(21, 2), 1)
        place = record & interleaved - 1
        spread = offset + (offset & -self.element_size) * (interleaved - 1)
        total: U32 | U64
        if index is None:
            total = spread + (place * self.element_size + (record - place) * self.stride)
        else:
            total = (spread + place * self.element_size).to(U64) + (record - place).to(U64) * self.stride.to(U64)
        pitch = select(self.element_size == 4, interleaved * 4, 4)
        return Address(Space.GLOBAL, self.base + scalar.to(U64), total, active, pitch, room, in_buffer=True)

    def limit(self, record: U32, indexed: bool, scalar: U32) -> U32:
        """Return the offset at which each lane's accesses must end."""
        raise NotImplementedError

    def divide(self, scalar: U32, offset: U32) -> tuple[U32, U32]:
        """Return the part of the offset that moves the base, and the part that is subject to interleaving."""
        return scalar, offset


def clipped(size: Int) -> U32:
    """Return a size, or the most that 32 bits hold."""
    return minimum(size, UNLIMITED).to(U32)
