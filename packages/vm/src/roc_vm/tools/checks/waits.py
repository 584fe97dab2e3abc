"""Finds the use of a register before the load that fills it was waited for.

Tracing turns each stretch of instructions into a script of uses, loads and waits, which one native routine plays.
"""

from __future__ import annotations

import enum
import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from roc_isa.amdgpu.registers import AGPR_BASE, NAMED_SCALARS
from roc_isa.analysis import wait_counters
from roc_isa.semantics import File, Machine, Slot
from roc_isa.semantics.ir import FILE_SIZES
from roc_vm.engines.jit.probe import add_probe
from roc_vm.native.builder import Builder, Record, Routine, Var
from roc_vm.tools.checks.races import land_transfers
from roc_vm.tools.checks.records import MAX_QUEUES, Problem, report, wave_checks

if TYPE_CHECKING:
    from roc_isa import Instruction

_FIRST = {"s": 0, "v": FILE_SIZES[File.SCALAR], "a": FILE_SIZES[File.SCALAR] + AGPR_BASE}
_NO_QUEUE = MAX_QUEUES


class _Step(enum.IntEnum):
    """A script's rows are one of these and three numbers."""

    USE = 0
    """The register, the instruction, and a queue that is sure to fill the register first."""
    ISSUE = 1
    """The queue; how many of its events can be outstanding; and whether this one fills anything."""
    FILL = 2
    """The register, the instruction, and which of the instruction's events the last was."""
    WAIT = 3
    """The queue, and how many of its events may stay outstanding."""


def register_name(number: int) -> str:
    """Return the name of a register in a finding."""
    named = next((name for name in ("vcc_lo", "vcc_hi") if NAMED_SCALARS[name] == number), None)
    bank = "s" if number < _FIRST["v"] else "v"
    return named or f"{bank}{number - _FIRST[bank]}"


def _numbers(names: Iterable[str]) -> set[int]:
    general = {_FIRST[name[0]] + int(name[1:]) for name in names if name[0] in _FIRST and name[1:].isdigit()}
    return general | {NAMED_SCALARS[name] for name in names if name.startswith("vcc_")}


