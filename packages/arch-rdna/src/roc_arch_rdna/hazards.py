"""The hazards of RDNA. Its hardware resolves most dependencies, and these are the ones that it misses."""

from __future__ import annotations

from collections.abc import Iterator

from roc_arch_rdna.counters import counter_rules, dependency_wait
from roc_arch_rdna.sgpr_hazards import mask_write_hazards, read_then_write_hazards
from roc_isa.amdgpu.analysis.extending import (
    ANYTHING,
    EXEC,
    SCALARS,
    VGPRS,
    Access,
    CacheAction,
    Clock,
    Hazard,
    Match,
    Rules,
    Scope,
    Visibility,
    Window,
    drains,
    operands,
    reads,
    replay_hazards,
    sources,
    writes,
)
from roc_isa.extending import Architecture

MATRIX = "WMMA SWMMAC"
FACTORS = operands("src0", "src1", "index")
"""What a matrix instruction reads before it has waited for the one ahead."""

_PERMLANES = " ".join(
    f"v_permlane{name}_b32"
    for name in ("16", "x16", "64", "16_var", "x16_var", "16_swap", "_bcast", "_up", "_down", "_xor", "_idx_gen")
)
_FLOAT_ATOMICS = "image_atomic_fmin image_atomic_fmax image_atomic_fcmpswap " + " ".join(
    f"{memory}_atomic_{operation}"
    for memory in ("buffer", "flat", "global")
    for operation in ("fmin", "fmax", "fcmpswap", "min_f64", "max_f64", "fcmpswap_x2")
)
_COUNTER_WAITS = "s_waitcnt s_waitcnt_vscnt s_waitcnt_vmcnt s_waitcnt_expcnt s_waitcnt_lgkmcnt"
_SCOPES = "CU", "SE", "DEV", "SYS"
_VALU_IS_IDLE = [Match("VMEM DS EXP"), Match("s_waitcnt_depctr", drains("va_vdst"))]
_RELEASE_VGPRS = 3


def rules(arch: Architecture) -> Rules:
    """Return the rules of an RDNA processor."""
    delays = {"TRANS32_DEP": "trans", "VALU_DEP": "VALU", "SALU_CYCLE": "SALU"} if arch.has("gfx11-insts") else {}
    return counter_rules(arch) + Rules(hazards=list(_hazards(arch)), delay_classes=delays, visibility=_visibility(arch))


def cache_invalidation(scope: str) -> CacheAction:
    """Return RDNA 4's invalidation of the caches within a scope: `SE` or `DEV`."""
    return CacheAction(f"global_inv scope:SCOPE_{scope}", "global_inv global_wbinv", {"scope": _SCOPES.index(scope)})


def _visibility(arch: Architecture) -> list[Visibility]:
    """In WGP mode a workgroup runs on two compute units, each with its own L0 cache."""
    if arch.has("gfx12-insts"):
        counter, near, far = "storecnt", [cache_invalidation("SE")], [cache_invalidation("DEV")]
    else:
        level_0, level_1 = (CacheAction(name, name) for name in ("buffer_gl0_inv", "buffer_gl1_inv"))
        counter, near, far = "vscnt", [level_0], [level_1, level_0]
    return [
        Visibility(Scope.WORKGROUP, [counter], near, mode="workgroup_processor_mode"),
        Visibility(Scope.DEVICE, [counter], far),
    ]


def _hazards(arch: Architecture) -> Iterator[Hazard]:
    if arch.has("gfx12-insts"):
        yield from read_then_write_hazards(arch)
    elif arch.has("gfx11-insts"):
        yield from mask_write_hazards(arch)
        yield _partial_forwarding(arch)
    else:
        yield _denormal_mode_change()
        yield from replay_hazards("SMEM")
    if arch.has("gfx11-insts"):
        yield chained_matrices()
        yield Hazard(
            "VGPRs are released right after a store",
            Window(Match("vector_store"), 1),
            Match("s_sendmsg", lambda access: ANYTHING * (access.inst.operands["simm16"].value == _RELEASE_VGPRS)),
        )
    if arch.has("vcmpx-permlane-hazard"):
        yield permute_after_compare()
    if arch.has("valu-trans-use-hazard"):
        yield from _transcendental_use(arch)
    if arch.has("vmem-to-scalar-write-hazard"):
        yield from _first_generation(arch)


def chained_matrices() -> Hazard:
    """Return the hazard of a matrix product that multiplies the result of the one before."""
    window = Window(Match(MATRIX, writes()), 1, Clock.VALU)
    return Hazard("a WMMA multiplies the result of the WMMA just before it", window, Match(MATRIX, FACTORS))


def permute_after_compare() -> Hazard:
    """Return the hazard of a permute under a fresh EXEC. `v_nop` doesn't help, because it is never issued."""

    def move(access: Access) -> str:
        register = f"v{access.inst.operands['src0'].index % 256}"
        return f"v_mov_b32 {register}, {register}"

    window = Window(Match("VALU", writes(EXEC)), closed_by=[Match("VALU", but="v_nop")])
    return Hazard("a permute is the first VALU instruction after v_cmpx", window, Match(_PERMLANES), fix=move)


