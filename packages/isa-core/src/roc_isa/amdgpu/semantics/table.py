"""The table that definitions of AMD instructions are registered in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from roc_isa.amdgpu.semantics.signature import Rule, Signature
from roc_isa.amdgpu.semantics.unit import Alu, ScalarAlu
from roc_isa.amdgpu.semantics.valu import VectorAlu
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.lazy import cached_property
from roc_isa.semantics import Definitions, Value

if TYPE_CHECKING:
    from roc_isa.instruction import Instruction

Function = TypeVar("Function", bound=Callable[..., Any])
Types = type[Value] | tuple[type[Value], ...]


class AmdDefinitions(Definitions):
    """Definitions whose actions are given a `Wave`, with decorators that make actions of short typed functions.

    Each decorator takes opcodes and `Rule`s. A generic function's opcodes are keywords, with the type, or the tuple of
    types, that its type variables stand for. The function's positional parameters are the sources, in order. Those that
    are keyword-only receive `alu`, `mode`, `result` (the type of the result), or else the modifier of that name.
    """

    machine = Wave

    def valu(self, *names: str | Rule, **generic: Types) -> Callable[[Function], Function]:
        """Define vector instructions. A `Bool` is a lane mask, and a `list[U32]` is an operand's dwords."""
        return self._decorator(VectorAlu, VectorAlu.run, names, generic)

    def packed(self, *names: str | Rule, **generic: Types) -> Callable[[Function], Function]:
        """Define vector instructions that apply a function to each of two packed elements."""
        return self._decorator(VectorAlu, VectorAlu.run_packed, names, generic)

    def salu(self, *names: str | Rule, **generic: Types) -> Callable[[Function], Function]:
        """Define scalar instructions. A `Bool` is SCC."""
        return self._decorator(ScalarAlu, ScalarAlu.run, names, generic)

    def _decorator(
        self, unit: type[Alu], run: Callable[..., None], names: Sequence[str | Rule], generic: Mapping[str, Types]
    ) -> Callable[[Function], Function]:
        rules = frozenset(name for name in names if isinstance(name, Rule))
        opcodes = {**{name: () for name in names if isinstance(name, str)}, **generic}

        def register(function: Function) -> Function:
            for opcode, types in opcodes.items():
                self.actions[opcode] = _Action(unit, run, function, types, rules)
            return function

        return register


class _Action:
    """Runs one function for one opcode. It reads the annotations on first use, to keep importing cheap."""

    def __init__(
        self,
        unit: type[Alu],
        run: Callable[..., None],
        function: Callable[..., Any],
        types: Types,
        rules: frozenset[Rule],
    ) -> None:
        self.unit, self.run, self.function, self.types, self.rules = unit, run, function, types, rules

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function, self.types if isinstance(self.types, tuple) else (self.types,), self.rules)

    def __call__(self, wave: Wave, inst: Instruction) -> None:
        self.run(self.unit(wave, inst, self.rules), self.signature)