class Script:
    """The rows of one trace that have yet to be handed to a probe."""

    def __init__(self, trace: Machine, tg_split: bool) -> None:
        self._tg_split = tg_split
        self._trace, self._counters = trace, wait_counters(trace.arch)
        self._rows: list[tuple[int, int, int, int]] = []
        self._flushed: list[tuple[int, int, int, int]] = []
        self._fills_lds = False
        self._settled: set[int] = set()
        self.affects_lds = False
        """Whether the rows must be played before the next access to LDS."""

    def add(self, inst: Instruction, site: int, fills_lds: bool) -> None:
        """Add what an instruction uses, starts and waits for."""
        events, written = self._counters.raised(inst, self._tg_split), _numbers(inst.defs | inst.implicit_defs)
        used = set() if inst.indexed else written | _numbers(inst.uses | inst.implicit_uses)
        sources = [each.register for role, each in inst.operands.items() if role not in ("vdst", "sdst")]
        only_written = written - _numbers([name for run in sources if run for name in run.names])
        in_order = events[0].queue if len(events) == 1 and events[0].overwrites_in_order else _NO_QUEUE
        for register in sorted(used - self._settled):
            self._rows.append((_Step.USE, register, site, in_order if register in only_written else _NO_QUEUE))
        self._settled |= used
        for number, event in enumerate(events[:2]):
            limit = self._counters.counters[event.counter].limit if event.in_order else 1 << 31
            self._rows.append((_Step.ISSUE, event.queue, limit, bool(written) or fills_lds))
            self._rows += [(_Step.FILL, register, site, number) for register in sorted(written)]
            self._settled -= written
            self.affects_lds |= fills_lds
            self._fills_lds |= fills_lds
        for counter, outstanding in self._counters.waited(inst).items():
            self._wait(self._counters.counters[counter].name, outstanding)
        for number, queue in enumerate(self._counters.queues):
            if inst.opcode in queue.drained_by.split():
                self._rows.append((_Step.WAIT, number, 0, 0))

    def _wait(self, counter: str, outstanding: int) -> None:
        for number, queue in enumerate(self._counters.queues):
            if queue.counter == counter and (queue.in_order or not outstanding):
                self._rows.append((_Step.WAIT, number, outstanding, 0))
                self.affects_lds = True

    def wait_for_everything(self) -> None:
        for counter in self._counters.counters:
            self._wait(counter.name, 0)

    @functools.cached_property
    def _is_self_contained(self) -> bool:
        """Whether the whole trace waits for each of its own loads, and does so before it uses it."""
        queues: defaultdict[int, list[set[int]]] = defaultdict(list)
        for step, subject, second, third in self._flushed:
            if step == _Step.ISSUE:
                queues[subject].append(filled := set())
            elif step == _Step.FILL:
                filled.add(subject)
            elif step == _Step.WAIT:
                del queues[subject][: max(len(queues[subject]) - second, 0)]
            elif any(subject in event for queue, events in queues.items() if queue != third for event in events):
                return False
        return not self._fills_lds and not any(map(any, queues.values()))

    def flush(self) -> None:
        """Have the rows so far played. Most traces' rows matter only while an earlier load is awaited."""
        rows, self._rows, self.affects_lds = self._rows, [], False
        self._flushed += rows

        def emit(builder: Builder, group: Var, epoch: Var) -> None:
            with builder.when((wave_checks(group).awaited.get() != 0) | (not self._is_self_contained)):
                table = builder.table("i32", [number for row in rows for number in row])
                builder.call(_PLAY, group, table, 16 * len(rows), epoch)

        if rows:
            add_probe(self._trace, emit, self._trace.scalar(Slot.SIGNALS).node)


def _play(builder: Builder, group: Var, script: Var, size: Var, epoch: Var) -> None:
    wave = wave_checks(group)
    with builder.count(size, 16) as (offset, next_row):
        step, subject, second, third = ((script + offset + 4 * field).load("i32") for field in range(4))
        with builder.when(step == _Step.USE):
            for slot in range(2):
                ticket = wave.tickets[subject][slot].get()
                queue = ticket % MAX_QUEUES
                with builder.when((ticket > wave.complete[queue].get()) & (queue != third.resize("i64")), rare=True):
                    report(
                        group, Problem.REGISTER_IN_FLIGHT, second, 0, subject.resize("i64"), wave.sites[subject].get()
                    )
                    builder.goto(next_row)
            builder.goto(next_row)
        with builder.when(step == _Step.FILL):
            wave.tickets[subject][third].set(wave.last_ticket.get())
            wave.sites[subject].set(second)
            builder.goto(next_row)
        with builder.when(step == _Step.ISSUE):
            ticket = wave.issued[subject].get() + MAX_QUEUES | subject.resize("i64")
            wave.issued[subject].set(ticket)
            wave.last_ticket.set(ticket)
            with builder.when(third != 0):
                wave.needed[subject].set(ticket)
                wave.awaited.set(wave.awaited.get() | subject.like(1) << subject)
        _complete(wave, subject, second)
        with builder.when((step == _Step.WAIT) & (wave.transfer_count.get() != 0)):
            land_transfers(group, epoch, everything=False)


def _complete(wave: Record, queue: Var, outstanding: Var) -> None:
    reached = wave.issued[queue].get().intrinsic("usub.sat", outstanding.resize("i64") * MAX_QUEUES)
    complete = reached.intrinsic("umax", wave.complete[queue].get())
    wave.complete[queue].set(complete)
    wave.awaited.set(wave.awaited.get() & ~((complete >= wave.needed[queue].get()).resize("i32") << queue))


_PLAY = Routine("check.play", "void", ("ptr", "ptr", "i64", "i32"), _play)