def _denormal_mode_change() -> Hazard:
    window = Window(Match(_FLOAT_ATOMICS), 3, closed_by=[Match(f"VALU {_COUNTER_WAITS} s_wait_idle")])
    return Hazard("the denormal mode changes too soon after a float atomic", window, Match("s_denorm_mode"))


def _transcendental_use(arch: Architecture) -> Iterator[Hazard]:
    """The result is safe after six more VALU instructions, or two more transcendentals."""
    closers = [*_VALU_IS_IDLE, Match("trans")]
    latest = Window(Match("trans", writes(VGPRS)), 6, Clock.VALU, closers)
    previous = Window(Match("trans"), 6, Clock.VALU, closers, within=latest, keeps_age=True)
    for window in (latest, previous):
        victim = Match("VALU", sources(VGPRS))
        yield Hazard(
            "VALU reads the result of a transcendental too soon", window, victim, fix=dependency_wait(arch, "va_vdst")
        )


def _partial_forwarding(arch: Architecture) -> Hazard:
    """In wave64, VALU can't take one forwarded result from before a change of EXEC and another from after it."""
    closers = [*_VALU_IS_IDLE, Match("VALU+wave64", writes(VGPRS))]
    before = Window(Match("VALU+wave64", writes(VGPRS)), 3, Clock.VALU, closers)
    across = Window(Match("SALU+wave64", _changes_exec), 3, Clock.VALU, closers, within=before, keeps_age=True)
    after = Window(Match("VALU+wave64", _other_vgprs), 5, Clock.VALU, closers, within=across, adds_result=True)
    return Hazard(
        "VALU reads results from just before and just after a change of EXEC",
        after,
        Match("VALU+wave64", sources(VGPRS)),
        confirm=_reads_both_sides,
        fix=dependency_wait(arch, "va_vdst"),
    )


def _reads_both_sides(later: Access, reader: Access, unchanged: int) -> bool:
    after, before = unchanged & later.writes & VGPRS, unchanged & ~later.writes
    each = reader.each_source()
    return any(source & after for source in each) and any(source & before and not source & after for source in each)


def _changes_exec(access: Access) -> int:
    return ANYTHING if access.writes & EXEC else 0


def _other_vgprs(access: Access) -> int:
    return VGPRS & ~access.writes if access.writes & VGPRS else 0


def _first_generation(arch: Architecture) -> Iterator[Hazard]:
    """The errata of RDNA 1."""
    all_done = Match("s_waitcnt", drains("vmcnt", "expcnt", "lgkmcnt"))
    yield Hazard(
        "a scalar instruction overwrites an SGPR that a memory instruction may still read",
        Window(Match("VMEM DS", reads(SCALARS)), closed_by=[Match("VALU"), all_done, Match("SOPP", drains("vm_vsrc"))]),
        Match("SALU SMEM", operands("sdst")),
        fix=dependency_wait(arch, "vm_vsrc"),
    )
    scalar_work = Match("SALU", but=f"SOPP s_version {_COUNTER_WAITS}")
    yield Hazard(
        "VALU overwrites an SGPR that a scalar load may still read",
        Window(Match("SMEM", reads(SCALARS)), closed_by=[scalar_work, Match(_COUNTER_WAITS, drains("lgkmcnt"))]),
        Match("VALU", writes(SCALARS)),
        fix="s_mov_b32 null, 0",
    )
    yield Hazard(
        "v_cmpx overwrites EXEC while an instruction outside VALU may still read it",
        Window(
            Match("any", reads(EXEC), but="VALU"),
            closed_by=[Match("VALU", _writes_scalar), Match("SOPP", drains("sa_sdst"))],
        ),
        Match("VALU", writes(EXEC)),
        fix=dependency_wait(arch, "sa_sdst"),
    )
    yield Hazard(
        "a buffer instruction comes right after an image instruction with a long list of addresses",
        Window(Match("MIMG", lambda access: ANYTHING * (access.inst.size >= 16)), 1),
        Match("MUBUF MTBUF", lambda access: ANYTHING * bool(access.inst.modifiers.get("offset", 0) & 6)),
    )
    lds, vector = Match("DS lds_dma"), Match("VMEM", but="lds_dma")
    closers = [Match("DS VMEM"), Match("s_waitcnt_vscnt", drains("vscnt"))]
    for first, then in ((lds, vector), (vector, lds)):
        window = Window(Match("branch", but="indirect"), closed_by=closers, within=Window(first, closed_by=closers))
        yield Hazard(
            "a branch lies between an LDS access and a vector memory access",
            window,
            then,
            fix="s_waitcnt_vscnt null, 0x0",
        )


def _writes_scalar(access: Access) -> int:
    return ANYTHING if access.writes & SCALARS or "sdst" in access.inst.operands else 0
