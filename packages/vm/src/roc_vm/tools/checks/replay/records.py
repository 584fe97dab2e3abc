"""What a replay keeps in memory, besides the checks' own records."""

from __future__ import annotations

import ctypes
from ctypes import c_uint32, c_uint64, c_void_p

from roc_vm.engines.jit.probe import tool_record
from roc_vm.native.builder import Record, Var
from roc_vm.tools.checks.records import MAX_WAVES, GroupChecks

BRANCH_SLOTS = 256


class Stretch(ctypes.Structure):
    """Global memory that has a copy."""

    _fields_ = (("start", c_uint64), ("size", c_uint64), ("copy", c_uint64))


class ContestedEpoch(ctypes.Structure):
    """The rows of `Replay.contests` that have one time."""

    _fields_ = (
        ("start", c_uint64),  # That time.
        ("size", c_uint64),  # Always 1, so that the table can be searched as one of ranges.
        ("first", c_uint64),
        ("count", c_uint64),
    )


class EmptyRounds(ctypes.Structure):
    """How often a wave with no active lanes has taken one branch as if it had some."""

    _fields_ = (("site", c_uint32), ("pause", c_uint32), ("count", c_uint32))


class Replay(ctypes.Structure):
    """What a workgroup's `GroupChecks.replay` points to."""

    _fields_ = (
        ("stretches", c_void_p),  # A sorted table of Stretch.
        ("stretch_count", c_uint64),
        ("to_marks", c_void_p),  # With the address of a copied byte added, this leads to its mark.
        ("epochs", c_void_p),  # A sorted table of ContestedEpoch.
        ("epoch_count", c_uint64),
        ("contests", c_void_p),
        ("rounds", EmptyRounds * BRANCH_SLOTS * MAX_WAVES),  # By the wave's index, and a hash of the site.
    )


def replay_of(group: Var) -> Record:
    return Record(tool_record(group, GroupChecks).replay.get(), Replay)
