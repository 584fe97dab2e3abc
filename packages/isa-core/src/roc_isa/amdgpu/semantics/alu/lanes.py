"""EXEC, moves between lanes, swaps, and registers that are picked at run time."""

from functools import partial

from roc_isa.amdgpu.registers import EXEC
from roc_isa.amdgpu.semantics.alu.bits import LOGIC
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.unit import ScalarAlu, to_dwords
from roc_isa.amdgpu.semantics.valu import VectorAlu
from roc_isa.amdgpu.semantics.wave import Wave, scalar_index
from roc_isa.errors import Unsupported
from roc_isa.instruction import Instruction
from roc_isa.operand import Operand
from roc_isa.semantics import U32, U64, Bool, lane_id, per_lane, permute, popcount, read_lane, select, trailing_zeros

DEFINITIONS = AmdDefinitions()
define, valu = DEFINITIONS.define, DEFINITIONS.valu


def _define_exec_update(name: str, kind: type[U32 | U64]) -> None:
    saves_old = f"s_{name}_saveexec_b{kind.width}"

    @define(saves_old, f"s_{name}_wrexec_b{kind.width}")
    def update_exec(wave: Wave, inst: Instruction) -> None:
        alu = ScalarAlu(wave, inst)
        old = wave.pair(EXEC) if kind is U64 else wave.scalar(EXEC)
        new = LOGIC[name](alu.source("src0", kind), old)
        alu.deliver((old if inst.opcode == saves_old else new, new != 0))
        for offset, dword in enumerate(to_dwords(new)):
            wave.set_scalar(EXEC + offset, dword)


for _name in LOGIC:
    _define_exec_update(_name, U32)
    _define_exec_update(_name, U64)


@define("v_nop", "v_clrexcp", "v_pipeflush")
def do_nothing(wave: Wave, inst: Instruction) -> None:
    """There is no pipeline to drain, and floating-point exceptions are not gathered."""


@valu("v_mbcnt_lo_u32_b32")
def count_lower_lanes(mask: U32, start: U32) -> U32:
    return popcount(mask & per_lane(U32, lambda lane: (1 << lane) - 1)) + start


@valu("v_mbcnt_hi_u32_b32")
def count_lower_lanes_of_high_half(mask: U32, start: U32) -> U32:
    return popcount(mask & per_lane(U32, lambda lane: (1 << lane) - 1 >> 32)) + start


@define("v_readlane_b32")
def read_named_lane(wave: Wave, inst: Instruction) -> None:
    alu = VectorAlu(wave, inst)
    alu.write_dwords([read_lane(alu.dwords("src0", all_lanes=True)[0], alu.scalars("src1")[0])])


@define("v_readfirstlane_b32")
def read_first_lane(wave: Wave, inst: Instruction) -> None:
    """With no lane active, the count of zeros wraps around to lane 0."""
    alu = VectorAlu(wave, inst)
    alu.write_dwords([read_lane(alu.dwords("src0", all_lanes=True)[0], trailing_zeros(wave.exec).to(U32))])


@define("v_writelane_b32")
def write_named_lane(wave: Wave, inst: Instruction) -> None:
    alu = VectorAlu(wave, inst)
    (value,), (lane,) = alu.scalars("src0"), alu.scalars("src1")
    alu.active = lane_id() == lane & wave.lanes - 1
    alu.write_dwords([value])


@define("v_swap_b32")
def swap(wave: Wave, inst: Instruction) -> None:
    swap_registers(VectorAlu(wave, inst))


def swap_registers(alu: VectorAlu) -> None:
    """Exchange the destination and the source."""
    first, second = alu.old(), alu.dwords("src0")
    alu.write_dwords(second)
    alu.write_dwords(first, "src0")


def swap_rows(distance: int, wave: Wave, inst: Instruction) -> None:
    """Exchange the destination's odd rows of `distance` lanes with the source's even ones."""
    alu = VectorAlu(wave, inst)
    (first,), (second,) = alu.dwords("dst", all_lanes=True), alu.dwords("src0", all_lanes=True)
    is_odd = per_lane(Bool, lambda lane: lane // distance)
    crossed = permute(select(is_odd, first, second), lane_id() ^ distance)
    alu.active = wave.active & is_odd
    alu.write_dwords([crossed])
    alu.active = wave.active & ~is_odd
    alu.write_dwords([crossed], "src0")


define("v_permlane16_swap_b32")(partial(swap_rows, 16))


def _relative_index(operand: Operand, offset: U32) -> U32:
    first = scalar_index(operand)
    if first is None:
        raise Unsupported(f"no register is relative to {operand}")
    return offset + first


def move_scalars(wave: Wave, inst: Instruction, offsets: dict[str, U32]) -> None:
    """Copy scalar registers, with an offset added to the source's number, the destination's, or both."""
    alu = ScalarAlu(wave, inst)
    source, target = alu.operand("src0"), alu.operand("dst")
    if "src0" in offsets:
        dwords = [wave.scalar(_relative_index(source, offsets["src0"]) + dword) for dword in range(source.width)]
    else:
        dwords = wave.read(source)
    if "dst" not in offsets:
        wave.write(target, dwords)
        return
    for offset, dword in enumerate(dwords):
        wave.set_scalar(_relative_index(target, offsets["dst"]) + offset, dword)


@define("s_movrels_b32", "s_movrels_b64")
def move_from_relative_scalar(wave: Wave, inst: Instruction) -> None:
    move_scalars(wave, inst, {"src0": wave.m0})


@define("s_movreld_b32", "s_movreld_b64")
def move_to_relative_scalar(wave: Wave, inst: Instruction) -> None:
    move_scalars(wave, inst, {"dst": wave.m0})
