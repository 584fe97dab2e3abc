"""The dot products that only RDNA has: those with 16-bit results, and those of 8-bit floats."""

from __future__ import annotations

from roc_isa.amdgpu.semantics.extending import (
    FORMATS,
    AmdDefinitions,
    FloatFormat,
    VectorAlu,
    Wave,
    decode,
    define_float_dot,
    unpack,
)
from roc_isa.extending import BF16, F16, F32, U32, Instruction, shared

DEFINITIONS = AmdDefinitions()


define_float_dot(DEFINITIONS, F16, F16, "v_dot2_f16_f16")
define_float_dot(DEFINITIONS, BF16, BF16, "v_dot2_bf16_bf16")


@shared
def _sum_of_small_floats(a: U32, a_format: FloatFormat, b: U32, b_format: FloatFormat, total: F32) -> F32:
    for x, y in zip(unpack([a], 8), unpack([b], 8), strict=True):
        total += decode(x, a_format) * decode(y, b_format)
    return total


def _define_small_float_dot(a: str, b: str) -> None:
    @DEFINITIONS.define(f"v_dot4_f32_{a}_{b}")
    def dot(m: Wave, inst: Instruction) -> None:
        alu = VectorAlu(m, inst)
        signs = {"absolute": alu.flag("neg_hi", "src2"), "negate": alu.flag("neg_lo", "src2")}
        start = alu.modified(alu.dwords("src2")[0].view(F32), flush=False, **signs)
        total = _sum_of_small_floats(alu.dwords("src0")[0], FORMATS[a], alu.dwords("src1")[0], FORMATS[b], start)
        alu.write_dwords([total.view(U32)])


for _a in "fp8", "bf8":
    for _b in "fp8", "bf8":
        _define_small_float_dot(_a, _b)
