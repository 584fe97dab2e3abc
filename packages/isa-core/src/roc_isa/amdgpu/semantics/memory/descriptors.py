"""Buffer descriptors: where an offset and an index lead, and how much of that is in range.

A descriptor is only known at run time. So each formula here serves all its settings, and leaves as much as it can to
uniform values, which the instructions of a trace that use one descriptor share.
"""

from __future__ import annotations

from collections.abc import Sequence

from roc_isa.architecture import Architecture
from roc_isa.semantics import U32, U64, Address, Bool, Int, Space, join, lane_id, lookup, maximum, minimum, select
from roc_isa.semantics.functions import N

UNLIMITED = U32.max
_STRIDE_SCALES = (1, 4, 8, 32)


def excess(a: N, b: N) -> N:
    """Return how far `a` is above `b`, or 0."""
    return a if b.known == 0 else maximum(a, b) - b


class Descriptor:
    """CDNA's descriptor, from which the later ones differ."""

    def __init__(self, words: Sequence[U32], formatted: bool) -> None:
        self.words = words
        self.formatted = formatted
        """Whether the instruction converts its data."""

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
        return self.plain_stride | select(self.adds_lane & (not self.formatted), self.words[3].field(15, 4) << 14, 0)

    @property
    def scalar_size(self) -> U64:
        """The bytes that scalar instructions may reach."""
        return maximum(self.plain_stride, 1).to(U64) * self.records.to(U64)

    @property
    def format(self) -> U32:
        """The code of the format, as a typed instruction of the same processor would have it."""
        return self.words[3].field(15, 4) | self.words[3].field(12, 3) << 4

    @property
    def has_format(self) -> Bool:
        return self.words[3].field(15, 4) != 0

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
        limit = self._limit(record, index is not None, scalar)
        if not self.formatted:  # A descriptor with no format is unbound.
            limit = select(self.has_format | self.adds_lane, limit, 0)
        room = excess(limit, offset)
        scalar, offset = self._divide(scalar, offset)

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

    def _limit(self, record: U32, indexed: bool, scalar: U32) -> U32:
        """Return the offset at which each lane's accesses must end."""
        raw = excess(self.records, scalar)
        if not indexed:
            return select(self.adds_lane, UNLIMITED, raw)
        return select(self.stride == 0, raw, select(record < self.records, U32(UNLIMITED), 0))

    def _divide(self, scalar: U32, offset: U32) -> tuple[U32, U32]:
        """Return the part of the offset that moves the base, and the part that is subject to interleaving."""
        return scalar, offset


class Gfx10Descriptor(Descriptor):
    """It names its kind of range check."""

    @property
    def stride(self) -> U32:
        return self.plain_stride

    @property
    def format(self) -> U32:
        return self.words[3].field(12, 7)

    @property
    def has_format(self) -> Bool:
        return self.format != 0

    def _limit(self, record: U32, indexed: bool, scalar: U32) -> U32:
        check = self.words[3].field(28, 2)
        structured = (check == 0) | ((check == 3) & self.swizzled & (self.stride != 0))
        raw = (check == 3) & ~structured
        limit = select(raw, excess(self.records, scalar), select(structured, self.stride, UNLIMITED))
        return select(select(raw | (check == 2), 0, record) < self.records, limit, 0)


class Gfx11Descriptor(Gfx10Descriptor):
    """It can interleave in pieces of 16 bytes."""

    @property
    def format(self) -> U32:
        return self.words[3].field(12, 6)

    @property
    def swizzled(self) -> Bool:
        return self.words[1] >> 30 != 0

    @property
    def element_size(self) -> U32:
        return select(self.words[1] >> 31 != 0, U32(16), 4)


class Gfx12Descriptor(Gfx11Descriptor):
    """It scales its stride, and interleaves the scalar offset too."""

    @property
    def stride(self) -> U32:
        return self.plain_stride * lookup(U32, _STRIDE_SCALES, self.words[3].field(18, 2))

    def _divide(self, scalar: U32, offset: U32) -> tuple[U32, U32]:
        moved = select(self.swizzled, scalar, 0)
        return scalar - moved, offset + moved


class WideDescriptor(Descriptor):
    """The descriptor with a 57-bit base and a 45-bit size in bytes. Its offsets don't wrap at 32 bits."""

    @property
    def base(self) -> U64:
        return join(self.words[0], self.words[1].field(0, 25), U64)

    @property
    def size(self) -> U64:
        return join(self.words[2], self.words[3] & 63, U64) << 7 | (self.words[1] >> 25).to(U64)

    @property
    def plain_stride(self) -> U32:
        return self.words[3].field(12, 14)

    @property
    def stride(self) -> U32:
        return self.plain_stride * lookup(U32, _STRIDE_SCALES, self.words[3].field(26, 2))

    @property
    def scalar_size(self) -> U64:
        return maximum(self.plain_stride, 1).to(U64) * self.size

    @property
    def swizzled(self) -> Bool:
        return self.words[3].bit(28)

    def locate(self, index: U32 | None, offset: U32, immediate: int, scalar: U32, active: Bool) -> Address:
        common, stride = scalar.to(U64) + immediate, self.stride.to(U64)
        record = U64(0) if index is None else index.to(U64)
        limit = excess(self.size, record * stride)
        limit = select(self.words[3].bit(29), minimum(limit, stride), limit)
        room = excess(clipped(select(self.swizzled, U64.max, excess(limit, common))), offset)
        interleaved = select(self.swizzled, U64(32), 1)
        place, total = record & interleaved - 1, offset.to(U64) + common
        total += (total & ~15) * (interleaved - 1) + place * 16 + (record - place) * stride
        return Address(Space.GLOBAL, self.base, total, active, room=room, in_buffer=True)


def clipped(size: Int) -> U32:
    """Return a size, or the most that 32 bits hold."""
    return minimum(size, UNLIMITED).to(U32)


_BY_FEATURE = {
    "45-bit-num-records-buffer-resource": WideDescriptor,
    "gfx12-insts": Gfx12Descriptor,
    "gfx11-insts": Gfx11Descriptor,
    "gfx10-insts": Gfx10Descriptor,
}


def descriptor(arch: Architecture, words: Sequence[U32], formatted: bool = False) -> Descriptor:
    """Interpret four dwords as a processor's buffer descriptor."""
    return next((kind for feature, kind in _BY_FEATURE.items() if arch.has(feature)), Descriptor)(words, formatted)


def scratch_descriptor(arch: Architecture, lanes: int) -> tuple[int, int, int]:
    """Return the last three dwords of a private segment buffer, but for the base address."""
    swizzled, adds_lane, unchecked = 1 << 31, 1 << 23, 2 << 28 if arch.has("gfx10-insts") else 0
    return swizzled, UNLIMITED, (lanes // 8).bit_length() - 1 << 21 | adds_lane | unchecked
