"""Questions that several transforms ask of a graph."""

from __future__ import annotations

from roc_kgraph.expressions.expression import Expr
from roc_kgraph.expressions.simplify import Simplifier
from roc_kgraph.expressions.values import INDEX_LIMIT, Value
from roc_kgraph.graph import control as ops
from roc_kgraph.graph.coordinates import MacroTile, Split, SubDimension, User
from roc_kgraph.graph.kernel_graph import KernelGraph


def axes_of(graph: KernelGraph, tag: int) -> dict[int, SubDimension]:
    """Return the axes of the tensor that a tiled load or store works on, by tag."""
    coordinates = graph.coordinates
    edges = (edge for edge in coordinates.outgoing(graph.connected(tag, User)) if isinstance(coordinates[edge], Split))
    return {axis: coordinates[axis] for edge in edges for axis in coordinates.ends[edge][1]}


def contiguous_direction(graph: KernelGraph, tag: int) -> int:
    """Return the direction of a load's tile along which its tensor is expected to be contiguous."""
    rows = graph.coordinates[graph.connected(tag, MacroTile)].numbers[0]
    return int(not any(axis.fastest and axis.number == rows for axis in axes_of(graph, tag).values()))


def main_loops(graph: KernelGraph) -> list[int]:
    """Return the counted loops that do the bulk of a matrix product."""
    return [tag for tag, loop in graph.control.find(ops.ForLoopOp).items() if loop.k_tiles is not None]


class Prover:
    """Simplifies a graph's expressions with their inputs as symbols."""

    def __init__(self, graph: KernelGraph) -> None:
        self._graph = graph
        self.values = Simplifier()

    def simplify(self, expression: Expr) -> Value:
        return self.values.evaluate(expression, self._symbol, ("workitem", "workgroup", "element", "argument", "data"))[
            0
        ]

    def _symbol(self, leaf: Expr) -> list[Value]:
        high = leaf.detail - 1 if leaf.op == "element" else INDEX_LIMIT
        if leaf.op == "workitem" and self._graph.workgroup_size and leaf.detail in (0, 1, 2):
            high = self._graph.workgroup_size[leaf.detail] - 1
        return [self.values.leaf(leaf.op, leaf.dtype, leaf.detail, leaf.uniform, int(leaf.op == "data"), high)]
