"""The step of a unit that cuts its terms to fixed-point grids."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import TypeVar

from roc_isa.amdgpu.semantics.small_floats import narrow
from roc_isa.amdgpu.semantics.sums.step import Step, in_pairs, least_exponent
from roc_isa.amdgpu.summation import AlignedSum, Cut
from roc_isa.semantics import (
    BF16,
    F16,
    F32,
    F64,
    I32,
    U32,
    U64,
    Bool,
    floor,
    fma,
    funnel_shift,
    maximum,
    minimum,
    select,
    trunc,
)
from roc_isa.semantics.build import make

T = TypeVar("T")

_NO_EXPONENT = -400
"""Stands for the nominal exponent of a zero product. It is below all others, and within f64's range."""

_INTEGER_BITS = 29
"""How many bits below the accumulator's exponent an I32 has room for, with its sign and a carry."""


class AlignedStep(Step[AlignedSum]):
    """`add` works in f64, where every product and every sum on a grid is exact. `add_ordinary` counts units in I32."""

    def factor(self, value: F32) -> F32:
        return value.flushed() if self.rule.flushes and self.a_type == "bf16" else value

    def add(self, a: Sequence[F32], b: Sequence[F32], c: F32) -> F32:
        rule = self.rule
        products = [x.to(F64) * y.to(F64) for x, y in zip(a, b, strict=True)]
        start = (c.flushed() if rule.flushes else c).to(F64)
        nominal = [
            select((x == 0.0) | (y == 0.0), _NO_EXPONENT, _exponent(x, self.a_type) + _exponent(y, self.b_type))
            for x, y in zip(a, b, strict=True)
        ]
        product_grid = in_pairs(maximum, nominal) - rule.product_bits
        grid = maximum(product_grid, _exponent(c, self.result_type) - rule.accumulator_bits)
        if rule.cut is Cut.COMPLEMENT:
            total = _complemented_total([start, *products], grid)
        else:
            total = self._grouped_total(products, nominal, start, product_grid, grid)
        if rule.products_overflow and not self.saturate:
            products = [select(abs(each) >= 2.0**128, each * math.inf, each) for each in products]
        return self._unless_special(self._rounded(total), [*a, *b], in_pairs(operator.add, products), c)

    def _grouped_total(self, products: list[F64], nominal: list[I32], start: F64, product_grid: I32, grid: I32) -> F64:
        rule, cut = self.rule, floor if self.rule.cut is Cut.DOWN else trunc
        sums = []
        for members, exponents in zip(self._grouped(products), self._grouped(nominal), strict=True):
            own_grid = in_pairs(maximum, exponents) - rule.product_bits
            units = in_pairs(operator.add, [cut(each * _power(-own_grid)) for each in members])
            sums.append(_cut_down(units * _power(own_grid), product_grid if rule.total_bits else grid))
        if rule.negligible:
            is_negligible = abs(start) < _power(grid) * rule.negligible
            start = select(is_negligible & (grid > least_exponent(self.result_type)), 0.0, start)
        if not rule.total_bits:
            return in_pairs(operator.add, sums) + _cut_down(start, grid)
        # The first cut changes nothing that the second keeps. It makes the sum exact in f64.
        finest = grid + (rule.accumulator_bits - rule.total_bits - 1)
        total = _cut_down(in_pairs(operator.add, sums), finest) + _cut_down(start, grid)
        exponent = total.bits.field(52, 11).to(I32) - F64.bias
        return _cut_down(total, maximum(exponent, least_exponent("f32")) - rule.total_bits)

    def _grouped(self, values: Sequence[T]) -> list[Sequence[T]]:
        count, size = self.rule.groups, len(values) // self.rule.groups
        if self.rule.interleaved:
            return [values[first::count] for first in range(count)]
        return [values[first : first + size] for first in range(0, len(values), size)]

    def _rounded(self, total: F64) -> F32:
        if self.rule.flushes:  # What 24 bits would round up to the least normal number is kept.
            total = select(abs(total) < 2.0**-126 * (1 - 2.0**-25), 0.0, total)
        result = narrow(total + 0.0, F16 if self.result_type == "f16" else F32, Bool(self.saturate)).to(F32)
        return self._shortened(result if self.rule.underflow_keeps_sign else result + 0.0)

    def _shortened(self, result: F32) -> F32:
        return (result.view(U32) & 0xFFFF_0000).view(F32) if self.result_type == "bf16" else result

    def _unless_special(self, finite: F32, factors: list[F32], plain_sum: F64, c: F32) -> F32:
        """Return the result, or the infinity or NaN that takes its place. `plain_sum` is that of the products."""
        total, invalid = plain_sum + c.to(F64), self._nan(self.rule.invalid_nan)
        nan = invalid
        if self.rule.passes_nan:
            nan = select(c.is_nan & ~plain_sum.is_nan, (c.bits | F32.quiet_bit).view(F32), invalid)
        has_nan_factor = functools.reduce(operator.or_, [each.is_nan for each in factors])
        nan = select(has_nan_factor, self._nan(self.rule.factor_nan), nan)
        return select(total.is_nan, nan, select(total.is_inf, total.to(F32), finite))

    def _nan(self, bits: int) -> F32:
        kind = {"f16": F16, "bf16": BF16}.get(self.result_type, F32)
        payload = bits & kind.quiet_bit - 1
        return F32.from_bits(bits & -F32.quiet_bit | payload << F32.mantissa_bits - kind.mantissa_bits)

    # Ordinary operands. A grid is held as its *top*: the exponent `_width` bits above its unit, biased and placed as in
    # an f32. Multiplying by `_per_unit` then counts a term's units exactly, and the conversion to I32 cuts them.

    @property
    def _width(self) -> int:
        return _INTEGER_BITS if self.rule.total_bits else self.rule.accumulator_bits

    def notes(self, factors: Sequence[F32], *, of_b: bool) -> list[F32]:
        """Return exponents whose sum, for a factor of A and one of B, is the top of their product's own grid."""
        least = F32.bias + least_exponent(self.b_type if of_b else self.a_type) << 23
        shift = (self._width - self.rule.product_bits - F32.bias if of_b else 0) << 23
        # Any sum with a zero's is negative, doesn't overflow, and has a finite `_per_unit`.
        of_zero = (-200 if of_b else -48) << 23
        fields = [maximum(each.view(I32) & F32.exponent_mask, least) + shift for each in factors]
        return [select(each == 0.0, of_zero, field).view(F32) for each, field in zip(factors, fields, strict=True)]

    def add_ordinary(self, a: Sequence[F32], b: Sequence[F32], c: F32) -> F32:
        count = len(a) // 2
        nominal = [x.view(I32) + y.view(I32) for x, y in zip(a[count:], b[count:], strict=True)]
        products = [x * y for x, y in zip(a[:count], b[:count], strict=True)]
        add = self._add_complemented if self.rule.cut is Cut.COMPLEMENT else self._add_grouped
        if self.result_type != "f16":
            return self._shortened(add(products, nominal, c))
        total = add(products, nominal, select(c.is_inf, 0.0, c))  # An earlier step may have overflowed.
        return select(c.is_inf, c, narrow(total, F16, Bool(self.saturate)).to(F32) + 0.0)

    def _own_top(self, c: F32) -> I32:
        top = c.view(I32) & F32.exponent_mask
        return maximum(top, F32.bias + least_exponent("f16") << 23) if self.result_type == "f16" else top

    def _as_float(self, units: I32) -> F32:
        """Round to f32: to nearest, or to odd if the result is to be rounded again."""
        if self.result_type == "f16":
            units = select(abs(units) < 1 << 24, units, (units | (units & 63) + 63) & -64)
        return units.to(F32)

    def _add_complemented(self, products: list[F32], nominal: list[I32], c: F32) -> F32:
        """The unit has the accumulator's sign. Where all terms are zero, so is the unit."""
        top = maximum(in_pairs(maximum, nominal), self._own_top(c)) | c.view(I32) & F32.sign_mask
        scaled = [each * self._per_unit(top) for each in products]
        terms = [_integer(each) + (each.view(I32) >> 31) for each in scaled]
        units = in_pairs(operator.add, terms) + _integer(c * self._per_unit(top))
        return fma(self._as_float(units), top.view(F32) * 2.0**-self._width, 0.0)

    def _add_grouped(self, products: list[F32], nominal: list[I32], c: F32) -> F32:
        tops = [in_pairs(maximum, group) for group in self._grouped(nominal)]
        product_top = in_pairs(maximum, tops)
        top = maximum(product_top, self._own_top(c))
        sums = []
        for members, own_top in zip(self._grouped(products), tops, strict=True):
            scaled = [each * self._per_unit(own_top) for each in members]
            terms = [_integer(floor(each) if self.rule.cut is Cut.DOWN else each) for each in scaled]
            sums.append(in_pairs(operator.add, terms) >> _places(own_top, product_top if self.rule.total_bits else top))
        start = _integer(floor(c * self._per_unit(top)))
        if self.rule.negligible:
            least = top - (self._width - int(math.log2(self.rule.negligible)) << 23)
            is_negligible = c.view(I32) & F32.exponent_mask < least
            if self.result_type == "f16":
                is_negligible &= top > F32.bias + least_exponent("f16") + self._width << 23
            start = select(is_negligible, 0, start)
        if self.rule.total_bits:
            units = self._sticky_total(start, in_pairs(operator.add, sums), _places(product_top, top))
        else:
            units = start + in_pairs(operator.add, sums)
        return fma(self._as_float(units), (top - (self._width << 23)).view(F32), 0.0)  # A zero is +0.

    def _sticky_total(self, start: I32, addend: I32, places: I32) -> I32:
        """Return `start + (addend >> places)`, with its last bit set if `total_bits` reach a set bit beyond it."""
        assert self.rule.total_bits
        total = start + (addend >> places)
        beyond = funnel_shift(addend, I32(0), places).view(U32)
        # The highest bit of `reach` is at the last place of `beyond` that counts.
        reach = (total ^ total << 1).view(U32) << 31 - self.rule.total_bits
        return select(beyond > reach & ~beyond, total | 1, total)

    def _per_unit(self, top: I32) -> F32:
        return ((2 * F32.bias + self._width << 23) - top).view(F32)


