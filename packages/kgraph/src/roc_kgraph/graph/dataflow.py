"""Derives the DataFlow edges of the coordinate graph from the operations."""

from __future__ import annotations

from roc_kgraph.graph import control as ops
from roc_kgraph.graph.coordinates import DataFlow, MacroTile
from roc_kgraph.graph.kernel_graph import KernelGraph
from roc_kgraph.graph.tracer import READ, WRITE, ControlFlowRWTracer
from roc_kgraph.tags import DimTag, OpTag


def with_data_flow(graph: KernelGraph) -> KernelGraph:
    """Return a copy of a graph with a DataFlow edge for each way in which a value is made from others.

    A variable that a loop updates flows into itself. Addresses and conditions only choose data, so they don't count.
    """
    graph = graph.transform()
    tracer = ControlFlowRWTracer(graph)
    flows = {
        (sources, record.coordinate): None
        for record in tracer.coordinates_read_write()
        if record.rw is not READ and (sources := data_read_by(graph, tracer, record.control))
    }
    for sources, target in flows:
        graph.coordinates.add(DataFlow(), sources, [target])
    return graph


def data_read_by(graph: KernelGraph, tracer: ControlFlowRWTracer, tag: OpTag) -> tuple[DimTag, ...]:
    """Return the coordinates whose data an operation takes in."""
    op, records = graph.control[tag], tracer.op_read_write(tag)
    # The tracer has an Exchange read its destination too, but only a product adds to what is there.
    read = [each for _, each, rw in records if rw is READ or (rw is not WRITE and isinstance(op, ops.Multiply))]
    if isinstance(op, ops.MemoryOperation):
        # The tile of a direct load only gives the shape: it never holds data.
        shape = graph.mapper.get(tag, MacroTile) if isinstance(op, ops.LoadTileDirect2LDS) else None
        read = [each for each in read if each in graph.mapper.connections(tag).values() and each != shape]
    return tuple(dict.fromkeys(read))
