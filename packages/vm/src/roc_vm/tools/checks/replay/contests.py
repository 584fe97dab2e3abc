"""Gives a replay's reads of LDS unset bits where they race with a write, or are out of range."""

from __future__ import annotations

import ctypes

import numpy as np

from roc_isa.semantics import GroupSlot
from roc_vm.device.memory import Array
from roc_vm.engines.jit.probe import tool_record
from roc_vm.engines.jit.ranges import search_table
from roc_vm.native.builder import Builder, Record, Routine, Var, vector
from roc_vm.runtime.state import GroupState
from roc_vm.tools.checks.accesses import MASKED_OFF
from roc_vm.tools.checks.records import Contest, GroupChecks, wave_checks, wave_of
from roc_vm.tools.checks.replay.records import ContestedEpoch, replay_of
from roc_vm.tools.checks.stamps import EPOCH_SHIFT


def joined(contests: Array) -> Array:
    """Return some `Contest`s in the order of their times, with a writer's adjacent bytes as one."""
    rows = contests[np.lexsort([contests[name] for name in ("end", "start", "writer", "time")])]
    later, earlier, begins = rows[1:], rows[:-1], np.ones(len(rows), bool)
    begins[1:] = (later["time"] != earlier["time"]) | (later["writer"] != earlier["writer"])
    begins[1:] |= later["start"] > earlier["end"]
    ranges: Array = rows[begins]
    ranges["end"] = np.maximum.reduceat(rows["end"], np.flatnonzero(begins))
    return ranges


def epochs_of(contests: Array) -> Array:
    """Return a `ContestedEpoch` for each time of some joined contests."""
    times, firsts, counts = np.unique(contests["time"], return_index=True, return_counts=True)
    epochs = np.empty(len(times), np.dtype(ContestedEpoch))
    epochs["start"], epochs["size"], epochs["first"], epochs["count"] = times, 1, firsts, counts
    return epochs


def arbitrary_bits(size: int, lanes: int) -> Routine:
    """Return the routine that gives, for each dword of a read of LDS, the bits that might have been anything."""
    rows = [(4 * dword, 4 * lanes * dword) for dword in range(-(-size // 4))]

    def body(builder: Builder, group: Var, low: Var, results: Var, base: Var, mask: Var, epoch: Var) -> None:
        replay, whole = replay_of(group), vector(lanes, "i32")
        offsets = low.load(whole) + base.resize("i32")
        last_valid = Record(group, GroupState).registers[GroupSlot.LDS_BYTES].get().intrinsic("usub.sat", size - 1)
        is_outside = (offsets >= last_valid) & (offsets - MASKED_OFF.start >= len(MASKED_OFF)) & mask.lanes(lanes)
        outside = is_outside.select(offsets.like((1 << 8 * min(size, 4)) - 1), 0)
        for _, place in rows:
            (results + place).store(outside)
        time = tool_record(group, GroupChecks).stamp_bits.get() >> EPOCH_SHIFT | epoch.resize("i64")
        reader = wave_of(wave_checks(group).stamp_bits.get()).resize("i32")
        with (
            search_table(replay.epochs.get(), replay.epoch_count.get(), ContestedEpoch, time) as found,
            builder.count(found.count.get()) as (index, _),
        ):
            contest = Record(replay.contests.get() + (found.first.get() + index) * ctypes.sizeof(Contest), Contest)
            start, end = contest.start.get(), contest.end.get()
            meeting = ((offsets < end) & (offsets + size > start)).bits() & mask
            with builder.when((meeting != 0) & (contest.writer.get() != reader)):
                contest.is_met.set(1)
                for byte, place in rows:
                    bits = _bits_below(end, offsets + byte, size) & ~_bits_below(start, offsets + byte, size)
                    (results + place).store((results + place).load(whole) | bits)

    return Routine(f"check.arbitrary.{size}.{lanes}", "void", ("ptr", "ptr", "ptr", "i64", "i64", "i32"), body)


def _bits_below(edge: Var, addresses: Var, size: int) -> Var:
    """Return the bits of up to four bytes at each address that lie below an edge."""
    count = addresses.like(edge).intrinsic("usub.sat", addresses).min(min(size, 4))
    return (addresses.like(1) << count * 4 << count * 4) - 1
