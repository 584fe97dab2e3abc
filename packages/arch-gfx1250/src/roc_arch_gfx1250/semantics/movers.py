"""Asynchronous moves between global memory and LDS, the barriers in LDS that report them, and the other new loads.

A move is complete when its instruction is. A multicast load is an ordinary one, since each receiver asks for the data.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from roc_isa.amdgpu.semantics.extending import (
    AmdDefinitions,
    Atomic,
    Transfer,
    Wave,
    access,
    excess,
    in_any_aperture,
    in_global,
    in_lds,
    nothing,
    read,
)
from roc_isa.extending import U32, U64, Address, File, GroupSlot, Instruction, Space, join, select, split

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define

define("global_prefetch_b8", "flat_prefetch_b8")(nothing)


def _in_lds(m: Wave, inst: Instruction) -> Address:
    (offset,) = read(m, inst, "vdst" if "vdst" in inst.operands else "vdata")
    return Address(Space.LOCAL, 0, offset + inst.modifiers.get("offset", 0), m.active)


def _load_to_lds(size: int, m: Wave, inst: Instruction) -> None:
    """Read only what fits in LDS: compilers mask a lane by giving it an LDS address that is out of range."""
    target, (source,) = _in_lds(m, inst), in_global(m, inst, size)
    room = excess(m.get(File.GROUP, GroupSlot.LDS_BYTES), target.offset.to(U32))
    m.store(target, size, m.load(replace(source, room=room), size))


def _store_from_lds(size: int, m: Wave, inst: Instruction) -> None:
    m.store(in_global(m, inst, size)[0], size, m.load(_in_lds(m, inst), size))


for _size in 1, 4, 8, 16:
    DEFINITIONS.actions |= {
        f"global_load_async_to_lds_b{8 * _size}": partial(_load_to_lds, _size),
        f"cluster_load_async_to_lds_b{8 * _size}": partial(_load_to_lds, _size),
        f"global_store_async_from_lds_b{8 * _size}": partial(_store_from_lds, _size),
    }
for _size in 4, 8, 16:
    DEFINITIONS.actions |= {
        f"cluster_load_b{8 * _size}": partial(access.load, in_global, Transfer(_size)),
        f"global_load_monitor_b{8 * _size}": partial(access.load, in_global, Transfer(_size)),
        f"flat_load_monitor_b{8 * _size}": partial(access.load, in_any_aperture, Transfer(_size)),
    }

_PENDING_BITS = 29
"""The width of an LDS barrier's count. It is a setting of the driver's, and this is what compilers assume."""


def arrive(barrier: U64, arrivals: U64) -> U64:
    """Count down. Going below zero borrows from the phase, above the count, and restores the count."""
    state, initial = split(barrier, U32)
    state -= arrivals.to(U32)
    return join(
        select(state.bit(_PENDING_BITS - 1), state & -1 << _PENDING_BITS | initial & 0xFFFF, state), initial, U64
    )


DEFINITIONS.actions["ds_atomic_barrier_arrive_rtn_b64"] = partial(
    access.update, in_lds, Atomic(arrive, U64), roles=["data0"]
)


@define("ds_atomic_async_barrier_arrive_b64")
def arrive_once(m: Wave, inst: Instruction) -> None:
    m.atomic(in_lds(m, inst, 8)[0], arrive, U64(1))
