"""Reciprocals, roots, exponentials, logarithms and trigonometry. In f32, all but the last flush subnormals."""

import functools

from roc_isa.amdgpu.semantics.alu import elementary
from roc_isa.amdgpu.semantics.alu.floating import biased_exponent, times_power_of_two
from roc_isa.amdgpu.semantics.signature import Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.semantics import F16, F32, F64, I32, U32, U64, Rounding, join, lookup, maximum, rounding, select, sqrt
from roc_isa.semantics.values import F

DEFINITIONS = AmdDefinitions()
valu = DEFINITIONS.valu

APPROXIMATES = Rule.NEAREST, Rule.TRANSCENDENTAL
"""The rules for a function that the hardware approximates."""

FLUSHES_ITSELF = *APPROXIMATES, Rule.KEEPS_SUBNORMAL_SOURCES, Rule.KEEPS_SUBNORMAL_RESULT
"""The rules for an f32 function of `elementary` that flushes subnormals on its own, and more cheaply."""


@valu(*APPROXIMATES, v_rcp_f16=F16, v_rcp_f64=F64)
@valu(*APPROXIMATES, Rule.FLUSHES, v_rcp_f32=F32, v_rcp_iflag_f32=F32)
def reciprocal(a: F) -> F:
    return 1.0 / a


@valu(*APPROXIMATES, v_sqrt_f16=F16, v_sqrt_f64=F64)
@valu(*APPROXIMATES, v_sqrt_f32=F32)
def root(a: F) -> F:
    return sqrt(a.flushed() if type(a) is F32 else a)


@valu(*APPROXIMATES, v_rsq_f16=F16, v_rsq_f64=F64)
@valu(*FLUSHES_ITSELF, v_rsq_f32=F32)
def inverse_root(a: F) -> F:
    if type(a) is F32:
        return elementary.inverse_root(a.to(F32)).to(type(a))
    wide = a if a.width == 64 else a.to(F32)
    return (1.0 / sqrt(wide)).to(type(a))


@valu(*APPROXIMATES, v_exp_f16=F16)
@valu(*FLUSHES_ITSELF, v_exp_f32=F32)
def exponential(a: F) -> F:
    return (elementary.exp2_of_half(a) if isinstance(a, F16) else elementary.exp2(a.to(F32))).to(type(a))


@valu(*APPROXIMATES, v_log_f16=F16)
@valu(*FLUSHES_ITSELF, v_log_f32=F32)
def logarithm(a: F) -> F:
    return elementary.log2(a.to(F32)).to(type(a))


@valu(*APPROXIMATES, v_sin_f16=F16, v_sin_f32=F32)
def sine(a: F) -> F:
    return elementary.sin_turns(a.to(F32)).to(type(a))


@valu(*APPROXIMATES, v_cos_f16=F16, v_cos_f32=F32)
def cosine(a: F) -> F:
    return elementary.cos_turns(a.to(F32)).to(type(a))


_TABLE_BITS = 1201


@functools.cache
def _two_over_pi() -> tuple[int, ...]:
    """Return the hardware's bits of 2/pi in dwords, the first first, and then zeros. Pi comes from Machin's formula."""
    one = 1 << _TABLE_BITS + 64

    def arctangent_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(_TABLE_BITS // 4))

    pi = 16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239)
    dwords = _TABLE_BITS // 32 + 2
    bits = (2 * one << _TABLE_BITS) // pi << 32 * dwords - _TABLE_BITS
    return tuple(bits >> 32 * place & U32.max for place in reversed(range(dwords)))


@valu(Rule.NEAREST, "v_trig_preop_f64")
def segment_of_two_over_pi(a: F64, segment: U32) -> F64:
    """Return 53 bits of 2/pi, skipping those that would only add whole turns to a multiple of `a`."""
    exponent = biased_exponent(a)
    skipped = (segment & 31).view(I32) * 53 + maximum(exponent - 1077, 0)
    first, second, third = (lookup(U32, _two_over_pi(), skipped.view(U32) // 32 + step) for step in range(3))
    windows = (join(low, high, U64) << (skipped & 31) >> 32 for high, low in ((first, second), (second, third)))
    high, low = windows
    digits = ((high << 32 | low) >> 11).to(F64)
    with rounding(Rounding.ZERO):
        return times_power_of_two(digits, select(exponent >= 1968, I32(128), 0) - 53 - skipped)
