"""CDNA's buffer descriptor."""

from __future__ import annotations

from roc_isa.amdgpu.semantics.extending import UNLIMITED, BufferDescriptor, excess
from roc_isa.extending import U32, Bool, select


class CdnaDescriptor(BufferDescriptor):
    """Its format has two fields. In an access with no format, one of them may extend the stride."""

    @property
    def stride(self) -> U32:
        return self.plain_stride | select(self.adds_lane & (not self.formatted), self.words[3].field(15, 4) << 14, 0)

    @property
    def format(self) -> U32:
        return self.words[3].field(15, 4) | self.words[3].field(12, 3) << 4

    @property
    def has_format(self) -> Bool:
        return self.words[3].field(15, 4) != 0

    def limit(self, record: U32, indexed: bool, scalar: U32) -> U32:
        raw = excess(self.records, scalar)
        if not indexed:
            return select(self.adds_lane, UNLIMITED, raw)
        return select(self.stride == 0, raw, select(record < self.records, U32(UNLIMITED), 0))
