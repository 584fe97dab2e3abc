"""What sets gfx1250 apart from RDNA 4, and the limits of a launch on it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from roc_arch_rdna.generation import RDNA4
from roc_isa.amdgpu.extending import RSRC2, RSRC3, DescriptorField, Generation, LaunchAbi, Quirk, numbered
from roc_isa.extending import Architecture, deferred

_TABLES = Path(__file__).with_name("tables")

_GFX1250 = replace(
    RDNA4,
    table=_TABLES / "gfx12.txt",
    more_tables=(_TABLES / "gfx1251.txt",),
    generic_target="gfx12-5-generic",
    quirks=RDNA4.quirks - {Quirk.NARROW_BUS_FOR_WIDE_SHIFTS, Quirk.PLAIN_FLOAT8_SPECIALS}
    | {Quirk.SIGNED_OFFSETS, Quirk.SCALED_OFFSETS, Quirk.NON_VOLATILE},
    hardware_registers={**RDNA4.hardware_registers, **numbered("IB_STS2=28 XNACK_STATE_PRIV=33 XNACK_MASK=34")},
    messages={**RDNA4.messages, **numbered("SAVEWAVE_HAS_TDM=10 RTN_GET_CLUSTER_BARRIER_STATE=136")},
    descriptor_fields=(
        *(field for field in RDNA4.descriptor_fields if field.name != "workgroup_processor_mode"),
        DescriptorField("named_barrier_count", RSRC3 + 14, 3),
        DescriptorField("user_sgpr_count", RSRC2 + 1, 6),
    ),
    dot_summations={},
    vgpr_granules={32: 16},
    most_preloaded_sgprs=32,
    preload_prologue_bytes=0,
    buffer_descriptor=deferred("roc_arch_gfx1250.semantics.buffers:WideDescriptor"),
)
_STRICT = replace(_GFX1250, generic_target=None)  # Generic code may hold LDS accesses that aren't aligned as it needs.


def generation(arch: Architecture) -> Generation:
    """Return a processor's generation."""
    return _STRICT if arch.has("gfx1250-strict") else _GFX1250


def launch_abi(arch: Architecture) -> LaunchAbi:
    """Return the limits of a launch."""
    return LaunchAbi(
        arch, lds_bytes=320 << 10, lds_granule=2048, wave_scratch_bytes=256 * (2**18 - 1), max_cluster_size=16
    )
