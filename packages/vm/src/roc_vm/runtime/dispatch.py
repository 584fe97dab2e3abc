"""One launch under way: its threads, its resident workgroups, and what stops it."""

from __future__ import annotations

import ctypes
import functools
import math
import random
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from roc_vm.errors import KernelFault, KernelTimeout, Trap
from roc_vm.native.library import Library
from roc_vm.runtime import faults
from roc_vm.runtime.engines import Engine
from roc_vm.runtime.helpers import Helper, dismiss
from roc_vm.runtime.scheduler import scheduler
from roc_vm.runtime.state import Status
from roc_vm.runtime.workgroup import Workgroup
from roc_vm.runtime.workspace import Workspace

if TYPE_CHECKING:
    from roc_vm.device.hostcall import Services

MAX_RESIDENT_WORKGROUPS = 4096
STALL_SECONDS = 3.0
"""How long that many workgroups may all spin, while others have yet to start, before the launch faults."""

_FIRST_BUDGET = 100_000
"""The fuel that the calling thread burns alone. A launch that needs no more isn't worth waking another for."""
_BUDGET = 500_000
"""The fuel between returns to Python, for each thread that competes for the GIL, and one more."""
_SUPPLIES_PER_SLICE = 64
_LARGEST_BATCH = 64

Progress = Callable[[int, int], object]


