"""Runs a replay, and tells whether anything arbitrary had an effect."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from roc_vm.device.memory import allocate
from roc_vm.engines.jit.engine import JitEngine
from roc_vm.errors import KernelFault
from roc_vm.runtime.engine import Options
from roc_vm.runtime.workgroup import Workgroup
from roc_vm.runtime.workspace import Workspace
from roc_vm.tools.checks.definedness import CautiousShadows, DirectShadows
from roc_vm.tools.checks.records import (
    MAX_FINDINGS,
    Contest,
    Finding,
    GroupChecks,
    Journal,
    Problem,
    StampedBuffer,
    filled,
)
from roc_vm.tools.checks.replay.contests import epochs_of, joined
from roc_vm.tools.checks.replay.copies import Copies
from roc_vm.tools.checks.replay.records import Replay
from roc_vm.tools.checks.replay.tracer import ReplayTracer
from roc_vm.tools.checks.suspects import Case

if TYPE_CHECKING:
    from roc_vm.engines.jit.program import Program

_LEAST_SECONDS, _SLOWDOWN = 5, 100
"""A replay gives up after so long, and so many times the first run's time. It may be waiting for the host in vain."""


class FirstRun(NamedTuple):
    """What a launch has left for its replay."""

    workspace: Workspace
    options: Options
    seconds: float
    journal: Journal
    buffers: ctypes.Array[StampedBuffer]
    epoch_bits: int


def clears(program_for: Callable[..., Program], first: FirstRun, case: Case) -> bool:
    """Tell whether replays show that no suspect has an effect. `program_for` takes a class of tracer and its settings.

    A load may fault even if its result is dropped. So if one's address is unset, a second replay must show that the
    unset bits only choose it, as in a binary search, and aren't part of it.
    """
    uses = _Replayer(program_for(ReplayTracer, CautiousShadows), first, case).harmless_uses()
    if uses is not None and Problem.LOST_LOAD in uses:
        uses = _Replayer(program_for(ReplayTracer, DirectShadows), first, case).harmless_uses()
    return uses is not None and Problem.LOST_LOAD not in uses


class _HasEffect(Exception):
    """The replay need not go on."""


class _Replayer(JitEngine):
    """Runs one replay, with the program of a `ReplayTracer`."""

    runs_in_parallel = False

    def __init__(self, program: Program, first: FirstRun, case: Case) -> None:
        super().__init__(program)
        journal = first.journal
        self._first, self._known, self._copies = first, case.known_uses, Copies(journal, first.buffers)
        contests = np.frombuffer(journal.contests, np.dtype(Contest), journal.contest_count)
        self._contests = joined(contests if case.has_reads else contests[:0])
        self._epochs = epochs_of(self._contests)
        self._findings, self._kept = (Finding * MAX_FINDINGS)(), list[object]()

    def harmless_uses(self) -> set[int] | None:
        """Run the replay, and return the problems that it has met; or None if a suspect may have had an effect.

        One that can't finish, or that misses a race of the first run, proves nothing.
        """
        first, workspace = self._first, self._first.workspace
        regions, timeout = workspace.argument_regions or [], _LEAST_SECONDS + _SLOWDOWN * first.seconds
        options = first.options._replace(
            timeout=min(timeout, first.options.timeout or timeout), progress=None, strict_buffers=False
        )
        workspace.rewind(first.journal.first_workgroup)
        workspace.set_arguments([], [*regions, self._copies.region])
        try:
            self.run(workspace, options, None)
        except (KernelFault, _HasEffect):
            return None
        finally:
            workspace.set_arguments([], regions)
        is_harmless = not self._has_effect() and self._contests["is_met"].all()
        return {row.problem for row in filled(self._findings)} if is_harmless else None

    def equip(self, workspace: Workspace, group: Workgroup) -> None:
        checks, replay = (each.from_buffer(allocate(ctypes.sizeof(each)).data) for each in (GroupChecks, Replay))
        first, copies = self._first, self._copies
        checks.findings, checks.epoch_bits = ctypes.addressof(self._findings), first.epoch_bits
        checks.buffers, checks.buffer_count = ctypes.addressof(first.buffers), len(first.buffers)
        checks.journal, checks.replay = ctypes.addressof(first.journal), ctypes.addressof(replay)
        replay.stretches, replay.stretch_count = copies.stretches.ctypes.data, len(copies.stretches)
        replay.epochs, replay.epoch_count = self._epochs.ctypes.data, len(self._epochs)
        replay.to_marks, replay.contests = copies.to_marks, self._contests.ctypes.data
        self._kept += checks, replay
        group.state.tool = ctypes.addressof(checks)

    def has_run_for(self, seconds: float, workspace: Workspace, group: Workgroup) -> None:
        if self._has_effect():
            raise _HasEffect
        super().has_run_for(seconds, workspace, group)

    def _has_effect(self) -> bool:
        rows = filled(self._findings)
        uses = {(row.problem, row.site) for row in rows if row.problem != Problem.LOST_LOAD}
        return len(rows) == MAX_FINDINGS or not uses <= self._known
