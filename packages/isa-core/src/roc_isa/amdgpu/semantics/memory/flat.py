"""Global, scratch and flat instructions."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from roc_isa.amdgpu.generation import Quirk
from roc_isa.amdgpu.registers import PRIVATE_BASE, SHARED_BASE
from roc_isa.amdgpu.semantics.memory import access
from roc_isa.amdgpu.semantics.memory.access import NARROW, Locate, Transfer, lane_times, read
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave, vector_index
from roc_isa.instruction import Instruction
from roc_isa.semantics import I32, I64, U32, U64, Address, Bool, Slot, Space, join, minimum, split

DEFINITIONS = AmdDefinitions()


def _offset(inst: Instruction) -> int:
    return inst.modifiers.get("offset", 0)


def _pointer(m: Wave, inst: Instruction, role: str) -> U64:
    low, high = read(m, inst, role)
    return join(low, high, U64)


def _parts(m: Wave, inst: Instruction, size: int) -> tuple[U64, U32 | U64]:
    """Return the uniform and the varying part of a 64-bit address, without the instruction's own offset."""
    if "saddr" not in inst.operands:
        return U64(0), _pointer(m, inst, "vaddr")
    base, (offset,) = _pointer(m, inst, "saddr"), read(m, inst, "vaddr")
    if inst.modifiers.get("scale_offset") and size > 1:
        if size & size - 1:
            return base, (offset.view(I32).to(I64) * size).view(U64)
        shift = size.bit_length() - 1
        return base, join(offset << shift, offset.view(I32) >> 32 - shift, U64)
    if Quirk.SIGNED_OFFSETS in m.quirks:  # Biasing the offset keeps it to 32 bits.
        return base + I32.min, offset ^ I32.min
    return base, offset


def in_global(m: Wave, inst: Instruction, size: int) -> list[Address]:
    base, offset = _parts(m, inst, size)
    return [Address(Space.GLOBAL, base + _offset(inst), offset, m.active)]


def _by_lane(m: Wave, inst: Instruction, size: int) -> list[Address]:
    base = _pointer(m, inst, "saddr") if "saddr" in inst.operands else U64(0)
    return [Address(Space.GLOBAL, base + _offset(inst), lane_times(size), m.active)]


_SCRATCH_BIAS = 1 << 23
"""Keeps a register's part of a scratch offset positive, where only the sum with the instruction's part has to be."""


def _private(m: Wave, offset: U32, immediate: int, active: Bool) -> Address:
    """Return the address of each lane's own byte `offset + immediate`."""
    if immediate % 4:
        offset, immediate = offset + immediate % 4, immediate & ~3
    biased = minimum(offset + _SCRATCH_BIAS, 4 * _SCRATCH_BIAS)  # A wild offset must not wrap back into the stack.
    spread = (biased & ~3) << m.lanes.bit_length() - 1 | biased & 3
    base, lanes = m.pair(Slot.SCRATCH), lane_times(4)
    if spread.node.varying:
        lanes += spread
    else:
        base += spread.to(U64)
    return Address(Space.GLOBAL, base + (immediate - _SCRATCH_BIAS) * m.lanes, lanes, active, 4 * m.lanes)


def in_scratch(m: Wave, inst: Instruction, size: int) -> list[Address]:
    offset = read(m, inst, "saddr")[0] if "saddr" in inst.operands else U32(0)
    if "vaddr" in inst.operands:
        offset += read(m, inst, "vaddr")[0] * (size if inst.modifiers.get("scale_offset") else 1)
    return [_private(m, offset, _offset(inst), m.active)]


def in_any_aperture(m: Wave, inst: Instruction, size: int) -> list[Address]:
    """Send each lane to global memory, LDS or scratch, as the top of its pointer says."""
    base, offset = _parts(m, inst, size)
    pointer, immediate = offset.to(U64) + base, _offset(inst)
    shares_scratch = m.arch.has("globally-addressable-scratch")
    if shares_scratch:  # There, the aperture is that of the whole sum.
        pointer, immediate = pointer + immediate, 0
    low, high = split(pointer, U32)
    is_local = high == SHARED_BASE >> 32
    if shares_scratch:
        is_private = high >> 26 == PRIVATE_BASE >> 58
        private = Address(Space.GLOBAL, 0, _anyones_scratch(pointer), m.active & is_private, 4 * m.lanes)
    else:
        is_private = high == PRIVATE_BASE >> 32
        private = _private(m, low, immediate, m.active & is_private)
    return [
        Address(Space.GLOBAL, immediate, pointer, m.active & ~(is_local | is_private)),
        Address(Space.LOCAL, immediate, low, m.active & is_local),
        private,
    ]


def _anyones_scratch(pointer: U64) -> U64:
    """Return the global address of a flat one that has a lane's number in bits 52 to 56."""
    return pointer.field(2, 50) << 7 | pointer.field(52, 5) << 2 | pointer & 3


def atomic_in_any_aperture(m: Wave, inst: Instruction, size: int) -> list[Address]:
    *others, private = in_any_aperture(m, inst, size)
    if size == 4:
        return [*others, private]
    m.fault("a 64-bit atomic can't act on scratch memory", private.active)
    return others


def _move_block(locate: Locate, loads: bool, m: Wave, inst: Instruction) -> None:
    """Move those of 32 consecutive registers that M0 picks."""
    (first,), registers = locate(m, inst, 4), vector_index(inst.operands["vdst" if loads else "vdata"])
    for index in range(32):
        picked = m.m0.bit(index)
        if picked.known == 0:
            continue
        base = U64.of(first.base) + (U32.of(first.pitch) * index).to(U64)
        address = replace(first, base=base, active=m.active & picked)
        if loads:
            m.set_vector(registers + index, m.load(address, 4)[0], address.active)
        else:
            m.store(address, 4, [m.vector(registers + index, m.active)])


@DEFINITIONS.define("global_inv", "global_wb", "global_wbinv")
def fence_if_wide(m: Wave, inst: Instruction) -> None:
    if access.crosses_workgroups(inst):
        m.fence()


DEFINITIONS.actions |= {
    **access.family("global", in_global),
    **access.family("scratch", in_scratch, {}),
    **access.family("flat", atomic_in_any_aperture),
    **access.family("flat", in_any_aperture, {}),
    "global_load_dword_addtid": partial(access.load, _by_lane, Transfer(4)),
    "global_store_dword_addtid": partial(access.store, _by_lane, Transfer(4)),
}
for _prefix, _locate in ("global", in_global), ("scratch", in_scratch):
    DEFINITIONS.actions |= {
        f"{_prefix}_load_block": partial(_move_block, _locate, True),
        f"{_prefix}_store_block": partial(_move_block, _locate, False),
        **{
            f"{_prefix}_load_lds_{name}": partial(access.load_to_lds, _locate, transfer)
            for name, transfer in {"dword": Transfer(4), **NARROW}.items()
        },
    }
