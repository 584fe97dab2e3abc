"""What each pure operation computes, in NumPy. This folds constants while tracing, and is the NumPy engine's core.

A uniform value is an array of one element. Callers silence NumPy's floating-point warnings.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from roc_isa.semantics.ir import Contraction, Fold, Node, Rounding, Subroutine
from roc_isa.semantics.ops import BITS

Array = np.ndarray[Any, np.dtype[Any]]
Evaluator = Callable[..., Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(bool),
    **{f"i{bits}": np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (32, 64)},
}
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_SIGNED = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
QUIET_BIT = {32: 1 << 22, 64: 1 << 51}
DEFAULT_NAN = {32: 0xFFC0_0000, 64: 0xFFF8 << 48}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
_LANE_BITS = np.uint64(1) << np.arange(64, dtype=np.uint64)


def from_bits(type: str, bits: int | Sequence[int]) -> Array:
    """Return the array that holds one bit pattern, or one for each lane."""
    dtype = DTYPES[type]
    return np.array(bits, _UNSIGNED[dtype.itemsize], ndmin=1).view(dtype)


def to_bits(values: Array) -> Array:
    """View an array as unsigned integers."""
    return values.view(_UNSIGNED[values.itemsize])


def lanes_of(mask: Array, lanes: int) -> Array:
    """Return each lane's bit of a uniform mask."""
    return np.asarray(mask & _LANE_BITS[:lanes] != 0)


def _signed(values: Array) -> Array:
    return values.view(_SIGNED[values.itemsize])


def _amount(values: Array) -> Array:
    return values & (values.itemsize * 8 - 1)


def _bit_reverse(values: Array) -> Array:
    return _REVERSED_BYTES[np.ascontiguousarray(values).view(np.uint8)].view(values.dtype).byteswap()


def _trailing_zeros(values: Array) -> Array:
    return np.asarray(np.bitwise_count(~values & (values - 1)), values.dtype)


def _funnel_shift(high: Array, low: Array, amount: Array) -> Array:
    return np.asarray(low >> _amount(amount) | high << 1 << _amount(~amount))


def _with_nan_rule(function: Evaluator) -> Evaluator:
    def apply(*operands: Array) -> Array:
        result: Array = function(*operands)
        invalid = result != result
        if not invalid.any():
            return result
        bits = result.itemsize * 8
        nan = np.array([DEFAULT_NAN[bits]], _UNSIGNED[result.itemsize])
        for operand in reversed(operands):
            nan = np.where(operand != operand, to_bits(operand) | QUIET_BIT[bits], nan)
        return np.where(invalid, nan, to_bits(result)).view(result.dtype)

    return apply


def _fma_exact(a: float, b: float, c: float, rounding: Rounding) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    (a_top, a_bottom), (b_top, b_bottom), (c_top, c_bottom) = (x.as_integer_ratio() for x in (a, b, c))
    top, bottom = a_top * b_top * c_bottom + c_top * a_bottom * b_bottom, a_bottom * b_bottom * c_bottom
    if top == 0:
        return -(-a * b - c) if rounding is Rounding.DOWN else a * b + c
    try:
        nearest = top / bottom
        near_top, near_bottom = nearest.as_integer_ratio()
        excess = near_top * bottom - top * near_bottom
    except OverflowError:
        nearest, excess = math.inf if top > 0 else -math.inf, top
    if excess > 0 and (rounding is Rounding.DOWN or (rounding is Rounding.ZERO and top > 0)):
        return math.nextafter(nearest, -math.inf)
    if excess < 0 and (rounding is Rounding.UP or (rounding is Rounding.ZERO and top < 0)):
        return math.nextafter(nearest, math.inf)
    return nearest


def _is_short(values: Array) -> bool:
    """Tell whether doubles have so few digits, and such tame exponents, that their products are exact."""
    return not (to_bits(values) << 37).any() and bool((np.abs(np.frexp(values)[1]) < 500).all())


def _fma_double(a: Array, b: Array, c: Array, rounding: Rounding = Rounding.NEAREST) -> Array:
    if rounding is Rounding.NEAREST and _is_short(a) and _is_short(b):
        return np.asarray(a * b + c)
    operands = np.broadcast_arrays(a, b, c)
    lanes = zip(*(operand.ravel().tolist() for operand in operands), strict=True)
    return np.array([_fma_exact(x, y, z, rounding) for x, y, z in lanes]).reshape(operands[0].shape)


