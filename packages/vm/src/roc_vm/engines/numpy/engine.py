"""Takes a wave's turns in Python, an instruction at a time."""

from __future__ import annotations

import weakref

import numpy as np

from roc_isa.locks import shared_state
from roc_isa.semantics import File, Slot, Stop
from roc_isa.semantics.ir import FILE_SIZES
from roc_vm.device.memory import HostMemory, Region
from roc_vm.engines.numpy.frame import Frame
from roc_vm.engines.numpy.plan import Plan
from roc_vm.native.library import Library
from roc_vm.runtime.dispatch import WaveEngine
from roc_vm.runtime.entries import EntryTable
from roc_vm.runtime.scheduler import REPLAY
from roc_vm.runtime.state import VECTORS, Location
from roc_vm.runtime.tracer import Tracer
from roc_vm.runtime.workgroup import Workgroup
from roc_vm.runtime.workspace import Workspace

_FUEL_PER_INSTRUCTION = 100
"""More than in native code, so that a turn is about as short, and Ctrl-C and time-outs act as soon."""


class NumpyEngine(WaveEngine):
    """Evaluates each instruction's trace by itself."""

    def __init__(self, tracer: Tracer, library: Library) -> None:
        super().__init__(tracer, library, EntryTable())
        self._replay = library.address(REPLAY)
        self._plans: dict[Location, Plan] = {}
        self._frames = weakref.WeakKeyDictionary[Workgroup, tuple[list[Region], int | None, list[Frame]]]()

    def supply(self, workspace: Workspace, group: Workgroup) -> None:
        state, wave = group.state, group.waves[group.current]
        frame, offset = self._frames_of(workspace, group)[group.current], group.location.offset
        frame.strict_buffers = bool(workspace.state.strict_buffers)
        stop, fuel = None, state.fuel  # The scheduler leaves some.
        with np.errstate(all="ignore"):
            while stop is None and fuel > 0:
                plan = self._plan(Location(offset, wave.scalars[Slot.MODE]))
                frame.pc = state.origin
                stop = self._execute(plan, frame, group, offset)
                offset = (frame.pc - state.origin) % (1 << 64)
                fuel -= 0 if stop is Stop.BLOCKED else _FUEL_PER_INSTRUCTION
        state.fuel, wave.offset = fuel, offset
        wave.function, wave.block, wave.to_replay = self._replay, stop or Stop.QUANTUM, 1

    def _execute(self, plan: Plan, frame: Frame, group: Workgroup, offset: int) -> Stop | None:
        return plan.run(frame)

    def _plan(self, location: Location) -> Plan:
        if location not in self._plans:
            with shared_state:
                trace = self.tracer.begin(location.mode)
                self.tracer.add(trace, location.offset)
                self._plans[location] = Plan(trace)
        return self._plans[location]

    def _frames_of(self, workspace: Workspace, group: Workgroup) -> list[Frame]:
        regions, changes, frames = self._frames.get(group, (None, None, []))
        latest = workspace.device.memory.changes if workspace.device else None
        if regions is not workspace.regions or changes != latest:
            memory, lanes, frames = HostMemory(workspace.all_regions() + group.scratch_regions), group.lanes, []
            for wave, row in zip(group.waves, group.wave_memory, strict=True):
                vectors = (
                    row[VECTORS - 4 * lanes :][: 4 * lanes * (FILE_SIZES[File.VECTOR] + 1)]
                    .view(np.uint32)
                    .reshape(-1, lanes)
                )
                frames.append(
                    Frame(
                        np.ctypeslib.as_array(wave.scalars), vectors[1:], vectors[0], group.registers, group.lds, memory
                    )
                )
            self._frames[group] = workspace.regions, latest, frames
        return frames
