"""Simplifies a graph's expressions before any of their inputs is known."""

from __future__ import annotations

from roc_kgraph.expressions.expression import Expr
from roc_kgraph.expressions.simplify import Simplifier
from roc_kgraph.expressions.values import INDEX_LIMIT, Value
from roc_kgraph.graph.kernel_graph import KernelGraph


class Prover:
    """Simplifies a graph's expressions with their inputs as symbols."""

    def __init__(self, graph: KernelGraph) -> None:
        self._graph = graph
        self.values = Simplifier()

    def simplify(self, expression: Expr) -> Value:
        lasting = ("workitem", "workgroup", "element", "argument", "data")
        return self.values.evaluate(expression, self._symbol, lasting)[0]

    def _symbol(self, leaf: Expr) -> list[Value]:
        high = leaf.detail - 1 if leaf.op == "element" else INDEX_LIMIT
        if leaf.op == "workitem" and self._graph.workgroup_size and leaf.detail in (0, 1, 2):
            high = self._graph.workgroup_size[leaf.detail] - 1
        return [self.values.leaf(leaf.op, leaf.dtype, leaf.detail, leaf.uniform, int(leaf.op == "data"), high)]
