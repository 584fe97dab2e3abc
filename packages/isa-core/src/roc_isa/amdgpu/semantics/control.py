"""Program control: branches, calls, traps, messages, and the waits and hints that have nothing to do."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from roc_isa.amdgpu.registers import EXEC
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.errors import Unsupported
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, U64, Bool, Slot, Stop, join, popcount, select, split

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define

# Every instruction is complete before the next one starts, and there are no caches.
_WAITS = """
    s_waitcnt s_waitcnt_depctr s_waitcnt_expcnt s_waitcnt_lgkmcnt s_waitcnt_vmcnt s_waitcnt_vscnt s_wait_idle
    s_wait_asynccnt s_wait_bvhcnt s_wait_dscnt s_wait_event s_wait_expcnt s_wait_kmcnt s_wait_loadcnt
    s_wait_loadcnt_dscnt s_wait_samplecnt s_wait_storecnt s_wait_storecnt_dscnt s_wait_tensorcnt s_wait_xcnt
"""
_HINTS = """
    s_nop s_clause s_delay_alu s_version s_setprio s_setprio_inc_wg s_wakeup s_wakeup_barrier s_icache_inv
    s_inst_prefetch s_incperflevel s_decperflevel s_ttracedata s_ttracedata_imm
"""
_BRANCHES_FOR_A_DEBUGGER = "s_cbranch_cdbgsys s_cbranch_cdbguser s_cbranch_cdbgsys_or_user s_cbranch_cdbgsys_and_user"

DEFINITIONS.exclude("privileged", "s_rfe_b64", "s_rfe_restore_b64", "s_endpgm_saved")
DEFINITIONS.exclude("graphics", "s_endpgm_ordered_ps_done")


@define(*_WAITS.split(), *_HINTS.split(), *_BRANCHES_FOR_A_DEBUGGER.split())
def nothing(m: Wave, inst: Instruction) -> None:
    """Do nothing."""


def immediate(inst: Instruction) -> int:
    """Return the 16-bit field of a SOPP or SOPK instruction, without a sign."""
    return inst.operands["simm16"].value & 0xFFFF


def _source64(m: Wave, inst: Instruction, role: str = "src0") -> U64:
    low, high = m.read(inst.operands[role])
    return join(low, high, U64)


def _target(m: Wave, inst: Instruction) -> int:
    assert inst.branch_offset is not None
    return m.offset + inst.branch_offset


# Branches and calls

_CONDITIONS: dict[str, Callable[[Wave], Bool | bool]] = {
    "s_branch": lambda m: True,
    "s_cbranch_scc0": lambda m: ~m.scc,
    "s_cbranch_scc1": lambda m: m.scc,
    "s_cbranch_vccz": lambda m: m.vcc == 0,
    "s_cbranch_vccnz": lambda m: m.vcc != 0,
    "s_cbranch_execz": lambda m: m.exec == 0,
    "s_cbranch_execnz": lambda m: m.exec != 0,
}


def _branch(condition: Callable[[Wave], Bool | bool], m: Wave, inst: Instruction) -> None:
    m.branch(_target(m, inst), condition(m))


DEFINITIONS.actions.update({opcode: partial(_branch, condition) for opcode, condition in _CONDITIONS.items()})


@define("s_getpc_b64")
def save_next_address(m: Wave, inst: Instruction) -> None:
    m.write(inst.operands["sdst"], split(m.address_of(m.next_offset), U32))


@define("s_setpc_b64")
def jump(m: Wave, inst: Instruction) -> None:
    m.jump(_source64(m, inst) & ~3)


@define("s_swappc_b64")
def call_indirectly(m: Wave, inst: Instruction) -> None:
    save_next_address(m, inst)
    jump(m, inst)


@define("s_call_b64")
def call(m: Wave, inst: Instruction) -> None:
    save_next_address(m, inst)
    m.branch(_target(m, inst))


@define("s_add_pc_i64")
def jump_by(m: Wave, inst: Instruction) -> None:
    distance = _source64(m, inst) & ~3
    if distance.known is None:
        m.jump(m.address_of(m.next_offset) + distance)
    else:
        sign = 63 if inst.size > 8 else 31  # A 32-bit literal has a sign too.
        m.branch(m.next_offset + (distance.known & (1 << sign) - 1) - (distance.known & 1 << sign))


# CDNA's branch stack: four SGPRs for each side that has yet to run, and the depth in MODE's top three bits.

_DEPTH = 29


@define("s_cbranch_i_fork")
def fork(m: Wave, inst: Instruction) -> None:
    _fork(m, _source64(m, inst), m.address_of(_target(m, inst)))


@define("s_cbranch_g_fork")
def fork_indirectly(m: Wave, inst: Instruction) -> None:
    _fork(m, _source64(m, inst), _source64(m, inst, "src1"))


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


# RDNA's subvector loop runs its body for each half of a wave64, with the other half of EXEC parked in an SGPR.


@define("s_subvector_loop_begin")
def begin_subvector_loop(m: Wave, inst: Instruction) -> None:
    low, high = m.scalar(EXEC), m.scalar(EXEC + 1)
    empty, parked = low | high == 0, inst.operands["sdst"]
    m.write(parked, [select(empty, m.read(parked)[0], select(low == 0, low, high))])
    m.set_scalar(EXEC + 1, select(low == 0, high, 0))
    m.branch(_target(m, inst), empty)


@define("s_subvector_loop_end")
def end_subvector_loop(m: Wave, inst: Instruction) -> None:
    low, high, (parked,) = m.scalar(EXEC), m.scalar(EXEC + 1), m.read(inst.operands["sdst"])
    again = (high == 0) & (parked != 0)
    m.write(inst.operands["sdst"], [select(again, low, parked)])
    m.set_scalar(EXEC, select(high != 0, parked, select(again, 0, low)))
    m.set_scalar(EXEC + 1, select(again, parked, high))
    m.branch(_target(m, inst), again)


# Ending

_DEBUG_TRAP = 3
_TRAPS = {1: "the kernel reached a breakpoint", 2: "the kernel trapped: an abort, a failed assertion or __builtin_trap"}


@define("s_endpgm")
def end(m: Wave, inst: Instruction) -> None:
    m.stop(Stop.END)


@define("s_trap")
def trap(m: Wave, inst: Instruction) -> None:
    """End the launch as the runtime's trap handler does. With no debugger attached, it returns from a debug trap."""
    number = immediate(inst) & (0xF if m.arch.has("gfx12-insts") else 0xFF)
    if number != _DEBUG_TRAP:
        m.fault(_TRAPS.get(number, f"the kernel raised trap {number}"))


