"""What sets RDNA 1 to 4 apart, and the limits of a launch on them."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from roc_arch_rdna.summation import RDNA3_DOTS, RDNA4_DOTS
from roc_isa.amdgpu.extending import (
    BUFFER_FORMATS,
    PROPERTIES,
    RSRC1,
    RSRC3,
    DescriptorField,
    Generation,
    LaunchAbi,
    Quirk,
    numbered,
)
from roc_isa.extending import Architecture, deferred

_TABLES = Path(__file__).with_name("tables")

_FIELDS = (
    DescriptorField("workgroup_processor_mode", RSRC1 + 29, 1, default=1),
    DescriptorField("memory_ordered", RSRC1 + 30, 1, default=1),
    DescriptorField("forward_progress", RSRC1 + 31, 1, default=1),
    DescriptorField("wavefront_size32", PROPERTIES + 10, 1, default=1),
)
_REGISTERS_UP_TO_RDNA3 = numbered("""
    MODE=1 STATUS=2 TRAPSTS=3 GPR_ALLOC=5 LDS_ALLOC=6 IB_STS=7 SH_MEM_BASES=15 FLAT_SCR_LO=20 FLAT_SCR_HI=21 HW_ID1=23
    HW_ID2=24""")
_REGISTERS_UP_TO_RDNA2 = _REGISTERS_UP_TO_RDNA3 | numbered(
    "TBA_LO=16 TBA_HI=17 TMA_LO=18 TMA_HI=19 HW_ID=23 POPS_PACKER=25"
)
_MESSAGES_FROM_RDNA3 = numbered("""
    INTERRUPT=1 HS_TESSFACTOR=2 DEALLOC_VGPRS=3 GS_ALLOC_REQ=9 SYSMSG=15 RTN_GET_DOORBELL=128 RTN_GET_DDID=129
    RTN_GET_TMA=130 RTN_GET_REALTIME=131 RTN_SAVE_WAVE=132 RTN_GET_TBA=133 RTN_GET_TBA_TO_PC=134""")

_RDNA1 = Generation(
    table=_TABLES / "gfx10.txt",
    longest_instruction=20,
    generic_target="gfx10-1-generic",
    quirks=frozenset(
        {
            Quirk.LEGACY_FLOAT_MODE,
            Quirk.OLD_BOUND_CONTROL,
            Quirk.NARROW_BUS_FOR_WIDE_SHIFTS,
            Quirk.PERMUTES_WITHIN_HALVES,
            Quirk.UNKNOWN_TO_TRITON,
        }
    ),
    sgprs=106,
    m0=124,
    null=125,
    constant_bus=2,
    hardware_registers=_REGISTERS_UP_TO_RDNA2 | {"XNACK_MASK": 22},
    unnamed_hardware_registers={4: "HW_ID", 28: "IB_STS2"},
    messages=numbered("""
        INTERRUPT=1 GS=2 GS_DONE=3 SAVEWAVE=4 STALL_WAVE_GEN=5 HALT_WAVES=6 ORDERED_PS_DONE=7 EARLY_PRIM_DEALLOC=8
        GS_ALLOC_REQ=9 GET_DOORBELL=10 GET_DDID=11 SYSMSG=15"""),
    message_bits=4,
    wait_counts={"vmcnt": ((0, 4), (14, 2)), "expcnt": ((4, 3),), "lgkmcnt": ((8, 6),)},
    dependency_counts={
        "sa_sdst": ((0, 1),),
        "va_vdst": ((12, 4),),
        "va_sdst": ((9, 3),),
        "va_ssrc": ((8, 1),),
        "va_vcc": ((1, 1),),
        "vm_vsrc": ((2, 3),),
    },
    dpp_controls={
        first + lane: f"{name}:{lane}"
        for name, first in (("row_share", 0x150), ("row_xmask", 0x160))
        for lane in range(16)
    },
    export_targets={9: "null", 16: "pos4", 20: "prim"} | {32 + index: f"param{index}" for index in range(32)},
    descriptor_fields=(
        *_FIELDS,
        DescriptorField("shared_vgpr_count", RSRC3, 4),
        DescriptorField("dx10_clamp", RSRC1 + 21, 1, default=1),
        DescriptorField("ieee_mode", RSRC1 + 23, 1, default=1),
    ),
    vgpr_granules={32: 8, 64: 4},
    buffer_descriptor=deferred("roc_arch_rdna.semantics.buffers:Rdna1Descriptor"),
)
_RDNA2 = replace(
    _RDNA1,
    generic_target="gfx10-3-generic",
    hardware_registers=_REGISTERS_UP_TO_RDNA2 | {"SHADER_CYCLES": 29},
    unnamed_hardware_registers={**_RDNA1.unnamed_hardware_registers, 22: "XNACK_MASK"},
    dependency_counts={"hold_cnt": ((7, 1),), **_RDNA1.dependency_counts},
)
_QUIRKS_FROM_RDNA3 = frozenset(
    {
        Quirk.SPLATS_CONSTANTS,
        Quirk.NARROW_BUS_FOR_WIDE_SHIFTS,
        Quirk.WAITS_TAKE_NO_REGISTER,
        Quirk.DOTS_TAKE_WHOLE_FACTORS,
    }
)
_RDNA3 = replace(
    _RDNA2,
    table=_TABLES / "gfx11.txt",
    generic_target="gfx11-generic",
    quirks=_QUIRKS_FROM_RDNA3
    | {Quirk.LEGACY_FLOAT_MODE, Quirk.DOTS_FLUSH_BF16, Quirk.GDS_SERVES_ONE_LANE, Quirk.PERMUTES_WITHIN_HALVES},
    m0=125,
    null=124,
    missing_registers=frozenset({"src_lds_direct", "src_pops_exiting_wave_id", "src_vccz", "src_execz"}),
    hardware_registers=_REGISTERS_UP_TO_RDNA3
    | numbered("PERF_SNAPSHOT_PC_LO=18 PERF_SNAPSHOT_PC_HI=19 PERF_SNAPSHOT_DATA=27 SHADER_CYCLES=29"),
    unnamed_hardware_registers={28: "IB_STS2"},
    messages=_MESSAGES_FROM_RDNA3 | numbered("STALL_WAVE_GEN=5 HALT_WAVES=6"),
    message_bits=8,
    wait_counts={"vmcnt": ((10, 6),), "expcnt": ((0, 3),), "lgkmcnt": ((4, 6),)},
    export_targets={16: "pos4", 20: "prim", 21: "dual_src_blend0", 22: "dual_src_blend1"},
    descriptor_fields=(*_RDNA2.descriptor_fields, DescriptorField("inst_pref_size", RSRC3 + 4, 6)),
    buffer_descriptor=deferred("roc_arch_rdna.semantics.buffers:Rdna3Descriptor"),
    dot_summations=RDNA3_DOTS,
    buffer_formats={**BUFFER_FORMATS, "10_11_11": "FLOAT", "11_11_10": "FLOAT", "10_10_10_2": "UNORM SNORM UINT SINT"},
)
_GFX1170 = replace(
    _RDNA3,
    generic_target="gfx11-7-generic",
    dot_summations={},
    quirks=_RDNA3.quirks - {Quirk.LEGACY_FLOAT_MODE} | {Quirk.DUAL_MOVES_IGNORE_BANKS},
    descriptor_fields=tuple(each for each in _RDNA3.descriptor_fields if each.name not in ("dx10_clamp", "ieee_mode")),
)
RDNA4 = replace(
    _RDNA3,
    table=_TABLES / "gfx12.txt",
    generic_target="gfx12-generic",
    quirks=_QUIRKS_FROM_RDNA3
    | {Quirk.REPEATS_PACKED_SCALARS, Quirk.ATOMICS_PREFER_NUMBERS, Quirk.PLAIN_FLOAT8_SPECIALS}
    | {Quirk.DUAL_ISSUE_SHARES_READS, Quirk.DUAL_MOVES_IGNORE_BANKS},
    hardware_registers=numbered("""
        WAVE_MODE=1 WAVE_STATUS=2 WAVE_STATE_PRIV=4 WAVE_GPR_ALLOC=5 WAVE_LDS_ALLOC=6 IB_STS=7 PERF_SNAPSHOT_DATA=10
        PERF_SNAPSHOT_PC_LO=11 PERF_SNAPSHOT_PC_HI=12 PERF_SNAPSHOT_DATA1=15 PERF_SNAPSHOT_DATA2=16
        WAVE_EXCP_FLAG_PRIV=17 WAVE_EXCP_FLAG_USER=18 WAVE_TRAP_CTRL=19 WAVE_SCRATCH_BASE_LO=20 WAVE_SCRATCH_BASE_HI=21
        WAVE_HW_ID1=23 WAVE_HW_ID2=24 WAVE_SCHED_MODE=26 SHADER_CYCLES_LO=29 SHADER_CYCLES_HI=30 WAVE_DVGPR_ALLOC_LO=31
        WAVE_DVGPR_ALLOC_HI=32"""),
    messages=_MESSAGES_FROM_RDNA3 | {"RTN_GET_SE_AID_ID": 135},
    trap_bits=4,
    descriptor_fields=(
        *_FIELDS,
        DescriptorField("inst_pref_size", RSRC3 + 4, 8),
        DescriptorField("round_robin_scheduling", RSRC1 + 21, 1),
    ),
    buffer_descriptor=deferred("roc_arch_rdna.semantics.buffers:Rdna4Descriptor"),
    dot_summations=RDNA4_DOTS,
)


def generation(arch: Architecture) -> Generation:
    """Return a processor's generation."""
    if arch.has("gfx11-7-insts"):
        return _GFX1170
    return {"rdna1": _RDNA1, "rdna2": _RDNA2, "rdna3": _RDNA3, "rdna3_5": _RDNA3, "rdna4": RDNA4}[arch.family]


def launch_abi(arch: Architecture) -> LaunchAbi:
    """Return the limits of a launch."""
    granule, count_bits = (256, 18) if arch.has("gfx12-insts") else (256, 15) if arch.has("gfx11-insts") else (1024, 13)
    lds_granule = 1024 if arch.has("gfx10-3-insts") else 512
    return LaunchAbi(arch, lds_granule=lds_granule, wave_scratch_bytes=granule * (2**count_bits - 1))
