"""Graphs of operations. One runs on the stream that it is launched in, a node at a time."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable
from dataclasses import dataclass

from roc_hip.runtime.abi import Handled, read_words
from roc_hip.runtime.gpus import Gpu
from roc_hip.runtime.operations import NodeType, Operation
from roc_hip.runtime.status import HipError, Status, require
from roc_vm.device.streams import Stream as Queue


class Node(Handled):
    def __init__(self, graph: Graph, operation: Operation, dependencies: Iterable[Node]) -> None:
        super().__init__()
        self.graph, self.operation, self.dependencies = graph, operation, list(dependencies)
        graph.nodes[self] = None

    def destroy(self) -> None:
        super().destroy()
        if isinstance(self.operation, ChildGraph):
            self.operation.graph.destroy()
        self.operation = Operation()  # What it holds is freed now, though nodes and graphs refer to each other.


class Graph(Handled):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: dict[Node, None] = {}
        """In the order in which they were added."""
        self.copies: dict[Node, Node] = {}
        """If it is a clone, its node for each of the original's."""

    def clone(self) -> Graph:
        clone = Graph()
        for node in self.nodes:
            work = node.operation
            clone.copies[node] = Node(
                clone, ChildGraph(work.graph.clone()) if isinstance(work, ChildGraph) else work, ()
            )
        for node, copy in clone.copies.items():
            copy.dependencies = [clone.copies[each] for each in node.dependencies]
        return clone

    def in_order(self) -> list[Node]:
        """Return the nodes, each after those that it depends on."""
        try:
            return list(graphlib.TopologicalSorter({node: node.dependencies for node in self.nodes}).static_order())
        except graphlib.CycleError:
            raise HipError(Status.InvalidValue, "the graph has a cycle") from None

    def destroy(self) -> None:
        super().destroy()
        for node in self.nodes:
            node.destroy()


def nodes_at(address: int, count: int, graph: Graph) -> list[Node]:
    """Return the nodes in one of the program's arrays. They must be distinct nodes of a graph."""
    require((address or not count) and count <= len(graph.nodes))
    nodes = list(map(Node.find, read_words(address, count)))
    require(len(set(nodes)) == count and all(node.graph is graph for node in nodes))
    return nodes


@dataclass
class ChildGraph(Operation):
    graph: Graph
    node_type = NodeType.GRAPH


@dataclass
class Sequence(Operation):
    """A child graph as it was at some moment."""

    operations: list[Operation]
    node_type = NodeType.GRAPH

    def issue(self, gpu: Gpu, queue: Queue) -> None:
        for operation in self.operations:
            operation.issue(gpu, queue)


def frozen(operation: Operation) -> Operation:
    """Return an operation that later changes to a graph don't reach."""
    if isinstance(operation, ChildGraph):
        return Sequence([frozen(node.operation) for node in operation.graph.in_order()])
    return operation


def shape(graph: Graph) -> list[set[int]]:
    """Return the numbers of each node's dependencies."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    return [{numbers[each] for each in node.dependencies} for node in graph.nodes]


class Executable(Handled):
    """An instantiated graph. The program names its parts by the nodes that they came from."""

    def __init__(self, graph: Graph, flags: int) -> None:
        self.operations = {node: frozen(node.operation) for node in graph.in_order()}
        self.nodes, self.shape, self.flags = list(graph.nodes), shape(graph), flags
        self.disabled: set[Node] = set()
        super().__init__()
