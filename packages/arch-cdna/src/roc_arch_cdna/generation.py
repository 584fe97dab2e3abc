"""What sets CDNA 1 to 4 apart, and the limits of a launch on them."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from roc_isa.amdgpu.extending import RSRC1, RSRC3, DescriptorField, Generation, LaunchAbi, Quirk, numbered
from roc_isa.extending import Architecture, deferred

_CDNA1 = Generation(
    table=Path(__file__).with_name("tables") / "gfx9.txt",
    longest_instruction=8,
    quirks=frozenset(
        {
            Quirk.LEGACY_FLOAT_MODE,
            Quirk.CLEARS_OTHER_HALF,
            Quirk.OLD_BOUND_CONTROL,
            Quirk.SPLIT_BUFFER_FORMATS,
            Quirk.GLOBAL_EXTREMA_KEEP_SUBNORMALS,
        }
    ),
    sgprs=102,
    m0=124,
    null=125,
    missing_registers=frozenset({"null"}),
    constant_bus=1,
    hardware_registers=numbered("""
        MODE=1 STATUS=2 TRAPSTS=3 HW_ID=4 GPR_ALLOC=5 LDS_ALLOC=6 IB_STS=7 SH_MEM_BASES=15 TBA_LO=16 TBA_HI=17
        TMA_LO=18 TMA_HI=19"""),
    messages=numbered("""
        INTERRUPT=1 GS=2 GS_DONE=3 SAVEWAVE=4 STALL_WAVE_GEN=5 HALT_WAVES=6 ORDERED_PS_DONE=7 EARLY_PRIM_DEALLOC=8
        GS_ALLOC_REQ=9 GET_DOORBELL=10 SYSMSG=15"""),
    message_bits=4,
    wait_counts={"vmcnt": ((0, 4), (14, 2)), "expcnt": ((4, 3),), "lgkmcnt": ((8, 4),)},
    dpp_controls={0x130: "wave_shl:1", 0x134: "wave_rol:1", 0x138: "wave_shr:1", 0x13C: "wave_ror:1"}
    | {0x142: "row_bcast:15", 0x143: "row_bcast:31"},
    export_targets={9: "null"} | {32 + index: f"param{index}" for index in range(32)},
    descriptor_fields=(
        DescriptorField("next_free_sgpr", RSRC1 + 6, 4, granule=8),
        DescriptorField("dx10_clamp", RSRC1 + 21, 1, default=1),
        DescriptorField("ieee_mode", RSRC1 + 23, 1, default=1),
    ),
    vgpr_granules={64: 4},
    buffer_descriptor=deferred("roc_arch_cdna.semantics.buffers:CdnaDescriptor"),
    cache_line_bytes=64,
)
_CDNA2 = replace(
    _CDNA1,
    quirks=_CDNA1.quirks | {Quirk.UNIFIED_ACCUMULATORS, Quirk.DOTS_FLUSH_F16},
    missing_registers=frozenset({"null", "src_lds_direct"}),
    dpp_controls={**_CDNA1.dpp_controls, **{0x150 + lane: f"row_newbcast:{lane}" for lane in range(16)}},
    descriptor_fields=(
        *_CDNA1.descriptor_fields,
        DescriptorField("accum_offset", RSRC3, 6, granule=4),
        DescriptorField("tg_split", RSRC3 + 16, 1),
    ),
    vgpr_granules={64: 8},
)
_CDNA3 = replace(
    _CDNA2,
    generic_target="gfx9-4-generic",
    quirks=_CDNA2.quirks - {Quirk.DOTS_FLUSH_F16} | {Quirk.DOTS_HAVE_NO_OP_SEL, Quirk.FNUZ_FLOAT8},
    hardware_registers={
        **_CDNA2.hardware_registers,
        **numbered("""
            XCC_ID=20 SQ_PERF_SNAPSHOT_DATA=21 SQ_PERF_SNAPSHOT_DATA1=22 SQ_PERF_SNAPSHOT_PC_LO=23
            SQ_PERF_SNAPSHOT_PC_HI=24"""),
    },
    cache_line_bytes=128,
)
_CDNA4 = replace(_CDNA3, longest_instruction=16, quirks=_CDNA3.quirks - {Quirk.FNUZ_FLOAT8})


def generation(arch: Architecture) -> Generation:
    """Return a processor's generation."""
    return {"cdna1": _CDNA1, "cdna2": _CDNA2, "cdna3": _CDNA3, "cdna4": _CDNA4}[arch.family]


def launch_abi(arch: Architecture) -> LaunchAbi:
    """Return the limits of a launch."""
    if arch.has("addressablelocalmemorysize163840"):
        return LaunchAbi(arch, lds_bytes=160 << 10, lds_granule=1280)
    return LaunchAbi(arch)
