"""How a tool puts native code of its own into a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from roc_isa.semantics import Machine
from roc_isa.semantics.build import FALSE, TRUE, const
from roc_isa.semantics.ir import Node
from roc_isa.semantics.machine import UNLIMITED
from roc_vm.native.builder import Builder, Record, Routine, Var
from roc_vm.runtime.state import GroupState


class Probe(NamedTuple):
    """The attribute of a `probe` operation, whose arguments are some lists of varying values and then uniform ones."""

    lists: tuple[int, ...]
    emit: Callable[..., object]
    """Takes the builder, the workgroup, a pointer to each list (null if it is empty), and the uniform values.

    If it has no lists, what it writes must not use the wave's registers: they may be out of date in memory.
    """


def add_probe(
    trace: Machine, emit: Callable[..., object], *uniforms: Node, lists: Sequence[Sequence[Node]] = ()
) -> None:
    """Add native code after the trace's effects so far."""
    trace.record(
        "probe", (*(node for values in lists for node in values), *uniforms), Probe(tuple(map(len, lists)), emit)
    )


def call_routine(
    trace: Machine, routine: Routine, *arguments: Node | int, lists: Sequence[Sequence[Node]] = (), when: Node = TRUE
) -> None:
    """Add a call that passes the workgroup, a pointer to each list, and the arguments."""

    def emit(builder: Builder, *operands: Var) -> None:
        if when is TRUE:
            builder.call(routine, *operands[:-1])
            return
        with builder.when(operands[-1], rare=True):
            builder.call(routine, *operands[:-1])

    if when is not FALSE:
        types = routine.params[1 + len(lists) :]
        nodes = [
            const(type, each) if isinstance(each, int) else each for type, each in zip(types, arguments, strict=True)
        ]
        add_probe(trace, emit, *nodes, when, lists=lists)


def lanes_of_access(args: Sequence[Node]) -> list[Sequence[Node]]:
    """Return the lists `low`, `high` and `room` for a probe that is given an access's operands."""
    _, low, high, _, _, room = args[:6]
    return [[low], [] if high is const("i32", 0) else [high], [] if room is const("i32", UNLIMITED) else [room]]


def tool_record(group: Var, layout: object) -> Record:
    """Return the record that the launch's tool has given a workgroup."""
    return Record(Record(group, GroupState).tool.get(), layout)
