"""A model of the float sums of RDNA 3 and 4, in Python's integers, after the rules that AMD's rocjitsu states.

It shares nothing with roc's. All its NaNs are alike: the captures have their bits.
"""

import math

import numpy as np

TARGETS = ("gfx1100", "gfx1150", "gfx1200")
LEAST_EXPONENT = {"f32": -126, "bf16": -126, "f16": -14, "fp8": -6, "bf8": -14}


def exponent(value, type):
    return max(math.frexp(value)[1] - 1, LEAST_EXPONENT[type]) if value else LEAST_EXPONENT[type]


def rounded(value, digits, least, most):
    unit = max(math.frexp(value)[1] - 1, least) - digits + 1
    result = math.ldexp(round(math.ldexp(value, -unit)), unit)
    return result if abs(result) < 2.0 ** (most + 1) else result * math.inf


def step(target, types, a, b, c, groups=1):
    """Return the accumulator after one step. `types` are those of A, B and the result."""
    is_rdna3 = target != "gfx1200"
    if is_rdna3:
        *terms, c = (math.copysign(0, x) if abs(x) < 2.0**-126 else x for x in (*a, *b, c))
        a, b = terms[:2], terms[2:]
    products = [x * y for x, y in zip(a, b, strict=True)]
    if not math.isfinite(sum(products) + c):
        return sum(products) + c
    if not any(products) and not c:
        return 0.0
    grids = [exponent(x, types[0]) + exponent(y, types[1]) - 24 if x * y else -500 for x, y in zip(a, b, strict=True)]
    grid, sign = max(*grids, exponent(c, types[2]) - 26), math.copysign(1, c)
    if is_rdna3:
        terms = [(int(math.ldexp(abs(term), -grid)), math.copysign(1, term)) for term in (c, *products)]
        total = int(sign) * sum(size if own_sign == sign else ~size for size, own_sign in terms)
    else:
        is_dropped = abs(c) < 2.0**grid and grid > LEAST_EXPONENT[types[2]]
        total, size = 0 if is_dropped else math.floor(math.ldexp(c, -grid)), len(a) // groups
        for first in range(0, len(a), size):
            own = max(grids[first : first + size])
            total += sum(math.floor(math.ldexp(term, -own)) for term in products[first : first + size]) >> grid - own
    if types[2] == "f16":
        return rounded(math.ldexp(total, grid), 11, -14, 15)
    result = rounded(math.ldexp(total, grid), 24, -500 if is_rdna3 else -126, 127)
    if is_rdna3 and abs(result) < 2.0**-126:
        return 0.0
    return float((np.float32(result).view("u4") & 0xFFFF_0000).view("f4")) if types[2] == "bf16" else result


def product(target, shape, a, b, c, indices):
    """Return `a @ b + c` for a WMMA or, by `indices`, a SWMMAC."""
    size, groups = (64 // shape.a.bits, 2) if target == "gfx1200" else (2, 1)
    types, result = (shape.a.type, shape.b.type, shape.d.type), c.copy()
    for m, n in np.ndindex(c.shape):
        rows = indices[m] + np.arange(shape.k // 2) // 2 * 4 if shape.sparse else slice(None)
        xs, ys, total = a[m].tolist(), b[rows, n].tolist(), float(c[m, n])
        for k in range(0, len(xs), size):
            total = step(target, types, xs[k : k + size], ys[k : k + size], total, groups)
        result[m, n] = total
    return result
