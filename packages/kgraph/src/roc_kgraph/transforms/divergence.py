"""Finds where work-items part ways, and rebuilds such control flow so that all of them reach its barriers."""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import replace

import networkx as nx

from roc_kgraph.expressions.datatypes import boolean, index, u32
from roc_kgraph.expressions.expression import Expr, RegisterType, ceil_div, data_flow_tag, literal, post_order
from roc_kgraph.graph import control as ops
from roc_kgraph.graph.coordinates import LDS, VGPR, Access, Linear, MacroTile
from roc_kgraph.graph.kernel_graph import KernelGraph
from roc_kgraph.graph.roles import Role
from roc_kgraph.graph.tracer import expressions_of
from roc_kgraph.tags import DimTag, OpTag

BRANCHES = (ops.ConditionalOp, ops.ForLoopOp, ops.DoWhileOp)
_LOADS = (ops.LoadVGPR, ops.LoadSGPR, ops.LoadLDSTile, ops.LoadTiled)
_LANE = "lane"
"""Stands for the work-item's position, from which all differences between work-items come."""


def find_divergent(graph: KernelGraph) -> set[OpTag]:
    """Return the conditionals and loops that a workgroup's work-items may take differently.

    The others whose condition is held for each lane, as a variable is, are marked `convergent`.
    """
    control = graph.control
    suspects = {
        tag: op for tag in control.walk() if isinstance(op := control[tag], BRANCHES) and not op.condition.uniform
    }
    if not suspects:
        return set()
    # An edge says that if its source differs between work-items, so may its target. Coordinates stand in it
    # as their tags, and operations as the negatives of theirs.
    influence = nx.DiGraph([(_LANE, _LANE)])
    homes: dict[DimTag, tuple[OpTag, ...]] = {}

    def visit(tags: list[OpTag], around: tuple[OpTag, ...]) -> None:
        for tag in tags:
            op = control[tag]
            for leaf in post_order(expressions_of(op)):
                if not leaf.args and not leaf.uniform:
                    influence.add_edge(leaf.detail if leaf.op == "data" else _LANE, -tag)
            keys = (VGPR, MacroTile, Linear) if isinstance(op, _LOADS) else (Role.DEST,)
            for written in filter(None, (graph.mapper.get(tag, key) for key in keys)):
                influence.add_edge(-tag if isinstance(op, (ops.Assign, ops.SetCoordinate, *_LOADS)) else _LANE, written)
                home = homes.setdefault(written, around)
                influence.add_edges_from((-branch, written) for branch in around if branch not in home)
            for region in ops.REGIONS:
                if inside := control.body(tag, region):
                    nests = isinstance(op, BRANCHES) and region is not ops.Initialize
                    visit(inside, (*around, tag) if nests else around)

    visit(control.roots(), ())
    varying = nx.descendants(influence, _LANE)
    for tag, op in suspects.items():
        if -tag not in varying:
            control[tag] = replace(op, convergent=True)
    return {tag for tag in suspects if -tag in varying}


