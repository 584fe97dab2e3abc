"""Runs one launch with some of its waves interpreted and shown to a watcher, and all others in native code."""

from __future__ import annotations

import ctypes

from roc_isa.amdgpu.abi import Dim3
from roc_isa.semantics import Stop
from roc_vm.engines.jit.engine import JitEngine
from roc_vm.engines.numpy.engine import NumpyEngine
from roc_vm.engines.numpy.frame import Frame
from roc_vm.engines.numpy.plan import Plan
from roc_vm.errors import LaunchError
from roc_vm.runtime.state import NEW, START, Location
from roc_vm.runtime.workgroup import Workgroup
from roc_vm.runtime.workspace import Workspace
from roc_vm.tools.debugging.gate import ENTER, Gate
from roc_vm.tools.debugging.selection import Selection
from roc_vm.tools.debugging.wave import WatchedWave


class Watcher:
    """What `launch(trace=...)` takes. What its methods raise ends the launch."""

    is_attached = True
    """Once this is false, the rest of the launch runs in native code."""
    has_waited = False
    """Set by a method whose time must not count towards the launch's timeout."""

    def __init__(self, only: Selection | None = None) -> None:
        if not isinstance(only, Selection | None):
            raise LaunchError(f"`only` must be a Selection, not {only!r}")
        self.only = only or Selection()

    def started(self, wave: WatchedWave) -> None:
        """A wave has been given its first registers."""

    def before(self, wave: WatchedWave) -> None:
        """A wave is about to execute the instruction at its `pc`."""

    def after(self, wave: WatchedWave) -> None:
        """A wave has executed the instruction at its `pc`, with its `effects`."""

    def running(self) -> None:
        """The launch goes on. This is called every few milliseconds, even while no wave is watched."""


class WatchingEngine(NumpyEngine):
    """One watched launch, on one thread."""

    def __init__(self, native: JitEngine, watcher: Watcher) -> None:
        if not isinstance(watcher, Watcher):
            raise LaunchError(f"trace must be a roc_vm.Trace or another Watcher, not {watcher!r}")
        super().__init__(native.tracer, native.library)
        self._watcher, self._native, self._gate = watcher, native, Gate()
        self._enter = self.library.address(ENTER)
        self._waves: dict[tuple[Dim3, int], WatchedWave] = {}
        """Those that are watched and have not ended."""

    def prepare(self, workspace: Workspace) -> None:
        only, grid, waves = self._watcher.only, workspace.geometry.grid, len(workspace.first_workgroup.waves)
        only.check(grid, waves, self.tracer.lanes)
        axes = [*zip(*(only.workgroups or [(0, 0, 0), grid]), strict=True), only.waves or (0, waves)]
        self._gate.first[:], self._gate.last[:] = [min(axis) for axis in axes], [max(axis) for axis in axes]
        self._route(workspace)

    def equip(self, workspace: Workspace, group: Workgroup) -> None:
        group.state.tool = ctypes.addressof(self._gate)

    def supply(self, workspace: Workspace, group: Workgroup) -> None:
        key, watcher = (group.place, group.current), self._watcher
        if self._gate.has_stopped:
            self._gate.has_stopped, group.waves[group.current].stop = 0, NEW
            if watcher.is_attached and watcher.only.has(*key):
                frame, lds_bytes = self._frames_of(workspace, group)[group.current], workspace.geometry.lds_bytes
                self._waves[key] = WatchedWave(frame, self.tracer, group, workspace.all_regions(), lds_bytes)
            else:
                self._open_gate(workspace)
        if not watcher.is_attached:
            self._waves.clear()
            self._gate.first[0], self._gate.last[0] = 1, 0
        if key in self._waves:
            self._wave, watcher.has_waited = self._waves[key], False
            super().supply(workspace, group)
            self.supply_is_untimed = watcher.has_waited
            if group.waves[group.current].block == Stop.END:
                del self._waves[key]
        else:
            self.supply_is_untimed = True
            self._native.supply(workspace, group)
        self._route(workspace)

    def has_run_for(self, seconds: float, workspace: Workspace, group: Workgroup) -> None:
        self._watcher.running()
        if self._gate.function:
            self._native.has_run_for(seconds, workspace, group)
            self._open_gate(workspace)
            self._route(workspace)

    def _open_gate(self, workspace: Workspace) -> None:
        self._native.prepare(workspace)
        self._gate.function, self._gate.block = workspace.state.start_function, workspace.state.start_block

    def _route(self, workspace: Workspace) -> None:
        """While a watched wave is under way, the scheduler finds no code, and so asks for every wave's."""
        workspace.state.start_function = self._enter
        workspace.state.entries = (self if self._waves else self._native).table.address

    def _execute(self, plan: Plan, frame: Frame, group: Workgroup, offset: int) -> Stop | None:
        wave, watcher, origin = self._wave, self._watcher, frame.pc
        if offset != START and not wave.is_blocked:
            wave.pc, mode = offset, wave.mode
            watcher.before(wave)
            if wave.halted or wave.pc != offset:
                frame.pc = origin + wave.pc
                return Stop.END if wave.halted else None
            plan = plan if wave.mode == mode else self._plan(Location(offset, wave.mode))
        effects = wave.effects
        effects.pc, effects.overwritten, effects.stores = origin, {}, []
        effects.strict_buffers = frame.strict_buffers
        stop = plan.run(effects)
        frame.pc, wave.is_blocked, wave.halted = effects.pc, stop is Stop.BLOCKED, stop is Stop.END
        if not wave.is_blocked:
            (watcher.started if offset == START else watcher.after)(wave)
        return stop
