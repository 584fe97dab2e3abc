"""A typed hypergraph on networkx."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, Self, TypeVar

import networkx as nx

from roc_kgraph.errors import GraphError

Node = TypeVar("Node")
Edge = TypeVar("Edge")
T = TypeVar("T")


class Hypergraph(Generic[Node, Edge]):
    """Nodes, and edges that each join several sources to several targets. Both are elements, known by integer tags.

    Elements never change, so copies of a graph share them.
    """

    kind: ClassVar[str]
    node_type: ClassVar[type]
    edge_type: ClassVar[type]

    def __init__(self) -> None:
        self.network = nx.DiGraph()
        """The bipartite graph of tags: from a source to its edge, and from an edge to its target."""
        self.elements: dict[int, Any] = {}
        self.ends: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = {}
        """The sources and the targets of each edge, in their order."""
        self._last_tag = 0

    def add(self, element: Node | Edge, sources: Iterable[int] = (), targets: Iterable[int] = ()) -> int:
        """Add a node, or an edge from sources to targets. Return its tag."""
        sources, targets = tuple(sources), tuple(targets)
        tag = self._last_tag + 1
        if isinstance(element, self.edge_type) and sources and targets:
            for end in sources + targets:
                if end not in self.elements or end in self.ends:
                    raise GraphError(f"a {type(element).__name__} edge ends at {end}, which is no {self.kind} node")
            self.ends[tag] = sources, targets
            for source in sources:
                self.network.add_edge(source, tag)
            for target in targets:
                self.network.add_edge(tag, target)
        elif isinstance(element, self.node_type) and not sources and not targets:
            self.network.add_node(tag)
        else:
            raise GraphError(f"{type(element).__name__} is neither a {self.kind} node nor an edge with two ends")
        self._last_tag = tag
        self.elements[tag] = element
        self._changed()
        return tag

    def remove(self, tag: int) -> None:
        """Remove an edge, or a node and its edges."""
        if tag not in self.ends:
            for edge in self.incoming(tag) + self.outgoing(tag):
                self.remove(edge)
        self.network.remove_node(tag)
        self.ends.pop(tag, None)
        del self.elements[tag]
        self._changed()

    def update(self, tag: int, **changes: Any) -> None:
        """Replace an element with one that has other values in some fields."""
        self.elements[tag] = dataclasses.replace(self[tag], **changes)

    def __getitem__(self, tag: int) -> Any:
        if tag not in self.elements:
            raise GraphError(f"there is no {self.kind} node {tag}")
        return self.elements[tag]

    def find(self, *types: type[T]) -> dict[int, T]:
        """Return the elements of some types, by tag."""
        return {tag: element for tag, element in self.elements.items() if isinstance(element, types)}

    def incoming(self, tag: int) -> list[int]:
        """Return the edges that have a node among their targets."""
        return sorted(self.network.predecessors(tag))

    def outgoing(self, tag: int) -> list[int]:
        """Return the edges that have a node among their sources."""
        return sorted(self.network.successors(tag))

    def label(self, tag: int) -> str:
        """Return an element's name for messages, such as `Assign(7)`."""
        return f"{type(self[tag]).__name__}({tag})"

    def check_acyclic(self) -> None:
        """Raise an error that names the nodes of a cycle, if there is one."""
        if not nx.is_directed_acyclic_graph(self.network):
            nodes = [self.label(tag) for tag, _ in nx.find_cycle(self.network) if tag not in self.ends]
            raise GraphError(f"the {self.kind} graph has a cycle: {' -> '.join([*nodes[:8], nodes[0]])}")

    def copy(self) -> Self:
        new = copy.copy(self)
        new.network, new.elements, new.ends = self.network.copy(), dict(self.elements), dict(self.ends)
        return new

    def _changed(self) -> None:
        """Forget what was derived from the graph's structure."""
