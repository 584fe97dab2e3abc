"""The shape of a launch that has been accepted."""

from __future__ import annotations

from typing import NamedTuple

from roc_isa.amdgpu.abi import Dim3
from roc_isa.amdgpu.objects import KernelArgument, KernelInfo


class Geometry(NamedTuple):
    """How many work-items a launch has, how they are grouped, and what memory each group needs."""

    items: Dim3
    """Work-items in the whole grid."""
    block: Dim3
    """Work-items in a workgroup."""
    cluster: Dim3
    """Workgroups in a cluster."""
    lds_bytes: int
    local_offsets: tuple[tuple[KernelArgument, int], ...]
    """Each argument that points to LDS, with the LDS address that it is given."""
    scratch_bytes: int
    """For each work-item."""

    @property
    def grid(self) -> Dim3:
        """Workgroups in the grid. The last on each axis may be partial."""
        (x, y, z), block = self.items, self.block
        return -(-x // block[0]), -(-y // block[1]), -(-z // block[2])


def has_dynamic_stack(info: KernelInfo) -> bool:
    """Tell whether the compiler couldn't bound a kernel's stack, so that `stack_bytes` sizes it."""
    return bool(info.descriptor.uses_dynamic_stack or info.metadata.get(".uses_dynamic_stack"))
