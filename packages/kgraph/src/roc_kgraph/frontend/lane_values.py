"""The values of per-lane code."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

from roc_kgraph.expressions.datatypes import DataType, f32
from roc_kgraph.expressions.expression import Expr, Operand, updates_in_place
from roc_kgraph.expressions.functions import scramble
from roc_kgraph.tags import DimTag, OpTag


@dataclasses.dataclass(eq=False)
class WithBlock:
    """The operations of the kernel's body, or of one `with` block."""

    operations: list[OpTag] = dataclasses.field(default_factory=list)
    open: bool = True


class Recorder(Protocol):
    """The part of a Command that records what is done to per-lane values."""

    def expression(self, value: object) -> Expr: ...
    def compute(self, expression: Expr) -> LaneValue: ...
    def update(self, variable: Variable, value: object) -> None: ...
    def load(self, array: SharedArray, position: Sequence[object]) -> LaneValue: ...
    def store(self, array: SharedArray, position: Sequence[object], value: object) -> None: ...


class LaneValue(Operand):
    """A value that each lane has computed. It can be used within the `with` block that made it."""

    priority = 1

    def __init__(self, command: Recorder, expression: Expr, block: WithBlock) -> None:
        self.command, self.expression, self.block = command, expression, block
        self.dtype = expression.dtype

    def build(self, op: str, dtype: DataType, operands: Sequence[Operand]) -> LaneValue:
        return self.command.compute(Expr(op, dtype, tuple(map(self.command.expression, operands))))

    def __repr__(self) -> str:
        return f"<{self.dtype} value>"


@updates_in_place
class Variable(LaneValue):
    """A per-lane value that can change. An operation on it takes the value that it has at that point."""

    def set(self, value: Any) -> None:
        """Change it, in the lanes that get here."""
        self.command.update(self, value)

    def get(self) -> LaneValue:
        """Return the value that it has now, which a later `set` leaves alone."""
        return self.command.compute(self.command.expression(self))

    def snapshot(self) -> LaneValue:
        return self.get()


class SharedArray:
    """An array in LDS, which the work-items of a workgroup share. It starts with arbitrary contents."""

    def __init__(self, command: Recorder, tag: DimTag, dtype: DataType, length: int) -> None:
        self.command, self.tag, self.dtype, self.length = command, tag, dtype, length

    def __getitem__(self, position: Any) -> LaneValue:
        return self.command.load(self, (position,))

    def __setitem__(self, position: Any, value: Any) -> None:
        self.command.store(self, (position,), value)

    __iter__ = None


class Random:
    """A sequence of pseudo-random numbers for each work-item."""

    def __init__(self, state: Variable) -> None:
        self._state = state

    def bits(self) -> Any:
        """Return the next u32."""
        self._state.set(self._state + 0x9E3779B9)
        return scramble(self._state)

    def uniform(self) -> Any:
        """Return the next f32, from 0 up to but not including 1."""
        return (self.bits() >> 8).astype(f32) * 2.0**-24
