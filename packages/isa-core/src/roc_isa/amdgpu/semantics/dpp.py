"""Data-parallel primitives: which lane each lane takes its first source from, and which lanes take part."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from roc_isa.amdgpu.registers import EXEC
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.errors import Unsupported
from roc_isa.semantics import U32, Bool, per_lane, permute, select

_ROW = 16


class Exchange:
    """A move between lanes in which a lane's source may be missing: out of range, or inactive."""

    def __init__(self, source: U32, found: Bool, enabled: Bool, *, zero_fills: bool) -> None:
        self._source, self._found, self._zero_fills = source, found, zero_fills
        self.enabled = enabled if zero_fills else enabled & found
        """The lanes that are written, if they are active."""

    def fetch(self, dword: U32) -> U32:
        """Return each lane's source value."""
        moved = permute(dword, self._source)
        return select(self._found, moved, 0) if self._zero_fills else moved


def is_active(wave: Wave, lane: U32) -> Bool:
    """Tell whether the lanes that each lane names are active. Picking bits of EXEC spares a second move."""
    half = wave.scalar(EXEC) if wave.lanes == 32 else select(lane < 32, wave.scalar(EXEC), wave.scalar(EXEC + 1))
    return half.bit(lane)


def dpp_exchange(wave: Wave, modifiers: Mapping[str, int]) -> Exchange:
    """Return the move that an instruction's DPP16 or DPP8 word asks for."""
    if "dpp8" in modifiers:
        sources = [lane & ~7 | modifiers["dpp8"] >> 3 * (lane & 7) & 7 for lane in range(wave.lanes)]
        enabled, zero_fills = Bool(True), True
    else:
        sources = _sources(modifiers["dpp_ctrl"], wave.lanes)
        rows, banks = modifiers["row_mask"], modifiers["bank_mask"]
        enabled = per_lane(Bool, lambda lane: rows >> lane // _ROW & banks >> lane % _ROW // 4)
        zero_fills = bool(modifiers.get("bound_ctrl"))
    source = per_lane(U32, lambda lane: max(sources[lane], 0))
    found = per_lane(Bool, lambda lane: sources[lane] >= 0)
    if not modifiers.get("fi"):
        found &= is_active(wave, source)
    return Exchange(source, found, enabled, zero_fills=zero_fills)


@functools.cache
def _sources(control: int, lanes: int) -> list[int]:
    return [_source(control, lane, lanes) for lane in range(lanes)]


def _source(control: int, lane: int, lanes: int) -> int:
    """Return the lane that a DPP16 control makes a lane read, or -1 if that is out of range."""
    if control < 0x100:
        return lane & ~3 | control >> 2 * (lane & 3) & 3
    row, column, count = lane & -_ROW, lane % _ROW, control & 0xF
    within_row = {
        0x100: column + count,
        0x110: column - count,
        0x120: (column - count) % _ROW,
        0x150: count,
        0x160: column ^ count,
    }
    if control - count in within_row:
        column = within_row[control - count]
        return row + column if 0 <= column < _ROW else -1
    others = {
        0x130: lane + 1 if lane + 1 < lanes else -1,
        0x134: (lane + 1) % lanes,
        0x138: lane - 1,
        0x13C: (lane - 1) % lanes,
        0x140: lane ^ 15,
        0x141: lane ^ 7,
        0x142: row - 1,
        0x143: (lane & -32) - 1,
    }
    if control not in others:
        raise Unsupported(f"{control:#x} is not a DPP control")
    return others[control]
