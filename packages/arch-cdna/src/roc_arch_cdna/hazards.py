"""CDNA's wait counters, and the hazards of its scalar, vector and memory pipelines."""

from __future__ import annotations

from roc_arch_cdna.matrix_hazards import VALU_WROTE_EXEC, VALU_WROTE_VECTOR, matrix_hazards
from roc_isa.amdgpu.analysis.extending import (
    EXEC,
    EXPORTS,
    M0,
    MESSAGES,
    SCALARS,
    VCC,
    VECTORS,
    VGPRS,
    Access,
    CacheAction,
    Counter,
    Hazard,
    Match,
    Queue,
    Rules,
    Scope,
    Visibility,
    Wait,
    Window,
    operands,
    reads,
    replay_hazards,
    sources,
    touches,
    writes,
)
from roc_isa.extending import Architecture, target

_COUNTERS = [Counter("vmcnt", 63), Counter("expcnt", 7), Counter("lgkmcnt", 15)]
# A FLAT instruction can leave either counter early, when the other memory serves it.
_QUEUES = [
    Queue("a vector load", "vmcnt", "vector_load vector_store", but="generic_address", overwrites_in_order=True),
    Queue("a flat load", "vmcnt", "generic_address", in_order=False),
    Queue("an LDS load", "lgkmcnt", "DS", but="gds", overwrites_in_order=True),
    Queue("a flat load", "lgkmcnt", "generic_address", in_order=False),
    Queue("a GDS load", "lgkmcnt", "gds"),
    Queue("a scalar load", "lgkmcnt", f"SMEM {MESSAGES}", in_order=False),
    EXPORTS,
]

_SETREG = "s_setreg_b32 s_setreg_imm32_b32"
_READS_M0_EARLY = (
    "s_movrels_b32 s_movrels_b64 s_movreld_b32 s_movreld_b64 s_sendmsg s_sendmsghalt s_ttracedata"
    " ds_read_addtid_b32 ds_write_addtid_b32 gds lds_dma VINTRP"
)
_LANE_READS = "v_readlane_b32 v_readfirstlane_b32"
_SWAPS = "v_permlane16_swap_b32 v_permlane32_swap_b32"
_CARRY_IN = "v_addc_co_u32 v_subb_co_u32 v_subbrev_co_u32"
_NIBBLE_WRITERS = frozenset(f"v_cvt_scalef32_sr_pk_fp4_{source}" for source in ("f16", "bf16", "f32"))
_BYTE_WRITERS = frozenset(
    {"v_cvt_sr_fp8_f32", "v_cvt_sr_bf8_f32"}
    | {f"v_cvt_scalef32_{to}_{source}" for to in ("pk_fp4", "sr_fp8", "sr_bf8") for source in ("f16", "bf16", "f32")}
)
_SDWA_DWORD = 6

_VALU_WROTE_SCALAR = Window(Match("VALU", writes(SCALARS & ~EXEC)), 5)


def rules(arch: Architecture) -> Rules:
    """Return the rules of a CDNA processor."""
    hazards = [*_pipeline_hazards(arch), *replay_hazards("SMEM"), *replay_hazards("VMEM"), *matrix_hazards(arch)]
    if arch.has("gfx940-insts"):
        hazards += _forwarding_hazards()
    if arch.has("permlane32-swap"):
        hazards += [
            Hazard(
                "a lane swap reads a VGPR too soon after VALU wrote it", VALU_WROTE_VECTOR, Match(_SWAPS, touches()), 2
            ),
            Hazard("a lane swap comes too soon after VALU wrote EXEC", VALU_WROTE_EXEC, Match(_SWAPS, reads()), 4),
        ]
    wait = Wait("s_waitcnt", target(arch).generation.wait_counts, "{opcode} {named}")
    drains = not arch.has("back-off-barrier")
    return Rules(_COUNTERS, [wait], _QUEUES, hazards, barriers_drain=drains, visibility=_visibility(arch))


def _visibility(arch: Architecture) -> list[Visibility]:
    """A workgroup shares an L1 cache unless it is split. From CDNA 3 on, a device has several L2 caches."""
    near = far = CacheAction("buffer_wbinvl1_vol", "buffer_wbinvl1 buffer_wbinvl1_vol")
    write_back = None
    if arch.has("gfx940-insts"):
        near = CacheAction("buffer_inv sc0", "buffer_inv", {"sc0": 1, "sc1": 1})
        far = CacheAction("buffer_inv sc1", "buffer_inv", {"sc1": 1})
        write_back = CacheAction("buffer_wbl2 sc1", "buffer_wbl2", {"sc1": 1})
    return [
        Visibility(Scope.WORKGROUP, ["vmcnt"], [near], mode="tg_split"),
        Visibility(Scope.DEVICE, ["vmcnt"], [far], write_back),
    ]


