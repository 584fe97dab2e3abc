"""Does a stretch again, exactly, when doing it plainly may have gone wrong.

A stretch's inputs are put in a stash, and its outputs come back in their place.
"""

from __future__ import annotations

from collections.abc import Sequence

from roc_isa.semantics.ir import Node, Subroutine
from roc_nvidia.ptx.lanewise import apply, lanewise
from roc_nvidia.ptx.stash import ALIGNMENT, Stash, size_of
from roc_nvidia.ptx.warp import Warp
from roc_vm.extending import TYPES, Var

_INTERPRETER = "interpret"


def _types(nodes: Sequence[Node]) -> list[str]:
    return [TYPES[node.type] for node in nodes]


class Replayer:
    """Gives each stretch a routine of its own."""

    def replay(self, warp: Warp, stretch: Subroutine, arguments: Sequence[Var]) -> list[Var]:
        """Return the results of a lane-wise subroutine."""
        inputs, outputs = _types(stretch.parameters), _types(stretch.results)

        def body(warp: Warp, address: Var) -> None:
            stash = Stash(warp, address)
            stash.put(apply(warp, stretch, stash.take(inputs)))

        stash = Stash(warp, warp.local(max(size_of(*inputs), size_of(*outputs))))
        stash.put(arguments)
        warp.outline(repr(stretch), "void", body, stash.address)
        return stash.take(outputs)

    def finish(self, warp: Warp) -> None:
        """Write what all stretches share, once they are known."""


class Interpreter(Replayer):
    """Makes each stretch a table, which one routine works through. That is slower to run, and far quicker to compile.

    A step of a table has the number of its kind, and then the offsets in the stash of its result and its operands.
    Kind 0 ends it.
    """

    def __init__(self) -> None:
        self._kinds: dict[str, tuple[int, Node]] = {}
        """Each has its number and an example."""

    def replay(self, warp: Warp, stretch: Subroutine, arguments: Sequence[Var]) -> list[Var]:
        offset_of, size, steps = dict[Node, int](), 0, list[int]()
        for group in stretch.results, stretch.parameters, stretch.operations:
            size += -size % ALIGNMENT
            for node in (each for each in group if each not in offset_of):
                offset_of[node], size = size, size + size_of(TYPES[node.type])
        for node in stretch.operations:
            if node.op != "param":
                kind = repr((node.op, node.type, node.attr, _types(node.args)))
                number, _ = self._kinds.setdefault(kind, (len(self._kinds) + 1, node))
                steps += number, *(offset_of[each] for each in (node, *node.args))
        stash = Stash(warp, warp.local(size))
        stash.at(min((offset_of[each] for each in stretch.parameters), default=0)).put(arguments)
        warp.call_routine(_INTERPRETER, "void", stash.address, warp.table("i16", [*steps, 0]))
        return stash.take(_types(stretch.results))

    def finish(self, warp: Warp) -> None:
        if self._kinds:
            warp.define(_INTERPRETER, "void", self._write, ["i64", "ptr"])

    def _write(self, warp: Warp, address: Var, table: Var) -> None:
        stash, position = Stash(warp, address), warp.variable(warp.i32(0))
        with warp.loop() as steps:
            start, labels = position.get(), {number: warp.label() for number, _ in self._kinds.values()}
            cases = " ".join(f"i16 {number}, label %{label}" for number, label in labels.items())
            warp.end(f"switch {warp.element(table, 'i16', start)}, label %{steps.done} [{cases}]")
            for number, node in self._kinds.values():
                warp.begin(labels[number])
                offsets = [warp.element(table, "i16", start + index) for index in range(1, 2 + len(node.args))]
                result, *places = (stash.at(offset, alignment=4) for offset in offsets)
                operands = [place.take([type])[0] for place, type in zip(places, _types(node.args), strict=True)]
                unknown = tuple(Node("param", arg.type, (), None, True) for arg in node.args)
                result.put([lanewise(warp, Node(node.op, node.type, unknown, node.attr, True), operands)])
                position.set(start + (2 + len(node.args)))
                warp.goto(steps.again)
