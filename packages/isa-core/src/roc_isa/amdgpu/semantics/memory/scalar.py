"""Scalar memory instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from roc_isa.amdgpu.semantics.control import nothing
from roc_isa.amdgpu.semantics.memory.access import Transfer
from roc_isa.amdgpu.semantics.memory.atomics import SCALAR_ATOMICS, Atomic
from roc_isa.amdgpu.semantics.memory.descriptors import UNLIMITED, clipped, excess
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, U64, Address, Space, join, lane_id, read_lane
from roc_isa.semantics.definitions import Action

DEFINITIONS = AmdDefinitions()

_CACHE_HINTS = """
    s_dcache_inv s_dcache_discard s_dcache_discard_x2 s_atc_probe s_atc_probe_buffer
    s_prefetch_data s_prefetch_data_pc_rel s_prefetch_inst s_prefetch_inst_pc_rel s_buffer_prefetch_data
"""
DEFINITIONS.define(*_CACHE_HINTS.split())(nothing)

_Locate = Callable[[Wave, Instruction, int], tuple[U64, U32]]
"""Finds an access's address, and how many bytes from there on are in range."""


@DEFINITIONS.define("s_dcache_wb")
def write_back(m: Wave, inst: Instruction) -> None:
    m.fence()


def _aligned(start: U64, immediate: int, size: int) -> U64:
    """Return the sum, less the low bits that the hardware ignores. Compilers align only the whole, not its parts."""
    mask = -min(size, 4)
    return (start + (immediate & ~mask) & mask) + (immediate & mask)


def _register_offset(m: Wave, inst: Instruction) -> U64:
    return m.read(inst.operands["soffset"])[0].to(U64) if "soffset" in inst.operands else U64(0)


def _from_pointer(m: Wave, inst: Instruction, size: int, scale: int = 1) -> tuple[U64, U32]:
    low, high = m.read(inst.operands["sbase"])
    register = _register_offset(m, inst) * (size if inst.modifiers.get("scale_offset") else scale)
    return _aligned(join(low, high, U64) + register, inst.modifiers.get("offset", 0), size), U32(UNLIMITED)


def _from_descriptor(m: Wave, inst: Instruction, size: int) -> tuple[U64, U32]:
    buffer = m.generation.buffer_descriptor()(m.read(inst.operands["sbase"]))
    offset = _aligned(_register_offset(m, inst), inst.modifiers.get("offset", 0), size)
    return _aligned(buffer.base, 0, size) + offset, clipped(excess(buffer.scalar_size, offset))


def _load(locate: _Locate, transfer: Transfer, m: Wave, inst: Instruction) -> None:
    address, room = locate(m, inst, transfer.size)
    first, *rest = m.load_scalar(address, transfer.size, room)
    m.write(inst.operands["sdst"], [transfer.extend(first), *rest])
    if inst.modifiers.get("glc") or inst.modifiers.get("scope"):
        m.poll(first + address.to(U32))


def in_one_lane(address: U64, room: U32 | int = UNLIMITED) -> Address:
    """Return the address of an access that a wave makes once, whatever EXEC is. Its result is in lane 0."""
    return Address(Space.GLOBAL, address, U32(0), lane_id() == 0, room=room)


def _store(locate: _Locate, size: int, m: Wave, inst: Instruction) -> None:
    m.store(in_one_lane(*locate(m, inst, size)), size, m.read(inst.operands["sdata"]))


def _update(locate: _Locate, atomic: Atomic, m: Wave, inst: Instruction) -> None:
    address, room = locate(m, inst, atomic.size)
    old = atomic.apply(m, inst, in_one_lane(address, room), m.read(inst.operands["sdata"]))
    if "sdst" in inst.operands:
        m.write(inst.operands["sdst"], [read_lane(dword, 0) for dword in old])
        m.poll(read_lane(old[0], 0) + address.to(U32))


def _instructions(prefix: str, locate: _Locate) -> Iterator[tuple[str, Action]]:
    sizes = {"dword": 4, **{f"dwordx{count}": 4 * count for count in (2, 4, 8, 16)}}
    narrow = {f"{sign}{8 * size}": Transfer(size, sign == "i") for sign in "ui" for size in (1, 2)}
    for name, transfer in ({name: Transfer(size) for name, size in sizes.items()} | narrow).items():
        yield f"{prefix}_load_{name}", partial(_load, locate, transfer)
    yield f"{prefix}_load_b96", partial(_load, locate, Transfer(12))
    for name in "dword", "dwordx2", "dwordx4":
        yield f"{prefix}_store_{name}", partial(_store, locate, sizes[name])
    for name, atomic in SCALAR_ATOMICS.items():
        yield f"{prefix}_atomic_{name}", partial(_update, locate, atomic)


DEFINITIONS.actions.update(_instructions("s", _from_pointer))
DEFINITIONS.actions.update(_instructions("s_buffer", _from_descriptor))
DEFINITIONS.actions.update(_instructions("s_scratch", partial(_from_pointer, scale=64)))