@define("s_sethalt")
def halt(m: Wave, inst: Instruction) -> None:
    m.fault("the wave halted itself, and only a debugger could resume it", bool(immediate(inst) & 1))


@define("s_setkill")
def kill(m: Wave, inst: Instruction) -> None:
    if immediate(inst) & 1:
        m.stop(Stop.END)


@define("s_code_end")
def run_into_padding(m: Wave, inst: Instruction) -> None:
    m.fault("the wave ran past the end of its code")


# Messages

_INTERRUPT, _FREE_VGPRS = 1, 3


@define("s_sendmsg")
def send_message(m: Wave, inst: Instruction) -> None:
    """Accept the messages that compute kernels send. The host polls, so it needs no interrupt."""
    newer = m.arch.has("gfx11-insts")
    message = immediate(inst) & (0xFF if newer else 0xF)
    if message != _INTERRUPT and not (newer and message == _FREE_VGPRS):
        raise Unsupported(f"message {message} is for graphics or the trap handler, which roc doesn't run")


@define("s_sendmsghalt")
def send_message_and_halt(m: Wave, inst: Instruction) -> None:
    m.fault("the wave halted itself, and only a debugger could resume it")


@define("s_alloc_vgpr")
def allocate_vgprs(m: Wave, inst: Instruction) -> None:
    """Succeed: a wave always has every register."""
    m.set_scc(Bool(True))
