"""Runs a launch on the GPU, and stops it at a timeout or an interrupt."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from roc_isa.semantics import GroupSlot
from roc_nvidia.driver import KEPT_BYTES, Gpu
from roc_nvidia.errors import Extra, NeedsCpu, NeedsExtra
from roc_nvidia.lending import copyable
from roc_nvidia.mirror import Mirror, Moved
from roc_nvidia.parts import Part, largest_part, parts
from roc_nvidia.reach import Reach, blocks_of_arguments, has_blocks, kernarg_of
from roc_nvidia.records import KERNARG_BYTES, LDS_OFFSET, WARP, Halt, Launch, Parameters, Program, Report
from roc_vm import KernelFault, KernelTimeout
from roc_vm.extending import (
    MAX_RESIDENT_WORKGROUPS,
    Cause,
    Options,
    Services,
    Tracer,
    Trap,
    Workspace,
    host_bytes,
    located,
    merged,
    ticks,
    trap_fault,
)

_MOST_BLOCKS = 1 << 22
_USUAL_SCRATCH, _MOST_SCRATCH = KEPT_BYTES * 3 // 4, 4 << 30
"""A grid that has more blocks than that, or needs more scratch, runs in parts. But each part should fill the GPU."""
_FIRST_STACK_BYTES = 512
"""What each work-item has of a stack whose size isn't fixed, until it needs `Extra.STACK`."""
_SPIN_SECONDS, _NAP_SECONDS = 0.01, 0.0002
_STALL_SECONDS = 2.0
"""How long workgroups that may be waiting for later ones can keep those from beginning."""
_NOWHERE = 0xFFFF_FFFF


class Loaded(NamedTuple):
    """A program, and what the driver has made of it."""

    program: Program
    function: Any


