"""Chooses the memory that a launch is given on the GPU."""

from __future__ import annotations

import threading

from roc_isa.semantics import GroupSlot
from roc_vm.extending import RUNTIME_MEMORY, GpuRegion, Region, Workspace, host_bytes


class Reach:
    """A launch's memory. Some is withheld: a kernel that touches that starts again on the CPU."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.in_place: list[Region] = [each for each in workspace.regions if isinstance(each, GpuRegion)]
        """What is on the GPU already."""
        on_host = [each for each in workspace.regions if not isinstance(each, GpuRegion)]
        self.copied = [each for each in on_host if each.name != RUNTIME_MEMORY]
        self.has_other_writers = workspace.device is not None or threading.active_count() > 1
        """Whether bytes that the kernel leaves alone, such as the gaps in a view, may change during the launch."""
        if workspace.device:  # Of its blocks, which may be many, only those that an argument points into.
            kernarg = next(each for each in on_host if each.start == workspace.addresses[GroupSlot.KERNARG])
            words = host_bytes(kernarg.start, (kernarg.end - kernarg.start) & ~7).view("u8").tolist()
            self.copied += filter(None, map(self._block_at, set(words)))

    def _block_at(self, address: int) -> Region | None:
        device = self._workspace.device
        block = device.memory.near(address) if device else None
        if block and not block.is_freed and block.kind != "registered" and not block.region.distance(address):
            return block.region
        return None

    def why_withheld(self, address: int, size: int) -> str | None:
        """Return why an access that failed on the GPU might not on the CPU, if that is so."""
        for region in self._workspace.all_regions():
            if region.start < address + size and address < region.end and region not in self.copied + self.in_place:
                if region.name == RUNTIME_MEMORY:
                    return "it uses the runtime, as printf, assert and malloc do"
                return "it uses device memory that no argument points into"
        return None
