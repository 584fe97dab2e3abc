"""How many waves of a kernel fit on a SIMD."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from roc_isa import Architecture, target

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import KernelInfo


class Occupancy(NamedTuple):
    """How many waves fit on a SIMD, and what they take."""

    waves: int
    most_waves: int
    limited_by: str | None
    """`registers` or `LDS`, if fewer waves fit than the most."""
    vgprs: int
    agprs: int
    lds_bytes: int
    """Of a workgroup."""
    scratch_bytes: int
    """Of a work-item."""


def occupancy(arch: Architecture, info: KernelInfo, workitems: int, lds_bytes: int, scratch_bytes: int) -> Occupancy:
    """Return the occupancy of a kernel in workgroups of some size."""
    from roc_isa.amdgpu.analysis.objects import register_allocation

    processor, (vgprs, agprs, _) = target(arch), register_allocation(info)
    conventions = processor.conventions
    agprs = agprs if conventions.agprs and info.metadata.get(".agpr_count", 1) else 0
    by_registers, waves = (
        conventions.occupancy(processor.launch_abi, info.wave_size, vgprs, agprs, each, workitems)
        for each in (0, lds_bytes)
    )
    most = conventions.register_file.waves
    limit = None if waves == most else "registers" if waves == by_registers else "LDS"
    return Occupancy(waves, most, limit, vgprs, agprs, lds_bytes, scratch_bytes)
