"""The LDS instructions that exchange data between lanes and touch no memory."""

from __future__ import annotations

from roc_isa.amdgpu.generation import Quirk
from roc_isa.amdgpu.semantics.memory.access import read
from roc_isa.amdgpu.semantics.refusals import undefined
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, per_lane, permute, push, select

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define


def _named_lane(m: Wave, inst: Instruction) -> U32:
    lane = read(m, inst, "addr")[0] + inst.modifiers.get("offset", 0) >> 2
    if m.lanes == 64 and Quirk.PERMUTES_WITHIN_HALVES in m.quirks:
        return lane & 31 | per_lane(U32, lambda own: own & 32)
    return lane


def _offered(m: Wave, inst: Instruction, role: str) -> U32:
    return select(m.active, read(m, inst, role)[0], 0)


@define("ds_bpermute_b32")
def gather(m: Wave, inst: Instruction) -> None:
    m.write(inst.operands["vdst"], [permute(_offered(m, inst, "data0"), _named_lane(m, inst))])


@define("ds_bpermute_fi_b32")
def gather_from_inactive_lanes_too(m: Wave, inst: Instruction) -> None:
    m.write(inst.operands["vdst"], [permute(m.read(inst.operands["data0"])[0], _named_lane(m, inst))])


@define("ds_permute_b32")
def scatter(m: Wave, inst: Instruction) -> None:
    m.write(inst.operands["vdst"], [push(read(m, inst, "data0")[0], _named_lane(m, inst), m.active)])


@define("ds_swizzle_b32")
def swizzle(m: Wave, inst: Instruction) -> None:
    if inst.modifiers.get("gds"):
        raise undefined(inst, "gds")
    pattern = inst.modifiers.get("offset", 0) & 0xFFFF
    source = per_lane(U32, lambda lane: lane & 32 | _swizzled(pattern, lane & 31))
    m.write(inst.operands["vdst"], [permute(_offered(m, inst, "addr"), source)])


def _swizzled(pattern: int, lane: int) -> int:
    """Return the lane, among 32, that a lane reads."""
    mask, middle = pattern & 31, pattern >> 5 & 31
    if pattern >= 0xE000:  # An FFT's bit reversal.
        return int(f"{lane:05b}"[::-1], 2) >> mask.bit_count() | lane & mask
    if pattern >= 0xC000:  # A rotation that leaves the bits of the mask alone.
        return lane & mask | (lane - middle if pattern & 0x400 else lane + middle) & 31 & ~mask
    if pattern >= 0x8000:  # Any permutation of each four.
        return lane & ~3 | pattern >> 2 * (lane & 3) & 3
    return (lane & mask | middle) ^ pattern >> 10
