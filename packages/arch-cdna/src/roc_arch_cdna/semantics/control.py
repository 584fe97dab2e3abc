"""CDNA's own program control: skipping vector instructions, and a stack of divergent branches."""

from __future__ import annotations

from roc_isa.amdgpu.semantics.extending import EXEC, AmdDefinitions, Wave, branch_target, set_mode, source64
from roc_isa.extending import U32, U64, Instruction, Slot, popcount, select

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define


DEFINITIONS.exclude("privileged", "s_rfe_restore_b64")


@define("s_setvskip")
def set_vector_skip(m: Wave, inst: Instruction) -> None:
    (bits,), (index,) = m.read(inst.operands["src0"]), m.read(inst.operands["src1"])
    set_mode(m, 1 << 28, bits >> index << 28)


# The stack has four SGPRs for each side that has yet to run, and the depth in MODE's top three bits.

_DEPTH = 29


@define("s_cbranch_i_fork")
def fork(m: Wave, inst: Instruction) -> None:
    _fork(m, source64(m, inst), m.address_of(branch_target(m, inst)))


@define("s_cbranch_g_fork")
def fork_indirectly(m: Wave, inst: Instruction) -> None:
    _fork(m, source64(m, inst), source64(m, inst, "src1"))


def _fork(m: Wave, mask: U64, target: U64) -> None:
    """Run the side with fewer lanes first, which keeps the stack shallow."""
    taken, others = m.pair(EXEC) & mask, m.pair(EXEC) & ~mask
    diverges = (taken != 0) & (others != 0)
    jumps = (others == 0) | (diverges & (popcount(taken) <= popcount(others)))
    top = 4 * (m.mode >> _DEPTH)
    for index, later in enumerate((select(jumps, others, taken), select(jumps, m.address_of(m.next_offset), target))):
        m.set_pair(top + 2 * index, select(diverges, later, m.pair(top + 2 * index)))
    m.set_pair(EXEC, select(jumps, taken, others))
    m.set_scalar(Slot.MODE, m.mode + (diverges.to(U32) << _DEPTH))
    m.jump(target, jumps)


@define("s_cbranch_join")
def rejoin(m: Wave, inst: Instruction) -> None:
    unfinished = m.read(inst.operands["src0"])[0] != m.mode >> _DEPTH
    top = 4 * (((m.mode >> _DEPTH) - 1) & 7)
    m.set_pair(EXEC, select(unfinished, m.pair(top), m.pair(EXEC)))
    m.set_scalar(Slot.MODE, m.mode - (unfinished.to(U32) << _DEPTH))
    m.jump(m.pair(top + 2), unfinished)
