"""The sine and cosine of any f32. The processor's own instructions lose accuracy as the angle grows."""

from __future__ import annotations

import math
from typing import Any

from roc_kgraph.expressions.datatypes import f32, i32, u32
from roc_kgraph.expressions.expression import Expr, apply, literal
from roc_kgraph.expressions.functions import fma, where

_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EAF7AEF158
"""The first 256 bits of 1 / (2 pi)."""
_WORDS = [_TURNS_PER_RADIAN >> 24 >> 32 * place & 0xFFFFFFFF for place in reversed(range(8))]
"""Those bits as words, moved to suit an angle of exponent `_HALF` whose significand is read as a 24-bit integer."""
_HALF = 126
"""The exponent field of 0.5. A smaller angle needs no reduction."""


def sine_or_cosine(value: Expr) -> Any:
    """Expand `sin` or `cos` into Taylor's series around the nearest multiple of a quarter turn."""
    x = value.args[0]
    quarters, rest = _reduced(abs(x))
    square = rest * rest
    sine = rest * _series(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(5)])
    cosine = _series(square, [(-1) ** n / math.factorial(2 * n) for n in range(6)])
    if value.op == "cos":
        quarters = quarters + 1
    sign = quarters << 30 if value.op == "cos" else quarters << 30 ^ x.view(u32)
    result = where(quarters & 1 == 0, sine, cosine).view(u32) ^ sign & 0x80000000
    return where(abs(x) < math.inf, result.view(f32), math.nan)


def _series(x: Any, coefficients: list[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _reduced(angle: Any) -> tuple[Any, Any]:
    """Split a positive angle into quarter turns and a rest of at most an eighth of a turn, as Payne and Hanek do.

    The angle is an integer times a power of two. The power selects the 96 bits of 1 / (2 pi) that decide the fraction
    of a turn: earlier bits only add whole turns, and later ones are too small to count.
    """
    bits = angle.view(u32)
    significand, shift = bits & 0x7FFFFF | 0x800000, (bits >> 23) - _HALF
    words: list[Any] = [literal(word, u32) for word in _WORDS[:4]]
    for skipped in range(1, 5):
        words = [where(shift >= 32 * skipped, new, old) for new, old in zip(_WORDS[skipped:], words, strict=False)]
    first, second, third = (words[n] << shift | words[n + 1] >> 1 >> ~shift for n in range(3))
    below = apply("mulhi", significand, third)
    low = significand * second + below
    high = significand * first + apply("mulhi", significand, second) + (low < below).astype(u32)
    high = high + (low >> 31)  # `low` counts as signed from here on.
    quarters = high + (1 << 29) >> 30
    coarse, fine = ((each.view(i32)).astype(f32) for each in (high - (quarters << 30), low))
    rest = fma(coarse, math.tau / 2**32, fine * (math.tau / 2**64))
    return where(angle < 0.5, 0, quarters), where(angle < 0.5, angle, rest)
