"""Checks that a trace is well formed, as the table in `ops.py` defines that. Engines assume that it is."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from roc_isa.errors import RocError
from roc_isa.semantics.ir import (
    FILE_SIZES,
    Access,
    Contraction,
    Fault,
    File,
    Fold,
    Node,
    Probe,
    Rounding,
    Space,
    Subroutine,
)
from roc_isa.semantics.ops import BITS, OPS, Attr, Flag, Op, having
from roc_isa.semantics.registers import ITEM_ID

if TYPE_CHECKING:
    from roc_isa.semantics.machine import Machine

_CLASSES = {
    Attr.NONE: type(None),
    Attr.INDEX: int,
    Attr.FILE: File,
    Attr.SUBROUTINE: Subroutine,
    Attr.CONTRACTION: Contraction,
    Attr.FOLD: Fold,
    Attr.ACCESS: Access,
    Attr.FAULT: Fault,
    Attr.PROBE: Probe,
}
_LANE_SIZES = (1, 2, 4, 8, 12, 16)
_ACCESS_SIZES = {"load": _LANE_SIZES, "store": _LANE_SIZES, "atomic": (4, 8), "load_scalar": (1, 2, *range(4, 65, 4))}


class InvalidTrace(RocError):
    """A definition or a tool has made a trace that engines can't run."""


def verify(trace: Machine, registers: Mapping[File, int] = FILE_SIZES) -> None:
    """Raise `InvalidTrace` for the first thing that is wrong with a trace.

    `registers` has the size of each file. A tool that keeps registers of its own passes larger ones.
    """
    problem = next(_Verifier(trace.lanes, registers).trace(trace), None)
    if problem:
        raise InvalidTrace(problem)


