"""What one instruction does to a processor's wait counters."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from roc_isa.amdgpu.analysis.access import tags_of
from roc_isa.amdgpu.analysis.rules import Holds, Queue, Rules, Wait, has_any
from roc_isa.architecture import Architecture
from roc_isa.registry import get_architecture
from roc_isa.target import target

if TYPE_CHECKING:
    from roc_isa.instruction import Instruction


class Event(NamedTuple):
    """One increment of a counter, which is undone when the operation completes."""

    counter: int
    """An index into `WaitCounters.counters`."""
    queue: int
    """Events with one number here are of one kind. Those of different kinds complete in any order."""
    name: str
    in_order: bool
    """Whether the events of its queue complete in the order in which they were raised."""
    overwrites_in_order: bool
    """Whether it may write a register that an earlier event of its queue has yet to, if it is the only event."""


class WaitCounters:
    """A processor's counters.

    After a wait for N, an event is complete if N is 0, or if it is in order and its queue has N later ones.
    """

    def __init__(self, rules: Rules) -> None:
        self.counters = tuple(rules.counters)
        self.queues = tuple(rules.queues)
        self._index = {counter.name: index for index, counter in enumerate(self.counters)}
        self._waits = {wait.opcode: wait for wait in rules.waits}
        self.limits = {counter.name: counter.limit for counter in self.counters}

    def raised(self, inst: Instruction, tg_split: bool = False) -> tuple[Event, ...]:
        """Return the events whose completion says that an instruction's results, in registers or memory, are there."""
        return tuple(
            Event(self._index[queue.counter], number, queue.name, queue.in_order, queue.overwrites_in_order)
            for number, queue in self.joined(tags_of(inst, tg_split))
            if queue.holds is Holds.RESULTS and not queue.expert
        )

    def waited(self, inst: Instruction) -> dict[int, int]:
        """Return how many events an instruction lets stay outstanding, for each counter that it waits for."""
        return {self._index[name]: count for name, count in self.waited_by_name(inst).items()}

    def joined(self, tags: frozenset[str]) -> list[tuple[int, Queue]]:
        """Return the queues that instructions with some tags join, each with its number."""
        return [
            (number, queue)
            for number, queue in enumerate(self.queues)
            if has_any(tags, queue.raised_by) and not has_any(tags, queue.but)
        ]

    def waited_by_name(self, inst: Instruction) -> dict[str, int]:
        """Do as `waited`, with the names of counters for their indices."""
        wait = self._waits.get(inst.opcode)
        if wait is None and inst.opcode in ("s_wait_idle", "s_waitcnt"):  # With no fields left, it waits for all.
            return dict.fromkeys(self.limits, 0)
        if wait is None or any(operand.register for operand in inst.operands.values()):
            return {}  # A register adds an unknown amount to the count.
        immediate = inst.operands["simm16"].value
        counts = {}
        for name, pieces in wait.fields.items():
            count = 0
            for offset, width in reversed(pieces):
                count = count << width | immediate >> offset & (1 << width) - 1
            if count < self.limits[name]:
                counts[name] = count
        return counts

    def assembly(self, counts: Mapping[str, int]) -> list[str]:
        """Return the fewest instructions that wait until some counters, by name, are no higher than their counts."""
        left = dict(counts)
        lines = []
        for wait in self._waits.values():
            covered = {name: left[name] for name in wait.fields if name in left}
            if covered and ("{named}" in wait.text or len(covered) == len(wait.fields)):
                lines.append(_text(wait, covered))
                left = {name: count for name, count in left.items() if name not in covered}
        return lines


def _text(wait: Wait, counts: Mapping[str, int]) -> str:
    named = " ".join(f"{wait.prefix}{name}({count})" for name, count in counts.items())
    immediate = sum(count << wait.fields[name][0][0] for name, count in counts.items())
    return wait.text.format(opcode=wait.opcode, named=named, immediate=immediate)


def wait_counters(arch: str | Architecture) -> WaitCounters:
    """Return the wait counters of a processor."""
    return _wait_counters(get_architecture(arch))


@functools.cache
def _wait_counters(arch: Architecture) -> WaitCounters:
    return WaitCounters(target(arch).hazards)