class Reconverge:
    """Takes some operations, which all work-items must reach, out of the divergent control flow around them.

    A conditional is cut at each of them, and every piece runs under a guard: the condition, saved. A loop goes on
    until no work-item of the workgroup is left in it, with its body under a guard too.
    """

    def __init__(self, graph: KernelGraph, divergent: set[OpTag], meetings: set[OpTag]) -> None:
        self._graph, self._divergent, self._meetings = graph, divergent, meetings
        control = graph.control
        # The control graph is slow to query while it changes, so its nesting is read first.
        self._bodies = {(tag, region): control.body(tag, region) for tag in control.walk() for region in ops.REGIONS}
        self._holding = set(meetings)
        for (tag, _), inside in reversed(self._bodies.items()):
            if not self._holding.isdisjoint(inside):
                self._holding.add(tag)
        self._votes: DimTag | None = None
        """The LDS of `_vote`."""

    def rebuild(self, tag: OpTag) -> None:
        """Rebuild what is inside an operation that all work-items reach."""
        for region in ops.REGIONS:
            if not self._holding.isdisjoint(inside := self._bodies[tag, region]):
                self._graph.control.chain(tag, self._lift(inside, None), region)

    def _lift(self, tags: list[OpTag], guard: Expr | None) -> list[OpTag]:
        """Return operations for all work-items to run, which do what some others do where a guard holds."""
        lifted = []
        for holding, run in itertools.groupby(self._graph.detach(tags), self._holding.__contains__):
            if not holding:
                lifted += self._guarded(list(run), guard)
                continue
            for tag in run:
                op = self._graph.control[tag]
                if tag in self._meetings or (guard is None and tag not in self._divergent):
                    self.rebuild(tag)
                    lifted.append(tag)
                elif isinstance(op, ops.ForLoopOp):
                    lifted += self._loop(tag, op, guard)
                elif isinstance(op, ops.ConditionalOp) and (
                    op.mode is ops.ConditionalMode.EXEC or not self._bodies[tag, ops.Else]
                ):
                    lifted += self._conditional(tag, op, guard)
                else:  # The generator refuses the barrier inside it.
                    lifted += self._guarded([tag], guard)
        return lifted

    def _conditional(self, tag: OpTag, op: ops.ConditionalOp, guard: Expr | None) -> list[OpTag]:
        taken, lifted = self._saved(op.condition, guard)
        lifted += self._lift(self._bodies[tag, ops.Body], taken)
        lifted += self._lift(self._bodies[tag, ops.Else], ~taken if guard is None else guard & ~taken)
        self._remove(tag)
        return lifted

    def _loop(self, tag: OpTag, op: ops.ForLoopOp, guard: Expr | None) -> list[OpTag]:
        graph = self._graph
        start = self._lift(self._bodies[tag, ops.Initialize], guard)
        going, test = self._saved(op.condition, guard)
        anyone = data_flow_tag(graph.coordinates.add(VGPR()), RegisterType.SCALAR, boolean)
        body = self._lift(self._bodies[tag, ops.Body] + self._bodies[tag, ops.ForLoopIncrement], going)
        body += self._guarded([self._assign(going, op.condition)], going)
        loop = graph.operation(ops.ForLoopOp(anyone, op.name))
        graph.control.chain(loop, body + self._vote(going, anyone))
        self._remove(tag)
        return [*start, *test, *self._vote(going, anyone), loop]

    def _vote(self, condition: Expr, result: Expr) -> list[OpTag]:
        """Tell every work-item whether a condition holds in any of them. Each wave has a word of LDS for that."""
        graph = self._graph
        assert graph.workgroup_size
        waves, (width, height, _) = ceil_div(graph.workitems, graph.target.wave_size), graph.workgroup_size
        lds = self._votes = self._votes or graph.coordinates.add(LDS(u32, "votes", size=waves))
        x, y, z = (Expr("workitem", index, (), axis, uniform=False) for axis in range(3))
        own = Access(((z * height + y) * width + x) // graph.target.wave_size)

        def word(register_type: RegisterType) -> Expr:
            return data_flow_tag(graph.coordinates.add(VGPR()), register_type, u32)

        def write(vote: int) -> list[OpTag]:
            data = word(RegisterType.VECTOR)
            store = graph.operation(ops.StoreLDSTile(u32, own), {LDS: lds, VGPR: data.detail})
            return [self._assign(data, literal(vote, u32)), store]

        votes = [word(RegisterType.SCALAR) for _ in range(waves)]
        reads = [
            graph.operation(ops.LoadLDSTile(u32, Access(literal(wave, index))), {LDS: lds, VGPR: vote.detail})
            for wave, vote in enumerate(votes)
        ]
        return [
            *write(0),
            *self._guarded(write(1), condition),
            graph.operation(ops.Barrier()),
            *reads,
            graph.operation(ops.Barrier()),
            self._assign(result, functools.reduce(operator.or_, votes) != 0),
        ]

    def _saved(self, condition: Expr, guard: Expr | None) -> tuple[Expr, list[OpTag]]:
        """Return a variable that holds where both a guard and a condition do, and the operations that set it."""
        saved = data_flow_tag(self._graph.coordinates.add(VGPR()), RegisterType.VECTOR, boolean)
        cleared = [] if guard is None else [self._assign(saved, literal(False))]
        return saved, cleared + self._guarded([self._assign(saved, condition)], guard)

    def _assign(self, variable: Expr, value: Expr) -> OpTag:
        register_type = RegisterType.SCALAR if variable.uniform else RegisterType.VECTOR
        return self._graph.operation(ops.Assign(register_type, value), {Role.DEST: variable.detail})

    def _guarded(self, tags: list[OpTag], guard: Expr | None) -> list[OpTag]:
        if guard is None:
            return tags
        conditional = self._graph.operation(ops.ConditionalOp(guard, name="guard"))
        self._graph.control.chain(conditional, tags)
        return [conditional]

    def _remove(self, tag: OpTag) -> None:
        self._graph.control.remove(tag)
        self._graph.mapper.purge(tag)
