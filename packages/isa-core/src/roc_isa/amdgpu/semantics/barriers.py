"""The barriers of a workgroup: the one that all its waves share, and the named ones."""

from __future__ import annotations

from roc_isa.amdgpu.registers import JOINED_BARRIER, JOINED_PHASE
from roc_isa.amdgpu.semantics.control import immediate
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, Bool, File, GroupSlot, Slot, Stop, maximum, select

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define

WORKGROUP, CLUSTER = 0xFFFF, 0xFFFD
"""Barrier numbers, as 16 bits. The other negative ones are the trap handler's, and are ignored."""
_NAMED_BARRIERS = 16

# The workgroup's registers: the state of barrier 0 (which is no barrier) to 16, and then counts.
_STATES = GroupSlot.PRIVATE
_MOST_SIGNALS = _STATES + _NAMED_BARRIERS + 1
_ARRIVALS = _MOST_SIGNALS + 1
ENDED_WAVES = _ARRIVALS + 1

# A counting barrier's state is one dword: signals so far, then a count of members, then how often it has completed.
SIGNAL, MEMBER, PHASE = 1, 1 << 8, 1 << 16


def settle(state: U32, members: U32) -> U32:
    """Complete a counting barrier if all its members have signalled."""
    signals = state & 0xFF
    return select((signals != 0) & (signals >= members), state - signals + PHASE, state)


def barrier_number(inst: Instruction) -> int | None:
    """Return the barrier that an instruction names, or None if M0 does."""
    operand = inst.operands["src0" if "src0" in inst.operands else "simm16"]
    return operand.value & 0xFFFF if operand.is_constant else None


def _increment(m: Wave, slot: Slot) -> None:
    m.set_scalar(slot, m.scalar(slot) + 1)


@define("s_barrier")
def signal_and_wait(m: Wave, inst: Instruction) -> None:
    _increment(m, Slot.SIGNALS)
    _increment(m, Slot.WAITS)
    m.stop(Stop.BARRIER)


@define("s_barrier_signal")
def signal(m: Wave, inst: Instruction) -> None:
    _signal(m, inst)


@define("s_barrier_signal_isfirst")
def signal_and_tell_if_first(m: Wave, inst: Instruction) -> None:
    m.set_scc(_signal(m, inst))


def _signal(m: Wave, inst: Instruction) -> Bool:
    """Signal a barrier, and return whether no other wave had, or SCC if there is no such barrier."""
    if barrier_number(inst) == WORKGROUP:
        _increment(m, Slot.SIGNALS)
        own, most = m.scalar(Slot.SIGNALS) + 1, m.get(File.GROUP, _MOST_SIGNALS)
        m.put(File.GROUP, _MOST_SIGNALS, maximum(own, most))
        m.put(File.GROUP, _ARRIVALS, select(own > most, 1, m.get(File.GROUP, _ARRIVALS) + 1))
        return own > most
    number = _named(m, inst)
    state = _with_members(m, inst, _state(m, number))
    _set_state(m, number, settle(state + SIGNAL, state.field(8, 8)))
    return select(number != 0, state & 0xFF == 0, m.scc)


@define("s_barrier_wait")
def wait(m: Wave, inst: Instruction) -> None:
    if immediate(inst) == WORKGROUP:
        _increment(m, Slot.WAITS)
        m.stop(Stop.BARRIER)
    elif immediate(inst) < 0x8000:  # Any number stands for the barrier that the wave has joined.
        number = m.scalar(JOINED_BARRIER)
        phase = _state(m, number) >> 16
        m.set_scalar(JOINED_PHASE, phase)
        m.retry(Stop.BLOCKED, (number != 0) & (phase == m.scalar(JOINED_PHASE)))


@define("s_barrier_init")
def initialize(m: Wave, inst: Instruction) -> None:
    number = _named(m, inst)
    _set_state(m, number, _with_members(m, inst, _state(m, number)) & ~0xFF)


@define("s_barrier_join")
def join(m: Wave, inst: Instruction) -> None:
    number = _named(m, inst)
    m.set_scalar(JOINED_BARRIER, number)
    m.set_scalar(
        JOINED_PHASE, select(number == m.scalar(JOINED_BARRIER), m.scalar(JOINED_PHASE), _state(m, number) >> 16)
    )


@define("s_barrier_leave")
def leave(m: Wave, inst: Instruction) -> None:
    number = m.scalar(JOINED_BARRIER)
    state = _state(m, number)
    state -= select(state.field(8, 8) != 0, U32(MEMBER), 0)
    _set_state(m, number, settle(state, state.field(8, 8)))
    m.set_scalar(JOINED_BARRIER, 0)
    m.set_scc((number != 0) & (state.field(8, 8) == 0))


@define("s_get_barrier_state")
def read_state(m: Wave, inst: Instruction) -> None:
    if barrier_number(inst) == WORKGROUP:
        members = m.get(File.GROUP, GroupSlot.WAVES) - m.get(File.GROUP, ENDED_WAVES)
        arrivals = m.get(File.GROUP, _ARRIVALS)
        write_state(m, inst, members, select(arrivals >= members, 0, arrivals))
    else:
        state = _state(m, _named(m, inst))
        write_state(m, inst, state.field(8, 8), state & 0xFF)


def write_state(m: Wave, inst: Instruction, members: U32, signals: U32) -> None:
    """Give `s_get_barrier_state` its result."""
    m.write(inst.operands["sdst"], [_NAMED_BARRIERS // 4 << 24 | signals << 16 | members << 4 | 1])


def _named(m: Wave, inst: Instruction) -> U32:
    """Return the number of the named barrier that an instruction means, or 0 if there is none such."""
    constant = barrier_number(inst)
    number = m.m0 & 31 if constant is None else U32(constant)
    return select(number <= _NAMED_BARRIERS, number, 0)


def _with_members(m: Wave, inst: Instruction, state: U32) -> U32:
    """Apply the member count that may come with a barrier's number in M0."""
    members = m.m0.field(16, 7) if barrier_number(inst) is None else U32(0)
    return select(members != 0, state & ~0xFF00 | members * MEMBER, state)


def _state(m: Wave, number: U32) -> U32:
    return m.get(File.GROUP, number + _STATES)


def _set_state(m: Wave, number: U32, state: U32) -> None:
    m.put(File.GROUP, number + _STATES, select(number != 0, state, 0))
