"""Program control: branches, calls, traps, messages, and the waits and hints that have nothing to do."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.errors import Unsupported
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, U64, Bool, Stop, join, split

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define

# Every instruction is complete before the next one starts, and there are no caches.
_WAITS = """
    s_waitcnt s_waitcnt_depctr s_wait_idle s_wait_dscnt s_wait_kmcnt s_wait_loadcnt s_wait_loadcnt_dscnt s_wait_storecnt
    s_wait_storecnt_dscnt
"""
_HINTS = """
    s_nop s_clause s_delay_alu s_version s_setprio s_wakeup s_icache_inv s_incperflevel s_decperflevel s_ttracedata
    s_ttracedata_imm
"""
_BRANCHES_FOR_A_DEBUGGER = "s_cbranch_cdbgsys s_cbranch_cdbguser s_cbranch_cdbgsys_or_user s_cbranch_cdbgsys_and_user"

DEFINITIONS.exclude("privileged", "s_rfe_b64", "s_endpgm_saved")
DEFINITIONS.exclude("graphics", "s_endpgm_ordered_ps_done")


@define(*_WAITS.split(), *_HINTS.split(), *_BRANCHES_FOR_A_DEBUGGER.split())
def nothing(m: Wave, inst: Instruction) -> None:
    """Do nothing."""


def immediate(inst: Instruction) -> int:
    """Return the 16-bit field of a SOPP or SOPK instruction, without a sign."""
    return inst.operands["simm16"].value & 0xFFFF


def source64(m: Wave, inst: Instruction, role: str = "src0") -> U64:
    """Return a 64-bit scalar source."""
    low, high = m.read(inst.operands[role])
    return join(low, high, U64)


def branch_target(m: Wave, inst: Instruction) -> int:
    """Return the offset that a branch leads to."""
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
    m.branch(branch_target(m, inst), condition(m))


DEFINITIONS.actions.update({opcode: partial(_branch, condition) for opcode, condition in _CONDITIONS.items()})


@define("s_getpc_b64")
def save_next_address(m: Wave, inst: Instruction) -> None:
    m.write(inst.operands["sdst"], split(m.address_of(m.next_offset), U32))


@define("s_setpc_b64")
def jump(m: Wave, inst: Instruction) -> None:
    m.jump(source64(m, inst) & ~3)


@define("s_swappc_b64")
def call_indirectly(m: Wave, inst: Instruction) -> None:
    save_next_address(m, inst)
    jump(m, inst)


@define("s_call_b64")
def call(m: Wave, inst: Instruction) -> None:
    save_next_address(m, inst)
    m.branch(branch_target(m, inst))


# Ending

_DEBUG_TRAP = 3
_TRAPS = {1: "the kernel reached a breakpoint", 2: "the kernel trapped: an abort, a failed assertion or __builtin_trap"}


@define("s_endpgm")
def end(m: Wave, inst: Instruction) -> None:
    m.stop(Stop.END)


@define("s_trap")
def trap(m: Wave, inst: Instruction) -> None:
    """End the launch as the runtime's trap handler does. With no debugger attached, it returns from a debug trap."""
    number = immediate(inst) & (1 << m.generation.trap_bits) - 1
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


@define("s_sendmsg")
def send_message(m: Wave, inst: Instruction) -> None:
    """Accept the messages that compute kernels send. The host polls, so it needs no interrupt."""
    message = immediate(inst) & (1 << m.generation.message_bits) - 1
    if message not in map(m.generation.messages.get, ("INTERRUPT", "DEALLOC_VGPRS")):
        raise Unsupported(f"message {message} is for graphics or the trap handler, which roc doesn't run")


@define("s_sendmsghalt")
def send_message_and_halt(m: Wave, inst: Instruction) -> None:
    m.fault("the wave halted itself, and only a debugger could resume it")


@define("s_alloc_vgpr")
def allocate_vgprs(m: Wave, inst: Instruction) -> None:
    """Succeed: a wave always has every register."""
    m.set_scc(Bool(True))