class _Verifier:
    """Its methods yield problems. Only the first is ever asked for, so each check relies on those before it."""

    def __init__(self, lanes: int, registers: Mapping[File, int]) -> None:
        self._lanes, self._registers = lanes, registers

    def trace(self, trace: Machine) -> Iterator[str]:
        operations = trace.operations()
        yield from self.nodes(operations)
        if any(node.op == "param" for node in operations):
            yield "param: it is outside a subroutine"
        if [node for node in operations if node.op in having(Flag.EFFECT)] != trace.effects:
            yield "the trace's `effects` are not its operations with an effect, each once, in the order they were made"
        if trace.instructions > 1 and any(node.op in having(Flag.INDEXED) for node in operations):
            yield "an instruction that picks a register at run time is not alone in its trace"
        for register, node in trace.writes.items():
            if not self._is_register(register, first_vector=0):
                yield f"the trace writes {register!r}, which is not a register"
            if node.type != "i32" or (node.varying and register[0] is not File.VECTOR):
                yield f"{register[0].name.lower()} register {register[1]} can't hold {_describe(node)}"
        if trace.exit:
            when, target = trace.exit.when, trace.exit.target
            if _describe(when) != "uniform i1":
                yield f"the exit's condition is {_describe(when)}, not uniform i1"
            if isinstance(target, Node) and _describe(target) != "uniform i64":
                yield f"the exit's target is {_describe(target)}, not uniform i64"

    def nodes(self, nodes: Sequence[Node]) -> Iterator[str]:
        for node in nodes:
            if node.op not in OPS:
                yield f"{node.op}: there is no such operation"
            op = OPS[node.op]
            if not self._has_attribute(op, node):
                yield f"{op.name}: its attribute must be {op.attr.value}, not {node.attr!r}"
            for problem in itertools.chain(self._signature(op, node), self._against_attribute(op, node)):
                yield f"{op.name}: {problem}"

    def _has_attribute(self, op: Op, node: Node) -> bool:
        attr, patterns = node.attr, 1 << BITS.get(node.type, 0)
        match op.attr:
            case Attr.BITS:
                return _are_below((attr,), patterns)
            case Attr.TABLE:
                return _are_below(attr, patterns)
            case Attr.LANE_BITS | Attr.LANES:
                return _are_below(attr, self._lanes if op.attr is Attr.LANES else patterns) and len(attr) == self._lanes
            case Attr.PARAMETER:
                return _are_below(attr, 1 << 16) and len(attr) == 2
            case Attr.REGISTER:
                return self._is_register(attr, first_vector=ITEM_ID)
            case Attr.ROUNDING:
                return any(attr is direction for direction in (Rounding.UP, Rounding.DOWN, Rounding.ZERO))
        return isinstance(attr, _CLASSES[op.attr])

    def _is_register(self, register: Any, first_vector: int) -> bool:
        match register:
            case (File() as file, int() as index):
                return (first_vector if file is File.VECTOR else 0) <= index < self._registers[file]
        return False

    def _signature(self, op: Op, node: Node) -> Iterator[str]:
        singles = sum(not operand.is_list for operand in op.operands)
        if len(node.args) < singles or (len(node.args) > singles and singles == len(op.operands)):
            yield f"it has {len(node.args)} operands, but its signature is `{op.signature}`"
        if any(arg.serial >= node.serial for arg in node.args):
            yield "it was made before one of its operands"
        groups = [node.operands(operand.name) for operand in op.operands]
        for operand, group in zip(op.operands, groups, strict=True):
            if operand.varying is not None and any(arg.varying != operand.varying for arg in group):
                yield f"`{operand.name}` must be {_spread(operand.varying)}"
        if not any(
            result == node.type
            and all(type in (arg.type, "declared") for type, group in zip(types, groups, strict=True) for arg in group)
            for types, result in _typings(op, self._lanes)
        ):
            yield f"`{', '.join(arg.type for arg in node.args)} -> {node.type}` doesn't fit `{op.signature}`"
        varying = op.result.varying
        if varying is None:
            file = node.attr[0] if op.attr is Attr.REGISTER else node.attr if op.attr is Attr.FILE else None
            varying = file is File.VECTOR or any(arg.varying for arg in node.args)
        if node.varying != varying:
            yield f"its result must be {_spread(varying)}"

    def _against_attribute(self, op: Op, node: Node) -> Iterator[str]:
        """Check what the signature leaves to the attribute."""
        attr = node.attr
        match op.attr:
            case Attr.INDEX:
                types = node["of"].result_types()
                if not 0 <= attr < len(types) or types[attr] != node.type:
                    yield f"{node['of'].op} has no result {attr} of type {node.type}"
            case Attr.SUBROUTINE:
                result = node.type if op.flags & Flag.LANE_WISE else None
                yield from self._use_of(attr, [arg.type for arg in node.operands("arguments")], result)
            case Attr.CONTRACTION:
                yield from self._matrix(node, attr)
            case Attr.FOLD:
                yield from self._matrix(node, attr.layout)
                for step in attr.step, attr.shortcut:
                    yield from self._use_of(step, ["f32"] * (len(attr.a_terms) + len(attr.b_terms) + 1), "f32")
            case Attr.ACCESS:
                yield from self._access(node, attr)
            case Attr.FILE if op.flags & Flag.EFFECT and attr is not File.VECTOR and node["value"].varying:
                yield "`value` must be uniform"
            case Attr.PROBE if len(node.args) < sum(attr.lists) or any(arg.type == "void" for arg in node.args):
                yield "its operands don't fill its lists with values"

    def _matrix(self, node: Node, layout: Contraction) -> Iterator[str]:
        rows = *layout.a_index, *layout.b_index
        fits = len(node.operands("c")) == len(layout.a_index) and len(layout.a_step) == len(layout.b_step)
        if not fits or any(len(row) != self._lanes for row in rows):
            yield "its operands don't fit the matrix layout"

    def _access(self, node: Node, access: Access) -> Iterator[str]:
        if access.size not in _ACCESS_SIZES[node.op]:
            yield f"it can't move {access.size} bytes"
        if (access.update is not None) != (node.op == "atomic"):
            yield "an atomic has an `update`, and no other access does"
        if node.op == "load_scalar" and access.space is not Space.GLOBAL:
            yield "it reads only global memory"
        if node.op == "store" and len(node.operands("data")) != access.dwords:
            yield f"{len(node.operands('data'))} dwords don't fit {access.size} bytes"
        if access.update:
            element = access.update.results[0].type
            data = [arg.type for arg in node.operands("data")]
            if set(data) != {element} or BITS[element] != 8 * access.size:
                yield f"its data and its update must have one type, of {access.size} bytes"
            yield from self._use_of(access.update, [element, *data], element)

    def _use_of(self, callee: Subroutine, arguments: list[str], lane_wise_result: str | None) -> Iterator[str]:
        if problem := _problem_in(callee, self._lanes):
            yield f"in {callee.name}: {problem}"
        if arguments != [param.type for param in callee.parameters]:
            yield f"({', '.join(arguments)}) are not the parameters of {callee.name}"
        if lane_wise_result:
            if [result.type for result in callee.results] != [lane_wise_result]:
                yield f"{callee.name} must return one {lane_wise_result}"
            for node in callee.operations:
                if node.op not in having(Flag.LANE_WISE) and node.op not in ("const", "param"):
                    yield f"{callee.name} must be lane-wise, but it has `{node.op}`"


@functools.lru_cache(maxsize=4096)
def _problem_in(callee: Subroutine, lanes: int) -> str | None:
    if problem := next(_Verifier(lanes, FILE_SIZES).nodes(callee.operations), None):
        return problem
    places = {param: (group, index) for group, each in enumerate(callee.params) for index, param in enumerate(each)}
    for node in callee.operations:
        is_input = node.op in having(Flag.LEAF) and node.op not in having(Flag.CONSTANT)
        if node.op in having(Flag.EFFECT | Flag.INDEXED) or (is_input and places.get(node, ()) != node.attr):
            return f"a subroutine depends only on its own parameters, but this has `{node.op}`"
    if any(len({node.type for node in group} - {"void"}) != 1 for group in (*callee.params, callee.results)):
        return "each group of parameters must have one type, as must the results"
    return None


@functools.cache
def _typings(op: Op, lanes: int) -> list[tuple[tuple[str, ...], str]]:
    return list(op.typings(lanes))


def _are_below(numbers: object, limit: int) -> bool:
    return isinstance(numbers, tuple) and bool(numbers) and all(isinstance(n, int) and 0 <= n < limit for n in numbers)


def _spread(varying: bool) -> str:
    return "varying" if varying else "uniform"


def _describe(node: Node) -> str:
    return f"{_spread(node.varying)} {node.type}"
