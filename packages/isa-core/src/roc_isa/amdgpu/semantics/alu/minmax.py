"""Minima, maxima and medians. Among floats, -0 is less than +0."""

from roc_isa.amdgpu.semantics.mode import FloatMode
from roc_isa.amdgpu.semantics.nans import is_signalling, quiet, quiet_if_nan
from roc_isa.amdgpu.semantics.signature import Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.semantics import F16, F32, F64, I16, I32, SIGNED, U16, U32, Bool, maximum, minimum, rarely, select
from roc_isa.semantics.functions import N
from roc_isa.semantics.values import F

DEFINITIONS = AmdDefinitions()
valu, packed, salu = DEFINITIONS.valu, DEFINITIONS.packed, DEFINITIONS.salu

PICKS = Rule.KEEPS_SUBNORMAL_RESULT, Rule.NEAREST
"""The rules for an instruction whose result is one of its sources."""


@valu(v_min_u16=U16, v_min_i16=I16, v_min_u32=U32, v_min_i32=I32)
@packed(v_pk_min_u16=U16, v_pk_min_i16=I16)
def smaller(a: N, b: N) -> N:
    return minimum(a, b)


@valu(v_max_u16=U16, v_max_i16=I16, v_max_u32=U32, v_max_i32=I32)
@packed(v_pk_max_u16=U16, v_pk_max_i16=I16)
def larger(a: N, b: N) -> N:
    return maximum(a, b)


@salu(s_min_u32=U32, s_min_i32=I32)
def smaller_and_whether_first(a: N, b: N) -> tuple[N, Bool]:
    return minimum(a, b), a < b


@salu(s_max_u32=U32, s_max_i32=I32)
def larger_and_whether_first(a: N, b: N) -> tuple[N, Bool]:
    """Equal values clear SCC, although some manuals say otherwise."""
    return maximum(a, b), a > b


@valu(Rule.KEEPS_OTHER_HALF, v_min3_u16=U16, v_min3_i16=I16, v_min3_u32=U32, v_min3_i32=I32)
def smallest(a: N, b: N, c: N) -> N:
    return minimum(minimum(a, b), c)


@valu(Rule.KEEPS_OTHER_HALF, v_max3_u16=U16, v_max3_i16=I16, v_max3_u32=U32, v_max3_i32=I32)
def largest(a: N, b: N, c: N) -> N:
    return maximum(maximum(a, b), c)


@valu(Rule.KEEPS_OTHER_HALF, v_med3_u16=U16, v_med3_i16=I16, v_med3_u32=U32, v_med3_i32=I32)
def median(a: N, b: N, c: N) -> N:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


def _ordered_min(a: F, b: F) -> F:
    """Compare bit patterns, which tells the zeros apart. As unsigned numbers, the most negative float is largest."""
    largest_bits = maximum(a.bits, b.bits)
    return select(largest_bits.view(SIGNED[a.width]) < 0, largest_bits, minimum(a.bits, b.bits)).view(type(a))


def _ordered_max(a: F, b: F) -> F:
    x, y = a.view(SIGNED[a.width]), b.view(SIGNED[a.width])
    return select(maximum(x, y) < 0, minimum(x, y), maximum(x, y)).view(type(a))


def _first_nan(a: F, b: F) -> F:
    return quiet(select(a.is_nan, a, b))


def _unless_nan(a: F, b: F, otherwise: F) -> F:
    return rarely(a.is_nan | b.is_nan, _first_nan, a, b, otherwise=otherwise)


def _beside_nan(a: F, b: F, signalling_wins: bool) -> F:
    """Choose between two floats of which at least one is a NaN."""
    number = select(b.is_nan, a, b)
    if signalling_wins:
        number = select(is_signalling(a), a, select(is_signalling(b), b, number))
    return quiet_if_nan(number)


def _number_preferred(a: F, b: F, *, largest: bool, signalling_wins: bool) -> F:
    if a.node is b.node:  # Compilers make a value canonical this way.
        return quiet_if_nan(a)
    ordered = _ordered_max(a, b) if largest else _ordered_min(a, b)
    return rarely(a.is_nan | b.is_nan, _beside_nan, a, b, signalling_wins, otherwise=ordered)


