"""The global wave sync: 64 barriers or semaphores that all the waves of a launch share.

A resource's state is a counter, a bit that tells whether it was ever set, and how often it has released its waiters.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from roc_isa.amdgpu.registers import GDS_BYTES, PROGRESS
from roc_isa.amdgpu.semantics.memory.access import first_active
from roc_isa.amdgpu.semantics.memory.scalar import in_one_lane
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, U64, Bool, File, GroupSlot, Stop, read_lane, select, split

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define

_IS_SET, _RELEASE = 1 << 31, 1 << 32
_COUNTER = _IS_SET - 1
_ONLY_LOOK = U64.max


def _update(m: Wave, inst: Instruction, function: Callable[[U64, U64], U64], value: U64) -> tuple[U32, U32]:
    """Change the instruction's resource, and return its old counter and number of releases."""
    number = m.m0.field(16, 6) + inst.modifiers.get("offset", 0) & 63
    address = m.pair(GroupSlot.LAUNCH_STATE, File.GROUP) + GDS_BYTES + (8 * number).to(U64)
    low, high = (read_lane(half, 0) for half in split(m.atomic(in_one_lane(address), function, value), U32))
    return low & _COUNTER, high


def _count(m: Wave, inst: Instruction) -> U64:
    """Return the instruction's operand in the first active lane, or 1 if it has none."""
    operand = inst.operands.get("data0")
    return (first_active(m, m.read(operand)[0]) & _COUNTER).to(U64) if operand else U64(1)


def _set(state: U64, count: U64) -> U64:
    return state & -_RELEASE | _IS_SET | count


def _add(state: U64, count: U64) -> U64:
    return _set(state, state + count & _COUNTER)


def _release_all(state: U64, _: U64) -> U64:
    return _set(state + _RELEASE, U64(0))


def _take(state: U64, _: U64) -> U64:
    return state - (state & _COUNTER != 0).to(U64)


def _arrive(state: U64, others: U64) -> U64:
    """Count down to the last wave, which sets the next count. The runtime would have set the first one likewise."""
    missing = select(state & _IS_SET != 0, state & _COUNTER, others)
    arrived = select(missing == 0, _set(state + _RELEASE, others), _set(state, missing - 1))
    return select(others == _ONLY_LOOK, state, arrived)


def _change(function: Callable[[U64, U64], U64], m: Wave, inst: Instruction) -> None:
    _update(m, inst, function, _count(m, inst))


DEFINITIONS.actions |= {
    "ds_gws_init": partial(_change, _set),
    "ds_gws_sema_v": partial(_change, _add),
    "ds_gws_sema_br": partial(_change, _add),
    "ds_gws_sema_release_all": partial(_change, _release_all),
}


def _wait_for_release(m: Wave, releases: U32, passes: Bool) -> None:
    """Try again until the number of releases has changed since the first try, which PROGRESS remembers."""
    mark, earlier = releases << 1 | 1, m.scalar(PROGRESS)
    waits = ~passes & ((earlier == 0) | (earlier == mark))
    m.set_scalar(PROGRESS, select(waits, mark, 0))
    m.poll(mark)
    m.retry(Stop.SLEEP, waits)


@define("ds_gws_barrier")
def wait_for_all(m: Wave, inst: Instruction) -> None:
    _, releases = _update(m, inst, _arrive, select(m.scalar(PROGRESS) == 0, _count(m, inst), _ONLY_LOOK))
    _wait_for_release(m, releases, Bool(False))


@define("ds_gws_sema_p")
def acquire(m: Wave, inst: Instruction) -> None:
    counter, releases = _update(m, inst, _take, U64(1))
    _wait_for_release(m, releases, counter != 0)
