"""The values of expressions, and the evaluation of those that had to wait for a label."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from roc_isa.assembly.lexer import StatementError, quote


class Placed(Protocol):
    """What a label belongs to: a section, whose address is None until the sections are laid out."""

    name: str
    address: int | None


class SymbolAddress(NamedTuple):
    """A place in a section. With a specifier, such as `@rel32@lo`, it asks for that form of the address."""

    section: Placed
    offset: int
    specifier: str = ""
    addend: int = 0
    """What is added after the specifier."""


class Expression:
    """A value that is not known yet, or that depends on where the code is loaded."""

    __slots__ = ("missing", "value")
    missing: AssemblySymbol | None
    """The undefined symbol that stopped its last evaluation."""
    value: int | SymbolAddress | None
    """Its value, once it has been evaluated."""


class AssemblySymbol(Expression):
    """A label or a variable. Setting a variable again makes a new symbol, so earlier uses keep their meaning."""

    __slots__ = ("definition", "name")

    def __init__(self, name: str, value: int | SymbolAddress | None = None) -> None:
        self.name = name
        self.value = value
        self.missing = None
        self.definition: Expression | None = None

    @property
    def defined(self) -> bool:
        """Whether a label or an assignment has given it a meaning."""
        return self.value is not None or self.definition is not None


class Operation(Expression):
    """An operator or function, applied to operands of which one at least is not a constant."""

    __slots__ = ("function", "name", "operands")

    def __init__(self, name: str, function: Callable[..., int], operands: tuple[int | Expression, ...]) -> None:
        self.name = name
        self.function = function
        self.operands = operands
        self.value = self.missing = None


class Unresolved(StatementError):
    """An expression needs something that is not known, or not yet."""

    def __init__(self, message: str, symbol: str = "") -> None:
        super().__init__(message)
        self.symbol = symbol


def wrap(value: int) -> int:
    """Return the value as a signed 64-bit integer."""
    return (value + 0x8000_0000_0000_0000 & 0xFFFF_FFFF_FFFF_FFFF) - 0x8000_0000_0000_0000


def evaluate(root: int | Expression) -> int | SymbolAddress:
    """Return an expression's value. Each node is computed once, and without recursion, however long the chain."""
    if isinstance(root, int):
        return root
    stack = [root]
    entered: set[Expression] = set()
    while root.value is None:
        node = stack[-1]
        missing = node.missing or node
        if isinstance(missing, AssemblySymbol) and not missing.defined:
            for each in stack:
                each.missing = missing if each in entered else each.missing
            raise Unresolved(f"undefined symbol {quote(missing.name)}", missing.name)
        operands = _operands(node)
        waiting = [each for each in operands if not isinstance(each, int) and each.value is None]
        if not waiting:
            if node.value is None:
                node.value = _apply(node, [evaluate(each) for each in operands])
            stack.pop()
        elif node in entered:
            name = next(each.name for each in reversed(stack) if isinstance(each, AssemblySymbol) and each in entered)
            raise StatementError(f"symbol {quote(name)} is defined in terms of itself")
        else:
            entered.add(node)
            stack += waiting
    return root.value


def _operands(node: Expression) -> tuple[int | Expression, ...]:
    if isinstance(node, Operation):
        return node.operands
    assert isinstance(node, AssemblySymbol)
    return () if node.definition is None else (node.definition,)


def _apply(node: Expression, values: list[int | SymbolAddress]) -> int | SymbolAddress:
    if not isinstance(node, Operation):
        return values[0]
    if node.name[0] == "@":
        return _specify(node.name, values[0])
    if all(isinstance(value, int) for value in values):
        return wrap(node.function(*values))
    if len(values) == 2:
        left, right = values[::-1] if node.name == "+" and isinstance(values[0], int) else values
        if isinstance(left, SymbolAddress) and isinstance(right, int) and node.name in ("+", "-"):
            if left.specifier:
                return left._replace(addend=wrap(node.function(left.addend, right)))
            return left._replace(offset=wrap(node.function(left.offset, right)))
        if isinstance(left, SymbolAddress) and isinstance(right, SymbolAddress) and node.name in _ON_DISTANCES:
            return node.function(_distance(left, right), 0)
    raise StatementError(f"{node.name!r} can't be applied to an address: subtract another label from it first")


_ON_DISTANCES = frozenset(("-", "==", "!=", "<>", "<", "<=", ">", ">="))


def _specify(specifier: str, value: int | SymbolAddress) -> int | SymbolAddress:
    if isinstance(value, int):
        return SymbolAddress(ABSOLUTE, value, specifier)
    if value.specifier:
        raise StatementError(f"{specifier} can't be applied on top of {value.specifier}")
    return value._replace(specifier=specifier)


def _distance(left: SymbolAddress, right: SymbolAddress) -> int:
    if left.specifier or right.specifier:
        raise StatementError(f"only a constant can be added to or subtracted from {left.specifier or right.specifier}")
    if left.section is right.section:
        return wrap(left.offset - right.offset)
    if left.section.address is None or right.section.address is None:
        raise Unresolved(f"the distance from {right.section.name} to {left.section.name} is not known here")
    return wrap(left.section.address + left.offset - right.section.address - right.offset)


class _Absolute:
    name = "absolute values"
    address: int | None = 0


ABSOLUTE: Placed = _Absolute()
"""The section of a plain number that has a specifier."""
