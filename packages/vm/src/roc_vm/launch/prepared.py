"""Launches that differ only in their grids and arguments, so that all else is checked once."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TextIO

from roc_isa.amdgpu.abi import Dim3
from roc_vm.device.heap import heap_regions
from roc_vm.errors import LaunchError
from roc_vm.launch.geometry import Request, settle
from roc_vm.launch.running import needs_services, run_to_end, services_for
from roc_vm.runtime.engine import Engine, Options
from roc_vm.runtime.tracer import Tracer
from roc_vm.runtime.workspace import Workspace

if TYPE_CHECKING:
    from roc_vm.device.device import Device


class Plan(NamedTuple):
    """What the launches have in common. These are options of `Kernel.launch`."""

    device: Device
    block: Dim3
    shared_bytes: int
    stack_bytes: int
    engine: str
    matrix: str
    threads: int
    output: TextIO | None = None


class PreparedLaunch:
    """What `Kernel.prepare` returns. Several threads may run it at once."""

    def __init__(self, plan: Plan, engine: Engine, tracer: Tracer) -> None:
        self._plan, self._engine, self._tracer = plan, engine, tracer
        self._options = Options(plan.threads, timeout=None, shuffle=None, progress=None, strict_buffers=False)
        self._needs_services = needs_services(tracer.info)
        self._spare: list[Workspace] = []

    def run(self, items: Dim3, kernarg: bytes) -> None:
        """Run a grid of work-items that the kernel allows, with exactly the bytes of its parameters."""
        try:
            workspace = self._spare.pop()
        except IndexError:
            workspace = self._new_workspace(items)
        else:
            workspace.reset()
            if items != workspace.geometry.items:
                workspace.set_grid(items)
        workspace.services = services = services_for(workspace, self._plan.output) if self._needs_services else None
        if services:
            workspace.set_hidden(services.hidden)
        workspace.set_arguments([(0, kernarg)], services.regions + heap_regions() if services else heap_regions())
        run_to_end(self._engine, workspace, self._options, services)
        if workspace.is_reusable:
            self._spare.append(workspace)

    def _new_workspace(self, items: Dim3) -> Workspace:
        plan, image, info, abi = self._plan, self._tracer.image, self._tracer.info, self._tracer.abi
        request = Request(None, plan.block, items, None, plan.shared_bytes, plan.stack_bytes, [])
        try:
            geometry = settle(request, info, abi)
        except LaunchError as error:
            raise LaunchError(f"kernel {info.name!r}: {error}") from None
        workspace = Workspace(image, info, abi, geometry, self._engine.needs_mirrors)
        workspace.set_device(plan.device)
        return workspace
