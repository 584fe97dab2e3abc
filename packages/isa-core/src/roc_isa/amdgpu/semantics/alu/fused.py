"""Fused multiply-adds as the hardware does them, for every instruction that has one."""

from roc_isa.semantics import F16, F32, F64, Bool, Float, Int, add_to_odd, fma, minimum, rarely, select
from roc_isa.semantics.values import F, current_rounding

_SMALLEST_NORMAL_HALF = 2.0**-14
_DROPPED_BITS, _TIE = 0x1FFF, 0x1000


def is_tie_of_halves(bits: Int) -> Bool:
    """Tell whether an f32 with these bits is midway between two normal f16s."""
    return bits & _DROPPED_BITS == _TIE


def invalid_product_first(a: F, b: F, c: F) -> F:
    """Return `fma(a, b, c)`, except that zero times infinity gives its own NaN even where `c` is another."""
    return rarely(c.is_nan, _unfused, a, b, c, otherwise=fma(a, b, c))


def _unfused(a: F, b: F, c: F) -> F:
    return a * b + c


def into_narrow(a: Float, b: Float, c: Float, kind: type[F]) -> F:
    """Return `a * b + c` for sources of up to 32 bits, rounded once to 16."""
    x, y, z = (source.to(F32) for source in (a, b, c))
    if kind is not F16 or current_rounding.get():
        return _through_f64(x, y, z, kind)
    # Rounding to f32 on the way does harm only if that lands on a tie. Adding the smallest normal half to a subnormal
    # one moves its ties to the usual bits, and the minimum makes a NaN look like a tie, so that it too is redone.
    single = fma(x, y, z)
    lifted = minimum((abs(single) + _SMALLEST_NORMAL_HALF).bits, F32(1.0).bits | _TIE)
    is_doubtful = is_tie_of_halves(select(abs(single) >= _SMALLEST_NORMAL_HALF, single.bits, lifted))
    return rarely(is_doubtful, _through_f64, x, y, z, kind, otherwise=single.to(kind))


def _through_f64(a: F32, b: F32, c: F32, kind: type[F]) -> F:
    """The product is exact, and rounding the sum twice in one direction is the same as doing so once."""
    product, addend = a.to(F64) * b.to(F64), c.to(F64)
    return (product + addend if current_rounding.get() else add_to_odd(product, addend)).to(kind)
