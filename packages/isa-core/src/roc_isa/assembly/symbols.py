"""The labels and variables of a file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from roc_isa.assembly.expressions import Scope
from roc_isa.assembly.lexer import StatementError, quote, suggest
from roc_isa.assembly.source import SourcePlace
from roc_isa.assembly.values import AssemblySymbol, Expression, SymbolAddress, Unresolved, evaluate

_MAX_SUGGESTION_CANDIDATES = 20_000


@dataclass
class Attributes:
    """What directives say about a symbol for the object file."""

    binding: str = ""
    """`global`, `weak` or `local`. A symbol that has none is local."""
    visibility: str = "default"
    type: str = "notype"
    size: tuple[int | Expression, SourcePlace] | None = None


class SymbolTable(Scope):
    """Names and what they stand for at the current line."""

    def __init__(self, here: Callable[[], SymbolAddress]) -> None:
        super().__init__()
        self.symbols: dict[str, AssemblySymbol] = {}
        self.attributes: dict[str, Attributes] = {}
        self.computed: dict[str, Callable[[], int]] = {}
        """Names whose values a dialect works out when they are used."""
        self.used = False
        """Set by looking up anything but a constant. A statement that leaves it clear means the same wherever it
        stands, until a constant is set again."""
        self._here = here
        self.constants = dict(self.constants)
        self._labels: set[str] = set()
        self._from_labels: set[str] = set()
        self._saw_label = False
        self._numbered: Counter[int] = Counter()

    def lookup(self, name: str) -> int | Expression:
        if name in self.constants and not name.isdigit():
            return self.constants[name]
        self.used = True
        if name in self.computed:
            return self.computed[name]()
        if name == ".":
            self._saw_label = True
            return AssemblySymbol(name, self._here())
        if name[0].isdigit() and name[:-1].isdigit() and name[-1] in "bf":
            number = int(name[:-1][:18])
            name = _numbered_name(number, self._numbered[number] + (name[-1] == "f"))
        symbol = self.symbol(name)
        if name in self._labels or name in self._from_labels:
            self._saw_label = True
        elif symbol.definition is not None:
            return _folded(symbol)
        return symbol

    def symbol(self, name: str) -> AssemblySymbol:
        """Return a symbol, which may be defined later."""
        if name not in self.symbols:
            self.symbols[name] = AssemblySymbol(name)
        return self.symbols[name]

    def attributes_of(self, name: str) -> Attributes:
        return self.attributes.setdefault(name, Attributes())

    def is_defined(self, name: str) -> bool:
        self.used = True
        return name in self.computed or (name in self.symbols and self.symbols[name].defined)

    def define_label(self, name: str, address: SymbolAddress) -> None:
        """Give a name to a place."""
        if self.is_defined(name) or name == ".":
            raise StatementError(f"{quote(name)} is already defined; in a macro, number a label (1:) or add \\@ to it")
        self.symbol(name).value = address
        self._labels.add(name)

    def define_numbered_label(self, number: int) -> None:
        """Define a label such as `1:`, which `1b` and `1f` refer to."""
        self._numbered[number] += 1
        self.define_label(_numbered_name(number, self._numbered[number]), self._here())

    def assign(self, name: str, parse: Callable[[], int | Expression]) -> None:
        """Set a variable to the value that `parse` reads."""
        if name in self._labels:
            raise StatementError(f"{quote(name)} is a label, and can't be set")
        if not name or name[0].isdigit():
            raise StatementError(f"{quote(name)} can't be the name of a variable")
        self._saw_label = False
        value = parse()
        if self.is_defined(name):
            self.symbols[name] = AssemblySymbol(name)
        if isinstance(value, int):
            self.constants[name] = self.symbol(name).value = value
        else:
            self.constants.pop(name, None)
            self.symbol(name).definition = value
        (self._from_labels.add if self._saw_label else self._from_labels.discard)(name)

    def explain(self, error: Unresolved) -> str:
        """Return the message for an undefined symbol, with the likeliest one that is defined."""
        if not error.symbol:
            return str(error)
        number, numbered, instance = error.symbol.removeprefix(".L").partition("\0")
        if numbered:
            return f"there is no label {number}: {'before' if instance == '0' else 'after'} this line"
        start = max(len(self.symbols) - _MAX_SUGGESTION_CANDIDATES, 0)
        known = [name for name, symbol in list(self.symbols.items())[start:] if symbol.defined and "\0" not in name]
        return f"{error}{suggest(error.symbol, known)}"


def _numbered_name(number: int, instance: int) -> str:
    return f".L{number}\0{instance}"


def _folded(symbol: AssemblySymbol) -> int | Expression:
    """Return a variable's number if all that it was waiting for has been set since."""
    try:
        value = evaluate(symbol)
    except Unresolved:
        return symbol
    return value if isinstance(value, int) else symbol
