"""VINTERP: multiply-adds whose parameters lie in the first three lanes of each group of four."""

from functools import partial

from roc_isa.amdgpu.semantics.extending import AmdDefinitions, VectorAlu, Wave, check_op_sel, mixed_multiply_add
from roc_isa.extending import F16, F32, U32, Float, Instruction, Rounding, per_lane, permute

DEFINITIONS = AmdDefinitions()

# Which lane of its group each source is taken from, in the first pass and in the second.
_FIRST_PASS, _SECOND_PASS = {"src0": 1, "src2": 0}, {"src0": 2}


class _QuadAlu(VectorAlu):
    """It reads some sources from a fixed lane of each group of four, whether that lane is active or not."""

    def __init__(self, wave: Wave, inst: Instruction, places: dict[str, int]) -> None:
        super().__init__(wave, inst)
        self._places = places

    def dwords(self, role: str, *, all_lanes: bool = False) -> list[U32]:
        if role not in self._places:
            return super().dwords(role, all_lanes=all_lanes)
        lanes = per_lane(U32, lambda lane: lane & ~3 | self._places[role])
        return [permute(dword, lanes) for dword in super().dwords(role, all_lanes=True)]


def _interpolate(places: dict[str, int], wave: Wave, inst: Instruction, *, truncates: bool = False) -> None:
    check_op_sel(inst)
    alu = _QuadAlu(wave, inst, places)

    def kind(role: str) -> type[Float]:
        return F16 if alu.operand(role).size_bits == 16 else F32

    sources = [alu.source(role, kind(role)) for role in ("src0", "src1", "src2")]
    direction = Rounding.ZERO if truncates else alu.mode.rounding(kind("dst"))
    alu.write(mixed_multiply_add(alu, sources, kind("dst"), direction))


for _name, _places in ("p10", _FIRST_PASS), ("p2", _SECOND_PASS):
    DEFINITIONS.define(f"v_interp_{_name}_f32", f"v_interp_{_name}_f16_f32")(partial(_interpolate, _places))
    DEFINITIONS.define(f"v_interp_{_name}_rtz_f16_f32")(partial(_interpolate, _places, truncates=True))
