"""Follows which bits of each value are uninitialised. Only using such a bit is an error; copying it is not.

A node's *shadow* has a 1 for each such bit. Where it is all or nothing, as after float arithmetic, it is one `Bool`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from roc_isa.semantics import UNSIGNED, Bool, Value, ballot, select
from roc_isa.semantics.build import FALSE, const, make
from roc_isa.semantics.ir import Node, Subroutine
from roc_isa.semantics.ops import BITS, OPS, Flag, having
from roc_vm.tools.checks.shadowing import Shadowing

_MOVES_BITS = having(Flag.MOVES_BITS)
_PURE_WHOLE_WAVE = having(Flag.WHOLE_WAVE) - having(Flag.EFFECT | Flag.INDEXED)


def _word(node: Node) -> Any:
    """Return a node as an unsigned integer or a condition."""
    if node.type == "i1":
        return Bool(node)
    kind = UNSIGNED[BITS[node.type]]
    return kind(node if node.type == kind.ir_type else make("bitcast", kind.ir_type, node))


def either(conditions: Iterable[Bool]) -> Bool:
    return functools.reduce(operator.or_, conditions, Bool(FALSE))


class Shadows(Shadowing):
    """The uninitialised bits of one trace's nodes."""

    number = 1

    def assume_defined(self, node: Node) -> None:
        self._shadows[node] = FALSE

    def assign(self, node: Node, unset: Value) -> None:
        """Give a result its shadow, in place of the one that would be derived."""
        self._shadows[node] = unset.node

    def stored(self, node: Node) -> Node:
        bits: Node = self.bits(node).node
        return bits

    def any(self, node: Node) -> Bool:
        """Tell whether any bit of a value is uninitialised."""
        shadow = _word(self._shadow(node))
        return shadow if isinstance(shadow, Bool) else shadow != 0

    def bits(self, node: Node) -> Any:
        """Return the uninitialised bits of a value, as an unsigned integer or a condition."""
        shadow = self._shadow(node)
        if shadow.type == "i1" != node.type:
            return select(Bool(shadow), UNSIGNED[BITS[node.type]](-1), 0)
        return _word(shadow)

    def _sources(self, node: Node) -> Sequence[Node]:
        if node.op == "rarely" and _is_worth_expanding(node.attr):
            return [make("select", node.type, node["condition"], _expanded(node)[0], node["usual"])]
        if node.op != "result":
            return node.args
        origin = node["of"]
        if origin.op == "call" and _is_worth_expanding(origin.attr):
            return [_expanded(origin)[node.attr]]
        return origin.args if origin.op in _PURE_WHOLE_WAVE else ()

    def _derive(self, node: Node) -> Node:
        shadow = self._apply_rule(node)
        return FALSE if shadow.is_const(0) else shadow

    def _apply_rule(self, node: Node) -> Node:
        op, args = node.op, node.args
        if op in ("get", "get_indexed"):
            return self._of_register(node) or FALSE
        if op == "result":
            return self._of_result(node)
        if op == "rarely" and _is_worth_expanding(node.attr):
            return self._shadows[self._sources(node)[0]]
        if all(self._shadows[arg] is FALSE for arg in args):
            return FALSE
        if op == "bitcast":
            return self._shadows[node["value"]]
        if op in _MOVES_BITS:
            return self._of_move(node)
        rule = _RULES.get(op)
        result: Node = (rule(self, *args) if rule else either(map(self.any, args))).node
        return result

    def _of_move(self, node: Node) -> Node:
        """Move the operands' shadows as their bits are moved. If where they go is uninitialised, so is all of it."""
        steered_by = OPS[node.op].steered_by
        moved = [operand.name for operand in OPS[node.op].operands].index(steered_by) if steered_by else len(node.args)
        operands = [self.bits(arg).node if place < moved else arg for place, arg in enumerate(node.args)]
        shadow = make(node.op, node.type, *operands, attr=node.attr)
        if not steered_by or node.op == "push":  # An inactive lane's target may be anything.
            return shadow
        is_lost = self.bits(node[steered_by]) & 63 != 0
        return make("select", node.type, is_lost.node, const(node.type, -1), shadow)

    def _of_result(self, node: Node) -> Node:
        origin, sources = node["of"], self._sources(node)
        if origin.op not in _PURE_WHOLE_WAVE:
            return self._results[origin][node.attr] if origin in self._results else FALSE
        if origin.op == "call" and _is_worth_expanding(origin.attr):
            return self._shadows[sources[0]]
        if origin.op == "call" and not _crosses_lanes(origin.attr):
            return either(map(self.any, sources)).node
        return self._of_whole_wave(sources).node

    def _of_whole_wave(self, sources: Sequence[Node]) -> Bool:
        """Padding may fill some rows of a matrix with anything, so only a register that is wholly unset counts."""
        return ballot(~either(self.bits(source) == -1 for source in sources)) == 0


