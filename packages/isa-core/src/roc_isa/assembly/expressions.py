"""Parses expressions, with LLVM's operators and precedence, in 64-bit two's complement."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

from roc_isa.assembly.lexer import StatementError, Tokens, is_name, number
from roc_isa.assembly.values import AssemblySymbol, Expression, Operation, Unresolved, evaluate, wrap

MAX_NESTING = 200
"""How deep parentheses, calls and operators may nest."""

_LOCAL_LABEL = re.compile(r"\d{1,18}[bf]", re.ASCII)


class Function(NamedTuple):
    """A function that expressions may call, such as `max`."""

    apply: Callable[..., int]
    arity: int | None = None
    """How many arguments it takes; None for one or more."""


class Scope:
    """What names mean. This base knows no symbol, and serves an instruction that stands alone."""

    def __init__(self, functions: Mapping[str, Function] | None = None) -> None:
        self.functions = functions or {}
        self.constants = _SMALL_NUMBERS
        """The tokens whose values are known numbers. Looking here first saves most of an operand's time."""

    def lookup(self, name: str) -> int | Expression:
        """Return the value of a symbol, of `.` or of a numbered label such as `1f`."""
        return AssemblySymbol(name)

    def is_defined(self, name: str) -> bool:
        """Tell whether a symbol has a meaning by now."""
        return False

    def explain(self, error: Unresolved) -> str:
        """Return the message for a value that isn't known."""
        return str(error)


def _divide(left: int, right: int) -> int:
    if right == 0:
        raise StatementError("division by zero")
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


def _shift_count(count: int) -> int:
    if not 0 <= count < 64:
        raise StatementError(f"a shift by {count} is out of range: use 0 to 63")
    return count


# A comparison that holds is -1, while && and || give 1. The bitwise operators bind tighter than + and -.
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "||": (1, lambda a, b: int(bool(a or b))),
    "&&": (2, lambda a, b: int(bool(a and b))),
    "==": (3, lambda a, b: -(a == b)),
    "!=": (3, lambda a, b: -(a != b)),
    "<>": (3, lambda a, b: -(a != b)),
    "<": (3, lambda a, b: -(a < b)),
    "<=": (3, lambda a, b: -(a <= b)),
    ">": (3, lambda a, b: -(a > b)),
    ">=": (3, lambda a, b: -(a >= b)),
    "+": (4, operator.add),
    "-": (4, operator.sub),
    "|": (5, operator.or_),
    "!": (5, lambda a, b: a | ~b),
    "^": (5, operator.xor),
    "&": (5, operator.and_),
    "*": (6, operator.mul),
    "/": (6, _divide),
    "%": (6, lambda a, b: a - b * _divide(a, b)),
    "<<": (6, lambda a, b: a << _shift_count(b)),
    ">>": (6, lambda a, b: a % 2**64 >> _shift_count(b)),
}
_SUM = _BINARY["+"][0]
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "~": operator.invert, "!": lambda a: int(not a)}
_SMALL_NUMBERS = {str(value): value for value in range(1025)}


def parse_expression(tokens: Tokens, scope: Scope, depth: int = 0) -> int | float | Expression:
    """Parse an expression, and fold what is constant. A float stands alone, or with a sign.

    The result is an Expression if it involves a label or a symbol that is defined later.
    """
    left = parse_primary(tokens, scope, depth)
    return _parse_operators(tokens, scope, left, depth, 1) if tokens.items[tokens.position] in _BINARY else left


def _parse_operators(
    tokens: Tokens, scope: Scope, left: int | float | Expression, depth: int, precedence: int
) -> int | float | Expression:
    """Apply the operators that follow a term, as long as they bind at least so tightly."""
    items = tokens.items
    while (entry := _BINARY.get(items[tokens.position])) and entry[0] >= precedence and not isinstance(left, float):
        at = tokens.position
        tokens.position += 1
        right = parse_primary(tokens, scope, depth)
        if (following := _BINARY.get(items[tokens.position])) and following[0] > entry[0]:
            right = _parse_operators(tokens, scope, right, depth + 1, entry[0] + 1)
        if entry[0] == _SUM and type(left) is int and type(right) is int:
            left = wrap(entry[1](left, right))
        else:
            left = _combine(tokens, at, entry[1], left, right)
    return left