def _exponent(value: F32, type: str) -> I32:
    """Return the exponent that a value has in an element type."""
    return maximum(value.view(U32).field(23, 8).view(I32) - F32.bias, least_exponent(type))


def _power(exponent: I32) -> F64:
    return ((exponent + F64.bias).view(U32).to(U64) << 52).view(F64)


def _cut_down(value: F64, grid: I32) -> F64:
    return floor(value * _power(-grid)) * _power(grid)


def _complemented_total(terms: list[F64], grid: I32) -> F64:
    """Sum terms as `Cut.COMPLEMENT` says. The first is the accumulator."""
    sign = select(terms[0].sign_bit, -1.0, F64(1.0))
    scaled = [each * (sign * _power(-grid)) for each in terms]
    units = in_pairs(operator.add, [trunc(each) - each.sign_bit.to(F64) for each in scaled])
    all_zero = functools.reduce(operator.and_, [each == 0.0 for each in terms])
    return select(all_zero, 0.0, units * (sign * _power(grid)))


def _integer(value: F32) -> I32:
    """Convert toward zero. Unlike `to`, this doesn't pay for values that are out of range."""
    return I32(make("fptosi", "i32", value.node))


def _places(lower: I32, higher: I32) -> I32:
    """Return how far to shift units from one exponent's grid to another's."""
    return I32(0) if lower.node is higher.node else minimum((higher - lower).view(U32) >> 23, 31).view(I32)
