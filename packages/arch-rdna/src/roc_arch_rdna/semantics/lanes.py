"""RDNA's moves between lanes, between halves, and between registers that M0 picks."""

from roc_isa.amdgpu.semantics.extending import (
    AmdDefinitions,
    Exchange,
    VectorAlu,
    Wave,
    is_active,
    move_scalars,
    swap_registers,
)
from roc_isa.extending import U16, U32, Bool, Instruction, join, lane_id, permute, select, split

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define


def _gather_from_row(alu: VectorAlu, column: U32, other_row: int) -> None:
    """Here the first two bits of `op_sel` mean what `fi` and `bound_ctrl` do in DPP."""
    source = (lane_id() & ~15 ^ other_row) | column & 15
    found = Bool(True) if alu.flag("op_sel", "src0") else is_active(alu.wave, source)
    exchange = Exchange(source, found, Bool(True), zero_fills=alu.flag("op_sel", "src1"))
    alu.active &= exchange.enabled
    alu.write_dwords([exchange.fetch(alu.dwords("src0", all_lanes=True)[0])])


def _define_row_gathers(stem: str, other_row: int) -> None:
    @define(f"{stem}_b32")
    def by_pattern(wave: Wave, inst: Instruction) -> None:
        alu = VectorAlu(wave, inst)
        pattern = select(lane_id().bit(3), alu.dwords("src2")[0], alu.dwords("src1")[0])
        _gather_from_row(alu, pattern >> (lane_id() << 2), other_row)

    @define(f"{stem}_var_b32")
    def by_lane(wave: Wave, inst: Instruction) -> None:
        alu = VectorAlu(wave, inst)
        _gather_from_row(alu, alu.dwords("src1")[0], other_row)


_define_row_gathers("v_permlane16", 0)
_define_row_gathers("v_permlanex16", 16)


@define("v_permlane64_b32")
def exchange_wave_halves(wave: Wave, inst: Instruction) -> None:
    """In wave32 it does nothing."""
    if wave.lanes == 64:
        alu = VectorAlu(wave, inst)
        alu.write_dwords([permute(alu.dwords("src0", all_lanes=True)[0], lane_id() ^ 32)])


@define("v_swap_b16")
def swap_halves(wave: Wave, inst: Instruction) -> None:
    alu = VectorAlu(wave, inst)
    first, second = alu.operand("dst"), alu.operand("src0")
    firsts = split(alu.old()[0], U16)
    seconds = firsts if first.index == second.index else split(alu.dwords("src0")[0], U16)
    firsts[first.high], seconds[second.high] = seconds[second.high], firsts[first.high]
    alu.write_dwords([join(firsts[0], firsts[1], U32)])
    alu.write_dwords([join(seconds[0], seconds[1], U32)], "src0")


def _relative_offsets(wave: Wave) -> dict[str, U32]:
    """Return the two register offsets that M0 holds for the instructions that use one for each operand."""
    return {"src0": wave.m0.field(0, 10), "dst": wave.m0.field(16, 10)}


def _move_vector(wave: Wave, inst: Instruction, offsets: dict[str, U32]) -> None:
    alu = VectorAlu(wave, inst)
    alu.offsets = offsets
    alu.write(alu.source("src0", U32))


@define("v_movrels_b32")
def move_from_relative(wave: Wave, inst: Instruction) -> None:
    _move_vector(wave, inst, {"src0": wave.m0})


@define("v_movreld_b32")
def move_to_relative(wave: Wave, inst: Instruction) -> None:
    _move_vector(wave, inst, {"dst": wave.m0})


@define("v_movrelsd_b32")
def move_between_relatives(wave: Wave, inst: Instruction) -> None:
    _move_vector(wave, inst, {"src0": wave.m0, "dst": wave.m0})


@define("v_movrelsd_2_b32")
def move_with_two_offsets(wave: Wave, inst: Instruction) -> None:
    _move_vector(wave, inst, _relative_offsets(wave))


@define("s_movrelsd_2_b32")
def move_scalar_with_two_offsets(wave: Wave, inst: Instruction) -> None:
    move_scalars(wave, inst, _relative_offsets(wave))


@define("v_swaprel_b32")
def swap_with_two_offsets(wave: Wave, inst: Instruction) -> None:
    alu = VectorAlu(wave, inst)
    alu.offsets = _relative_offsets(wave)
    swap_registers(alu)