def parse_primary(tokens: Tokens, scope: Scope, depth: int = 0) -> int | float | Expression:
    """Parse a term with no binary operator outside parentheses: what may stand between the bars of `|x|`."""
    at = tokens.position
    token = tokens.items[at]
    known = scope.constants.get(token)
    if known is not None and token not in scope.functions and tokens.items[at + 1][:1] != "@":
        tokens.position += 1
        return known
    if depth > MAX_NESTING:
        raise tokens.error(f"the expression nests deeper than the limit of {MAX_NESTING}")
    if is_name(token) or token[:1] == '"':
        name = tokens.name()
        if name in scope.functions and tokens.peek() == "(":
            return _parse_call(tokens, scope, depth)
        return _with_specifier(tokens, scope.lookup(name))
    if token in ("(", "["):
        tokens.position += 1
        inner = parse_expression(tokens, scope, depth + 1)
        tokens.expect(")" if token == "(" else "]")
        return inner if isinstance(inner, float) else _with_specifier(tokens, inner)
    if token in _UNARY or token == "+":
        tokens.position += 1
        operand = parse_primary(tokens, scope, depth + 1)
        if token == "-" and isinstance(operand, float):
            return -operand
        return operand if token == "+" else _combine(tokens, at, _UNARY[token], operand)
    return _parse_number(tokens, scope)


def parse_constant(tokens: Tokens, scope: Scope) -> int:
    """Parse an expression whose value must be an integer that is known by now."""
    from_position = tokens.position
    value = parse_expression(tokens, scope)
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        raise tokens.error("expected an integer, found a floating-point number", from_position)
    try:
        resolved = evaluate(value)
    except StatementError as error:
        message = str(error)
        if isinstance(error, Unresolved):
            message = f"{scope.explain(error)}: the value is needed here, so define it earlier"
        raise tokens.error(message, from_position) from None
    if not isinstance(resolved, int):
        raise tokens.error("expected a constant, found an address", from_position)
    return resolved


def _parse_number(tokens: Tokens, scope: Scope) -> int | float | Expression:
    token = tokens.peek()
    value = number(token)
    if value is None:
        if not _LOCAL_LABEL.fullmatch(token):
            raise tokens.unexpected("a number or a symbol")
        return _with_specifier(tokens, scope.lookup(tokens.take()))
    if isinstance(value, int):
        if value >= 2**64:
            raise tokens.error("the number doesn't fit in 64 bits")
        value = wrap(value)
    tokens.position += 1
    return value


def _parse_call(tokens: Tokens, scope: Scope, depth: int) -> int | Expression:
    at = tokens.position - 1
    function = scope.functions[tokens.items[at]]
    tokens.expect("(")
    arguments = [parse_expression(tokens, scope, depth + 2)]
    while tokens.accept(","):
        arguments.append(parse_expression(tokens, scope, depth + 2))
    tokens.expect(")")
    if function.arity not in (None, len(arguments)):
        raise tokens.error(f"{tokens.items[at]} takes {function.arity} arguments, not {len(arguments)}", at)
    return _combine(tokens, at, function.apply, *arguments)


def _with_specifier(tokens: Tokens, value: int | Expression) -> int | Expression:
    if tokens.items[tokens.position][:1] != "@":
        return value
    return Operation(tokens.take().lower(), int, (value,))


def _combine(
    tokens: Tokens, at: int, function: Callable[..., int], *operands: int | float | Expression
) -> int | Expression:
    """Apply the operator or function whose token is at `at`: now if the operands are constants, or else later."""
    constant = True
    for operand in operands:
        if type(operand) is not int:
            if isinstance(operand, float):
                raise tokens.error(f"{tokens.items[at]!r} works on integers, not on floating-point numbers", at)
            constant = False
    if not constant:
        return Operation(tokens.items[at], function, cast("tuple[int | Expression, ...]", operands))
    try:
        return wrap(function(*operands))
    except StatementError as error:
        raise tokens.error(str(error), at) from None
