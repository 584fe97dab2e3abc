"""Elementary functions in f32, built from primitives so that every engine and host gives the same bits.

The polynomials are minimax fits, lowest power first. Each function is within 1 ulp, except `tanh` (2).
"""

import math
from collections.abc import Sequence

from roc_isa.amdgpu.semantics.alu.floating import power_of_two
from roc_isa.amdgpu.semantics.alu.fused import is_tie_of_halves
from roc_isa.semantics import F16, F32, F64, I32, Bool, fma, rarely, rint, select, shared
from roc_isa.semantics.values import F

_EXP2 = 1.0, 0.6931472, 0.24022648, 0.0555036, 0.009618506, 0.0013390806, 0.00015326461
# These two follow a first term that is added last, and start with what rounding took from its coefficient.
_LOG2_TAIL = (
    *(1.925963e-08, -0.7213474, 0.480898, -0.36069396, 0.28858128),
    *(-0.23968105, 0.20437112, -0.19036317, 0.1873582, -0.11300177),
)
_SINE_TAIL = -1.7484555e-07, -41.341675, 81.59423, -75.465744
_COSINE = 1.0, -19.739208, 64.93914, -85.42312, 58.561214
_TANH_TAIL = -0.33333284, 0.13331485, -0.05374299, 0.02064901, -0.005715355

_SMALLEST_NORMAL = 2.0**-126
_LOG2_E = 1 / math.log(2)


def _polynomial(x: F, coefficients: Sequence[float]) -> F:
    total = x.of(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _with_sign_of(source: F32, value: F32) -> F32:
    """Negate a value where another is negative."""
    return (value.bits ^ source.bits & F32.sign_mask).view(F32)


def exp2(x: F32) -> F32:
    """Return 2 to a power, or zero in place of a subnormal."""
    shifter = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
    shifted = x + shifter
    power = (_polynomial(x - (shifted - shifter), _EXP2).bits + (shifted.bits << 23)).view(F32)
    return select(x < 128.0, select(x < -126.0, 0.0, power), x + math.inf)


def exp2_of_half(x: F16) -> F16:
    """Return 2 to a power, correctly rounded. Where the f32 result is a tie, one in f64 decides."""
    single = exp2(x.to(F32))
    return rarely(is_tie_of_halves(single.bits), _exp2_in_f64, x, otherwise=single.to(F16))


def _exp2_in_f64(x: F16) -> F16:
    whole = rint(x.to(F64))
    return (_polynomial(x.to(F64) - whole, _EXP2) * power_of_two(whole.to(I32), F64)).to(F16)


def log2(x: F32) -> F32:
    """Return the logarithm to base 2. A subnormal counts as zero."""
    exponent = (x.view(I32) - F32(math.sqrt(0.5)).view(I32)) >> 23
    excess = (x.view(I32) - (exponent << 23)).view(F32) - 1.0
    logarithm = fma(excess, _LOG2_E, excess * _polynomial(excess, _LOG2_TAIL)) + exponent.to(F32)
    return rarely(_is_special(x), _special_logarithm, x, otherwise=logarithm)


def _special_logarithm(x: F32) -> F32:
    return select(abs(x) < _SMALLEST_NORMAL, -math.inf, select(x < 0.0, -math.nan, x + x))


def _is_special(x: F32) -> Bool:
    """Tell whether it is anything but a positive normal number."""
    return x.bits - (1 << 23) >= F32.exponent_mask - (1 << 23)


def inverse_root(x: F32) -> F32:
    """Return 1 over the square root, by Newton's method, as dividers are slow. A subnormal counts as zero."""
    y = (0x5F37_5A86 - (x.bits >> 1)).view(F32)  # Halving the exponent gives four or five good bits.
    for _ in range(2):
        y = y * fma(x * y, y * -0.5, 1.5)
    root = x * y
    error = fma(fma(x, y, -root), -y, fma(root, -y, 1.0))
    return rarely(_is_special(x), _special_inverse_root, x, otherwise=fma(y * 0.5, error, y))


def _special_inverse_root(x: F32) -> F32:
    special = select(x == math.inf, 0.0, select(x < 0.0, -math.nan, x + x))
    return select(abs(x) < _SMALLEST_NORMAL, _with_sign_of(x, F32(math.inf)), special)


def _first_quadrant(turns: F32, complement: F32) -> F32:
    """Return the sine of an angle, given also what it lacks of a quarter turn. The smaller of the two is exact."""
    sine = fma(turns, math.tau, turns * _polynomial(turns * turns, _SINE_TAIL))
    return select(turns <= 0.125, sine, _polynomial(complement * complement, _COSINE))


@shared
def sin_turns(x: F32) -> F32:
    """Return the sine of an angle that is measured in whole turns."""
    angle = x - rint(x)
    folded = select(abs(angle) > 0.25, 0.5 - abs(angle), abs(angle))
    sine = _with_sign_of(angle, _first_quadrant(folded, 0.25 - folded))
    return select(x == 0.0, x, select(angle.is_nan, angle, sine + 0.0))


@shared
def cos_turns(x: F32) -> F32:
    """Return the cosine of an angle that is measured in whole turns."""
    angle = x - rint(x)
    folded = select(abs(angle) > 0.25, 0.5 - abs(angle), abs(angle))
    cosine = _first_quadrant(0.25 - folded, folded)
    return select(angle.is_nan, angle, select(abs(angle) > 0.25, -cosine, cosine))


@shared
def tanh(x: F32) -> F32:
    """Return the hyperbolic tangent."""
    size, square = abs(x), x * x
    near_zero = fma(size, square * _polynomial(square, _TANH_TAIL), size)
    far = 1.0 - 2.0 / (exp2(size * (2 * _LOG2_E)) + 1.0)
    return _with_sign_of(x, select(size < 0.625, near_zero, far))
