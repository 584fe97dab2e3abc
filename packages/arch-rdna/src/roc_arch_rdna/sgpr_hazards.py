"""The hazards of RDNA 3 and 4 in which VALU reads an SGPR, something writes it, and the next read is stale."""

from __future__ import annotations

from collections.abc import Iterator

from roc_arch_rdna.counters import dependency_wait
from roc_isa.amdgpu.analysis.extending import (
    ANYTHING,
    EXEC,
    M0,
    SCALARS,
    VCC,
    Access,
    Hazard,
    Match,
    Selector,
    Window,
    aligned_pairs,
    drains,
    has_any,
    operands,
    reads,
    writes,
)
from roc_isa.extending import Architecture

_CACHED = SCALARS & ~EXEC & ~M0
_MASK_READERS = " ".join(
    f"v_{name}+wave64"
    for name in (
        "cndmask_b32",
        "cndmask_b16",
        "addc_co_u32",
        "subb_co_u32",
        "subbrev_co_u32",
        "div_fmas_f32",
        "div_fmas_f64",
    )
)
_LEAVES_FUNCTION = Match("call indirect", lambda access: ANYTHING * has_any(access.tags, "call returns_to_caller"))
# Each writer, with the registers that a counter follows for it.
_WRITERS = [("SALU", _CACHED, "sa_sdst"), ("VALU", _CACHED & ~VCC, "va_sdst"), ("VALU", VCC, "va_vcc")]


def mask_write_hazards(arch: Architecture) -> Iterator[Hazard]:
    """In RDNA 3's wave64, it takes a read as a lane mask to set this up."""
    read = Window(Match(_MASK_READERS, operands("src2", among=_CACHED)), closed_by=[Match("wave64", writes(_CACHED))])
    for unit, among, counter in _WRITERS:
        written = Window(Match(f"{unit}+wave64", writes(among)), closed_by=[_wait(counter)], within=read)
        victim = Match("VALU+wave64 SALU+wave64" if unit == "SALU" else "VALU+wave64", reads(among))
        name = f"an SGPR that served as a lane mask is read too soon after {unit} rewrote it"
        yield Hazard(name, written, victim, fix=dependency_wait(arch, counter))


def read_then_write_hazards(arch: Architecture) -> Iterator[Hazard]:
    """In RDNA 4, any read by VALU sets this up for an aligned pair of registers, for the rest of the wave's life."""
    read = Window(Match("VALU", _pairs_read), open_across_calls=True)
    for unit, among, counter in _WRITERS:
        closers = [_wait(counter), Match("SMEM VMEM", but="FLAT")]
        if unit == "VALU":
            closers.append(Match("SALU", _if_reads(among)))  # SALU waits for VALU by itself.
        if among & VCC:
            closers.append(Match("VALU SALU", lambda access: VCC if access.writes & VCC else 0))
        windows = [Window(Match(unit, writes(among)), closed_by=closers, within=read)]
        if unit == "VALU":
            windows.append(Window(Match(unit, _writes_what_it_reads(among)), closed_by=closers))
        name = f"an SGPR that VALU has read is read again too soon after {unit} rewrote it"
        fix = dependency_wait(arch, counter)
        for window in windows:
            yield Hazard(name, window, Match("VALU SALU" if unit == "SALU" else "VALU", reads(among)), fix=fix)
            yield Hazard(f"control leaves while {unit} may still be writing an SGPR", window, _LEAVES_FUNCTION, fix=fix)


def _wait(counter: str) -> Match:
    return Match("s_waitcnt_depctr", drains(counter))


def _pairs_read(access: Access) -> int:
    return (mask := access.reads & _CACHED) and aligned_pairs(mask)


def _if_reads(among: int) -> Selector:
    return lambda access: ANYTHING if access.reads & among else 0


def _writes_what_it_reads(among: int) -> Selector:
    return lambda access: (mask := access.writes & among) and mask & _pairs_read(access)
