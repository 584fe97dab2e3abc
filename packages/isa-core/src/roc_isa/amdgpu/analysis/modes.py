"""The modes in force at each instruction: those that change which registers it names, and how it computes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from roc_isa.analysis.flow import flow_forward
from roc_isa.target import target

if TYPE_CHECKING:
    from roc_isa.analysis.graph import Block, ControlFlowGraph
    from roc_isa.instruction import Instruction

MODE_SETTERS = frozenset(
    {"s_set_vgpr_msb", "s_set_gpr_idx_on", "s_set_gpr_idx_mode", "s_set_gpr_idx_off"}
    | {"s_round_mode", "s_denorm_mode", "s_setreg_b32", "s_setreg_imm32_b32"}
)
_MODE = 1
_MSB_OFFSET = 12


class Mode(NamedTuple):
    """A field is None where it is not known: paths disagree on it, or it was set from a register."""

    vgpr_msb: int | None = 0
    """The low byte of the operand of `s_set_vgpr_msb`: two high bits for each of src0, src1, src2 and vdst."""
    gpr_index: int | None = 0
    """The operands that M0 indexes, as `s_set_gpr_idx_on` has them. It is 0 while indexing is off."""
    rounding: int | None = None
    """As `s_round_mode` has it: two bits for 32-bit floats, and then two for 16 and 64 bits."""
    denormals: int | None = None
    """As `s_denorm_mode` has it, in the same order."""
    scheduling: int | None = 0
    """The low two bits of SCHED_MODE. They are 2 where the program, not the hardware, waits for ALU results."""

    def apply(self, inst: Instruction) -> Instruction:
        """Return an instruction with the registers that it names in this mode. Unknown high bits count as 0."""
        gpr_index = 0b1111 if self.gpr_index is None else self.gpr_index
        return inst.in_mode(self.vgpr_msb or 0, gpr_index) if self.vgpr_msb or gpr_index else inst

    def after(self, inst: Instruction) -> Mode:
        """Return the mode that an instruction leaves. A callee leaves it as it found it."""
        opcode = inst.opcode
        if opcode not in MODE_SETTERS:
            return self
        if opcode == "s_set_gpr_idx_off":
            return self._replace(gpr_index=0)
        immediate = inst.operands["simm16"].value
        if opcode == "s_set_gpr_idx_on":
            return self._replace(gpr_index=immediate & 0xF)
        if opcode == "s_set_gpr_idx_mode":
            return self._replace(gpr_index=self.gpr_index and immediate & 0xF)
        if opcode == "s_set_vgpr_msb":
            return self._replace(vgpr_msb=immediate & 0xFF)
        if opcode == "s_round_mode":
            return self._replace(rounding=immediate & 0xF)
        if opcode == "s_denorm_mode":
            return self._replace(denormals=immediate & 0xF)
        return self._after_setreg(inst, immediate)

    def _after_setreg(self, inst: Instruction, selector: int) -> Mode:
        source = inst.operands["src0"]
        write = _Write(selector >> 6 & 31, (selector >> 11 & 31) + 1, source.value if source.is_constant else None)
        if selector & 63 == target(inst.arch).generation.hardware_registers.get("WAVE_SCHED_MODE"):
            return self._replace(scheduling=write.field(self.scheduling, 0, 2))
        if selector & 63 != _MODE:
            return self
        mode = self._replace(rounding=write.field(self.rounding, 0, 4), denormals=write.field(self.denormals, 4, 4))
        if not inst.arch.has("1024-addressable-vgprs"):
            return mode
        if write.value is not None and inst.arch.has("setreg-vgpr-msb-fixup"):
            write = write._replace(offset=0, size=32)  # Such a processor takes the high bits from any immediate.
        # MODE has the bits for vdst first, where `s_set_vgpr_msb` has them last.
        return mode._replace(vgpr_msb=_rotate(write.field(_rotate(self.vgpr_msb, 2), _MSB_OFFSET, 8), 6))


class _Write(NamedTuple):
    """A write to some bits of a hardware register."""

    offset: int
    size: int
    value: int | None

    def field(self, old: int | None, offset: int, size: int) -> int | None:
        """Return the new value of a field of that register."""
        whole = (1 << size) - 1
        written = ((1 << self.size) - 1 << self.offset) >> offset & whole
        if not written:
            return old
        if self.value is None or (old is None and written != whole):
            return None
        return (old or 0) & ~written | (self.value << self.offset) >> offset & written


def _rotate(byte: int | None, left: int) -> int | None:
    return None if byte is None else (byte << left | byte >> 8 - left) & 0xFF


def _join(one: Mode, other: Mode) -> Mode:
    return Mode(*(mine if mine == theirs else None for mine, theirs in zip(one, other, strict=True)))


def modes_in(block: Block, mode: Mode) -> Iterator[Mode]:
    """Yield the mode before each instruction of a block, given that before the first."""
    for inst in block.instructions:
        yield mode
        if inst.opcode in MODE_SETTERS:
            mode = mode.after(inst)


def block_modes(graph: ControlFlowGraph, entry: Mode) -> dict[Block, Mode]:
    """Return the mode at the start of each block that control reaches."""

    def transfer(block: Block, mode: Mode) -> Mode:
        for inst in block.instructions:
            if inst.opcode in MODE_SETTERS:
                mode = mode.after(inst)
        return mode

    return flow_forward(graph, entry, transfer, _join)


def flow_modes(graph: ControlFlowGraph, entry: Mode = Mode()) -> dict[int, Mode]:  # noqa: B008
    """Return the mode in force at each instruction that control reaches, by address."""
    modes: dict[int, Mode] = {}
    for block, mode in block_modes(graph, entry).items():
        modes.update(zip(block.addresses, modes_in(block, mode), strict=True))
    return modes
