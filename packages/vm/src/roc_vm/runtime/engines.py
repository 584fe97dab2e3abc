"""The two ways to take a wave's turn. The scheduler calls on an engine whenever it has no code for a wave."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from roc_isa.semantics import Slot
from roc_vm.engines.jit.program import EntryTable, Program
from roc_vm.native.library import Library
from roc_vm.runtime.state import NEW, NOWHERE, START, Location
from roc_vm.runtime.tracer import Tracer
from roc_vm.runtime.workgroup import Workgroup
from roc_vm.runtime.workspace import Workspace

if TYPE_CHECKING:
    from roc_vm.errors import KernelFault
    from roc_vm.tools.profiling.profile import Profile


class Engine(ABC):
    """How one kernel's instructions are carried out."""

    runs_in_parallel = compiles = needs_mirrors = False
    tracer: Tracer
    library: Library
    table: EntryTable

    def prepare(self, workspace: Workspace) -> None:
        """Get ready for a launch."""
        workspace.state.entries, workspace.state.start_function = self.table.address, None

    def equip(self, workspace: Workspace, group: Workgroup) -> None:  # noqa: B027
        """Get a workgroup ready for its first use in a launch."""

    def location(self, group: Workgroup) -> Location:
        """Return where the wave is whose turn it is."""
        wave = group.waves[group.current]
        return Location(START if wave.stop == NEW else min(wave.offset, NOWHERE), wave.scalars[Slot.MODE])

    @abstractmethod
    def supply(self, workspace: Workspace, group: Workgroup) -> None:
        """Give the wave whose turn it is a function to resume in. May raise `Trap`."""

    def has_run_for(self, seconds: float, workspace: Workspace, group: Workgroup) -> None:  # noqa: B027
        """Learn that the scheduler has just spent some time on a workgroup."""

    def conclude(self, fault: KernelFault | None) -> Profile | None:
        """Learn that a launch is over, and why if it was cut short. Return what `launch` does, or raise."""
        return None


class JitEngine(Engine):
    """Runs native code."""

    runs_in_parallel = compiles = True

    def __init__(self, program: Program) -> None:
        self.tracer, self.library, self.table, self._program = program.tracer, program.library, program.table, program
        self._start = Location(START, self.tracer.abi.mode(self.tracer.info.descriptor))

    def prepare(self, workspace: Workspace) -> None:
        state = workspace.state
        state.start_function, state.start_block = self._program.entry(self._start)
        state.entries = self.table.address

    def supply(self, workspace: Workspace, group: Workgroup) -> None:
        wave = group.waves[group.current]
        wave.function, wave.block = self._program.entry(self.location(group))
        workspace.state.entries = self.table.address

    def has_run_for(self, seconds: float, workspace: Workspace, group: Workgroup) -> None:
        self._program.has_run_for(seconds)
        if superseded := self._program.superseded:
            self.prepare(workspace)
            for wave in group.waves:
                if wave.function in superseded:
                    wave.function = None  # The scheduler then looks its code up again.
