"""Running a workspace to its end, with the services that its kernel asks of the runtime."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TextIO

from roc_isa.amdgpu.objects import KernelInfo
from roc_vm.errors import KernelFault
from roc_vm.runtime.dispatch import MAX_RESIDENT_WORKGROUPS
from roc_vm.runtime.engine import Engine, Options
from roc_vm.runtime.workspace import Workspace

if TYPE_CHECKING:
    from roc_vm.device.hostcall import Services
    from roc_vm.tools.profiling.profile import Profile

_SERVED_KINDS = {"hidden_hostcall_buffer", "hidden_printf_buffer", "hidden_heap_v1", "hidden_multigrid_sync_arg"}


def needs_services(info: KernelInfo) -> bool:
    return any(arg.value_kind in _SERVED_KINDS for arg in info.args)


def services_for(workspace: Workspace, output: TextIO | None) -> Services:
    """Return the services for a launch of a workspace's present grid."""
    from roc_vm.device.hostcall import Services

    if workspace.services and workspace.services.output is output:
        return workspace.services
    return Services(
        kinds=[arg.value_kind for arg in workspace.info.args],
        waves=min(workspace.total, MAX_RESIDENT_WORKGROUPS) * len(workspace.first_workgroup.waves),
        workgroups=workspace.total,
        items=math.prod(workspace.geometry.items),
        formats=workspace.info.code_object.metadata.get("amdhsa.printf", ()),
        output=output,
    )


def run_to_end(engine: Engine, workspace: Workspace, options: Options, services: Services | None) -> Profile | None:
    try:
        if services is None:
            engine.run(workspace, options, None)
        else:
            _run_and_print(engine, workspace, options, services)
    except KernelFault as fault:
        engine.conclude(fault)
        raise
    result: Profile | None = engine.conclude(None)
    return result


def _run_and_print(engine: Engine, workspace: Workspace, options: Options, services: Services) -> None:
    """Run a launch, print what is left of its output, and put a failed assertion's text in its fault."""
    try:
        engine.run(workspace, options, services)
    except KernelFault as fault:
        timed_out = isinstance(fault, TimeoutError)
        message = services.finish(trapped=fault.address is None and not timed_out, timed_out=timed_out)
        if message:
            fault.args = (f"{fault}: {message}",)
        raise
    if message := services.finish(trapped=False):
        raise KernelFault(message)
