"""A trace, made ready to be evaluated many times."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from roc_isa.semantics import Machine, Stop
from roc_isa.semantics.evaluate import Evaluator, evaluator, subroutine_evaluator
from roc_isa.semantics.ir import File, Node
from roc_isa.semantics.ops import OPS
from roc_vm.engines.numpy.frame import Frame

_FRAME = 0
"""A plan keeps the value of each node in a list, and refers to it by its place there. This place has the frame."""


class _Step(NamedTuple):
    result: int
    function: Evaluator
    operands: list[int]


class _IndexedWrite(NamedTuple):
    file: File
    number: int
    value: int


def _stateful(node: Node, lanes: int) -> Evaluator | None:
    """Return the function of the frame and the arguments, for an operation that needs the frame."""
    attr, bind = node.attr, OPS[node.op].bind
    match node.op:
        case "get":
            return lambda frame: frame.get(*attr)
        case "origin":
            return lambda frame: np.array([frame.pc], np.uint64)
        case "get_indexed":
            return lambda frame, index: frame.get(attr, int(index[0]))
        case "load" | "store" | "load_scalar" | "fault":
            method = getattr(Frame, node.op)
            return lambda frame, *operands: method(frame, attr, **bind(operands))
        case "atomic":
            update = subroutine_evaluator(attr.update, lanes)
            return lambda frame, *operands: frame.atomic(attr, update, **bind(operands))
        case "fence":
            return lambda frame: None
    return None


class Plan:
    """The steps of a trace. The frame's `pc` holds the trace's origin before it runs, and the next address after."""

    def __init__(self, trace: Machine) -> None:
        operations = trace.operations()
        place = {node: index for index, node in enumerate(operations, _FRAME + 1)}
        self._values: list[Any] = [None] * (len(operations) + 1)
        self._steps: list[_Step] = []
        self._indexed_writes: list[_IndexedWrite] = []
        for node in operations:
            args = [place[arg] for arg in node.args]
            if node.op == "put_indexed":
                self._indexed_writes.append(_IndexedWrite(node.attr, place[node["index"]], place[node["value"]]))
            elif function := _stateful(node, trace.lanes):
                self._steps.append(_Step(place[node], function, [_FRAME, *args]))
            elif args:
                self._steps.append(_Step(place[node], evaluator(node, trace.lanes), args))
            else:
                self._values[place[node]] = evaluator(node, trace.lanes)()
        self._writes = [(file, index, place[node]) for (file, index), node in trace.writes.items()]
        self._place, self._exit, self._next = place, trace.exit, trace.next_offset

    def run(self, frame: Frame) -> Stop | None:
        """Carry the trace out and move the frame's `pc`. Return why the wave stops, if it does.

        The caller silences NumPy's floating-point warnings.
        """
        values = self._values.copy()
        values[_FRAME] = frame
        for place, function, args in self._steps:
            values[place] = function(*[values[arg] for arg in args])
        for file, index, place in self._indexed_writes:
            frame.put(file, int(values[index][0]), values[place])
        for file, index, place in self._writes:
            frame.put(file, index, values[place])
        exit = self._exit
        if exit is None or not values[self._place[exit.when]][0]:
            frame.pc = (frame.pc + self._next) % (1 << 64)
            return None
        if isinstance(exit.target, int):
            frame.pc = (frame.pc + exit.target) % (1 << 64)
        else:
            frame.pc = int(values[self._place[exit.target]][0])
        return exit.stop or None
