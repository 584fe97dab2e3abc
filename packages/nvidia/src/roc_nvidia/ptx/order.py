"""Puts off loads until a matrix product needs them.

AMD's compilers load many operands ahead. Here a product takes far longer than a load, and needs their registers more.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from roc_isa.semantics.ir import Node
from roc_isa.semantics.ops import Flag, having
from roc_nvidia.ptx.lanewise import DOUBTFUL

_CAN_WAIT = having(Flag.LANE_WISE) - DOUBTFUL | {"result"}
_EFFECTS = having(Flag.EFFECT)


def with_late_loads(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yield nodes in an order in which no load passes another of its space, or any other effect."""
    waiting: dict[Node, None] = {}
    for node in nodes:
        follows_one = not waiting.keys().isdisjoint(node.args)
        if node.op == "load" or (follows_one and node.op in _CAN_WAIT):
            waiting[node] = None
            continue
        if follows_one or node.op in _EFFECTS:
            for each in list(waiting) if node.op in _EFFECTS else _needed(node, waiting):
                del waiting[each]
                yield each
        yield node
    yield from waiting


def _needed(node: Node, waiting: dict[Node, None]) -> list[Node]:
    """Return those of the waiting nodes that must come before another."""
    wanted, spaces, needed = set(node.args), set(), []
    for each in reversed(waiting):
        if each in wanted or (each.op == "load" and each.attr.space in spaces):
            wanted.update(each.args)
            spaces |= {each.attr.space} if each.op == "load" else set()
            needed.append(each)
    return needed[::-1]