class CautiousShadows(Shadows):
    """Shadows for proving a value set. Where it is unclear which lanes an unset bit reaches, it reaches all."""

    def _of_whole_wave(self, sources: Sequence[Node]) -> Bool:
        return ballot(either(map(self.any, sources))) != 0

    def _of_move(self, node: Node) -> Node:
        shadow = super()._of_move(node)
        if node.op != "push":
            return shadow
        is_lost = self.any(node["mask"]) | (ballot(self.any(node["target"])) & _word(node["mask"]) != 0)
        return make("select", node.type, is_lost.node, const(node.type, -1), shadow)


class DirectShadows(CautiousShadows):
    """Shadows of only what is computed from unset bits. What a comparison of them chooses counts as set."""

    def _apply_rule(self, node: Node) -> Node:
        return FALSE if node.type == "i1" else super()._apply_rule(node)


@functools.cache
def _crosses_lanes(subroutine: Subroutine) -> bool:
    return any(node.op in _PURE_WHOLE_WAVE for node in subroutine.operations)


def _is_worth_expanding(subroutine: Subroutine) -> bool:
    """A subroutine that takes raw registers may ignore parts of them."""
    return not _crosses_lanes(subroutine) and any(group[0].type == "i32" for group in subroutine.params)


@functools.lru_cache(maxsize=8)
def _expanded(call: Node) -> list[Node]:
    """Return the results of a `call` or `rarely`, with the subroutine's body traced in place."""
    values = dict(zip(call.attr.parameters, call.operands("arguments"), strict=True))
    for node in call.attr.operations:
        if node not in values:
            values[node] = (
                make(node.op, node.type, *[values[arg] for arg in node.args], attr=node.attr) if node.args else node
            )
    return [values[result] for result in call.attr.results]


def _and(shadows: Shadows, a: Node, b: Node) -> Any:
    first, second = shadows.bits(a), shadows.bits(b)
    return first & (_word(b) | second) | second & _word(a)


def _or(shadows: Shadows, a: Node, b: Node) -> Any:
    first, second = shadows.bits(a), shadows.bits(b)
    return first & (~_word(b) | second) | second & ~_word(a)


def _carried(shadows: Shadows, a: Node, b: Node) -> Any:
    unknown = shadows.bits(a) | shadows.bits(b)
    return unknown | -unknown


def _product(shadows: Shadows, a: Node, b: Node) -> Any:
    zero = const(a.type, 0)
    by_zero = either(Bool(make("eq", "i1", each, zero)) & ~shadows.any(each) for each in (a, b))
    return select(by_zero, 0, _carried(shadows, a, b))


def _equality(shadows: Shadows, a: Node, b: Node) -> Any:
    unknown = shadows.bits(a) | shadows.bits(b)
    return (unknown != 0) & ((_word(a) ^ _word(b)) & ~unknown == 0)


def _choice(shadows: Shadows, condition: Node, a: Node, b: Node) -> Any:
    first, second = shadows.bits(a), shadows.bits(b)
    return select(shadows.any(condition), first | second | _word(a) ^ _word(b), select(Bool(condition), first, second))


def _is_negative(shadows: Shadows, a: Node, b: Node) -> Any:
    sign_only = b is const(b.type, 0)
    return shadows.bits(a).bit(BITS[a.type] - 1) if sign_only else shadows.any(a) | shadows.any(b)


_RULES: dict[str, Callable[..., Any]] = {
    "and": _and,
    "or": _or,
    "xor": lambda shadows, a, b: shadows.bits(a) | shadows.bits(b),
    "add": _carried,
    "sub": _carried,
    "mul": _product,
    "eq": _equality,
    "ne": _equality,
    "slt": _is_negative,
    "select": _choice,
}