def _fma(a: Array, b: Array, c: Array) -> Array:
    if a.itemsize == 8:
        return _fma_double(a, b, c)
    # The product is exact in f64. Rounding the sum to odd there makes the rounding to f32 the only one that counts.
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + addend
    part = total - product
    error = (product - (total - part)) + (addend - part)
    inexact = np.abs(error) > 0
    odd = (to_bits(total) - (inexact & ((error < 0) != (total < 0)))) | inexact
    return np.asarray(odd.view(np.float64), np.float32)


def _from_half(bits: Array) -> Array:
    wide = bits.view(np.float16).astype(np.float32)
    return np.where(wide != wide, to_bits(wide) | QUIET_BIT[32], to_bits(wide)).view(np.float32)


def _to_half(values: Array) -> Array:
    bits = to_bits(values)
    nan = (bits >> 16 & 0x8000 | bits >> 13 & 0x3FF | 0x7E00).astype(np.uint16)
    return np.where(values != values, nan, to_bits(values.astype(np.float16)))


def _spread(values: Array, lanes: int) -> Array:
    return values if len(values) == lanes else np.repeat(values, lanes)


def _push(values: Array, targets: Array, mask: Array, lanes: int) -> Array:
    result, active = np.zeros(lanes, values.dtype), lanes_of(mask, lanes)
    result[_spread(targets, lanes)[active] % lanes] = _spread(values, lanes)[active]
    return result


def _contract(layout: Contraction, operands: Sequence[Array], lanes: int) -> list[Array]:
    stacked = np.stack([_spread(operand, lanes) for operand in operands])
    a, b, total = np.split(stacked, [layout.a_count, layout.a_count + layout.b_count])
    a_index, b_index = np.array(layout.a_index), np.array(layout.b_index)
    for a_step, b_step in zip(layout.a_step, layout.b_step, strict=True):
        total = _fma(a.take(a_index + a_step), b.take(b_index + b_step), total)
    return list(np.where(total != total, total.dtype.type("nan"), total))


def _fold(plan: Fold, ordinary: Array, operands: Sequence[Array], lanes: int) -> list[Array]:
    layout, stacked = plan.layout, np.stack([_spread(operand, lanes) for operand in operands])
    a, b, total = (part.ravel() for part in np.split(stacked, [layout.a_count, sum(layout.lengths)]))
    a_index, b_index = (
        np.add.outer(plan.a_terms, np.ravel(layout.a_index)),
        np.add.outer(plan.b_terms, np.ravel(layout.b_index)),
    )
    step = subroutine_evaluator(plan.shortcut if ordinary[0] else plan.step, len(total))
    for a_step, b_step in zip(layout.a_step, layout.b_step, strict=True):
        total = _spread(step(*a.take(a_index + a_step), *b.take(b_index + b_step), total)[0], len(total))
    return list(total.reshape(-1, lanes))


def _rarely(subroutine: Subroutine, lanes: int) -> Evaluator:
    def apply(condition: Array, usual: Array, *arguments: Array) -> Array:
        if not condition.any():
            return usual if len(usual) >= max(map(len, (condition, *arguments))) else _spread(usual, lanes)
        return np.where(condition, subroutine_evaluator(subroutine, lanes)(*arguments)[0], usual)

    return apply


def _call(node: Node, lanes: int) -> Evaluator:
    return subroutine_evaluator(node.attr, lanes)


_FLOAT_ARITHMETIC: dict[str, Evaluator] = {
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fdiv": np.divide,
    "fma": _fma,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "ftrunc": np.trunc,
    "rint": np.rint,
}

