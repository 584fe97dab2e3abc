"""gfx1250's buffer descriptor."""

from __future__ import annotations

from roc_isa.amdgpu.semantics.extending import STRIDE_SCALES, BufferDescriptor, clipped, excess
from roc_isa.extending import U32, U64, Address, Bool, Space, join, lookup, maximum, minimum, select


class WideDescriptor(BufferDescriptor):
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
        return self.plain_stride * lookup(U32, STRIDE_SCALES, self.words[3].field(26, 2))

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
