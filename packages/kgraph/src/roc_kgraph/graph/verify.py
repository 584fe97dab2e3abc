"""Checks what must hold of every graph, and the post-conditions of the transforms that have run on it."""

from __future__ import annotations

from collections.abc import Iterator

from roc_kgraph.errors import GraphError
from roc_kgraph.graph import control as ops
from roc_kgraph.graph.coordinates import LDS, User
from roc_kgraph.graph.dataflow import data_read_by
from roc_kgraph.graph.kernel_graph import KernelGraph
from roc_kgraph.graph.roles import Role
from roc_kgraph.graph.tracer import READ, ControlFlowRWTracer


def verify(graph: KernelGraph) -> None:
    """Raise a GraphError for the first rule that a graph breaks. Compiling doesn't call this."""
    check_root(graph)
    for problem in _malformed(graph):
        raise GraphError(problem)
    for name, violations in graph.postconditions.items():
        for problem in violations(graph):
            raise GraphError(f"{name}'s post-condition is broken: {problem}")


def check_root(graph: KernelGraph) -> None:
    """Raise an error unless all operations are inside one Kernel."""
    control, roots = graph.control, graph.control.roots()
    if not roots or not isinstance(control[roots[0]], ops.Kernel) or len(roots) > 1:
        strays = [tag for tag in roots if not isinstance(control[tag], ops.Kernel)] or roots[1:]
        raise GraphError(
            f"{control.label(strays[0])} is not inside the Kernel" if strays else "the graph has no Kernel"
        )


def _malformed(graph: KernelGraph) -> Iterator[str]:
    control, coordinates = graph.control, graph.coordinates
    for tag in graph.mapper.operations():
        if tag not in control.nodes:
            yield f"the mapper has connections for operation {tag}, which isn't there"
        for key in graph.mapper.connections(tag):
            graph.connected(tag, key)
    tracer, defined = ControlFlowRWTracer(graph), set(coordinates.find(User, LDS))
    for tag in control.walk():
        if isinstance(control[tag], ops.SetCoordinate):
            defined.add(graph.connected(tag, Role.DEST))
        elif not isinstance(control[tag], ops.ForLoopOp | ops.DoWhileOp):  # A loop's test reads what its bodies write.
            for each in data_read_by(graph, tracer, tag):
                if each not in defined:
                    yield f"{control.label(tag)} reads {coordinates.label(each)}, which nothing has written"
            defined.update(record.coordinate for record in tracer.op_read_write(tag) if record.rw is not READ)
