"""The barrier of a cluster of workgroups.

It is a counting barrier in global memory. Where a named one has its members, it has the workgroups that have ended.
"""

from __future__ import annotations

from dataclasses import replace

from roc_isa.amdgpu.semantics.extending import (
    CLUSTER,
    CLUSTER_PHASE,
    ENDED_WAVES,
    MEMBER,
    SIGNAL,
    AmdDefinitions,
    Wave,
    barrier_number,
    barriers,
    cluster_size,
    hardware,
    in_one_lane,
    settle,
)
from roc_isa.extending import U32, Bool, File, GroupSlot, Instruction, Stop, read_lane, select

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define

_STATE_MESSAGE = 0x88


def _added(state: U32, change: U32, size: U32) -> U32:
    return settle(state + change, size - (state + change).field(8, 8))


def _add(m: Wave, change: int, when: Bool | bool = True) -> U32:
    """Add to the barrier's state, and return the old one. Outside a cluster, do nothing and return 0."""
    address = in_one_lane(m.pair(GroupSlot.CLUSTER_STATE, File.GROUP))
    address = replace(address, active=address.active & ((cluster_size(m) > 1) & when))
    return read_lane(m.atomic(address, _added, U32(change), cluster_size(m)), 0)


@define("s_barrier_signal")
def signal(m: Wave, inst: Instruction) -> None:
    if barrier_number(inst) == CLUSTER:
        _add(m, SIGNAL)
    else:
        barriers.signal(m, inst)


@define("s_barrier_signal_isfirst")
def signal_and_tell_if_first(m: Wave, inst: Instruction) -> None:
    if barrier_number(inst) == CLUSTER:
        m.set_scc(select(cluster_size(m) > 1, _add(m, SIGNAL) & 0xFF == 0, m.scc))
    else:
        barriers.signal_and_tell_if_first(m, inst)


@define("s_barrier_wait")
def wait(m: Wave, inst: Instruction) -> None:
    if barrier_number(inst) != CLUSTER:
        barriers.wait(m, inst)
        return
    phase = _add(m, 0) >> 16
    m.set_scalar(CLUSTER_PHASE, phase)
    m.poll(phase)
    m.retry(Stop.SLEEP, (cluster_size(m) > 1) & (phase == m.scalar(CLUSTER_PHASE)))


@define("s_get_barrier_state")
def read_state(m: Wave, inst: Instruction) -> None:
    if barrier_number(inst) == CLUSTER:
        _write_state(m, inst)
    else:
        barriers.read_state(m, inst)


@define("s_sendmsg_rtn_b32")
def ask(m: Wave, inst: Instruction) -> None:
    if inst.operands["src0"].value & 0xFF == _STATE_MESSAGE:
        _write_state(m, inst)
    else:
        hardware.ask(m, inst)


def _write_state(m: Wave, inst: Instruction) -> None:
    state = _add(m, 0)
    barriers.write_state(m, inst, cluster_size(m) - state.field(8, 8), state & 0xFF)


@define("s_endpgm")
def end(m: Wave, inst: Instruction) -> None:
    """End the wave. The last one takes its workgroup out of the cluster's barrier."""
    ended = m.get(File.GROUP, ENDED_WAVES) + 1
    m.put(File.GROUP, ENDED_WAVES, ended)
    _add(m, MEMBER, ended == m.get(File.GROUP, GroupSlot.WAVES))
    m.stop(Stop.END)
