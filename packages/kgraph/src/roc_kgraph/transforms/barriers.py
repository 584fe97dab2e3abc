"""Places the barriers that LDS needs."""

from __future__ import annotations

from typing import NamedTuple

from roc_kgraph.expression import Expr
from roc_kgraph.graph import control as ops
from roc_kgraph.graph.coordinates import LDS, Unroll
from roc_kgraph.graph.kernel_graph import KernelGraph, Transform
from roc_kgraph.graph.mapper import Role
from roc_kgraph.graph.tracer import READ, ControlFlowRWTracer
from roc_kgraph.transforms.queries import Prover


class _Use(NamedTuple):
    lds: int
    writes: bool
    stage: Expr | None


_Pending = frozenset[_Use]
"""The accesses since the last barrier."""


class AddBarriers(Transform):
    """Puts a barrier wherever a write to LDS and another access to it would otherwise have none between them.

    A barrier can't be under a condition that differs between lanes, so such a region counts as one operation.
    """

    needs = ("AssignIndexExpressions",)

    def apply(self, graph: KernelGraph) -> None:
        allocations = graph.coordinates.find(LDS)
        if not allocations:
            return
        self._graph, self._prover = graph, Prover(graph)
        tracer = ControlFlowRWTracer(graph)
        self._own: dict[int, set[_Use]] = {}
        for lds in allocations:
            for tag, _, rw in tracer.coordinates_read_write(lds):
                if isinstance(op := graph.control[tag], ops.MemoryOperation):
                    self._own.setdefault(tag, set()).add(_Use(lds, rw is not READ, op.stage))
        self._before: dict[int, bool] = {}
        self._entries: dict[int, _Pending] = {}
        self._run(graph.control.roots(), frozenset())
        for tag in [tag for tag, needed in self._before.items() if needed]:
            graph.control.splice(tag, [graph.operation(ops.Barrier()), tag])

    def _run(self, tags: list[int], pending: _Pending) -> _Pending:
        control = self._graph.control
        for tag in tags:
            op = control[tag]
            if isinstance(op, ops.Barrier):
                pending = frozenset()
            elif isinstance(op, ops.MemoryOperation) or not getattr(getattr(op, "condition", None), "uniform", True):
                uses = frozenset(use for each in control.walk([tag]) for use in self._own.get(each, ()))
                self._before[tag] = any(self._conflict(old, new) for old in pending for new in uses)
                pending = uses if self._before[tag] else pending | uses
            elif isinstance(op, ops.ConditionalOp):
                pending = self._run(control.body(tag), pending) | self._run(control.body(tag, ops.Else), pending)
            elif isinstance(op, ops.ForLoopOp | ops.DoWhileOp):
                pending = self._loop(tag, self._run(control.body(tag, ops.Initialize), pending))
            elif isinstance(op, ops.SetCoordinate) and isinstance(
                self._graph.coordinates[self._graph.connected(tag, Role.DEST)], Unroll
            ):
                pending = _any_stage(self._run(control.body(tag), _any_stage(pending)))
            else:
                pending = self._run(control.body(tag), pending)
        return pending

    def _loop(self, tag: int, pending: _Pending) -> _Pending:
        """Assume more and more at the top of a loop, until that covers what its end leaves."""
        body = self._graph.control.body(tag) + self._graph.control.body(tag, ops.ForLoopIncrement)
        entry = _any_stage(pending) | self._entries.get(tag, frozenset())
        while not (end := _any_stage(self._run(body, entry))) <= entry:
            entry |= end
        self._entries[tag] = entry
        return _any_stage(pending) | end

    def _conflict(self, old: _Use, new: _Use) -> bool:
        if old.lds != new.lds or not (old.writes or new.writes):
            return False
        if old.stage is None or new.stage is None or not old.stage.op == new.stage.op == "mod":
            return True
        distance = self._prover.simplify(new.stage.args[0] - old.stage.args[0])
        return not (distance.op == "constant" and distance.detail % self._graph.coordinates[old.lds].buffers)


def _any_stage(pending: _Pending) -> _Pending:
    """Forget which buffers were used, where the counter that says so changes."""
    return frozenset(use._replace(stage=None) for use in pending)