_PLAIN: dict[str, Evaluator] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mul_high": lambda a, b: (a.astype(np.uint64) * b >> 32).astype(np.uint32),
    "udiv": lambda a, b: a // np.maximum(b, 1),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": lambda a, b: a << _amount(b),
    "lshr": lambda a, b: a >> _amount(b),
    "ashr": lambda a, b: to_bits(_signed(a) >> _signed(_amount(b))),
    "fshr": _funnel_shift,
    "smin": lambda a, b: to_bits(np.minimum(_signed(a), _signed(b))),
    "smax": lambda a, b: to_bits(np.maximum(_signed(a), _signed(b))),
    "umin": np.minimum,
    "umax": np.maximum,
    "eq": np.equal,
    "ne": np.not_equal,
    "slt": lambda a, b: _signed(a) < _signed(b),
    "sle": lambda a, b: _signed(a) <= _signed(b),
    "ult": np.less,
    "ule": np.less_equal,
    "select": np.where,
    "ctpop": lambda a: np.bitwise_count(a).astype(a.dtype),
    "ctlz": lambda a: _trailing_zeros(_bit_reverse(a)),
    "cttz": _trailing_zeros,
    "bitreverse": _bit_reverse,
    "feq": np.equal,
    "flt": np.less,
    "fle": np.less_equal,
    "funord": lambda a, b: (a != a) | (b != b),
    "from_half": _from_half,
    "to_half": _to_half,
    **{op: _with_nan_rule(function) for op, function in _FLOAT_ARITHMETIC.items()},
}

# These need the node, or the number of lanes, besides the operands.
_BOUND: dict[str, Callable[[Node, int], Evaluator]] = {
    **dict.fromkeys(("const", "lanes"), lambda node, _: from_bits(node.type, node.attr).view),
    **dict.fromkeys(
        ("zext", "trunc", "fpext", "fptrunc", "uitofp", "fptoui"), lambda node, _: lambda a: a.astype(DTYPES[node.type])
    ),
    **dict.fromkeys(("sext", "sitofp"), lambda node, _: lambda a: _signed(a).astype(DTYPES[node.type])),
    "fptosi": lambda node, _: lambda a: a.astype(np.int64).astype(DTYPES[node.type]),
    "bitcast": lambda node, _: lambda a: a.view(DTYPES[node.type]),
    "high": lambda node, _: lambda a: (a >> BITS[node.type]).astype(DTYPES[node.type]),
    "pack": lambda node, _: lambda low, high: high.astype(DTYPES[node.type]) << BITS[node.type] // 2 | low,
    "fma_directed": lambda node, _: _with_nan_rule(lambda a, b, c: _fma_double(a, b, c, node.attr)),
    "lookup": lambda node, _: functools.partial(from_bits(node.type, node.attr).take, mode="clip"),
    "rarely": lambda node, lanes: _rarely(node.attr, lanes),
    "lane_bit": lambda _, lanes: lambda mask: lanes_of(mask, lanes),
    "ballot": lambda node, lanes: lambda bits: np.array([_LANE_BITS[:lanes] @ _spread(bits, lanes)], DTYPES[node.type]),
    "read_lane": lambda _, lanes: lambda values, lane: _spread(values, lanes)[lane % lanes],
    "permute": lambda _, lanes: lambda values, source: _spread(values, lanes)[source % lanes],
    "shuffle": lambda node, lanes: lambda values: _spread(values, lanes).take(node.attr),
    "push": lambda _, lanes: lambda values, targets, mask: _push(values, targets, mask, lanes),
    "contract": lambda node, lanes: lambda *operands: _contract(node.attr, operands, lanes),
    "fold": lambda node, lanes: lambda ordinary, *operands: _fold(node.attr, ordinary, operands, lanes),
    "call": _call,
    "result": lambda node, _: lambda results: results[node.attr],
}


def evaluator(node: Node, lanes: int) -> Evaluator:
    """Return the function from the values of a pure node's arguments to its own."""
    return _PLAIN.get(node.op) or _BOUND[node.op](node, lanes)


@functools.lru_cache(maxsize=4096)
def subroutine_evaluator(subroutine: Subroutine, lanes: int) -> Evaluator:
    """Return the function from a subroutine's arguments to the list of its results."""
    params = subroutine.parameters
    steps = [(node, evaluator(node, lanes)) for node in subroutine.operations if node.op != "param"]

    def call(*arguments: Array) -> list[Array]:
        values = dict(zip(params, arguments, strict=True))
        for node, function in steps:
            values[node] = function(*[values[arg] for arg in node.args])
        return [values[result] for result in subroutine.results]

    return call
