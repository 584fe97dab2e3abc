"""Words for what went wrong in a kernel."""

from __future__ import annotations

from roc_isa.amdgpu.abi import Dim3
from roc_isa.semantics import GroupSlot, Stop
from roc_vm.device.memory import RUNTIME_MEMORY, Region
from roc_vm.errors import Cause, KernelFault, Trap
from roc_vm.runtime.grid import has_dynamic_stack
from roc_vm.runtime.state import NEW, NOWHERE
from roc_vm.runtime.tracer import Tracer
from roc_vm.runtime.workgroup import Workgroup
from roc_vm.runtime.workspace import Workspace


def recorded_trap(group: Workgroup) -> Trap:
    """Return the fault that native code has noted."""
    record = group.state.fault
    reason = (record.reason or b"").decode()
    return Trap(
        Cause(record.cause),
        record.offset,
        None if record.lane < 0 else record.lane,
        record.address,
        record.size,
        reason,
    )


def trap_fault(
    trap: Trap, tracer: Tracer, workspace: Workspace, *, workgroup: Dim3, wave: int, scratch: Region | None = None
) -> KernelFault:
    """Return the error for a wave's trap. A bad access within `scratch` is reported as a stack overflow."""
    problem = trap.reason if trap.cause is Cause.INSTRUCTION else _bad_access(trap, workspace, scratch)
    fault = located(KernelFault, problem, tracer, workgroup, wave=wave, offset=trap.offset, lane=trap.lane)
    fault.address = None if trap.cause in (Cause.INSTRUCTION, Cause.NO_LDS) else trap.address
    return fault


def stuck_fault(kind: type[KernelFault], problem: str, tracer: Tracer, group: Workgroup) -> KernelFault:
    """Return the error for a workgroup that doesn't finish, naming a wave that is under way, if one is."""
    waves = group.waves[: group.registers[GroupSlot.WAVES]]
    live = [index for index, wave in enumerate(waves) if wave.stop not in (Stop.END, NEW)]
    index = min(live, key=lambda index: waves[index].stop == Stop.BARRIER, default=None)
    if index is None:
        return located(kind, problem, tracer, group.place)
    offset = waves[index].offset - (4 if waves[index].stop in (Stop.BARRIER, Stop.SLEEP) else 0)
    return located(kind, problem, tracer, group.place, wave=index, offset=offset)


def located(
    kind: type[KernelFault],
    problem: str,
    tracer: Tracer,
    workgroup: Dim3,
    *,
    wave: int | None = None,
    offset: int | None = None,
    lane: int | None = None,
) -> KernelFault:
    """Return an error that says where a problem is."""
    where = [f"kernel {tracer.info.name!r}", f"workgroup {workgroup}"]
    where += [f"{name} {number}" for name, number in (("wave", wave), ("lane", lane)) if number is not None]
    offset = None if offset == NOWHERE else offset
    fault = kind(f"{', '.join(where)}: {problem}" + ("" if offset is None else f", in {cite(tracer, offset)}"))
    fault.kernel, fault.workgroup, fault.wave, fault.lane = tracer.info.name, workgroup, wave, lane
    fault.offset, fault.instruction = offset, None if offset is None else tracer.text(offset)
    return fault


def cite(tracer: Tracer, offset: int) -> str:
    """Return an instruction's text and place, with its source line where that is known."""
    text, line = tracer.text(offset), tracer.source_line(offset)
    return (f"`{text}`" if text else "the word") + f" at {offset:#x}" + (f" ({line})" if line else "")


def _bad_access(trap: Trap, workspace: Workspace, scratch: Region | None) -> str:
    if trap.cause is Cause.NO_LDS:
        return "the kernel uses LDS, but has none: give the size of its dynamic LDS as shared_bytes"
    verb = {Cause.LOAD: "load", Cause.STORE: "store", Cause.MISALIGNED: "atomic"}.get(trap.cause, "access")
    access = f"a {trap.size}-byte {verb} at {trap.address:#x}"
    if trap.cause is Cause.MISALIGNED:
        return f"{access} is not aligned to its size"
    if trap.cause is Cause.PAST_DESCRIPTOR:
        place = relation(nearest_region(workspace, trap.address), trap.address)
        return f"{access} is out of bounds, and its buffer descriptor would drop it in silence: {place}"
    if scratch and scratch.start <= trap.address < scratch.end:
        size = workspace.geometry.scratch_bytes
        advice = " (see stack_bytes)" if has_dynamic_stack(workspace.info) else ""
        return f"stack overflow: {access} is outside the {size} bytes of scratch that a work-item has{advice}"
    for region in workspace.regions:
        if region.start <= trap.address <= region.end - trap.size and not region.writable:
            return f"{access} is in {region.name}, which is read-only"
    null = " (a null pointer)" if trap.address < 1 << 16 else ""
    if workspace.device:
        block = workspace.device.memory.near(trap.address)
        if block and block.is_freed and not block.region.distance(trap.address):
            return f"use after free: {access} is {relation(block.region, trap.address)}"
        if not (block or _arguments(workspace)) and all(
            region.distance(trap.address) > 4096 for region in workspace.regions
        ):
            return f"{access}{null or ' (a host pointer?)'} is in no memory that the device can reach"
    return f"{access}{null} is out of bounds: {relation(nearest_region(workspace, trap.address), trap.address)}"


def nearest_region(workspace: Workspace, address: int) -> Region:
    """Return the region that an address is in or just beside, or else the nearest argument."""
    block = workspace.device and workspace.device.memory.near(address)
    nearest = min([*workspace.regions, *([block.region] if block else [])], key=lambda region: region.distance(address))
    if block or nearest.distance(address) <= 256:
        return nearest
    return min(_arguments(workspace) or workspace.regions, key=lambda region: region.distance(address))


def _arguments(workspace: Workspace) -> list[Region]:
    return [region for region in workspace.argument_regions or () if region.name != RUNTIME_MEMORY]


def relation(region: Region, address: int) -> str:
    """Return where an address is, by a region."""
    whole = f"{region.name}, which has {region.end - region.start} bytes"
    if address < region.start:
        return f"{region.start - address} bytes before {whole}"
    return f"at offset {address - region.start} of {whole}"
