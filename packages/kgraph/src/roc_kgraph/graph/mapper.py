"""The connections from operations to the coordinates that they work on."""

from __future__ import annotations

from roc_kgraph.graph.coordinates import Dimension
from roc_kgraph.graph.roles import Role
from roc_kgraph.tags import DimTag, OpTag

Key = Role | type[Dimension]
"""A role, or the type of the dimension (`User`, `MacroTile`)."""


class Mapper:
    """Maps each operation's tag to the tags of its coordinates, by key."""

    def __init__(self) -> None:
        self._connections: dict[OpTag, dict[Key, DimTag]] = {}

    def connect(self, operation: OpTag, coordinate: DimTag, key: Key) -> None:
        """Connect an operation to a coordinate, in place of any that it had under the key."""
        self._connections[operation] = {**self.connections(operation), key: coordinate}

    def get(self, operation: OpTag, key: Key) -> DimTag | None:
        return self.connections(operation).get(key)

    def connections(self, operation: OpTag) -> dict[Key, DimTag]:
        return self._connections.get(operation, {})

    def operations(self) -> list[OpTag]:
        """Return the operations that have connections."""
        return list(self._connections)

    def purge(self, operation: OpTag) -> None:
        self._connections.pop(operation, None)

    def copy(self) -> Mapper:
        new = Mapper()
        new._connections = dict(self._connections)
        return new
