"""Loads, stores and atomics between vector registers and memory, however their addresses are found."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from roc_isa.amdgpu.registers import KEEPS_HALF
from roc_isa.amdgpu.semantics.memory.atomics import VECTOR_ATOMICS, Atomic
from roc_isa.amdgpu.semantics.wave import Wave, vector_index
from roc_isa.instruction import Instruction
from roc_isa.operand import Operand
from roc_isa.semantics import I32, U32, U64, Address, Space, per_lane, read_lane, trailing_zeros
from roc_isa.semantics.definitions import Action

_DEVICE_SCOPE = 2

Locate = Callable[[Wave, Instruction, int], Sequence[Address]]
"""Finds where an instruction's accesses of some size go. Each lane is active in at most one of the addresses."""


@dataclass(frozen=True)
class Transfer:
    """The data that each lane moves."""

    size: int
    signed: bool = False
    half: int | None = None
    """Which half of the register holds it, if only one does."""

    def extend(self, dword: U32) -> U32:
        """Extend the sign of a byte or short that was loaded, if it has one."""
        return dword.view(I32).field(0, 8 * self.size).view(U32) if self.signed else dword


DWORDS = {"dword": Transfer(4), "dwordx2": Transfer(8), "dwordx3": Transfer(12), "dwordx4": Transfer(16)}
NARROW = {"ubyte": Transfer(1), "sbyte": Transfer(1, True), "ushort": Transfer(2), "sshort": Transfer(2, True)}
LOADS = {
    **DWORDS,
    **NARROW,
    **{
        f"{name}_{suffix}": replace(transfer, half=half)
        for name, transfer in (("ubyte", Transfer(1)), ("sbyte", Transfer(1, True)), ("short", Transfer(2)))
        for half, suffix in enumerate(("d16", "d16_hi"))
    },
}
STORES = {
    **DWORDS,
    "byte": Transfer(1),
    "short": Transfer(2),
    "byte_d16_hi": Transfer(1, half=1),
    "short_d16_hi": Transfer(2, half=1),
}


def family(prefix: str, locate: Locate, atomics: Mapping[str, Atomic] = VECTOR_ATOMICS) -> dict[str, Action]:
    """Return the ordinary loads, stores and atomics of one kind of address."""
    return {
        **{f"{prefix}_load_{name}": partial(load, locate, transfer) for name, transfer in LOADS.items()},
        **{f"{prefix}_store_{name}": partial(store, locate, transfer) for name, transfer in STORES.items()},
        **{f"{prefix}_atomic_{name}": partial(update, locate, atomic) for name, atomic in atomics.items()},
    }


def read(m: Wave, inst: Instruction, role: str) -> list[U32]:
    """Return an operand's dwords in the active lanes."""
    return m.read(inst.operands[role], m.active)


def lane_times(step: int) -> U32:
    """Return each lane's number times a step."""
    return per_lane(U32, lambda lane: lane * step)


def first_active(m: Wave, value: U32) -> U32:
    """Return the value in the lowest active lane, or in lane 0 if none is."""
    return read_lane(value, trailing_zeros(m.exec).to(U32))


def _merge(parts: Sequence[Sequence[U32]]) -> list[U32]:
    return [functools.reduce(operator.or_, dwords) for dwords in zip(*parts, strict=True)]


def _note_polling(m: Wave, address: Address, dwords: Sequence[U32]) -> None:
    m.poll(first_active(m, functools.reduce(operator.xor, dwords) + address.offset.to(U32)))


def crosses_workgroups(inst: Instruction) -> bool:
    """Tell whether an instruction's cache policy reaches the whole device, and so other workgroups."""
    get = inst.modifiers.get
    return inst.encoding != "SCRATCH" and bool(get("glc") or get("sc1") or get("scope", 0) >= _DEVICE_SCOPE)


def fetch(m: Wave, inst: Instruction, addresses: Sequence[Address], size: int) -> list[U32]:
    """Return what each lane loads, and zeros for the inactive ones."""
    coherent = crosses_workgroups(inst)
    if coherent:
        m.fence()  # A GPU orders an earlier store before it with a mere wait.
    dwords = _merge([m.load(address, size) for address in addresses])
    if coherent:
        _note_polling(m, addresses[0], dwords)
    return dwords


def write_loaded(m: Wave, target: Operand, dwords: Sequence[U32], half: int | None = None) -> None:
    """Write what was loaded; its last dword goes into one half of its register if `half` says so."""
    *whole, last = dwords
    if half is not None:
        other = m.vector(vector_index(target) + len(whole), m.active) & (0xFFFF if half else 0xFFFF_0000)
        if m.arch.has("sramecc-support"):
            other &= m.scalar(KEEPS_HALF)
        last = other | (last << 16 if half else last & 0xFFFF)
    status = [U32(0)] * (target.width - len(dwords))  # With `tfe`: no page was missing.
    m.write(target, [*whole, last, *status])


def load(locate: Locate, transfer: Transfer, m: Wave, inst: Instruction) -> None:
    if inst.modifiers.get("lds"):
        load_to_lds(locate, transfer, m, inst)
        return
    first, *rest = fetch(m, inst, locate(m, inst, transfer.size), transfer.size)
    write_loaded(m, inst.operands["vdst"], [transfer.extend(first), *rest], transfer.half)


def lds_row(m: Wave, inst: Instruction, size: int) -> Address:
    """Return the consecutive places in LDS, from M0 on, of a transfer that bypasses the registers."""
    start = m.m0 & (0xFFFC if m.arch.has("addressablelocalmemorysize65536") else 0x3_FFFC)
    return Address(Space.LOCAL, (start + inst.modifiers.get("offset", 0)).to(U64), lane_times(size), m.active)


def load_to_lds(locate: Locate, transfer: Transfer, m: Wave, inst: Instruction) -> None:
    first, *rest = fetch(m, inst, locate(m, inst, transfer.size), transfer.size)
    m.store(lds_row(m, inst, 16 if rest else 4), max(transfer.size, 4), [transfer.extend(first), *rest])


def store(locate: Locate, transfer: Transfer, m: Wave, inst: Instruction, role: str = "vdata") -> None:
    dwords = read(m, inst, role)[: -(-transfer.size // 4)]
    for address in locate(m, inst, transfer.size):
        m.store(address, transfer.size, [dwords[0] >> 16] if transfer.half else dwords)


def update(locate: Locate, atomic: Atomic, m: Wave, inst: Instruction, roles: Sequence[str] = ("vdata",)) -> None:
    data = [dword for role in roles for dword in read(m, inst, role)]
    addresses = locate(m, inst, atomic.size)
    old = _merge([atomic.apply(m, inst, address, data) for address in addresses])
    if "vdst" in inst.operands:
        m.write(inst.operands["vdst"], old)
        if addresses[0].space is Space.GLOBAL:
            _note_polling(m, addresses[0], old)
