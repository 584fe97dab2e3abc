"""Functions of lane values, besides Python's operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from roc_isa.semantics.build import Scope, current_scope, lane_const, make, results
from roc_isa.semantics.ir import Contraction, Fold, Node, Subroutine
from roc_isa.semantics.values import F32, U32, U64, UNSIGNED, Bool, F, Int, V, Value, current_rounding

N = TypeVar("N", bound=Int)
P = ParamSpec("P")
R = TypeVar("R")


def _primitive(op: str, first: V, *others: Value, attr: object = None) -> V:
    return type(first)(make(op, first.ir_type, first.node, *[other.node for other in others], attr=attr))


def minimum(a: N, b: N | int) -> N:
    """Return the smaller integer."""
    return _primitive("smin" if a.signed else "umin", a, a.of(b))


def maximum(a: N, b: N | int) -> N:
    """Return the larger integer."""
    return _primitive("smax" if a.signed else "umax", a, a.of(b))


def popcount(a: N) -> N:
    """Count the bits that are set."""
    return _primitive("ctpop", a)


def leading_zeros(a: N) -> N:
    """Count the zeros above the highest set bit; all of them for 0."""
    return _primitive("ctlz", a)


def trailing_zeros(a: N) -> N:
    """Count the zeros below the lowest set bit; all of them for 0."""
    return _primitive("cttz", a)


def bit_reverse(a: N) -> N:
    """Reverse the order of the bits."""
    return _primitive("bitreverse", a)


def funnel_shift(high: N, low: N, amount: N | int) -> N:
    """Return the low half of `high:low >> amount`, with the amount modulo the width."""
    return _primitive("fshr", high, high.of(low), high.of(amount))


def join(low: Value, high: Value, type: type[V]) -> V:
    """Return the value of a type that has these two halves."""
    half, whole = UNSIGNED[type.width // 2], UNSIGNED[type.width]
    return whole(make("pack", whole.ir_type, low.view(half).node, high.view(half).node)).view(type)


def split(value: Value, type: type[V]) -> list[V]:
    """Cut a value into pieces of a narrower type, the lowest first."""
    whole = value.view(UNSIGNED[value.width])
    return [(whole >> start).to(UNSIGNED[type.width]).view(type) for start in range(0, value.width, type.width)]


def sqrt(a: F) -> F:
    """Return the square root, rounded to nearest."""
    return a.apply("sqrt")


def floor(a: F) -> F:
    """Round down to an integer."""
    return a.apply("floor")


def ceil(a: F) -> F:
    """Round up to an integer."""
    return a.apply("ceil")


def trunc(a: F) -> F:
    """Round toward zero to an integer."""
    return a.apply("ftrunc")


def rint(a: F) -> F:
    """Round to the nearest integer, or to the even one of two."""
    return a.apply("rint")


def lookup(type: type[V], table: Iterable[int], index: U32) -> V:
    """Return an entry of a table of bit patterns. An index past its end gives the last."""
    return type(make("lookup", type.ir_type, index.node, attr=tuple(table)))


def per_lane(type: type[V], bits_of_lane: Callable[[int], int]) -> V:
    """Return a constant whose bit pattern depends on the lane."""
    ones = (1 << type.width) - 1
    return type(lane_const(type.ir_type, tuple(bits_of_lane(lane) & ones for lane in range(current_scope().lanes))))


def lane_id() -> U32:
    """Return each lane's number."""
    return U32(lane_const("i32", tuple(range(current_scope().lanes))))


def mask_type() -> type[Int]:
    """Return the integer type that has a bit for each lane."""
    return U64 if current_scope().lanes > 32 else U32


def ballot(condition: Bool) -> Int:
    """Return the uniform mask of the lanes where a condition holds, be they active or not."""
    return mask_type()(make("ballot", mask_type().ir_type, condition.node))


def lane_bit(mask: Int) -> Bool:
    """Return each lane's bit of a uniform mask."""
    return Bool(make("lane_bit", "i1", uniform(mask).to(mask_type()).node))


def read_lane(value: U32, lane: U32 | int) -> U32:
    """Return one lane's value. Lane numbers are taken modulo the wave size, here and below."""
    return _primitive("read_lane", value.of(value), uniform(U32.of(lane)))


def permute(value: U32, source: U32) -> U32:
    """Give each lane the value of the lane that it names. A constant pattern makes this cheap."""
    return _primitive("permute", U32.of(value), U32.of(source))


