"""Finds a schedule's values while its IR is written: uniform ones as SSA values, and varying ones in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from roc_isa.semantics.ir import File, Node
from roc_vm.engines.jit.lower import TYPES, lower
from roc_vm.engines.jit.schedule import Parameter, Place, Schedule, Temporary
from roc_vm.native.builder import Builder, Var


def stored_type(node: Node) -> str:
    """Return the LLVM type that a lane of a value has in memory."""
    return "i8" if node.type == "i1" else TYPES[node.type]


@dataclass
class Values:
    """The values of one schedule. The IR of a lane-wise uniform one is written when it is first needed."""

    builder: Builder
    schedule: Schedule
    areas: Mapping[File | Parameter, Var]
    """A pointer to each register file, or to each group of a subroutine's parameters."""

    temporaries: Var
    read_input: Callable[[Node], Var] | None = None
    """Gives a uniform `get` or `origin`. A subroutine has none."""

    written: dict[Node, Var] = field(default_factory=dict)
    """The uniform values so far. A step adds those that it computes."""

    scalar_loads: dict[Node, list[Var]] = field(default_factory=dict)
    """The results of each `load_scalar` so far."""

    def uniform(self, root: Node) -> Var:
        """Return a uniform value. The steps that it depends on must have been written."""
        written, pending = self.written, [root]
        while pending:
            node = pending[-1]
            if node.op == "result":
                written[node] = self.scalar_loads[node["of"]][node.attr]
            missing = [] if node in written else [arg for arg in node.args if arg not in written]
            if missing:
                pending += missing
            elif pending.pop() not in written:
                written[node] = self._compute(node, [written[arg] for arg in node.args])
        return written[root]

    def _compute(self, node: Node, operands: list[Var]) -> Var:
        if node.op == "const":
            return self.builder.constant(TYPES[node.type], node.attr)
        if operands:
            return lower(node, operands)
        assert self.read_input is not None
        return self.read_input(node)

    def locate(self, place: Place) -> tuple[Var, int]:
        """Return a pointer, and how far from it a place is."""
        area = place.area
        if isinstance(area, Temporary):
            return self.temporaries, area.offset + place.offset
        if isinstance(area, Node):
            return self.builder.table(stored_type(area), area.attr), 0
        return self.areas[area], place.offset

    def pointer(self, place: Place | None) -> Var:
        """Return a pointer to a place, or a null one."""
        if place is None:
            return self.builder.constant("ptr", 0)
        base, offset = self.locate(place)
        return base + offset
