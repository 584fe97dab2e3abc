"""The connections from operations to the coordinates that they work on."""

from __future__ import annotations

from enum import Enum


class Role(Enum):
    """What a coordinate is to an operation, where its type doesn't say."""

    DEST = "dest"
    LHS = "lhs"
    RHS = "rhs"
    LHS_SCALE = "lhs scale"
    RHS_SCALE = "rhs scale"

    @property
    def __name__(self) -> str:
        return self.name


OPERAND_ROLES = (Role.LHS, Role.RHS, Role.LHS_SCALE, Role.RHS_SCALE)
"""The operands of a Multiply."""

Key = Role | type
"""A role, or the type of the dimension (`User`, `MacroTile`)."""


class Mapper:
    """Maps each operation's tag to the tags of its coordinates, by key."""

    def __init__(self) -> None:
        self._connections: dict[int, dict[Key, int]] = {}

    def connect(self, operation: int, coordinate: int, key: Key) -> None:
        """Connect an operation to a coordinate, in place of any that it had under the key."""
        self._connections[operation] = {**self.connections(operation), key: coordinate}

    def get(self, operation: int, key: Key) -> int | None:
        return self.connections(operation).get(key)

    def connections(self, operation: int) -> dict[Key, int]:
        return self._connections.get(operation, {})

    def purge(self, operation: int) -> None:
        self._connections.pop(operation, None)

    def copy(self) -> Mapper:
        new = Mapper()
        new._connections = dict(self._connections)
        return new
