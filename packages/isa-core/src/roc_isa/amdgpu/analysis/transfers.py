"""Finds loads from LDS that come before anything can have filled it.

Which transfer a load depends on is a matter of addresses. But if a kernel has only started transfers, and has neither
waited for one nor stored to LDS, then whatever it loads is not there yet.
"""

from __future__ import annotations

from typing import cast

from roc_isa.amdgpu.analysis.registers import LDS_TRANSFER
from roc_isa.amdgpu.analysis.rules import has_any
from roc_isa.amdgpu.analysis.steps import Model, Program
from roc_isa.amdgpu.analysis.waits import MissingWait
from roc_isa.analysis.flow import flow_forward
from roc_isa.analysis.graph import Block, ControlFlowGraph

Started = frozenset[int] | None
"""The queues in which transfers have started, or None once LDS may hold data."""

_MAY_FILL = "DS+store generic_address+store call s_wait_idle"


def loads_before_transfers(model: Model, graph: ControlFlowGraph, program: Program) -> dict[Block, MissingWait]:
    """Return the wait that the first such load of a kernel lacks, if there is one."""
    if not model.has_seen_transfers:
        return {}
    queues = model.counters.queues
    missing: dict[Block, MissingWait] = {}

    def transfer(block: Block, started: Started) -> Started:
        missing.pop(block, None)
        for position, step in enumerate(program[block]):
            if started is None or has_any(step.tags, _MAY_FILL):
                return None
            if any(queues[number].counter in step.waits for number in started):
                return None
            if started and block not in missing and has_any(step.tags, "DS+load"):
                counts = {queues[number].counter: 0 for number in sorted(started)}
                missing[block] = MissingWait(position, counts, [(min(started), LDS_TRANSFER)])
            started |= {number for number, held in step.events if held & LDS_TRANSFER}
        return started

    flow_forward(graph, cast(Started, frozenset()), transfer, _join)
    return dict(sorted(missing.items(), key=lambda item: item[0].rank)[:1])


def _join(one: Started, other: Started) -> Started:
    return None if one is None or other is None else one | other