def min_num(a: F, b: F, *, signalling_wins: bool = False) -> F:
    """Return the smaller float, or the one that is a number."""
    return _number_preferred(a, b, largest=False, signalling_wins=signalling_wins)


def max_num(a: F, b: F, *, signalling_wins: bool = False) -> F:
    """Return the larger float, or the one that is a number."""
    return _number_preferred(a, b, largest=True, signalling_wins=signalling_wins)


@valu(*PICKS, v_min_f16=F16, v_min_f32=F32, v_min_f64=F64)
@packed(*PICKS, v_pk_min_f16=F16)
def smaller_number(a: F, b: F, *, mode: FloatMode) -> F:
    return min_num(a, b, signalling_wins=mode.ieee)


@valu(*PICKS, v_max_f16=F16, v_max_f32=F32, v_max_f64=F64)
@packed(*PICKS, v_pk_max_f16=F16)
def larger_number(a: F, b: F, *, mode: FloatMode) -> F:
    return max_num(a, b, signalling_wins=mode.ieee)


@valu(*PICKS, Rule.KEEPS_OTHER_HALF, v_min3_f16=F16, v_min3_f32=F32)
def smallest_number(a: F, b: F, c: F, *, mode: FloatMode) -> F:
    return smaller_number(smaller_number(a, b, mode=mode), c, mode=mode)


@valu(*PICKS, Rule.KEEPS_OTHER_HALF, v_max3_f16=F16, v_max3_f32=F32)
def largest_number(a: F, b: F, c: F, *, mode: FloatMode) -> F:
    return larger_number(larger_number(a, b, mode=mode), c, mode=mode)


@valu(*PICKS, Rule.KEEPS_OTHER_HALF, v_med3_f16=F16, v_med3_f32=F32)
def median_number(a: F, b: F, c: F, *, mode: FloatMode) -> F:
    """As signed integers the sources have the same median, unless just two are negative: those are then swapped."""
    x, y, z = (source.view(SIGNED[a.width]) for source in (a, b, c))
    between = median(x, y, z)
    middle = select(between ^ largest(x, y, z) < 0, smallest(x, y, z), between).view(type(a))
    return rarely(a.is_nan | b.is_nan | c.is_nan, _smallest_of_three, a, b, c, mode.ieee, otherwise=middle)


def _smallest_of_three(a: F, b: F, c: F, signalling_wins: bool) -> F:
    return min_num(min_num(a, b, signalling_wins=signalling_wins), c, signalling_wins=signalling_wins)


@valu(*PICKS, v_minimum_f16=F16, v_minimum_f32=F32, v_minimum_f64=F64)
@packed(*PICKS, v_pk_minimum_f16=F16)
def smaller_or_nan(a: F, b: F) -> F:
    return _unless_nan(a, b, _ordered_min(a, b))


@valu(*PICKS, v_maximum_f16=F16, v_maximum_f32=F32, v_maximum_f64=F64)
@packed(*PICKS, v_pk_maximum_f16=F16)
def larger_or_nan(a: F, b: F) -> F:
    return _unless_nan(a, b, _ordered_max(a, b))


@valu(*PICKS, Rule.ALWAYS_QUIETS, v_minimum3_f16=F16, v_minimum3_f32=F32)
@packed(*PICKS, Rule.ALWAYS_QUIETS, v_pk_minimum3_f16=F16)
def smallest_or_nan(a: F, b: F, c: F) -> F:
    return smaller_or_nan(smaller_or_nan(a, b), c)


@valu(*PICKS, Rule.ALWAYS_QUIETS, v_maximum3_f16=F16, v_maximum3_f32=F32)
@packed(*PICKS, Rule.ALWAYS_QUIETS, v_pk_maximum3_f16=F16)
def largest_or_nan(a: F, b: F, c: F) -> F:
    return larger_or_nan(larger_or_nan(a, b), c)