def _pipeline_hazards(arch: Architecture) -> list[Hazard]:
    return [
        Hazard(
            "a hardware register is accessed too soon after s_setreg wrote it",
            Window(Match(_SETREG), 2),
            Match(f"s_getreg_b32 {_SETREG}"),
            _same_hardware_register,
        ),
        Hazard(
            "vector memory reads an SGPR too soon after VALU wrote it",
            _VALU_WROTE_SCALAR,
            Match("VMEM", sources(SCALARS)),
        ),
        Hazard(
            "a lane is selected by an SGPR too soon after VALU wrote it",
            _VALU_WROTE_SCALAR,
            Match("v_readlane_b32 v_writelane_b32", operands("src1")),
            4,
        ),
        Hazard(
            "v_div_fmas reads VCC too soon after VALU wrote it",
            _VALU_WROTE_SCALAR,
            Match("v_div_fmas_f32 v_div_fmas_f64", reads(VCC)),
            4,
        ),
        Hazard("DPP uses a VGPR too soon after VALU wrote it", VALU_WROTE_VECTOR, Match("DPP", touches(VGPRS)), 2),
        Hazard("DPP comes too soon after VALU wrote EXEC", VALU_WROTE_EXEC, Match("DPP")),
        Hazard("M0 is read too soon after SALU wrote it", Window(Match("SALU", writes(M0)), 1), Match(_READS_M0_EARLY)),
        Hazard(
            "VALU overwrites the data of a wide store too soon",
            Window(Match("VMEM+store", _wide_store_data, but="MIMG"), 2 if arch.has("gfx940-insts") else 1),
            Match("VALU", writes(VECTORS)),
        ),
    ]


def _forwarding_hazards() -> list[Hazard]:
    """From CDNA 3 on, some results are not forwarded to the next instructions."""
    scalar = "VALU reads an SGPR too soon after VALU wrote it"
    moved = "VALU uses a result too soon after it was moved within its register"
    return [
        Hazard(
            "VALU reads the result of a transcendental too soon",
            Window(Match("trans", writes(VECTORS)), 1),
            Match("VALU", sources(VECTORS), but="trans"),
        ),
        Hazard(moved, Window(Match("SDWA VOP3", _moved_result), 1), Match("VALU", touches(VECTORS))),
        Hazard(moved, Window(Match("VOP3P", _packed_result), 1), Match("VALU", touches(VECTORS)), disputed=True),
        Hazard(scalar, _VALU_WROTE_SCALAR, Match("VALU", sources(SCALARS), but=_CARRY_IN), 2),
        Hazard(scalar, _VALU_WROTE_SCALAR, Match(_CARRY_IN, operands("src0", "src1", among=SCALARS)), 2),
        Hazard(scalar, _VALU_WROTE_SCALAR, Match(_CARRY_IN, operands("src2")), 2, disputed=True),
        Hazard("VALU reads EXEC too soon after VALU wrote it", VALU_WROTE_EXEC, Match("VALU", sources(EXEC)), 2),
        Hazard(
            "a lane is read too soon after VALU wrote its VGPR",
            VALU_WROTE_VECTOR,
            Match(_LANE_READS, operands("src0")),
            1,
        ),
        Hazard(
            "a lane is accessed too soon after VALU wrote EXEC",
            VALU_WROTE_EXEC,
            Match(f"{_LANE_READS} v_writelane_b32"),
            4,
        ),
    ]


def _same_hardware_register(first: Access, second: Access) -> int:
    return 0 if (first.inst.operands["simm16"].value ^ second.inst.operands["simm16"].value) & 63 else 2


def _wide_store_data(access: Access) -> int:
    """Data past 64 bits is read late, unless a buffer store spends that time on an offset from an SGPR."""
    data = access.inst.operands.get("vdata")
    return access.operands("vdata") if data and data.size_bits > 64 and not access.operands("soffset") else 0


def _moved_result(access: Access) -> int:
    inst = access.inst
    selects = 0b1100 if inst.opcode in _BYTE_WRITERS else 0b1000
    moved = (
        inst.modifiers.get("dst_sel", _SDWA_DWORD) != _SDWA_DWORD
        or inst.modifiers.get("op_sel", 0) & selects
        or inst.opcode in _NIBBLE_WRITERS
    )
    return access.writes & VECTORS if moved else 0


def _packed_result(access: Access) -> int:
    """LLVM keeps `op_sel_hi` of the first source in the bit that, in other encodings, moves the result."""
    return access.writes & VECTORS if access.inst.modifiers.get("op_sel_hi", 0) & 1 else 0
