"""CDNA 4's scaled conversions of small floats, and its stochastic rounding to 16 bits."""

from __future__ import annotations

from functools import partial

from roc_isa.amdgpu.semantics.extending import (
    WIDE_TYPES,
    AmdDefinitions,
    Scale,
    VectorAlu,
    Wave,
    define_byte_conversions,
    define_conversion,
    half_at_random,
    write_part,
)
from roc_isa.extending import BF16, F16, Float, Instruction

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define


_scaled = partial(define_conversion, DEFINITIONS, scale=Scale.EXPONENT)

for _wide in WIDE_TYPES:
    define_byte_conversions(DEFINITIONS, "_scalef32", _wide, Scale.EXPONENT)
    _scaled("_scalef32_pk", _wide, "fp4", 2)
    _scaled("_scalef32_pk", "fp4", _wide, 2, sources=2 if _wide == "f32" else 1)
    _scaled("_scalef32_sr_pk", "fp4", _wide, 2)
    for _small in "fp6", "bf6":
        _scaled("_scalef32_pk32", _wide, _small, 32)
        _scaled("_scalef32_sr_pk32", _small, _wide, 32)
        if _wide == "f32":
            _scaled("_scalef32_2xpk16", _small, _wide, 32, sources=2)
        else:
            _scaled("_scalef32_pk32", _small, _wide, 32)


def _round_at_random(type: type[Float], m: Wave, inst: Instruction) -> None:
    alu = VectorAlu(m, inst)
    write_part(alu, [half_at_random(alu, "src0", type, alu.dwords("src1")[0])], 16)


define("v_cvt_sr_f16_f32")(partial(_round_at_random, F16))
define("v_cvt_sr_bf16_f32")(partial(_round_at_random, BF16))
