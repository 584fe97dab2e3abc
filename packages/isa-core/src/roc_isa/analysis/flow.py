"""Solves a forward data-flow problem over a control-flow graph."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from roc_isa.analysis.graph import Block, ControlFlowGraph

State = TypeVar("State")


def flow_forward(
    graph: ControlFlowGraph,
    entry: State,
    transfer: Callable[[Block, State], State],
    join: Callable[[State, State], State],
    taken: Callable[[Block, State], Sequence[Block]] | None = None,
    repeat: Callable[[State], State] | None = None,
) -> dict[Block, State]:
    """Return the state at the start of each block that control reaches.

    The last call of `transfer` on a block has that block's final state, so a pass may keep what it found there.
    `taken` narrows a block's successors, given the state at its end. `repeat` acts on an edge that closes a loop.
    """
    order = graph.reverse_postorder
    states = {graph.entry: entry}
    queued = {0}
    queue = [0]
    while queue:
        rank = heapq.heappop(queue)
        queued.remove(rank)
        block = order[rank]
        leaving = transfer(block, states[block])
        for successor in taken(block, leaving) if taken else block.successors:
            if successor in states:
                known = states[successor]
                arriving = repeat(leaving) if repeat and successor.rank <= rank else leaving
                joined = known if known == arriving else join(known, arriving)
                if joined == known:
                    continue
                states[successor] = joined
            else:
                states[successor] = leaving
            if successor.rank not in queued:
                queued.add(successor.rank)
                heapq.heappush(queue, successor.rank)
    return states
