"""Simplifies expressions, and shares those that are equal."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, cast

from roc_kgraph.datatypes import DataType, boolean, float_bits, float_value, i32, index
from roc_kgraph.errors import GraphError
from roc_kgraph.expression import COMPARISONS, Expr, number

INDEX_LIMIT = (1 << 31) - 1
COMMUTATIVE = frozenset(("add", "mul", "and", "or", "xor", "min", "max", "eq", "ne", "mulhi"))
FIXED, ELEMENT_ONLY, MIXED = range(3)

_FOLD: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor", "lt", "le", "eq", "ne")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "shl": lambda a, b: a << (b & 31),
    "shr": lambda a, b: a >> (b & 31),
    "mulhi": lambda a, b: a * b >> 32,
}


class Value(Expr):
    """A simplified expression. Within one Simplifier, equal values are one object.

    An index is kept as a `sum`: its `detail` is the coefficient of each argument, and a constant.
    """

    __slots__ = ("depth", "high", "per_element", "serial")
    args: tuple[Value, ...]
    serial: int
    depth: int
    """The nesting of the innermost scope that it takes an input from."""
    high: int
    """For an index, an upper bound."""
    per_element: int
    """Whether it depends on the `element` leaf: FIXED if not, ELEMENT_ONLY if on nothing else, or MIXED."""


Terms = dict[Value, int]


class Simplifier:
    """Builds the values of one kernel."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], Value] = {}
        self._lasting: dict[Expr, list[Value]] = {}
        self._made: dict[tuple[Any, ...], Value] = {}

    def node(
        self, op: str, dtype: DataType, args: tuple[Value, ...], detail: Any = None, high: int = INDEX_LIMIT
    ) -> Value:
        """Return a value as it is given."""
        key = (op, dtype, args, detail)
        value = self._nodes.get(key)
        if value is None:
            value = self._nodes[key] = Value(op, dtype, args, detail)
            value.serial, value.high = len(self._nodes), min(high, INDEX_LIMIT)
            depth = per_element = 0
            for arg in args:
                if arg.depth > depth:
                    depth = arg.depth
                per_element |= arg.per_element
            if per_element:
                only = all(arg.per_element == ELEMENT_ONLY or arg.op == "constant" for arg in args)
                per_element = ELEMENT_ONLY if only and dtype is index else MIXED
            value.depth, value.per_element = depth, per_element
        return value

    def leaf(
        self, op: str, dtype: DataType, detail: Any, uniform: bool, depth: int = 0, high: int = INDEX_LIMIT
    ) -> Value:
        """Return an input."""
        if dtype is index and not high:
            return self.constant(0)
        value = self.node(op, dtype, (), detail, high)
        value.uniform, value.depth = uniform, depth
        value.per_element = ELEMENT_ONLY if op == "element" else FIXED
        return value

    def constant(self, bits: int, dtype: DataType = index) -> Value:
        bits &= (1 << dtype.bits) - 1
        return self.node("constant", dtype, (), bits, bits)

    def evaluate(
        self, expression: Expr, read: Callable[[Expr], list[Value]], lasting: Collection[str] = ()
    ) -> list[Value]:
        """Simplify an expression for each element of the tiles that it reads. `read` gives a leaf's elements.

        `lasting` names the kinds of leaf that read the same in every call that names any. What depends on them alone
        is worked out once.
        """
        kept = self._lasting if lasting else {}
        results: dict[Expr, list[Value]] = {}
        stack = [expression]
        while stack:
            node = stack.pop()
            if node in results:
                continue
            if node in kept or isinstance(node, Value):
                results[node] = kept.get(node) or [cast(Value, node)]
            elif not node.args:
                constant = node.op == "constant"
                results[node] = [self.constant(node.detail, node.dtype)] if constant else read(node)
                if constant or node.op in lasting:
                    kept[node] = results[node]
            elif missing := [arg for arg in node.args if arg not in results]:
                stack.append(node)
                stack += missing[::-1]
            else:
                results[node] = self._for_each(node, [results[arg] for arg in node.args])
                if lasting and all(map(kept.__contains__, node.args)):
                    kept[node] = results[node]
        return results[expression]

    def _for_each(self, node: Expr, inputs: list[list[Value]]) -> list[Value]:
        count = max(map(len, inputs))
        if count == 1:
            return [self.make(node.op, node.dtype, *[each[0] for each in inputs])]
        if any(1 < len(each) < count for each in inputs):
            raise GraphError("it combines tiles that have different numbers of elements")
        rows = zip(*(each * (count // len(each)) for each in inputs), strict=True)
        return [self.make(node.op, node.dtype, *row) for row in rows]

    def of(self, expression: Expr) -> Value:
        """Simplify an expression whose leaves are values."""
        return self.evaluate(expression, lambda leaf: [])[0]

    def make(self, op: str, dtype: DataType, *args: Value) -> Value:
        """Return the simplest form of an operation."""
        key = (op, dtype, args)
        value = self._made.get(key)
        if value is None:
            if op in COMMUTATIVE and _rank(args[0]) > _rank(args[1]):
                args = args[::-1]
            value = self._rewrite(op, dtype, args)
            self._made[key] = value = self.node(op, dtype, args) if value is None else value
        return value

    def _rewrite(self, op: str, dtype: DataType, args: tuple[Value, ...]) -> Value | None:
        first, last = args[0], args[-1]
        if op in ("convert", "bitcast"):
            return self._convert(op, dtype, first)
        if op == "where":
            if first.op == "constant":
                return args[1] if first.detail else last
            if first.op == "not":
                return self.make(op, dtype, first.args[0], last, args[1])
            return last if args[1] is last else None
        if op == "pack":
            word = first.args[0] if first.op == "extract" else None
            whole = all(
                x.op == "extract" and x.args[0] is word and x.detail == i * x.dtype.bits for i, x in enumerate(args)
            )
            return word if whole else None
        if op in ("neg", "not") and first.op == op:
            return first.args[0]
        if op in ("min", "max", "and", "or") and first is last:
            return first
        if first.dtype.kind == "float":
            if op == "neg" and first.op == "constant":
                return self.constant(first.detail ^ 1 << dtype.bits - 1, dtype)
            return None
        if op not in _FOLD:
            return None
        if first.op == last.op == "constant":
            return self.constant(int(_FOLD[op](*map(number, args))), dtype)
        if first.dtype is index:
            return self._rewrite_index(op, first, last)
        if op in COMPARISONS:
            if first.op == last.op == "bitcast" and first.args[0].dtype is last.args[0].dtype is index:
                return self.make(op, dtype, first.args[0], last.args[0])
            return None
        return self._with_constant(op, dtype, first, number(last)) if last.op == "constant" else None

    def _convert(self, op: str, dtype: DataType, x: Value) -> Value | None:
        if dtype is x.dtype:
            return x
        if op == "convert" and not (dtype.kind in ("int", "uint") and x.dtype.kind in ("int", "uint")):
            if x.op != "constant" or dtype.kind != "float" or x.dtype.kind == "storage":
                return None
            exact = float_value(x.detail, x.dtype) if x.dtype.kind == "float" else number(x)
            return self.constant(float_bits(exact, dtype), dtype) if exact == exact else None
        if x.op == "constant":
            return self.constant(x.detail, dtype)
        if x.op == "bitcast" and x.args[0].dtype.bits >= x.dtype.bits >= dtype.bits:
            return self.make("bitcast", dtype, x.args[0])
        return self.node("bitcast", dtype, (x,))

    def _with_constant(self, op: str, dtype: DataType, x: Value, c: int) -> Value | None:
        """Rewrite an integer operation whose right operand is a constant."""
        ones = c & (1 << dtype.bits) - 1 == (1 << dtype.bits) - 1
        if (c == 0 and op in ("add", "sub", "or", "xor", "shl", "shr")) or (ones and op == "and"):
            return x
        if c == 0 and op in ("mul", "and", "floordiv", "mod"):
            return self.constant(0, dtype)
        if ones and op in ("or", "xor"):
            return self.constant(c, dtype) if op == "or" else self.make("not", dtype, x)
        if op == "sub":
            return self.make("add", dtype, x, self.constant(-c, dtype))
        if op == x.op and op in ("add", "mul", "and", "or", "xor") and x.args[1].op == "constant":
            return self.make(op, dtype, x.args[0], self.constant(_FOLD[op](x.args[1].detail, c), dtype))
        if op in ("shl", "shr") and not 0 <= c < 32:
            return self.make(op, dtype, x, self.constant(c & 31, dtype))
        if c > 0 and c.bit_count() == 1 and op in ("mul", "floordiv", "mod"):
            cheap = {"mul": "shl", "floordiv": "shr", "mod": "and"}[op]
            return self.make(cheap, dtype, x, self.constant(c - 1 if op == "mod" else c.bit_length() - 1, dtype))
        return None

    def _rewrite_index(self, op: str, a: Value, b: Value) -> Value | None:
        if op in ("add", "sub"):
            return self.combine([(a, 1), (b, 1 if op == "add" else -1)])
        if op == "mul":
            return self.combine([(a, b.detail)]) if b.op == "constant" else self._product(a, b)
        if op == "lt":
            return self._less(a, b)
        if op in ("floordiv", "mod") and b.op == "constant" and b.detail:
            return self._divide(a, b.detail, op == "mod")
        if op == "xor":
            return (
                a
                if b is self.constant(0)
                else self.node(op, index, (a, b), None, (1 << max(a.high, b.high).bit_length()) - 1)
            )
        return None

    def combine(self, parts: Sequence[tuple[Value, int]], constant: int = 0) -> Value:
        """Return the sum of indices, each times a coefficient, and a constant."""
        terms: Terms = {}
        for value, scale in parts:
            if value.op == "constant":
                constant += value.detail * scale
            elif value.op == "sum":
                constant += value.detail[1] * scale
                for atom, coefficient in zip(value.args, value.detail[0], strict=True):
                    terms[atom] = terms.get(atom, 0) + coefficient * scale
            else:
                terms[value] = terms.get(value, 0) + scale
        atoms = [atom for atom, coefficient in terms.items() if coefficient]
        if not atoms:
            return self.constant(constant)
        if len(atoms) == 1 and not constant and terms[atoms[0]] == 1:
            return atoms[0]
        atoms.sort(key=_serial)
        coefficients = tuple([terms[atom] for atom in atoms])
        high = constant + sum([atom.high * terms[atom] for atom in atoms if terms[atom] > 0])
        return self.node("sum", index, tuple(atoms), (coefficients, constant), max(high, 1))

    def _product(self, a: Value, b: Value) -> Value:
        """Multiply out, keeping together the terms that change together: the others can then be hoisted."""
        parts = []
        for x, x_scale in self._groups(a):
            for y, y_scale in self._groups(b):
                if x.op == "constant" or y.op == "constant":
                    parts.append((y if x.op == "constant" else x, x_scale * y_scale))
                else:
                    factors = (x, y) if x.serial < y.serial else (y, x)
                    parts.append((self.node("mul", index, factors, None, x.high * y.high), x_scale * y_scale))
        return self.combine(parts)

    def _groups(self, value: Value) -> list[tuple[Value, int]]:
        terms, constant = linear(value)
        if any(coefficient < 0 for _, coefficient in terms) or constant < 0:
            return [(value, 1)]
        groups: dict[tuple[int, int], list[tuple[Value, int]]] = {}
        for atom, coefficient in terms:
            groups.setdefault((atom.depth, atom.per_element), []).append((atom, coefficient))
        result = [(self.constant(1), constant)] if constant else []
        for group in groups.values():
            scale = math.gcd(*(coefficient for _, coefficient in group))
            result.append((self.combine([(atom, coefficient // scale) for atom, coefficient in group]), scale))
        return result

    def _split(self, value: Value, modulus: int) -> tuple[int, Value, Value] | None:
        """Write a value as `unit * high + low`, where `low < unit` and the unit divides the modulus."""
        terms, constant = linear(value)
        if constant < 0 or any(coefficient < 0 for _, coefficient in terms):
            return None
        terms.sort(key=lambda term: -math.gcd(term[1], modulus))
        unit = modulus
        for count, (_, coefficient) in enumerate(terms, 1):
            unit = math.gcd(unit, coefficient)
            if unit > 1 and sum(atom.high * each for atom, each in terms[count:]) + constant % unit < unit:
                high = self.combine([(atom, each // unit) for atom, each in terms[:count]], constant // unit)
                return unit, high, self.combine(terms[count:], constant % unit)
        return None

    def _divide(self, x: Value, divisor: int, remainder: bool) -> Value:
        op = "mod" if remainder else "floordiv"
        if divisor == 1:
            return self.constant(0) if remainder else x
        if x.high < divisor:
            return x if remainder else self.constant(0)
        if x.op == "sum" and min(*x.detail[0], x.detail[1]) >= 0:
            terms, constant = linear(x)
            whole = [(atom, coefficient // divisor) for atom, coefficient in terms if coefficient % divisor == 0]
            if whole or constant >= divisor:
                rest = self.combine([term for term in terms if term[1] % divisor], constant % divisor)
                rest = self.make(op, index, rest, self.constant(divisor))
                return rest if remainder else self.combine([*whole, (rest, 1)], constant // divisor)
            if split := self._split(x, divisor):
                unit, high, low = split
                high = self.make(op, index, high, self.constant(divisor // unit))
                return self.combine([(high, unit), (low, 1)]) if remainder else high
        if x.op in ("floordiv", "mod") and x.args[1].op == "constant":
            inner, by = x.args[0], x.args[1].detail
            if x.op == "floordiv" and not remainder:
                return self.make(op, index, inner, self.constant(by * divisor))
            if x.op == "mod" and by % divisor == 0:
                inner = self.make(op, index, inner, self.constant(divisor))
                return inner if remainder else self.make("mod", index, inner, self.constant(by // divisor))
        high = divisor - 1 if remainder else x.high // divisor
        return self.node(op, index, (x, self.constant(divisor)), None, high)

    def _less(self, a: Value, b: Value) -> Value | None:
        terms, constant = linear(b)
        if not terms and _known(a) and (a.high < constant or linear(a)[1] >= constant):
            return self.constant(a.high < constant, boolean)
        unit = math.gcd(constant, *(coefficient for _, coefficient in terms))
        if unit > 1 and (split := self._split(a, unit)):
            unit, high, _ = split
            limit = self.combine([(atom, coefficient // unit) for atom, coefficient in terms], constant // unit)
            return self.make("lt", boolean, high, limit)
        if not _plain(a) and not a.per_element:
            # The elements of a tile differ in the constant alone, so they share the room that is left.
            room = self.make("sub", i32, *(self.make("bitcast", i32, x) for x in (b, self.combine(linear(a)[0]))))
            return self.make("lt", boolean, self.constant(a.detail[1], i32), room)
        return None

    def for_elements(self, value: Value, elements: Sequence[int]) -> list[Value]:
        """Return what a value is for each of some element numbers."""
        if value.per_element != MIXED:
            return list(map(self.constant, _numbers(value, elements))) if value.per_element else [value] * len(elements)
        rows = list(zip(*(self.for_elements(arg, elements) for arg in value.args), strict=True))
        made = {}
        for row in dict.fromkeys(rows):
            if value.op == "sum":
                made[row] = self.combine(list(zip(row, value.detail[0], strict=True)), value.detail[1])
            else:
                made[row] = self.make(value.op, value.dtype, *row)
        return [made[row] for row in rows]

    def offsets(self, value: Value, elements: Sequence[int]) -> list[tuple[Value, int]]:
        """Like `for_elements` for an index, with each result split into a base and a constant."""
        terms, constant = linear(value)
        constants = [constant] * len(elements)
        for atom, coefficient in terms:
            if atom.per_element == ELEMENT_ONLY:
                constants = [c + n * coefficient for c, n in zip(constants, _numbers(atom, elements), strict=True)]
        bases = self.for_elements(
            self.combine([term for term in terms if term[0].per_element != ELEMENT_ONLY]), elements
        )
        parts = {base: linear(base) for base in dict.fromkeys(bases)}
        split = {base: (self.combine(terms), constant) for base, (terms, constant) in parts.items()}
        return [(split[base][0], split[base][1] + each) for base, each in zip(bases, constants, strict=True)]


_serial = operator.attrgetter("serial")


def linear(value: Value) -> tuple[list[tuple[Value, int]], int]:
    """Return an index as terms, each a value and its coefficient, and a constant."""
    if value.op == "sum":
        return list(zip(value.args, value.detail[0], strict=True)), value.detail[1]
    return ([], value.detail) if value.op == "constant" else ([(value, 1)], 0)


def _rank(value: Value) -> tuple[bool, bool, int]:
    return value.op == "constant", value.uniform, value.serial


def _plain(value: Value) -> bool:
    return value.op != "sum" or value.detail[1] <= 0 or value.uniform


def _known(value: Value) -> bool:
    """Tell whether an index's bounds hold. One that the program computed may be anything until it is checked."""
    return all(atom.op != "bitcast" and coefficient > 0 for atom, coefficient in linear(value)[0])


def _numbers(value: Value, elements: Sequence[int]) -> Sequence[int]:
    if not value.args:
        return elements if value.op == "element" else [value.detail] * len(elements)
    columns = [_numbers(arg, elements) for arg in value.args]
    if value.op == "sum":
        coefficients, constant = value.detail
        return [sum(map(operator.mul, row, coefficients), constant) for row in zip(*columns, strict=True)]
    return list(map(_FOLD[value.op], *columns))
