"""Instructions that load, store and update LDS, or GDS with their `gds` bit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from roc_isa.amdgpu.generation import Quirk
from roc_isa.amdgpu.registers import GDS_BYTES
from roc_isa.amdgpu.semantics.control import nothing
from roc_isa.amdgpu.semantics.memory import access
from roc_isa.amdgpu.semantics.memory.access import Transfer, lane_times, read
from roc_isa.amdgpu.semantics.memory.atomics import LDS_ATOMICS, Atomic
from roc_isa.amdgpu.semantics.memory.descriptors import excess
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import (
    I32,
    U32,
    U64,
    Address,
    File,
    GroupSlot,
    Space,
    lane_id,
    minimum,
    popcount,
    read_lane,
    trailing_zeros,
)
from roc_isa.semantics.definitions import Action

DEFINITIONS = AmdDefinitions()
DEFINITIONS.define("ds_nop")(nothing)


def _at(m: Wave, inst: Instruction, offset: U32, displacement: U32 | int) -> Address:
    active = m.active
    if not inst.modifiers.get("gds"):
        return Address(Space.LOCAL, U32.of(displacement).to(U64), offset, active)
    if Quirk.GDS_SERVES_ONE_LANE in m.quirks:
        active &= lane_id() == trailing_zeros(m.exec).to(U32)
    start, offset = m.m0 >> 16, offset + displacement
    size = minimum(m.m0 & 0xFFFF, GDS_BYTES - start)
    base = m.pair(GroupSlot.LAUNCH_STATE, File.GROUP) + start.to(U64)
    return Address(Space.GLOBAL, base, offset, active, room=excess(size, offset))


def _offset(inst: Instruction) -> int:
    return inst.modifiers.get("offset", 0)


def in_lds(m: Wave, inst: Instruction, size: int) -> list[Address]:
    return [_at(m, inst, read(m, inst, "addr")[0], _offset(inst))]


def _m0_address(m: Wave) -> U32:
    return m.m0 & (0xFFFF if m.arch.has("addressablelocalmemorysize65536") else 0xF_FFFF)


def _by_lane(m: Wave, inst: Instruction, size: int) -> list[Address]:
    return [_at(m, inst, lane_times(size), _m0_address(m) + _offset(inst))]


def _pair(m: Wave, inst: Instruction, step: int) -> list[Address]:
    (address,) = read(m, inst, "addr")
    return [_at(m, inst, address, inst.modifiers.get(name, 0) * step) for name in ("offset0", "offset1")]


def _adjacent(inst: Instruction, size: int, step: int) -> bool:
    return size == step and inst.modifiers.get("offset1", 0) == inst.modifiers.get("offset0", 0) + 1


def _load_two(size: int, step: int, m: Wave, inst: Instruction) -> None:
    first, second = _pair(m, inst, step)
    dwords = m.load(first, 2 * size) if _adjacent(inst, size, step) else m.load(first, size) + m.load(second, size)
    m.write(inst.operands["vdst"], dwords)


def _store_two(size: int, step: int, m: Wave, inst: Instruction) -> None:
    (first, second), data0, data1 = _pair(m, inst, step), read(m, inst, "data0"), read(m, inst, "data1")
    if _adjacent(inst, size, step):
        m.store(first, 2 * size, data0 + data1)
        return
    if inst.modifiers.get("offset0", 0) != inst.modifiers.get("offset1", 0):  # Equal offsets store only the first.
        m.store(second, size, data1)
    m.store(first, size, data0)


def _exchange_two(size: int, step: int, m: Wave, inst: Instruction) -> None:
    swap, places = LDS_ATOMICS[f"wrxchg_b{8 * size}"], zip(_pair(m, inst, step), ("data0", "data1"), strict=True)
    old = [swap.apply(m, inst, address, read(m, inst, role)) for address, role in places]
    m.write(inst.operands["vdst"], old[0] + old[1])


def _count_lanes(atomic: Atomic, m: Wave, inst: Instruction) -> None:
    """Change one counter by the number of active lanes, and give them all its old value."""
    start = U32(0) if inst.modifiers.get("gds") else _m0_address(m)
    address = replace(_at(m, inst, U32(0), start + _offset(inst)), active=lane_id() == 0)
    (old,) = atomic.apply(m, inst, address, [popcount(m.exec).to(U32)])
    m.write(inst.operands["vdst"], [read_lane(old, 0)])


def _combine_in_place(atomic: Atomic, m: Wave, inst: Instruction) -> None:
    """Update an element with another one of LDS, at a distance in dwords that the offset or the address holds."""
    (address,), offset = read(m, inst, "addr"), _offset(inst)
    distance = I32(offset).field(0, 15)
    if offset >> 15:
        address, distance = address.field(0, 17), address.view(I32) >> 17
    data = m.load(_at(m, inst, address + distance.view(U32) * 4, 0), atomic.size)
    atomic.apply(m, inst, _at(m, inst, address, 0), data)


def _transfers() -> Iterator[tuple[str, Action]]:
    whole = {f"b{8 * size}": Transfer(size) for size in (4, 8, 12, 16)}
    narrow = {f"{sign}{8 * size}": Transfer(size, sign == "i") for sign in "ui" for size in (1, 2)}
    halves = {
        f"{name}_{suffix}": replace(narrow[name], half=half)
        for name in ("u8", "i8", "u16")
        for half, suffix in enumerate(("d16", "d16_hi"))
    }
    stores = {f"b{8 * size}{suffix}": Transfer(size, half=half) for size in (1, 2) for half, suffix in _STORED_HALVES}
    for name, transfer in (whole | narrow | halves).items():
        yield f"ds_read_{name}", partial(access.load, in_lds, transfer)
    for name, transfer in (whole | stores).items():
        yield f"ds_write_{name}", partial(access.store, in_lds, transfer, role="data0")
    yield "ds_read_addtid_b32", partial(access.load, _by_lane, Transfer(4))
    yield "ds_write_addtid_b32", partial(access.store, _by_lane, Transfer(4), role="data0")
    for size in 4, 8:
        for suffix, step in ("2", size), ("2st64", 64 * size):
            yield f"ds_read{suffix}_b{8 * size}", partial(_load_two, size, step)
            yield f"ds_write{suffix}_b{8 * size}", partial(_store_two, size, step)
            yield f"ds_wrxchg{suffix}_rtn_b{8 * size}", partial(_exchange_two, size, step)


def _updates() -> Iterator[tuple[str, Action]]:
    for name, atomic in LDS_ATOMICS.items():
        operation, _, element = name.rpartition("_")
        # `cmpst` has the expected value first; `cmpstore`, like the other compare-and-swaps, has it last.
        roles = ("data1", "data0") if operation == "cmpst" else ("data0", "data1")[: atomic.operands]
        action = partial(access.update, in_lds, atomic, roles=roles)
        yield f"ds_{name}", action
        yield f"ds_{operation}_rtn_{element}", action
        yield f"ds_{operation.replace('wrxchg', 'write')}_src2_{element}", partial(_combine_in_place, atomic)
    yield "ds_append", partial(_count_lanes, LDS_ATOMICS["add_u32"])
    yield "ds_consume", partial(_count_lanes, LDS_ATOMICS["sub_u32"])


_STORED_HALVES = (None, ""), (1, "_d16_hi")
DEFINITIONS.actions.update([*_transfers(), *_updates()])