def waves_of(workspace: Workspace) -> int:
    """Return how many waves a whole workgroup has."""
    return -(-math.prod(workspace.geometry.block) // workspace.info.wave_size)


class Dispatch:
    """A launch, laid out on the GPU. It can run again for as long as it `fits`. The GPU must be held throughout."""

    def __init__(
        self,
        gpu: Gpu,
        code: Loaded,
        tracer: Tracer,
        workspace: Workspace,
        reach: Reach,
        *,
        shared: Sequence[Moved],
        extras: Extra,
    ) -> None:
        """`shared` has the pages of the runtime's memory, if the kernel is given that."""
        self._gpu, self._tracer, self._workspace, self._reach, self._shared = gpu, tracer, workspace, reach, shared
        self._program, self._function = program, _ = code
        self._geometry, self._device = workspace.geometry, workspace.device
        self._blocks = blocks_of_arguments(workspace)
        self._waves = waves_of(workspace)
        self._shared_bytes = LDS_OFFSET + len(workspace.first_workgroup.lds) + self._waves * program.staging_bytes
        if self._shared_bytes > gpu.shared_bytes:
            raise NeedsCpu(f"it needs {self._shared_bytes} bytes of shared memory, and the GPU has {gpu.shared_bytes}")
        gpu.check_owns(reach.in_place)

        self._item_scratch = self._geometry.scratch_bytes
        if Extra.STACK not in extras:
            fixed = workspace.info.descriptor.private_segment_fixed_size
            self._item_scratch = min(self._item_scratch, fixed + -fixed % 4 + _FIRST_STACK_BYTES)
        self._group_scratch = self._item_scratch * tracer.lanes * self._waves
        self._largest = largest_part(self._geometry.grid, self._most_blocks())
        self._only_part = [Part((0, 0, 0), self._largest)] if self._largest == self._geometry.grid else None
        scratch_bytes = math.prod(self._largest) * self._group_scratch
        self._had_blocks = has_blocks(workspace)
        saved = copyable(reach.in_place, writing=True) if self._may_start_again() else []
        self._mirror = mirror = Mirror(gpu, reach, shared, scratch_bytes + sum(size + 512 for _, size in saved))
        self._saved, place = list[Moved](), mirror.spare + scratch_bytes
        """The CUDA arrays that are copied before the kernel runs, so that its writes can be undone."""
        for start, size in saved:
            self._saved.append(Moved(start, size, place := place + (start - place) % 256))
            place += size
        self._describe(mirror.launch)

        kernarg = kernarg_of(workspace)
        self._kernarg = host_bytes(kernarg.start, min(kernarg.end - kernarg.start, KERNARG_BYTES)).data
        self._parameters = Parameters(launch=mirror.address)
        self._parameter_list = ctypes.pointer(self._parameters)
        block = self._waves * WARP, 1, 1
        self._after_grid = *block, self._shared_bytes, gpu.stream, ctypes.addressof(self._parameter_list), 0
        """The last arguments of `cuLaunchKernel`."""
        self._is_sure_to_change, self._last_kernarg = False, bytearray()

    def _most_blocks(self) -> int:
        most = MAX_RESIDENT_WORKGROUPS if self._shared else _MOST_BLOCKS  # The runtime has packets for only so many.
        if not self._group_scratch:
            return most
        gpu = self._gpu
        one_each = gpu.multiprocessors * self._group_scratch
        is_cached = self._program.indexes_scratch and self._item_scratch == self._geometry.scratch_bytes
        room = max(gpu.cache_bytes // 2 // one_each, 1) * one_each if is_cached else max(_USUAL_SCRATCH, 4 * one_each)
        return min(most, max(min(room, _MOST_SCRATCH) // self._group_scratch, 1))

    def _may_stall(self) -> bool:
        is_resident = self._only_part and self._workspace.total <= self._gpu.multiprocessors
        return self._program.may_wait and not (is_resident or self._shared)

    def _may_start_again(self) -> bool:
        reach, program = self._reach, self._program
        has_odd_end = program.has_atomics and any(
            (each.start | each.end) % 4 for each in reach.in_place + reach.copied if each.writable
        )
        withholds = (reach.runtime and not self._shared) or self._item_scratch < self._geometry.scratch_bytes
        return bool(program.may_give_up or has_odd_end or withholds or self._had_blocks or self._may_stall())

    def _describe(self, launch: Launch) -> None:
        workspace = self._workspace
        geometry, group = workspace.geometry, workspace.first_workgroup
        launch.signals, launch.origin = ctypes.addressof(self._gpu.signals), workspace.image.base
        first, last = group.waves[0].scratch, group.waves[-1].scratch
        launch.scratch, launch.scratch_start = self._mirror.spare, first.start
        launch.scratch_stride = (last.start - first.start) // max(self._waves - 1, 1)
        launch.item_scratch, launch.wave_scratch = geometry.scratch_bytes, self._group_scratch // self._waves
        launch.lds_bytes, launch.staging_bytes = len(group.lds), self._program.staging_bytes
        launch.items[:], launch.block[:], launch.grid[:] = geometry.items, geometry.block, geometry.grid
        launch.registers[GroupSlot.LDS_BYTES] = geometry.lds_bytes
        launch.registers[GroupSlot.CLUSTER_X : GroupSlot.CLUSTER_Z + 1] = geometry.cluster
        for slot, address in workspace.addresses.items():
            launch.registers[slot : slot + 2] = address & 0xFFFF_FFFF, address >> 32

    def fits(self, workspace: Workspace) -> bool:
        """Tell whether it serves a launch that has the same geometry and regions, whatever those now hold."""
        return (
            workspace is self._workspace
            and workspace.device is self._device
            and has_blocks(workspace) == self._had_blocks
            and (not self._had_blocks or blocks_of_arguments(workspace) == self._blocks)
            and self._mirror.is_in_place()
        )

    def repeat(self, workspace: Workspace, options: Options) -> bool:
        """Run the grid again if the workspace's last launch was this one, and return whether it was."""
        if workspace is not self._workspace or self._program.uses_launch_state or not self._mirror.is_in_place():
            return False
        self.run(options, None)
        return True

    def run(self, options: Options, services: Services | None) -> None:
        """Run the grid."""
        gpu, mirror, signals = self._gpu, self._mirror, self._gpu.signals
        gpu.wait_for_all()
        signals.stop = signals.has_news = signals.all_have_begun = 0
        try:
            self._upload(options)
            for start, size, address in self._saved:
                gpu.call("cuMemcpyDtoDAsync", address, start, size, gpu.stream)
            started, finished, launch = time.perf_counter(), 0, None
            for part in self._only_part or parts(self._geometry.grid, self._largest):
                self._start(part)
                finished += math.prod(part.size)
                launch = mirror.fetch_head() if self._is_sure_to_change else None
                has_stalled = self._wait(started, options.timeout, services if self._shared else None)
                if signals.has_news and not launch:
                    launch = mirror.fetch_head()
                    gpu.wait()
                if (launch and launch.report.cause) or (signals.stop and finished < self._workspace.total):
                    fault = self._fault(launch.report if launch else Report(), part, options, has_stalled)
                    if launch:
                        mirror.write_back()
                    raise fault
                signals.stop = 0
                if options.progress:
                    options.progress(finished, self._workspace.total)
            if launch:
                mirror.write_back()
        except BaseException:
            signals.stop, gpu.tenant = 1, None
            gpu.wait()
            raise

    def _upload(self, options: Options) -> None:
        mirror, has_clock = self._mirror, self._program.reads_clock and self._device
        if has_clock or not mirror.is_current() or mirror.launch.strict_buffers != options.strict_buffers:
            mirror.launch.strict_buffers, mirror.launch.ticks = options.strict_buffers, ticks() if has_clock else 0
            if self._last_kernarg != self._kernarg:
                self._take_arguments()
            mirror.upload_head()
        mirror.upload_rest()

    def _take_arguments(self) -> None:
        parameters, kernarg = self._parameters, self._kernarg
        memoryview(parameters.kernarg).cast("B")[: len(kernarg)] = kernarg
        for number, (offset, writing, size) in enumerate(self._program.windows):
            pointer = int.from_bytes(kernarg[offset : offset + 8], "little")
            parameters.windows[number] = self._mirror.window(pointer, writing, size)
        self._is_sure_to_change, self._last_kernarg = self._mirror.is_sure_to_change(), bytearray(kernarg)

    def _start(self, part: Part) -> None:
        if not self._only_part:
            self._parameters.first[:] = part.first
        self._gpu.call("cuLaunchKernel", self._function, *part.size, *self._after_grid)

    def _wait(self, started: float, timeout: float | None, services: Services | None) -> bool:
        """Wait in Python, where Ctrl-C is seen. Return whether the kernel was stopped because it had stalled."""
        signals, is_busy = self._gpu.signals, self._gpu.is_busy
        newest, advanced, has_stalled = None, started, False
        while is_busy():
            now = time.perf_counter()
            if timeout is not None and now - started > timeout:
                signals.stop = 1
            has_served = services and not signals.stop and services.serve()
            if has_served or signals.newest_block != newest:
                newest, advanced = signals.newest_block, now
            elif now - advanced > _STALL_SECONDS and self._may_stall() and not (signals.all_have_begun or signals.stop):
                signals.stop = has_stalled = True
            if now - started > _SPIN_SECONDS and not has_served:
                time.sleep(_NAP_SECONDS)
        return has_stalled

    def _fault(self, report: Report, part: Part, options: Options, has_stalled: bool) -> KernelFault:
        """Return the error for a launch that has ended early. If it can start again instead, undo it and raise why."""
        tracer, workspace = self._tracer, self._workspace
        x, y, z = (first + offset for first, offset in zip(part.first, report.block, strict=True))
        place = x, y, z
        if refusal := self._refusal(report, has_stalled):
            runtime = {start for start, _ in merged(self._reach.runtime, writing=True)}
            if (
                self._shared
                and self._gpu.signals.has_news
                and any(row.start in runtime for row in self._mirror.written_rows())
            ):
                problem = (
                    f"only the CPU can go on, since {refusal}, but it has printed or allocated: use another engine"
                )
                return located(KernelFault, problem, tracer, place)
            for start, size, address in self._saved:
                self._gpu.call("cuMemcpyDtoDAsync", start, address, size, self._gpu.stream)
            raise refusal
        if report.cause in (0, Halt.STOPPED):
            problem = f"timeout: it has not finished in {options.timeout:g} s"
            if not report.cause or report.offset == _NOWHERE:
                return located(KernelTimeout, problem, tracer, place)
            return located(KernelTimeout, problem, tracer, place, wave=report.wave, offset=report.offset)
        trap = Trap(Cause(report.cause), report.offset, None if report.lane < 0 else report.lane, report.address)
        if trap.cause is Cause.INSTRUCTION:
            trap.reason = self._program.reasons[report.detail]
        else:
            trap.size = report.detail
        scratch = workspace.first_workgroup.scratch_area
        return trap_fault(trap, tracer, workspace, workgroup=place, wave=report.wave, scratch=scratch)

    def _refusal(self, report: Report, has_stalled: bool) -> NeedsCpu | NeedsExtra | None:
        """Return why the launch has ended, if it might have gone on with more memory or on the CPU."""
        if report.cause == Halt.NEEDS_CPU:
            return NeedsCpu(self._program.reasons[report.detail])
        if has_stalled and report.cause in (0, Halt.STOPPED):
            return NeedsCpu("its workgroups seem to wait for others that don't fit on the GPU beside them")
        if report.cause not in (Cause.LOAD, Cause.STORE):
            return None
        workspace, reach = self._workspace, self._reach
        is_in_scratch = not workspace.first_workgroup.scratch_area.distance(report.address)
        if is_in_scratch and self._item_scratch < self._geometry.scratch_bytes:
            return NeedsExtra(Extra.STACK)
        given = {*reach.copied, *reach.in_place, *(reach.runtime if self._shared else ())}
        for region in workspace.all_regions():
            if region.start < report.address + report.detail and report.address < region.end and region not in given:
                if region in reach.runtime:
                    return NeedsExtra(Extra.RUNTIME)
                return NeedsCpu("it uses device memory that no argument points into")
        return None
