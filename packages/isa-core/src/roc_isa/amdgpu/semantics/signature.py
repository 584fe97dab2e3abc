"""How the annotations of a short typed function, and a few rules, tie it to an instruction's operands."""

from __future__ import annotations

import enum
import inspect
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from roc_isa.semantics import Bool, Float, Value

V_co = TypeVar("V_co", bound=Value, covariant=True)


class Pair(NamedTuple, Generic[V_co]):
    """Two elements that are packed into one operand."""

    low: V_co
    high: V_co


class Rule(enum.Enum):
    """A way in which an instruction differs from the ordinary."""

    ACCUMULATES = enum.auto()
    """Its last source is what its destination holds."""

    IMMEDIATE = enum.auto()
    """Its last source is its 16-bit immediate, and any other is the register in its destination field."""

    TESTS_RESULT = enum.auto()
    """SCC says whether the result is not zero."""

    WRITES_EXEC = enum.auto()
    """Its lane mask goes to EXEC too."""

    KEEPS_OTHER_HALF = enum.auto()
    """A 16-bit result leaves the rest of its register alone even where most instructions clear it."""

    HALF_AMOUNT = enum.auto()
    """`op_sel` picks a half of its last source, whatever width the encoding gives that."""

    FLUSHES = enum.auto()
    """Subnormal sources and results are zero in every mode."""

    KEEPS_SUBNORMAL_SOURCES = enum.auto()
    KEEPS_SUBNORMAL_RESULT = enum.auto()

    NEAREST = enum.auto()
    """It ignores the rounding mode."""

    TRANSCENDENTAL = enum.auto()
    """Its `omod` too ignores the rounding mode and, in f32, the subnormal mode."""

    ALWAYS_SCALES = enum.auto()
    """Its `omod` ignores the subnormal mode."""

    ALWAYS_QUIETS = enum.auto()
    """It makes a signalling NaN quiet even with IEEE mode off."""

    HAS_POLE = enum.auto()
    """An infinity that comes of a zero source is exact, and so no overflow."""


class Source(NamedTuple):
    """One positional parameter. Its `shape` is `Pair`, `list` (of dwords), or None for a single value."""

    role: str
    kind: type[Any]
    shape: object


class Signature:
    """A function's parameters, with its type variables bound to `types` in the order that they first appear."""

    def __init__(self, function: Callable[..., Any], types: Sequence[type[Value]], rules: frozenset[Rule]) -> None:
        hints = typing.get_type_hints(function)
        parameters = inspect.signature(function).parameters.values()
        positional = [hints[each.name] for each in parameters if each.kind is not each.KEYWORD_ONLY]
        variables = [leaf for hint in (*positional, hints["return"]) for leaf in _leaves(hint) if type(leaf) is TypeVar]
        bound = dict(zip(dict.fromkeys(variables), types, strict=True))
        kinds, results = (
            [bound.get(leaf, leaf) for leaf in leaves]
            for leaves in ([next(_leaves(hint)) for hint in positional], _leaves(hints["return"]))
        )
        self.function = function
        self.sources = list(map(Source, _roles(kinds, rules), kinds, map(typing.get_origin, positional)))
        self.keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        self.result: type[Value] = results[0]
        is_rounded = issubclass(self.result, Float) and Rule.NEAREST not in rules
        self.rounded = typing.cast(type[Float], self.result) if is_rounded else None
        """The type whose rounding mode applies, if one does."""


def _leaves(hint: Any) -> Iterator[Any]:
    arguments = typing.get_args(hint)
    if not arguments:
        yield hint
    for argument in arguments:
        yield from _leaves(argument)


def _roles(kinds: Sequence[type[Value]], rules: frozenset[Rule]) -> list[str]:
    roles = [f"src{index}" for index in range(len(kinds))]
    values = [index for index, kind in enumerate(kinds) if kind is not Bool]
    if Rule.IMMEDIATE in rules:
        roles[values[0]] = "dst"
        roles[values[-1]] = "simm16"
    elif Rule.ACCUMULATES in rules:
        roles[values[-1]] = "dst"
    return roles