def push(value: U32, target: U32, active: Bool) -> U32:
    """Send each active lane's value to the lane that it names. The highest sender wins, and no sender leaves 0."""
    return _primitive("push", U32.of(value), U32.of(target), ballot(active))


def contract(layout: Contraction, a: Sequence[F], b: Sequence[F], c: Sequence[F]) -> list[F]:
    """Return `a @ b + c` for f32 or f64 matrices that are spread over values and lanes as the layout says."""
    if (len(a), len(b), len(c)) != (layout.a_count, layout.b_count, len(layout.a_index)) or c[0].width < 32:
        raise TypeError("the operands don't fit the matrix layout")
    kind = type(c[0])
    product = make("contract", "void", *[kind.of(value).node for value in (*a, *b, *c)], attr=layout)
    return list(map(kind, results(product)))


def fold(plan: Fold, ordinary: Bool, a: Sequence[F32], b: Sequence[F32], c: Sequence[F32]) -> list[F32]:
    """Return what the plan's steps make of each value of `c`. `ordinary` tells whether its shortcut holds."""
    if (len(a), len(b), len(c)) != (*plan.lengths, len(plan.layout.a_index)):
        raise TypeError("the operands don't fit the matrix layout")
    operands = [F32.of(value).node for value in (*a, *b, *c)]
    return list(map(F32, results(make("fold", "void", uniform(ordinary).node, *operands, attr=plan))))


def uniform(value: V) -> V:
    """Return the value, having checked that it can't differ between lanes."""
    if value.node.varying:
        raise TypeError("expected one value for the whole wave")
    return value


def shared(function: Callable[P, R]) -> Callable[P, R]:
    """Make a long pure function a subroutine, traced and compiled once instead of at each use.

    Its positional arguments are values (not `Bool`), lists of values of one type, or hashable constants. It returns
    a value, or a list of values of one type.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        inputs = [value.node for arg in args for value in _values_in(arg)]
        if not any(node.varying for node in inputs) and all(node.op == "const" for node in inputs):
            return function(*args, **kwargs)
        subroutine, kind, is_list = trace_subroutine(function, args)
        values = list(map(kind, results(make("call", "void", *inputs, attr=subroutine))))
        return values if is_list else values[0]

    return call


def rarely(condition: Bool, function: Callable[..., V], *args: object, otherwise: V) -> V:
    """Return `select(condition, function(*args), otherwise)`. Engines skip the function when no lane needs it.

    The function is lane-wise, and takes values and hashable constants as a `shared` one does.
    """
    inputs = [value.node for arg in args for value in _values_in(arg)]
    if condition.known is not None:
        return function(*args) if condition.known else otherwise
    subroutine, _, _ = trace_subroutine(function, args)
    return type(otherwise)(make("rarely", otherwise.ir_type, condition.node, otherwise.node, *inputs, attr=subroutine))


def _values_in(arg: object) -> list[Value]:
    return [arg] if isinstance(arg, Value) else arg if isinstance(arg, list) else []


def trace_subroutine(function: Callable[..., Any], args: Sequence[object]) -> tuple[Subroutine, type[Value], bool]:
    """Return a function's subroutine for arguments like these, its result type, and whether it returns a list."""
    signature: Any = tuple(
        (type(values[0]), len(values), isinstance(arg, list)) if (values := _values_in(arg)) else (None, arg, False)
        for arg in args
    )
    return _trace_subroutine(function, signature, current_scope().lanes, current_rounding.get())


@functools.lru_cache(maxsize=4096)
def _trace_subroutine(
    function: Callable[..., Any], signature: tuple[tuple[Any, Any, bool], ...], lanes: int, _rounding: object
) -> tuple[Subroutine, type[Value], bool]:
    groups: list[tuple[Node, ...]] = []
    args = []
    for kind, detail, is_list in signature:
        if kind is None:
            args.append(detail)
            continue
        groups.append(tuple(Node("param", kind.ir_type, (), (len(groups), index), True) for index in range(detail)))
        args.append([kind(node) for node in groups[-1]] if is_list else kind(groups[-1][0]))
    with Scope(lanes):
        returned = function(*args)
    values = _values_in(returned)
    name = "".join(filter(str.isalnum, getattr(function, "__name__", "").encode("ascii", "ignore").decode()))
    subroutine = Subroutine(name, tuple(groups), tuple(values[0].of(value).node for value in values))
    return subroutine, type(values[0]), isinstance(returned, list)
