"""Traces as text. Values are numbered within each trace and constants are written in place, so the text is stable."""

from __future__ import annotations

import collections
import enum
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from roc_isa.semantics.ir import Access, File, Fold, Node, Stop, Subroutine
from roc_isa.semantics.ops import OPS, Attr, Flag, having
from roc_isa.semantics.registers import ITEM_ID, GroupSlot, Slot

if TYPE_CHECKING:
    from roc_isa.semantics.machine import Machine, Traced

_SLOTS: dict[File, Iterable[enum.IntEnum]] = {File.SCALAR: Slot, File.GROUP: GroupSlot}
_REGISTER_NAMES = {(file, slot.value): slot.name for file, slots in _SLOTS.items() for slot in slots}
_REGISTER_NAMES[File.VECTOR, ITEM_ID] = "ITEM_ID"


def trace_text(trace: Machine, describe: Callable[[Traced], str] | None = None) -> str:
    """Return a trace's operations, register writes and exit, a line each.

    With `describe`, a comment stands before each instruction's operations.
    """
    printer, lines = _Printer(trace.lanes), []
    comments = collections.deque((each.serial, f"; {describe(each)}") for each in trace.traced if describe)
    for node in _computed(trace.operations()):
        while comments and comments[0][0] < node.serial:
            lines.append(comments.popleft()[1])
        lines.append(printer.line(node))
    lines += [comment for _, comment in comments]
    lines += [f"{_register(*register)} <- {printer.name(trace.writes[register])}" for register in sorted(trace.writes)]
    exit = trace.exit
    if exit:
        target = printer.name(exit.target) if isinstance(exit.target, Node) else f"{exit.target:#x}"
        action = {Stop.JUMP: f"goto {target}", Stop.END: "end"}.get(exit.stop)
        condition = "" if exit.when.is_const(1) else f"if {printer.name(exit.when)}: "
        lines.append(condition + (action or f"yield {exit.stop.name}, goto {target}"))
    if not (exit and exit.when.is_const(1)):
        lines.append(f"goto {trace.next_offset:#x}")
    return "".join(f"{line}\n" for line in lines)


def subroutine_text(callee: Subroutine, lanes: int) -> str:
    """Return a subroutine's operations and results."""
    printer = _Printer(lanes)
    lines = [printer.line(node) for node in _computed(callee.operations)]
    return "".join(f"{line}\n" for line in [*lines, f"return {', '.join(map(printer.name, callee.results))}"])


def subroutines(nodes: Iterable[Node]) -> Iterator[Subroutine]:
    """Yield the subroutine of each node that has one, and those that it uses in turn."""
    for node in nodes:
        attr = node.attr.update if isinstance(node.attr, Access) else node.attr
        for callee in (attr.step, attr.shortcut) if isinstance(attr, Fold) else (attr,):
            if isinstance(callee, Subroutine):
                yield callee
                yield from subroutines(callee.operations)


def _computed(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.op not in having(Flag.CONSTANT)]


class _Printer:
    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._numbers: dict[Node, int] = {}

    def name(self, node: Node) -> str:
        if node.op in having(Flag.CONSTANT):
            return _numbers(node.attr) if node.varying else _number(node.attr)
        return f"%{self._numbers.setdefault(node, len(self._numbers))}"

    def line(self, node: Node) -> str:
        op = OPS[node.op]
        if op.flags & Flag.WHOLE_WAVE:  # These have many operands, so they are shown by name.
            operands = [
                f"{name}={self.name(value) if isinstance(value, Node) else self._list(value)}"
                for name, value in op.bind(node.args, node.attr).items()
            ]
        else:
            operands = list(map(self.name, node.args))
        text = " ".join(filter(None, [op.name, _attribute(node), ", ".join(operands)]))
        if node.type == "void":
            return f"{self.name(node)} = {text}" if node.result_types() else text
        return f"{self.name(node)}: {node.type}{f'x{self._lanes}' if node.varying else ''} = {text}"

    def _list(self, nodes: Iterable[Node]) -> str:
        return f"({', '.join(map(self.name, nodes))})"


def _attribute(node: Node) -> str:
    attr = node.attr
    match OPS[node.op].attr:
        case Attr.NONE:
            return ""
        case Attr.REGISTER:
            return _register(*attr)
        case Attr.TABLE | Attr.LANES | Attr.PARAMETER:
            return _numbers(attr)
        case Attr.ACCESS:
            parts = attr.space.name, f"size {attr.size}", attr.in_buffer and "in buffer", attr.update
            return f"[{', '.join(map(str, filter(None, parts)))}, at {attr.offset:#x}]"
        case Attr.FAULT:
            return f"[{attr.reason!r}, at {attr.offset:#x}]"
        case Attr.CONTRACTION:
            return f"[{len(attr.a_step)} steps]"
        case Attr.FOLD:
            return f"[{len(attr.layout.a_step)} steps of {attr.step}, or of {attr.shortcut}]"
    return f"[{attr.name if isinstance(attr, enum.Enum) or node.op == 'probe' else attr}]"


def _register(file: File, index: int) -> str:
    return f"{file.name.lower()}[{_REGISTER_NAMES.get((file, index), index)}]"


def _number(bits: int) -> str:
    return f"{bits:d}" if bits < 256 else f"{bits:#x}"


def _numbers(numbers: Iterable[int]) -> str:
    return f"[{' '.join(map(_number, numbers))}]"
