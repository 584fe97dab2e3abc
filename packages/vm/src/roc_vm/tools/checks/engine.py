"""Runs one launch with the checks, and picks what to report of what they found."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from roc_vm.device.memory import allocate
from roc_vm.engines.jit.engine import JitEngine
from roc_vm.errors import KernelFault, LaunchError
from roc_vm.runtime.engine import Engine, Options
from roc_vm.runtime.grid import WaveShape
from roc_vm.runtime.state import NOWHERE
from roc_vm.runtime.workgroup import Workgroup
from roc_vm.runtime.workspace import Workspace
from roc_vm.tools.checks import stamps
from roc_vm.tools.checks.births import Births, stored_births
from roc_vm.tools.checks.buffers import dword_stamp_bytes, stamped_buffers
from roc_vm.tools.checks.gaps import strays
from roc_vm.tools.checks.idioms import is_widened, land_in_order
from roc_vm.tools.checks.records import (
    MAX_CONTESTS,
    MAX_FINDINGS,
    MAX_SAVED_LINES,
    SPILLED,
    STORE_SLOTS,
    WAVE_SHIFT,
    Chains,
    Finding,
    GroupChecks,
    Journal,
    Problem,
    Release,
    filled,
    store_slot,
)
from roc_vm.tools.checks.suspects import case_of
from roc_vm.tools.checks.tracer import CheckingTracer, Extras

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import KernelInfo
    from roc_vm.device.hostcall import Services
    from roc_vm.engines.jit.program import Program
    from roc_vm.tools.checks.wording import Wording

__all__ = ["CheckingEngine", "Extras"]

MAX_CHECKED_WORKGROUPS = 1 << 27
_UNSET_USES = Problem.UNDEFINED_STORE, Problem.UNDEFINED_ADDRESS, Problem.UNDEFINED_BRANCH


class CheckingEngine(Engine):
    """Runs one launch with the checks, in the code that has been made for the shape of its waves."""

    needs_mirrors = True

    def __init__(self, program_for: Callable[..., Program], extras: Extras, info: KernelInfo) -> None:
        """`program_for` takes a class of tracer, its settings, and the `shape` of the waves."""
        self._program_for, self._extras, self._lanes = program_for, extras, info.wave_size

    def run(self, workspace: Workspace, options: Options, services: Services | None) -> None:
        program_for = functools.partial(self._program_for, shape=WaveShape.of(workspace.geometry, self._lanes))
        self._launch = _CheckedLaunch(program_for, self._extras)
        self._launch.run(workspace, options, services)

    def conclude(self, fault: KernelFault | None) -> None:
        self._launch.conclude(fault)


class _CheckedLaunch(JitEngine):
    """It runs on one thread, so that it finds the same on every run."""

    runs_in_parallel = False
    _workspace: Workspace | None = None
    tracer: CheckingTracer

    def __init__(self, program_for: Callable[..., Program], extras: Extras) -> None:
        super().__init__(program_for(CheckingTracer, extras))
        self._program_for = program_for

    def run(self, workspace: Workspace, options: Options, services: Services | None) -> None:
        self._options, self._seconds = options, 0.0
        super().run(workspace, options, services)

    def has_run_for(self, seconds: float, workspace: Workspace, group: Workgroup) -> None:
        self._seconds += seconds
        super().has_run_for(seconds, workspace, group)

    def prepare(self, workspace: Workspace) -> None:
        super().prepare(workspace)
        if self._workspace is not None:  # This is called again when code has been compiled anew.
            return
        if workspace.total >= MAX_CHECKED_WORKGROUPS:
            raise LaunchError(f"a checked launch can have fewer than {MAX_CHECKED_WORKGROUPS} workgroups")
        self._workspace, self._kept = workspace, list[object]()
        self._findings = (Finding * MAX_FINDINGS)()
        self._storing_waves = np.zeros(STORE_SLOTS, np.uint64)
        self._chains = allocate(ctypes.sizeof(Chains), sparse=True)
        self._journal = Journal.from_buffer(allocate(ctypes.sizeof(Journal), sparse=True).data)
        self._births = Births.from_buffer(allocate(ctypes.sizeof(Births)).data) if self.tracer.extras.nans else None
        self._epoch_bits = stamps.GROUP_AND_EPOCH_BITS - workspace.total.bit_length()
        self._releases = allocate(ctypes.sizeof(Release) * (workspace.total + 1))
        self._table, self._stamp_memory = stamped_buffers(workspace)

    def equip(self, workspace: Workspace, group: Workgroup) -> None:
        record = GroupChecks.from_buffer(allocate(ctypes.sizeof(GroupChecks)).data)
        record.findings, record.releases = ctypes.addressof(self._findings), self._releases.ctypes.data
        record.buffers, record.buffer_count = ctypes.addressof(self._table), len(self._table)
        record.stamped_pages = self._stamp_memory.page_flags
        lds_stamps = allocate(2 * dword_stamp_bytes(workspace.geometry.lds_bytes)).reshape(2, -1)
        record.lds_writes, record.lds_reads = (each.ctypes.data for each in lds_stamps)
        record.epoch_bits, record.storing_waves = self._epoch_bits, self._storing_waves.ctypes.data
        record.chains, record.journal = self._chains.ctypes.data, ctypes.addressof(self._journal)
        self._journal.is_kept |= bool(self._kept)  # From now on, a workgroup may begin before another has ended.
        record.births = ctypes.addressof(self._births) if self._births else None
        self._kept += record, lds_stamps
        group.state.tool = ctypes.addressof(record)

    def conclude(self, fault: KernelFault | None) -> None:
        rows = filled(self._findings)
        if len(rows) == MAX_FINDINGS:
            rows[-1].problem, rows[-1].stamp, rows[-1].other_site = Problem.TOO_MANY_FINDINGS, 0, NOWHERE
        if not fault:  # Otherwise a load may have caused the fault.
            rows = self._without_cleared_suspects([row for row in rows if not self._is_idle_load(row)])
        rows = [row for row in rows if not (self._is_in_order(row) or self._is_mere_choice(row))]
        rows = self._without_padding(rows)
        loads = [row for row in rows if row.problem == Problem.UNWRITTEN_LOAD]
        rows = [row for row in rows if row.problem != Problem.UNWRITTEN_LOAD] + list(self._accesses_in_gaps())
        self._stamp_memory.give_back()
        limits = [row for row in rows if row.problem == Problem.TOO_MANY_BARRIERS]
        rows = rows[: rows.index(limits[0]) + 1] if limits else rows
        births = stored_births(self._births) if self._births else []
        if rows or births:
            from roc_vm.tools.checks.reporting import raise_findings

            wording = self._wording()
            found = [wording.finding(row, self._load_behind(row, loads)) for row in rows]
            raise_findings(self.tracer, found + [wording.birth(each) for each in births], fault)

    def _without_cleared_suspects(self, rows: list[Finding]) -> list[Finding]:
        """Drop the suspects if a replay shows that none of them has an effect."""
        case, journal = case_of(self.tracer, rows), self._journal
        if not case.suspects or journal.line_count == MAX_SAVED_LINES or journal.contest_count == MAX_CONTESTS:
            return rows
        from roc_vm.tools.checks.replay.engine import FirstRun, clears

        assert self._workspace is not None
        first = FirstRun(self._workspace, self._options, self._seconds, journal, self._table, self._epoch_bits)
        return case.others if clears(self._program_for, first, case) else rows

    def _wording(self) -> Wording:
        from roc_vm.tools.checks.wording import Wording

        assert self._workspace is not None
        return Wording(self.tracer, self._workspace, self._epoch_bits)

    def _load_behind(self, row: Finding, unwritten_loads: list[Finding]) -> Finding | None:
        """Return the load of memory that was never written that most probably gave an unset value."""
        if row.problem not in _UNSET_USES:
            return None

        def likelihood(load: Finding) -> tuple[bool, bool]:
            influence = self.tracer.influence(load.site)
            is_direct = row.site in influence.stores if row.problem == Problem.UNDEFINED_STORE else influence.steers
            return is_direct, bool(influence.stores or influence.steers or influence.is_lost)

        likeliest = max(unwritten_loads, key=likelihood, default=None)
        return likeliest if likeliest and any(likelihood(likeliest)) else None

    def _accesses_in_gaps(self) -> Iterable[Finding]:
        """Return a finding for each instruction that strayed, but for a load that is widened or has no effect."""
        assert self._workspace is not None
        rows: dict[int, Finding] = {}
        for address, stamp, is_write in strays(self._workspace.argument_regions or (), self._table):
            site = stamps.nearest_site((stamp >> stamps.SITE_SHIFT) << 2, self.tracer.info.start)
            wave = (stamp & stamps.WAVE_BITS) >> WAVE_SHIFT
            if site in rows or not (is_write or (not is_widened(self.tracer, site) and self._is_used(site, 1 << wave))):
                continue
            rows[site] = Finding(Problem.IN_GAP, site, NOWHERE, lane=-1, wave=wave, detail=address, count=1)
            rows[site].workgroup[:] = self._wording().workgroup_of(stamp)
        return rows.values()

    def _without_padding(self, rows: list[Finding]) -> list[Finding]:
        """Drop the stores of padding. Other stores of a part that is unset become one finding with the rest."""
        stores = {row.site: row for row in rows if row.problem == Problem.UNDEFINED_STORE}
        for row in rows:
            if row.problem == Problem.UNDEFINED_PART and not self.tracer.is_copy(row.site):
                if row.site in stores:
                    stores[row.site].count += row.count
                else:
                    row.problem = Problem.UNDEFINED_STORE
        return [row for row in rows if row.problem != Problem.UNDEFINED_PART]

    def _is_in_order(self, row: Finding) -> bool:
        return row.problem == Problem.OVERLAPPING_TRANSFERS and land_in_order(
            self.tracer, row.site, stamps.other_site(row)
        )

    def _is_mere_choice(self, row: Finding) -> bool:
        """What the sides of such a branch compute from an unset value is unset too, and is reported if it is used."""
        return row.problem == Problem.UNDEFINED_BRANCH and self.tracer.is_mere_choice(row.site)

    def _is_idle_load(self, row: Finding) -> bool:
        """Tell whether the waves of a racing load store nothing that comes of it, and wouldn't for another value."""
        if row.problem not in (Problem.RACING_LOAD, Problem.OVERWRITTEN_LOAD, Problem.STALE_LOAD):
            return False
        site = stamps.other_site(row) if row.problem == Problem.OVERWRITTEN_LOAD else row.site
        return not self._is_used(site, row.loading_waves)

    def _is_used(self, load: int, loading_waves: int) -> bool:
        influence = self.tracer.influence(load)
        waves = self._storing_waves[[store_slot(site) for site in influence.stores]]
        if influence.is_lost or (waves & SPILLED).any():
            waves = self._storing_waves
        return influence.steers or bool((waves & loading_waves).any())
