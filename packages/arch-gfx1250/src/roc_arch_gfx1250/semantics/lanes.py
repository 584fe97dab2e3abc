"""gfx1250's moves within groups of lanes."""

from collections.abc import Callable

from roc_isa.amdgpu.semantics.extending import AmdDefinitions, VectorAlu, Wave
from roc_isa.extending import U32, Instruction, lane_id, permute, select

DEFINITIONS = AmdDefinitions()
define, valu = DEFINITIONS.define, DEFINITIONS.valu


def _in_group(place: U32, size: U32) -> U32:
    """Return the lane at a place in each lane's own group. Sizes are powers of two."""
    return lane_id() & -size | place & size - 1


def _above(distance: U32, size: U32) -> U32:
    return select(distance < size - (lane_id() & size - 1), lane_id() + distance, lane_id())


def _below(distance: U32, size: U32) -> U32:
    return select(distance <= lane_id() & size - 1, lane_id() - distance, lane_id())


def _partner(mask: U32, size: U32) -> U32:
    """A lane may read an earlier group, but not a later one."""
    partner = lane_id() ^ mask
    return select(partner < (lane_id() & -size) + size, partner, lane_id())


def _define_shuffle(opcode: str, source_lane: Callable[[U32, U32], U32]) -> None:
    @define(opcode)
    def shuffle(wave: Wave, inst: Instruction) -> None:
        alu = VectorAlu(wave, inst)
        source = source_lane(alu.source("src1", U32), alu.source("src2", U32))
        alu.write_dwords([permute(alu.dwords("src0", all_lanes=True)[0], source)])


_define_shuffle("v_permlane_bcast_b32", _in_group)
_define_shuffle("v_permlane_down_b32", _above)
_define_shuffle("v_permlane_up_b32", _below)
_define_shuffle("v_permlane_xor_b32", _partner)


@valu("v_permlane_idx_gen_b32")
def address_for_bpermute(place: U32, size: U32) -> U32:
    return _in_group(place & 63, size) << 2
