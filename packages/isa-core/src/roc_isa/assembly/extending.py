"""What a plugin for another kind of machine parses instructions and directives with."""

from typing import TYPE_CHECKING

from roc_isa.lazy import lazy_imports

if TYPE_CHECKING:
    from roc_isa.assembly import directives
    from roc_isa.assembly.assembler import Assembler, Pending
    from roc_isa.assembly.expressions import Scope, parse_expression
    from roc_isa.assembly.fixups import Encoded, Fixup
    from roc_isa.assembly.lexer import StatementError, Tokens, quote, suggest
    from roc_isa.assembly.sections import absolute
    from roc_isa.assembly.values import Expression, Operation, SymbolAddress, evaluate

__all__ = [
    "Assembler",
    "Encoded",
    "Expression",
    "Fixup",
    "Operation",
    "Pending",
    "Scope",
    "StatementError",
    "SymbolAddress",
    "Tokens",
    "absolute",
    "directives",
    "evaluate",
    "parse_expression",
    "quote",
    "suggest",
]  # fmt: skip

__getattr__ = lazy_imports(__name__)
