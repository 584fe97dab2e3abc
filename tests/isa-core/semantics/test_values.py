"""The vocabulary's arithmetic, against exact fractions. Constants fold through the NumPy engine's primitives."""

import math
import random
from fractions import Fraction

import pytest

from roc_isa.semantics import BF16, F16, F32, F64, I16, I32, U16, U32, U64, Bool, fma, rounding, select
from roc_isa.semantics.ir import Rounding

FLOATS = [F16, BF16, F32, F64]
DIRECTIONS = [Rounding.NEAREST, Rounding.UP, Rounding.DOWN, Rounding.ZERO]


def exact(kind, bits):
    exponent, mantissa = divmod(bits & ~kind.sign_mask, 1 << kind.mantissa_bits)
    units = mantissa + (bool(exponent) << kind.mantissa_bits)
    return (
        (-1 if bits & kind.sign_mask else 1)
        * units
        * Fraction(2) ** (max(exponent, 1) - kind.bias - kind.mantissa_bits)
    )


def rounded(kind, value, direction):
    """Find the neighbours of a value that isn't zero by bisection over the bit patterns, infinity being the last."""
    low, high = 0, kind.exponent_mask
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if exact(kind, middle) <= abs(value) else (low, middle)
    below, above = abs(value) - exact(kind, low), exact(kind, high) - abs(value)
    away = {Rounding.NEAREST: (below, low & 1) > (above, 0), Rounding.UP: value > 0, Rounding.DOWN: value < 0}
    return (high if below and away.get(direction) else low) | kind.sign_mask * (value < 0)


def finite(kind, rng):
    """Return bits with few digits set or a tame exponent, so that ties and cancellation are common."""
    mantissa = rng.getrandbits(kind.mantissa_bits) & rng.choice([-1, 7, -1 << kind.mantissa_bits - 3 | 1])
    exponent = rng.choice([rng.randrange(2 * kind.bias + 1), kind.bias + rng.randrange(-3, 4), 0, 2 * kind.bias])
    return rng.getrandbits(1) * kind.sign_mask | exponent << kind.mantissa_bits | mantissa


@pytest.mark.parametrize("kind", FLOATS)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_arithmetic_rounds_once(kind, direction):
    rng = random.Random(f"{kind.__name__}{direction}")
    for _ in range(60):
        bits = [finite(kind, rng) for _ in range(3)]
        (a, b, c), (x, y, z) = map(kind.from_bits, bits), (exact(kind, each) for each in bits)
        with rounding(direction):
            results = (fma(a, b, c), x * y + z), (a + b, x + y), (a - b, x - y), (a * b, x * y)
        for result, value in results:
            assert not value or result.known == rounded(kind, value, direction), bits


@pytest.mark.parametrize(("wide", "narrow"), [(F64, F32), (F64, F16), (F64, BF16), (F32, F16), (F32, BF16)])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_narrowing_rounds_once(wide, narrow, direction):
    rng = random.Random(0)
    for _ in range(100):
        halfway = (
            narrow.from_bits(finite(narrow, rng)).to(wide).known | 1 << wide.mantissa_bits - narrow.mantissa_bits - 1
        )
        bits = rng.choice([halfway + rng.randrange(-1, 2), finite(wide, rng)])
        if value := exact(wide, bits):
            assert wide.from_bits(bits).to(narrow, direction).known == rounded(narrow, value, direction)


@pytest.mark.parametrize("kind", [I16, U16, I32, U32, U64])
@pytest.mark.parametrize("value", [0.9, -0.9, -1.5, 32768.0, 2.0**31, -(2.0**31), 2.0**32, 1e30, -math.inf, math.nan])
def test_conversion_to_integers_saturates(kind, value):
    expected = 0 if math.isnan(value) else int(min(max(value, kind.min), kind.max))
    assert F32(value).to(kind).known == expected % (1 << kind.width)


def test_first_nan_wins_and_is_made_quiet():
    signalling, quiet = F32.from_bits(0x7F80_0001), F32.from_bits(0xFFC0_0002)
    assert [(signalling + quiet).known, (quiet * signalling).known] == [0x7FC0_0001, 0xFFC0_0002]
    assert (F32(math.inf) * 0.0).known == 0xFFC0_0000


def test_mistakes_are_type_errors():
    for mistake in (
        lambda: U32(1) + I32(1),
        lambda: bool(U32(1) < 2),
        lambda: U32(1).view(F64),
        lambda: select(Bool(1), U32(1), 0.5),
    ):
        with pytest.raises(TypeError):
            mistake()
