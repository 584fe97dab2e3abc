"""Runs one launch with the checks, and puts what they found into words."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterable

import numpy as np

from roc_vm.device.memory import RUNTIME_MEMORY, Array, allocate, merged
from roc_vm.engines.jit.engine import JitEngine
from roc_vm.errors import KernelFault, LaunchError
from roc_vm.runtime import faults
from roc_vm.runtime.state import NOWHERE
from roc_vm.runtime.workgroup import Workgroup
from roc_vm.runtime.workspace import Workspace
from roc_vm.tools.checks import stamps
from roc_vm.tools.checks.gaps import strays
from roc_vm.tools.checks.idioms import is_widened, land_in_order
from roc_vm.tools.checks.races import STAMPS_AT_ONCE
from roc_vm.tools.checks.records import (
    FLAG_SLOTS,
    MAX_FINDINGS,
    SPILLED,
    STORE_SLOTS,
    WAVE_SHIFT,
    Finding,
    GroupChecks,
    Problem,
    Release,
    StampedBuffer,
    register_name,
    store_slot,
)
from roc_vm.tools.checks.tracer import CheckingTracer

__all__ = ["CheckingEngine", "CheckingTracer"]

MAX_CHECKED_WORKGROUPS = 1 << 27
_OTHER_IN_FLIGHT = {
    Problem.LDS_IN_FLIGHT: "load",
    Problem.LDS_READ_IN_FLIGHT: "read",
    Problem.OVERLAPPING_TRANSFERS: "first load",
}
_GLOBAL_RACES = (
    Problem.GLOBAL_RACE,
    Problem.RACING_LOAD,
    Problem.OVERWRITTEN_LOAD,
    Problem.STALE_LOAD,
    Problem.STALE_STORE,
)
_KINDS = {
    **dict.fromkeys((Problem.REGISTER_IN_FLIGHT, *_OTHER_IN_FLIGHT), "missing wait"),
    **dict.fromkeys((Problem.LDS_RACE, *_GLOBAL_RACES), "race"),
    **dict.fromkeys(
        (Problem.UNDEFINED_STORE, Problem.UNDEFINED_ADDRESS, Problem.UNDEFINED_BRANCH), "uninitialised value"
    ),
    **dict.fromkeys((Problem.PAST_LDS, Problem.PAST_BUFFER, Problem.IN_GAP, Problem.PAST_REGISTERS), "out of bounds"),
    **dict.fromkeys((Problem.TOO_MANY_BARRIERS, Problem.TOO_MANY_FINDINGS), "limit"),
}
_UNDEFINED_USES = {
    Problem.UNDEFINED_STORE: "is stored",
    Problem.UNDEFINED_ADDRESS: "is used as an address",
    Problem.UNDEFINED_BRANCH: "decides a branch",
}


class CheckingEngine(JitEngine):
    """One launch with the checks. It runs on one thread, so that it finds the same on every run."""

    runs_in_parallel, needs_mirrors = False, True
    _workspace: Workspace | None = None
    tracer: CheckingTracer

    def prepare(self, workspace: Workspace) -> None:
        super().prepare(workspace)
        if self._workspace is not None:  # This is called again when code has been compiled anew.
            return
        if workspace.total >= MAX_CHECKED_WORKGROUPS:
            raise LaunchError(f"a checked launch can have fewer than {MAX_CHECKED_WORKGROUPS} workgroups")
        self._workspace, self._kept = workspace, list[object]()
        self._findings = (Finding * MAX_FINDINGS)()
        self._storing_waves = np.zeros(STORE_SLOTS, np.uint64)
        self._flag_chains = np.zeros(FLAG_SLOTS, np.uint64)
        self._epoch_bits = stamps.GROUP_AND_EPOCH_BITS - workspace.total.bit_length()
        self._releases = allocate(ctypes.sizeof(Release) * (workspace.total + 1))
        regions = [*(workspace.argument_regions or ()), *workspace.image.regions]
        regions += workspace.device.memory.extents() if workspace.device else []
        regions = [region for region in regions if region.name != RUNTIME_MEMORY]
        writable = merged(regions, writing=True)
        rows = [self._stamped(start, size, writable) for start, size in merged(regions, writing=False)]
        self._table = (StampedBuffer * len(rows))(*rows)

    def _stamps(self, size: int) -> int:
        """Return the address of a stamp for each dword of `size` bytes, with room for a vector to overhang the end."""
        memory: Array = allocate(2 * size + 16 * (STAMPS_AT_ONCE + 1), huge=True)
        self._kept.append(memory)
        return int(memory.ctypes.data)

    def _stamped(self, start: int, size: int, writable: list[tuple[int, int]]) -> StampedBuffer:
        """Return a buffer's row. Its pointers are moved back by twice its address, as `StampTables` has them."""
        if not any(start <= first < start + size for first, _ in writable):
            return StampedBuffer(start, size)
        return StampedBuffer(start, size, *((self._stamps(size) - 2 * (start & ~3)) % (1 << 64) for _ in range(2)))

    def equip(self, workspace: Workspace, group: Workgroup) -> None:
        record = GroupChecks.from_buffer(allocate(ctypes.sizeof(GroupChecks)).data)
        record.findings, record.releases = ctypes.addressof(self._findings), self._releases.ctypes.data
        record.buffers, record.buffer_count = ctypes.addressof(self._table), len(self._table)
        record.lds_writes, record.lds_reads = (self._stamps(workspace.geometry.lds_bytes) for _ in range(2))
        record.epoch_bits, record.storing_waves = self._epoch_bits, self._storing_waves.ctypes.data
        record.flag_chains = self._flag_chains.ctypes.data
        self._kept.append(record)
        group.state.tool = ctypes.addressof(record)

    def conclude(self, fault: KernelFault | None) -> None:
        rows = list(itertools.takewhile(lambda row: row.count, self._findings))
        if len(rows) == MAX_FINDINGS:
            rows[-1].problem, rows[-1].stamp, rows[-1].other_site = Problem.TOO_MANY_FINDINGS, 0, NOWHERE
        if not fault:  # Otherwise a load may have caused the fault.
            rows = [row for row in rows if not self._is_idle_load(row)]
        rows = [row for row in rows if not self._is_in_order(row)]
        rows += self._accesses_in_gaps()
        limits = [row for row in rows if row.problem == Problem.TOO_MANY_BARRIERS]
        if rows := rows[: rows.index(limits[0]) + 1] if limits else rows:
            from roc_vm.tools.checks.reporting import Found, raise_findings

            raise_findings(self.tracer, [Found(self._describe(row), _sites(row)) for row in rows], fault)

    def _accesses_in_gaps(self) -> Iterable[Finding]:
        """Return a finding for each instruction that strayed, but for a load that is widened or has no effect."""
        assert self._workspace is not None
        rows: dict[int, Finding] = {}
        for address, stamp, is_write in strays(self._workspace.argument_regions or (), self._table):
            site = _nearest_site((stamp >> stamps.SITE_SHIFT) << 2, self.tracer.info.start)
            wave = (stamp & stamps.WAVE_BITS) >> WAVE_SHIFT
            if site in rows or not (is_write or (not is_widened(self.tracer, site) and self._is_used(site, 1 << wave))):
                continue
            rows[site] = Finding(Problem.IN_GAP, site, NOWHERE, lane=-1, wave=wave, detail=address, count=1)
            rows[site].workgroup[:] = self._workgroup_of(stamp)
        return rows.values()

    def _is_in_order(self, row: Finding) -> bool:
        return row.problem == Problem.OVERLAPPING_TRANSFERS and land_in_order(self.tracer, row.site, _stamped_site(row))

    def _is_idle_load(self, row: Finding) -> bool:
        """Tell whether the waves of a racing load store nothing that comes of it, and wouldn't for another value."""
        if row.problem not in (Problem.RACING_LOAD, Problem.OVERWRITTEN_LOAD, Problem.STALE_LOAD):
            return False
        site = _stamped_site(row) if row.problem == Problem.OVERWRITTEN_LOAD else row.site
        return not self._is_used(site, row.loading_waves)

    def _is_used(self, load: int, loading_waves: int) -> bool:
        influence = self.tracer.influence(load)
        waves = self._storing_waves[[store_slot(site) for site in influence.stores]]
        if influence.is_lost or (waves & SPILLED).any():
            waves = self._storing_waves
        return influence.steers or bool((waves & loading_waves).any())

    def _describe(self, row: Finding) -> KernelFault:
        problem = Problem(row.problem)
        x, y, z = row.workgroup
        text = f"{_KINDS[problem]}: {self._explain(problem, row)}"
        fault = faults.located(
            KernelFault,
            text,
            self.tracer,
            (x, y, z),
            wave=row.wave,
            offset=row.site,
            lane=None if row.lane < 0 else row.lane,
        )
        fault.args = (f"{fault}{self._other_party(problem, row)}" + (f" [{row.count} times]" if row.count > 1 else ""),)
        fault.kind, fault.address = (
            _KINDS[problem],
            row.detail if problem in (*_GLOBAL_RACES, Problem.PAST_BUFFER, Problem.IN_GAP) else None,
        )
        return fault

    def _explain(self, problem: Problem, row: Finding) -> str:
        assert self._workspace is not None
        arch = self._workspace.abi.arch
        match problem:
            case Problem.REGISTER_IN_FLIGHT:
                return f"{register_name(row.detail, arch)} is used before its load was waited for"
            case Problem.LDS_IN_FLIGHT:
                return f"LDS address {row.detail:#x} is used before its load was waited for"
            case Problem.LDS_READ_IN_FLIGHT:
                return f"LDS address {row.detail:#x} is overwritten while a read of it may still be in flight"
            case Problem.OVERLAPPING_TRANSFERS:
                return f"LDS address {row.detail:#x} is filled by two loads that may land in either order"
            case Problem.STALE_LOAD | Problem.STALE_STORE:
                model, is_near = self.tracer.memory_model, self._workgroup_of(row.stamp) == tuple(row.workgroup)
                needs = str(model.workgroup if is_near else model.device)
                if not is_near and model.workgroup and model.workgroup.invalidations:
                    needs += f"; other waves need `{model.workgroup.invalidations[0].text}` after their barrier"
                return (
                    f"global memory {self._place(row.detail)}, is accessed when another wave's store may not be visible"
                    f" (the {'barrier' if is_near else 'flag'} between them needs {needs})"
                )
            case Problem.LDS_RACE:
                return f"LDS address {row.detail:#x} is accessed with no barrier since another wave's access"
            case _ if problem in _GLOBAL_RACES:
                return f"global memory {self._place(row.detail)}, is accessed in no order with another wave's access"
            case Problem.PAST_LDS:
                return f"LDS address {row.detail:#x} is past the workgroup's {self._workspace.geometry.lds_bytes} bytes"
            case Problem.PAST_BUFFER:
                return f"an access {self._place(row.detail)}, ends outside it"
            case Problem.IN_GAP:
                return f"an access {self._place(row.detail)}, falls between the elements of that strided view"
            case Problem.PAST_REGISTERS:
                limit, number = divmod(row.detail, 1 << 32)
                return (
                    f"register {register_name(number, arch)} is past the {limit} that the kernel's descriptor allocates"
                )
            case Problem.TOO_MANY_FINDINGS:
                return f"a launch keeps {MAX_FINDINGS} findings, harmless and suppressed ones too, so some may be lost"
            case Problem.TOO_MANY_BARRIERS:
                return f"with this many workgroups, each can be checked for {(1 << self._epoch_bits) - 2} barriers"
        return f"it {_UNDEFINED_USES[problem]}"

    def _place(self, address: int) -> str:
        assert self._workspace is not None
        return faults.relation(faults.nearest_region(self._workspace, address), address)

    def _other_party(self, problem: Problem, row: Finding) -> str:
        role = "load" if problem is Problem.REGISTER_IN_FLIGHT else _OTHER_IN_FLIGHT.get(problem, "other access")
        if not row.stamp:
            return "" if row.other_site == NOWHERE else f"; the {role} is {faults.cite(self.tracer, row.other_site)}"
        cited, wave = faults.cite(self.tracer, _stamped_site(row)), (row.stamp & stamps.WAVE_BITS) >> WAVE_SHIFT
        return f"; the {role} is {cited}, by workgroup {self._workgroup_of(row.stamp)}, wave {wave}"

    def _workgroup_of(self, stamp: int) -> tuple[int, int, int]:
        assert self._workspace is not None
        rest, x = divmod((stamp >> stamps.EPOCH_SHIFT + self._epoch_bits) - 1, self._workspace.geometry.grid[0])
        z, y = divmod(rest, self._workspace.geometry.grid[1])
        return x, y, z


def _sites(row: Finding) -> list[int]:
    sites = row.site, _stamped_site(row) if row.stamp else row.other_site
    return [site for site in sites if site != NOWHERE]


def _stamped_site(row: Finding) -> int:
    """Return the site of the other access."""
    return _nearest_site(row.other_site, row.site)


def _nearest_site(stamped: int, near: int) -> int:
    """A stamp has only the low bits of a site, so take the site that has them and is nearest to another."""
    span = 4 << stamps.SITE_BITS
    return near + (stamped - near + span // 2) % span - span // 2
