"""Chooses how to compute a value: by which of the plugins' patterns, and from which other values."""

from __future__ import annotations

from collections.abc import Container, Sequence
from enum import Enum, auto
from typing import NamedTuple

from roc_kgraph.backend.expand import expand
from roc_kgraph.backend.patterns import Rule, pattern_tables
from roc_kgraph.errors import GraphError
from roc_kgraph.expressions.datatypes import boolean
from roc_kgraph.expressions.simplify import Simplifier
from roc_kgraph.expressions.values import Value
from roc_kgraph.target import CompileTarget


class Way(Enum):
    """The kind of code that computes a value."""

    ALIAS = auto()
    """No code: the value has the same bits as its one operand."""
    VECTOR = auto()
    """The rule's vector instructions."""
    SCALAR = auto()
    """The rule's scalar instruction."""
    SELECT = auto()
    """A scalar comparison and an `s_cselect`. The operands are the comparison's, and then the two choices.

    Without choices, the result is a mask of all lanes or of none. Without a rule, the condition is a lane mask.
    """


class Plan(NamedTuple):
    """How to compute one value, once its operands are in registers."""

    way: Way
    rule: Rule | None
    operands: Sequence[Value]


class Planner:
    """Makes plans for one kernel. `computed` holds the values that are in registers, whose work needn't be redone."""

    def __init__(self, target: CompileTarget, values: Simplifier, computed: Container[Value]) -> None:
        self.patterns = pattern_tables(target)
        self._arch = target.arch
        self._values = values
        self._computed = computed

    def plan(self, value: Value, *, scalar: bool) -> Plan:
        """Try scalar instructions if `scalar` allows them, then vector ones, and then simpler operations."""
        patterns, is_mask = self.patterns, value.dtype is boolean
        if value.op in ("bitcast", "opaque"):
            return Plan(Way.ALIAS, None, value.args)
        if scalar:
            if value.op == "where" and not is_mask:
                condition, *choices = value.args
                rule, compared = patterns.conditions.match(condition) or (None, [condition])
                return Plan(Way.SELECT, rule, (*compared, *choices))
            if found := (patterns.conditions if is_mask else patterns.scalar).match(value, self._computed):
                return Plan(Way.SELECT if is_mask else Way.SCALAR, *found)
        if found := patterns.vector.match(value, self._computed):
            return Plan(Way.VECTOR, *found)
        if (simpler := expand(self._values, value)) is not None:
            return Plan(Way.ALIAS, None, (simpler,))
        if value.op == "convert":
            raise GraphError(f"the compiler can't convert {value.args[0].dtype} to {value.dtype} on {self._arch.name}")
        raise GraphError(f"the compiler can't do `{value.op}` on {value.dtype} on {self._arch.name}")
