"""Buffer instructions that move data as it is."""

from __future__ import annotations

from roc_isa.amdgpu.semantics.memory import access
from roc_isa.amdgpu.semantics.memory.access import read
from roc_isa.amdgpu.semantics.memory.descriptors import BufferDescriptor
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, Address

DEFINITIONS = AmdDefinitions()


def resource(m: Wave, inst: Instruction, formatted: bool) -> BufferDescriptor:
    """Return the instruction's descriptor."""
    return m.generation.buffer_descriptor()(m.read(inst.operands["srsrc"]), formatted)


def in_buffer(m: Wave, inst: Instruction, size: int, formatted: bool = False) -> list[Address]:
    registers = read(m, inst, "vaddr") if "vaddr" in inst.operands else []
    index = registers[0] if inst.modifiers.get("idxen") else None
    offset = registers[-1] if inst.modifiers.get("offen") else U32(0)
    scalar = m.read(inst.operands["soffset"])[0] if "soffset" in inst.operands else U32(0)
    return [resource(m, inst, formatted).locate(index, offset, inst.modifiers.get("offset", 0), scalar, m.active)]


DEFINITIONS.actions |= access.family("buffer", in_buffer)


def fence(m: Wave, inst: Instruction) -> None:
    """Execute a write-back or an invalidation of a vector cache."""
    if inst.modifiers.get("sc1", True):  # Where there is a choice of scope, the others are within a workgroup.
        m.fence()