def _permutation(count: int, rng: random.Random) -> tuple[int, int]:
    """Return `a` and `b` such that `(a * n + b) % count` takes every value once, and overflows for no `n`."""
    while math.gcd(factor := rng.randint(1, min(count, (1 << 63) // count)), count) != 1:
        pass
    return factor, rng.randrange(count)


class _Cancelled(Exception):
    """Another thread has met an error."""


class Options(NamedTuple):
    """How a launch is to be run; see `Kernel.launch`."""

    threads: int
    timeout: float | None
    shuffle: int | None
    progress: Progress | None


@functools.cache
def _scheduler(library: Library, lanes: int, shuffled: bool) -> Callable[[int, int], int]:
    """Return the function that runs a workgroup for a budget of fuel, without the GIL, and returns a `Status`."""
    return ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)(
        library.address(scheduler(lanes, shuffled))
    )


class Dispatch:
    """Runs a grid. Each thread keeps one workgroup resident, and admits more only while all of its own spin."""

    def __init__(self, engine: Engine, workspace: Workspace, options: Options, services: Services | None) -> None:
        self._engine, self._workspace, self._services = engine, workspace, services
        threads, self._timeout, seed, self._progress = options
        self._random = None if seed is None else random.Random(seed)
        alone = self._random or not engine.runs_in_parallel
        self._threads = 1 if alone else min(threads, workspace.total, MAX_RESIDENT_WORKGROUPS)
        self._budget = _BUDGET * min(self._threads + 1, 16)
        self._schedule = _scheduler(engine.library, engine.tracer.lanes, seed is not None)
        self._started = self._advanced = time.perf_counter()
        self._groups = [self._equipped(workspace.first_workgroup)]
        self._retired = 0
        self._errors: list[BaseException] = []
        self._lock = threading.Lock()

    def run(self) -> None:
        workspace = self._workspace
        workspace.state.batch = max(1, min(workspace.total // (64 * self._threads), _LARGEST_BATCH))
        if self._random:
            workspace.state.shuffle[:] = _permutation(math.prod(workspace.state.clusters), self._random)
        if self._slice(workspace.first_workgroup, _FIRST_BUDGET) != Status.DONE:
            self._run_on_threads()
        if self._progress:
            self._progress(workspace.total, workspace.total)

    def _equipped(self, group: Workgroup) -> Workgroup:
        if self._random:
            group.state.random = self._random.getrandbits(64)
        self._engine.equip(self._workspace, group)
        return group

    def _run_on_threads(self) -> None:
        helpers = [Helper(self._help, "roc worker") for _ in range(self._threads - 1)]
        try:
            for helper in helpers:
                helper.start()
            self._work(self._workspace.first_workgroup, self._progress)
        except _Cancelled:
            pass
        except BaseException as error:
            self._errors.insert(0, error)
        finally:  # No thread may go on using the caller's arrays.
            dismiss(helpers, on_interrupt=lambda error: self._errors.insert(0, error))
        if self._errors:
            raise self._errors[0]

    def _help(self) -> None:
        try:
            for group in self._admit(1):
                self._work(group, None)
        except _Cancelled:
            pass
        except BaseException as error:
            self._errors.append(error)

    def _admit(self, count: int) -> list[Workgroup]:
        with self._lock:
            groups = [
                self._equipped(self._workspace.another_workgroup())
                for _ in range(min(count, MAX_RESIDENT_WORKGROUPS - len(self._groups)))
            ]
            self._groups += groups
        return groups

    def _retire(self, group: Workgroup) -> None:
        with self._lock:
            self._groups.remove(group)
            self._retired += group.state.finished
            if (
                group is not self._workspace.first_workgroup
                and len(self._workspace.spare_workgroups) < self._threads - 1
            ):
                self._workspace.spare_workgroups.append(group)

    def _work(self, first: Workgroup, progress: Progress | None) -> None:
        resident = [first]
        while resident:
            advanced = False
            for group in list(resident):
                before = group.state.finished, group.state.advances
                status = self._slice(group, self._budget)
                served = status == Status.SPINNING and self._services is not None and self._services.serve()
                advanced |= served or not group.state.repeats or before != (group.state.finished, group.state.advances)
                if status == Status.DONE:
                    resident.remove(group)
                    self._retire(group)
            if advanced:
                self._advanced = time.perf_counter()
            else:
                self._relieve(resident)
            if resident:
                resident[0].state.may_claim = 1  # The others leave when they finish, so their number falls again.
            elif self._workspace.state.next_id < self._workspace.total:
                resident = self._admit(1)
            if progress:
                progress(self._retired + sum(group.state.finished for group in self._groups), self._workspace.total)

    def _relieve(self, resident: list[Workgroup]) -> None:
        """All of a thread's workgroups spin, so start as many again, the lowest numbers first."""
        launch = self._workspace.state
        launch.batch = 1
        holders = [group.state for group in resident if group.state.next_id < group.state.end_id]
        if not holders and launch.next_id >= launch.total:
            time.sleep(0)
            return
        newcomers = self._admit(len(resident))
        for group in newcomers:
            holder = next((state for state in holders if state.next_id < state.end_id), None)
            if holder is not None:
                group.state.next_id = holder.next_id
                group.state.end_id = holder.next_id = holder.next_id + 1
            group.state.may_claim = holder is None
            self._slice(group, -1)  # This claims a workgroup and no more.
            group.state.may_claim = 0
        resident += newcomers
        if not newcomers:
            self._wait_at_the_limit(resident[0])

    def _wait_at_the_limit(self, oldest: Workgroup) -> None:
        """A long loop that rereads one flag looks like spinning too. Give one workgroup the time to show it isn't."""
        until, finished = time.perf_counter() + STALL_SECONDS / 4, oldest.state.finished
        while time.perf_counter() < until and oldest.state.finished == finished:
            if self._slice(oldest, self._budget) != Status.SPINNING:
                return
        if oldest.state.finished != finished:
            self._advanced = time.perf_counter()
        elif time.perf_counter() - self._advanced > STALL_SECONDS:
            problem = f"deadlock: {MAX_RESIDENT_WORKGROUPS} workgroups, the most that can be resident, all spin"
            raise faults.stuck_fault(KernelFault, problem, self._engine.tracer, oldest)

    def _slice(self, group: Workgroup, budget: int) -> int:
        """Run a workgroup, and those after it, until the budget is spent, it spins, or none are left."""
        engine, workspace = self._engine, self._workspace
        for _ in range(_SUPPLIES_PER_SLICE):
            if self._errors:
                raise _Cancelled
            start = time.perf_counter()
            status = self._schedule(group.address, budget)
            end = time.perf_counter()
            if status == Status.DEADLOCK:
                problem = "deadlock: every wave waits at a barrier that none will complete"
                raise faults.stuck_fault(KernelFault, problem, engine.tracer, group)
            if status == Status.FAULT:
                raise faults.trap_fault(faults.recorded_trap(group), engine.tracer, workspace, group)
            if status != Status.DONE and self._timeout is not None and end - self._started > self._timeout:
                problem = f"timeout: it has not finished in {self._timeout:g} s"
                raise faults.stuck_fault(KernelTimeout, problem, engine.tracer, group)
            engine.has_run_for(end - start, workspace, group)
            if status == Status.NO_CODE:
                try:
                    engine.supply(workspace, group)
                except Trap as trap:
                    raise faults.trap_fault(trap, engine.tracer, workspace, group) from None
            if engine.compiles:  # That time doesn't count against the kernel.
                self._started += (time.perf_counter() - end) / self._threads
            if status != Status.NO_CODE:
                return status
        return Status.OUT_OF_BUDGET
