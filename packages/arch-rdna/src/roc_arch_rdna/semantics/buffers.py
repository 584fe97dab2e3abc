"""RDNA's buffer descriptors."""

from __future__ import annotations

from roc_isa.amdgpu.semantics.extending import STRIDE_SCALES, UNLIMITED, BufferDescriptor, excess
from roc_isa.extending import U32, Bool, lookup, select


class Rdna1Descriptor(BufferDescriptor):
    """It names its kind of range check."""

    scratch_flags = 2 << 28

    @property
    def format(self) -> U32:
        return self.words[3].field(12, 7)

    def limit(self, record: U32, indexed: bool, scalar: U32) -> U32:
        check = self.words[3].field(28, 2)
        structured = (check == 0) | ((check == 3) & self.swizzled & (self.stride != 0))
        raw = (check == 3) & ~structured
        limit = select(raw, excess(self.records, scalar), select(structured, self.stride, UNLIMITED))
        return select(select(raw | (check == 2), 0, record) < self.records, limit, 0)


class Rdna3Descriptor(Rdna1Descriptor):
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


class Rdna4Descriptor(Rdna3Descriptor):
    """It scales its stride, and interleaves the scalar offset too."""

    @property
    def stride(self) -> U32:
        return self.plain_stride * lookup(U32, STRIDE_SCALES, self.words[3].field(18, 2))

    def divide(self, scalar: U32, offset: U32) -> tuple[U32, U32]:
        moved = select(self.swizzled, scalar, 0)
        return scalar - moved, offset + moved
