"""The stamp that an access leaves on each dword of memory, and when an earlier one is ordered before it.

From the top, a stamp's 64 bits are the workgroup's number plus one, the wave's *epoch* (how often it has arrived at
the barrier), the wave, a `Mark`, the low bits of the instruction's place, and which of the four bytes were touched.
"""

from __future__ import annotations

import enum

from roc_vm.engines.jit.probe import tool_record
from roc_vm.native.builder import Var
from roc_vm.tools.checks.records import GroupChecks, wave_checks

BYTES = 0xF
SITE_SHIFT, SITE_BITS = 4, 18
MARK_SHIFT = SITE_SHIFT + SITE_BITS
WAVE_SHIFT = MARK_SHIFT + 2
EPOCH_SHIFT = WAVE_SHIFT + 5
WAVE_BITS = (1 << EPOCH_SHIFT) - (1 << WAVE_SHIFT)
GROUP_AND_EPOCH_BITS = 64 - EPOCH_SHIFT


class Mark(enum.IntEnum):
    """What sort of access left a stamp."""

    PLAIN = 0
    ATOMIC = 1
    """A write's: an atomic that returns nothing."""
    FLAG = 1
    """A read's: waves synchronise through this dword, so accesses to it are no race."""
    REPEAT = 2
    """A write of what another wave had just written there."""
    IN_FLIGHT = 3
    """A load to LDS that has not been waited for."""


def mark_of(stamp: Var) -> Var:
    return stamp >> MARK_SHIFT & 3


def site_of(stamp: Var) -> Var:
    """Return the low bits of the offset of a stamp's instruction."""
    return ((stamp >> SITE_SHIFT & (1 << SITE_BITS) - 1) << 2).resize("i32")


class Clock:
    """The current wave's view of time, in native code. Its methods take a stamp, or a vector of them."""

    def __init__(self, group: Var, signals: Var, waits: Var, site: Var) -> None:
        self.checks, self.wave, self.signals, self.waits = (
            tool_record(group, GroupChecks),
            wave_checks(group),
            signals,
            waits,
        )
        self.group_shift: Var = self.checks.epoch_bits.get() + EPOCH_SHIFT
        self._identity: Var = self.wave.identity.get()
        self._barrier: Var = self.checks.identity.get() | waits.resize("i64") << EPOCH_SHIFT
        place = (site >> 2 & (1 << SITE_BITS) - 1).resize("i64") << SITE_SHIFT
        self.now: Var = self._identity | signals.resize("i64") << EPOCH_SHIFT | place
        """The stamp of an access by this instruction, with no bytes."""

    def is_of_group(self, stamp: Var) -> Var:
        return (stamp ^ self._identity) >> self.group_shift == 0

    def is_of_wave(self, stamp: Var) -> Var:
        return self.is_of_group(stamp) & ((stamp ^ self._identity) & WAVE_BITS == 0)

    def precedes(self, stamp: Var) -> Var:
        """Tell whether an access is this wave's own, or comes before a barrier that this wave has passed."""
        return self.is_of_wave(stamp) | (self.is_of_group(stamp) & (stamp < self._barrier))

    def renewed(self, stamp: Var, touched: Var) -> Var:
        """Return the stamp of this access. It keeps the bytes that the wave has touched in this epoch."""
        return ((stamp ^ self.now) >> WAVE_SHIFT == 0).select(stamp & BYTES, 0) | touched | self.now

    def epoch_of(self, stamp: Var) -> Var:
        return ((stamp & (stamp.like(1) << self.group_shift) - 1) >> EPOCH_SHIFT).resize("i32")

    def release(self, stamp: Var) -> None:
        """Note that a stamp's workgroup has published all that it did up to the stamp's epoch."""
        cell = self._releases_of(stamp)
        cell.store(cell.load("i32").intrinsic("umax", self.epoch_of(stamp) + 1))

    def has_acquired(self, stamp: Var) -> Var:
        """Tell whether an access was released, and this wave has since acquired. Through which flag is not kept."""
        from_afar = (self.wave.acquired.get() == 2) | (self.checks.acquired.get() < self.waits)
        acquired = self.is_of_group(stamp).select(self.wave.synchronised.get() == self.waits + 1, from_afar)
        return acquired & (self._releases_of(stamp).load("i32") > self.epoch_of(stamp))

    def _releases_of(self, stamp: Var) -> Var:
        pointer: Var = self.checks.releases.get() + (stamp >> self.group_shift) * 4
        return pointer
