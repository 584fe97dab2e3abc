"""Runs one launch on the GPU, and stops it at a timeout or an interrupt."""

from __future__ import annotations

import ctypes
import math
import time
from typing import Any, NamedTuple

from roc_isa.semantics import GroupSlot
from roc_nvidia.driver import Gpu
from roc_nvidia.errors import NeedsCpu
from roc_nvidia.mirror import Mirror
from roc_nvidia.reach import Reach
from roc_nvidia.records import LDS_OFFSET, WARP, Halt, Launch
from roc_vm import KernelFault, KernelTimeout
from roc_vm.extending import Cause, Options, Tracer, Trap, Workspace, located, trap_fault

_MOST_BLOCKS = 1 << 22
_MOST_SCRATCH = 1 << 30
"""A grid that has more blocks than that, or needs more scratch, runs in parts."""
_SPIN_SECONDS, _NAP_SECONDS = 0.01, 0.0002
_NOWHERE = 0xFFFF_FFFF
_PARAMETER_TYPES = (ctypes.c_uint64, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_uint32)


class Loaded(NamedTuple):
    """A `Program` that the driver has compiled."""

    function: Any
    staging_bytes: int
    reads_clock: bool
    reasons: list[str]


def waves_of(workspace: Workspace) -> int:
    """Return how many waves a whole workgroup has."""
    return -(-math.prod(workspace.geometry.block) // workspace.info.wave_size)


class Dispatch:
    """One launch. The GPU must be held."""

    def __init__(self, gpu: Gpu, code: Loaded, tracer: Tracer, workspace: Workspace, options: Options) -> None:
        self._gpu, self._code, self._tracer, self._workspace, self._options = gpu, code, tracer, workspace, options
        self._waves = waves_of(workspace)
        self._shared_bytes = LDS_OFFSET + len(workspace.first_workgroup.lds) + self._waves * code.staging_bytes
        if self._shared_bytes > gpu.shared_bytes:
            raise NeedsCpu(f"it needs {self._shared_bytes} bytes of shared memory, and the GPU has {gpu.shared_bytes}")
        if code.reads_clock and workspace.device:
            raise NeedsCpu("it reads the device's clock")
        self._reach = Reach(workspace)
        if self._reach.in_place:
            gpu.take_over(self._reach.in_place)
        self._group_scratch = workspace.geometry.scratch_bytes * tracer.lanes * self._waves
        self._part = min(workspace.total, _MOST_BLOCKS, max(1, _MOST_SCRATCH // max(self._group_scratch, 1)))
        self._mirror = Mirror(gpu, self._reach, self._part * self._group_scratch)
        self._describe(self._mirror.launch)

    def _describe(self, launch: Launch) -> None:
        workspace = self._workspace
        geometry, group = workspace.geometry, workspace.first_workgroup
        launch.stop_flag, launch.origin = ctypes.addressof(self._gpu.stop_flag), workspace.image.base
        first, last = group.waves[0].scratch, group.waves[-1].scratch
        launch.scratch_start, launch.scratch_stride = first.start, (last.start - first.start) // max(self._waves - 1, 1)
        launch.item_scratch, launch.wave_scratch = geometry.scratch_bytes, first.size
        launch.lds_bytes, launch.staging_bytes = len(group.lds), self._code.staging_bytes
        launch.strict_buffers = self._options.strict_buffers
        launch.items[:], launch.block[:], launch.grid[:] = geometry.items, geometry.block, geometry.grid
        launch.registers[GroupSlot.LDS_BYTES] = geometry.lds_bytes
        launch.registers[GroupSlot.CLUSTER_X : GroupSlot.CLUSTER_Z + 1] = geometry.cluster
        for slot, address in workspace.addresses.items():
            launch.registers[slot : slot + 2] = address & 0xFFFF_FFFF, address >> 32

    def run(self) -> None:
        """Run the grid. If this raises `NeedsCpu`, the host's memory is as it was."""
        gpu, mirror, total, options = self._gpu, self._mirror, self._workspace.total, self._options
        gpu.stop_flag.value = 0
        try:
            mirror.upload()
            if self._group_scratch:
                gpu.call("cuMemsetD8Async", mirror.launch.scratch, 0, self._part * self._group_scratch, gpu.stream)
            started = time.perf_counter()
            for first in range(0, total, self._part):
                self._start(first, count := min(self._part, total - first))
                self._wait(started)
                if mirror.launch.report.cause or (gpu.stop_flag.value and first + count < total):
                    fault = self._fault(first)
                    mirror.write_back()
                    raise fault
                if options.progress:
                    options.progress(first + count, total)
            mirror.write_back()
        except BaseException:
            gpu.stop_flag.value = 1
            gpu.wait()
            raise

    def _place(self, number: int) -> tuple[int, int, int]:
        width, height, _ = self._workspace.geometry.grid
        return number % width, number // width % height, number // width // height

    def _start(self, first: int, count: int) -> None:
        gpu, parameters = self._gpu, ((self._mirror.address, *self._place(first)), _PARAMETER_TYPES)
        shape = count, 1, 1, self._waves * WARP, 1, 1
        gpu.call("cuLaunchKernel", self._code.function, *shape, self._shared_bytes, gpu.stream, parameters, 0)
        self._mirror.fetch_head()

    def _wait(self, started: float) -> None:
        """Wait in Python, where Ctrl-C is seen."""
        gpu, timeout = self._gpu, self._options.timeout
        while gpu.is_busy():
            elapsed = time.perf_counter() - started
            if timeout is not None and elapsed > timeout:
                gpu.stop_flag.value = 1
            if elapsed > _SPIN_SECONDS:
                time.sleep(_NAP_SECONDS)
        gpu.wait()

    def _fault(self, first: int) -> KernelFault:
        report, tracer, workspace = self._mirror.launch.report, self._tracer, self._workspace
        place = self._place(first + report.block)
        if report.cause == Halt.NEEDS_CPU:
            raise NeedsCpu(self._code.reasons[report.detail])
        if report.cause in (Cause.LOAD, Cause.STORE) and (
            why := self._reach.why_withheld(report.address, report.detail)
        ):
            raise NeedsCpu(why)
        if report.cause in (0, Halt.STOPPED):
            problem = f"timeout: it has not finished in {self._options.timeout:g} s"
            if not report.cause or report.offset == _NOWHERE:
                return located(KernelTimeout, problem, tracer, place)
            return located(KernelTimeout, problem, tracer, place, wave=report.wave, offset=report.offset)
        trap = Trap(Cause(report.cause), report.offset, None if report.lane < 0 else report.lane, report.address)
        if trap.cause is Cause.INSTRUCTION:
            trap.reason = self._code.reasons[report.detail]
        else:
            trap.size = report.detail
        scratch = workspace.first_workgroup.scratch_area
        return trap_fault(trap, tracer, workspace, workgroup=place, wave=report.wave, scratch=scratch)
