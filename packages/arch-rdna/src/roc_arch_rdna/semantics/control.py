"""RDNA's own program control: waits for one counter, and loops over the halves of a wave."""

from __future__ import annotations

from roc_isa.amdgpu.semantics.extending import EXEC, AmdDefinitions, Wave, branch_target, nothing
from roc_isa.extending import Instruction, Slot, select

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define


_WAITS = """
    s_waitcnt_expcnt s_waitcnt_lgkmcnt s_waitcnt_vmcnt s_waitcnt_vscnt s_wait_bvhcnt s_wait_event s_wait_expcnt
    s_wait_samplecnt
"""
define(*_WAITS.split(), "s_inst_prefetch")(nothing)


@define("s_get_waveid_in_workgroup")
def read_wave_index(m: Wave, inst: Instruction) -> None:
    m.write(inst.operands["sdst"], [m.scalar(Slot.WAVE_INDEX)])


# A subvector loop runs its body for each half of a wave64, with the other half of EXEC parked in an SGPR.


@define("s_subvector_loop_begin")
def begin_subvector_loop(m: Wave, inst: Instruction) -> None:
    low, high = m.scalar(EXEC), m.scalar(EXEC + 1)
    empty, parked = low | high == 0, inst.operands["sdst"]
    m.write(parked, [select(empty, m.read(parked)[0], select(low == 0, low, high))])
    m.set_scalar(EXEC + 1, select(low == 0, high, 0))
    m.branch(branch_target(m, inst), empty)


@define("s_subvector_loop_end")
def end_subvector_loop(m: Wave, inst: Instruction) -> None:
    low, high, (parked,) = m.scalar(EXEC), m.scalar(EXEC + 1), m.read(inst.operands["sdst"])
    again = (high == 0) & (parked != 0)
    m.write(inst.operands["sdst"], [select(again, low, parked)])
    m.set_scalar(EXEC, select(high != 0, parked, select(again, 0, low)))
    m.set_scalar(EXEC + 1, select(again, parked, high))
    m.branch(branch_target(m, inst), again)
