"""Finds a kernel by the name that its author gave it."""

from __future__ import annotations

import re
from collections.abc import Collection

from roc_isa.errors import RocError

_SHOWN = 8
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)")


class UnknownKernel(RocError, KeyError):
    """A file has no kernel or variable of that name, or several."""

    __str__ = Exception.__str__


def matching(symbols: Collection[str], wanted: str) -> list[str]:
    """Return the symbols that a name stands for: itself, or each C++ function of that name or declaration."""
    if wanted in symbols:
        return [wanted]
    identifiers = re.findall(r"\w+", _qualified_name(wanted))[-1:]
    candidates = (each for each in symbols if each.startswith("_Z") and all(word in each for word in identifiers))
    return [symbol for symbol in candidates if _squeeze(wanted) in _spellings(symbol)]


def no_such_name(wanted: str, symbols: Collection[str], label: str, noun: str = "kernel") -> UnknownKernel:
    """Return the error for a name that matches nothing, or several things where one is needed."""
    if several := matching(symbols, wanted):
        return UnknownKernel(f"{label}: {wanted!r} names {len(several)} {noun}s; choose from {listed(several)}")
    import difflib

    from roc_isa.amdgpu.objects import demangle

    names = sorted({_qualified_name(demangle(symbol)) for symbol in symbols})
    close = difflib.get_close_matches(wanted, names, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {listed(names) or 'none'}"
    return UnknownKernel(f"{label}: no {noun} is named {wanted!r}; {hint}")


def listed(symbols: Collection[str]) -> str:
    """Return the first few of some symbols, as people read them."""
    from roc_isa.amdgpu.objects import demangle

    shown = ", ".join(repr(demangle(symbol)[:200]) for symbol in list(symbols)[:_SHOWN])
    return shown + (f" and {len(symbols) - _SHOWN} more" if len(symbols) > _SHOWN else "")


def _spellings(symbol: str) -> set[str]:
    """Return the ways to call `void ns::f<int>(int*)`: with or without its type, namespaces and arguments."""
    from roc_isa.amdgpu.objects import demangle

    declaration = demangle(symbol).removeprefix("void ")
    forms = (declaration, _without_parameters(declaration), _qualified_name(declaration))
    scope = forms[2].rpartition("::")[0] + "::"
    spellings = {*forms, *(form.removeprefix(scope) for form in forms), forms[2].rpartition("::")[2]}
    return {_squeeze(spelling) for spelling in (*spellings, f"void {declaration}")}


def _without_parameters(declaration: str) -> str:
    depth = 0
    for position in reversed(range(len(declaration))):
        depth += {")": 1, "(": -1}.get(declaration[position], 0)
        if declaration[position] == "(" and not depth:
            return declaration[:position]
    return declaration


def _qualified_name(declaration: str) -> str:
    count = 1
    while count:
        declaration, count = _BRACKETS.subn("", declaration)
    return declaration.removeprefix("void ").lstrip(":")


def _squeeze(text: str) -> str:
    return "".join(text.split())
