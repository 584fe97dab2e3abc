"""The dot products that only RDNA has: those with 16-bit results, and those of 8-bit floats."""

from __future__ import annotations

from roc_isa.amdgpu.semantics.extending import (
    FORMATS,
    AmdDefinitions,
    VectorAlu,
    Wave,
    decode,
    define_float_dot,
    dot_step,
    dot_sum,
    unpack,
    with_packed_signs,
)
from roc_isa.extending import BF16, F16, F32, U32, Instruction, shared

DEFINITIONS = AmdDefinitions()


define_float_dot(DEFINITIONS, F16, F16, "v_dot2_f16_f16")
define_float_dot(DEFINITIONS, BF16, BF16, "v_dot2_bf16_bf16")


@shared
def _small_floats(dword: U32, type: str) -> list[F32]:
    return [decode(code, FORMATS[type]) for code in unpack([dword], 8)]


@shared
def _chain(a: list[F32], b: list[F32], total: F32) -> F32:
    for x, y in zip(a, b, strict=True):
        total += x * y
    return total


def _define_small_float_dot(a: str, b: str) -> None:
    @DEFINITIONS.define(f"v_dot4_f32_{a}_{b}")
    def dot(m: Wave, inst: Instruction) -> None:
        alu = VectorAlu(m, inst)
        start = with_packed_signs(alu, alu.dwords("src2")[0].view(F32))
        terms = _small_floats(alu.dwords("src0")[0], a), _small_floats(alu.dwords("src1")[0], b), start
        step = dot_step(m, a, b, "f32")
        total = dot_sum(step, *terms) if step else _chain(*terms)
        alu.write_dwords([total.view(U32)])


for _a in "fp8", "bf8":
    for _b in "fp8", "bf8":
        _define_small_float_dot(_a, _b)
