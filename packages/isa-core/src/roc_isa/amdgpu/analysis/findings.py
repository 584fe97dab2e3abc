"""Checks one function for missing waits and hazard fixes, and says what is wrong."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from roc_isa.amdgpu.analysis.hazards import MissingFix, missing_fixes
from roc_isa.amdgpu.analysis.registers import LDS_TRANSFER, REGISTERS, describe
from roc_isa.amdgpu.analysis.rules import Holds
from roc_isa.amdgpu.analysis.steps import Model, Program, Purpose, Step
from roc_isa.amdgpu.analysis.transfers import loads_before_transfers
from roc_isa.amdgpu.analysis.waits import MissingWait, missing_waits
from roc_isa.analysis.graph import Block, ControlFlowGraph

_SEARCH_LIMIT = 4000
# A model keeps every instruction that it has seen, and a library has many targets.
_model = functools.lru_cache(maxsize=2)(Model)


@dataclass(frozen=True)
class Site:
    """An instruction in a function."""

    address: int
    text: str


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or that could not be checked."""

    kind: str
    """`wait`, `hazard`, `register` or `unchecked`."""
    address: int
    instruction: str
    message: str
    cause: Site | None = None
    """The earlier instruction that it conflicts with."""
    fix: tuple[str, ...] = ()
    """The lines of assembly that would put it right, directly before the instruction."""
    function: str = ""


def check_graph(
    graph: ControlFlowGraph, *, xnack: bool = True, called: bool = False, strict: bool = False
) -> list[Finding]:
    """Return the missing waits and hazard fixes of a kernel, or of a function that is `called`, by address.

    `xnack` says whether the code may run with page faults replayed, as it may unless its target has `xnack-`.
    `strict` adds the rules on which LLVM and AMD's manuals disagree.
    """
    model = checking_model(graph, xnack, strict)
    return check_program(model, graph, model.program(graph), called)


def checking_model(graph: ControlFlowGraph, xnack: bool, strict: bool, tg_split: bool = False) -> Model:
    """Return the rules by which to check a function."""
    first = graph.entry.instructions[0]
    return _model(first.arch, first.wave_size, xnack, Purpose.CHECK_STRICTLY if strict else Purpose.CHECK, tg_split)


def check_program(model: Model, graph: ControlFlowGraph, program: Program, called: bool) -> list[Finding]:
    """Do as `check_graph`, for a function whose steps are at hand."""
    waits = missing_waits(model, graph, program, called, {})
    for block, wait in ({} if called else loads_before_transfers(model, graph, program)).items():
        waits[block] = [*waits.get(block, ()), wait]
    fixes = missing_fixes(model, graph, program, called)
    findings = [_wait_finding(model, program, block, wait, called) for block in waits for wait in waits[block]]
    findings += [_hazard_finding(model, program, block, fix) for block in fixes for fix in fixes[block]]
    return sorted(findings, key=lambda finding: finding.address)


def _wait_finding(model: Model, program: Program, block: Block, wait: MissingWait, called: bool) -> Finding:
    step = program[block][wait.position]
    number, mask = wait.conflicts[0]
    queue = model.counters.queues[number]
    cause = _nearest(program, block, wait.position, lambda each: dict(each.events).get(number, 0) & mask)
    name = describe(mask & (step.reads | step.writes) or mask)
    if queue.holds is Holds.SOURCES:
        message = f"{name} is overwritten while {queue.name} may still read it"
    elif mask == LDS_TRANSFER:
        message = "LDS is read with no wait for any transfer that fills it"
    elif not mask & REGISTERS:
        message = "the barrier is reached before an LDS store has completed"
    elif not mask & (step.reads | step.writes):
        message = f"the function returns while {queue.name} may still write {name}"
    else:
        source = "any load that the caller left in flight" if called and not cause else f"{queue.name} that writes it"
        message = f"{name} is {'read' if step.reads & mask else 'overwritten'} with no wait for {source}"
    lines = tuple(model.counters.assembly(wait.counts))
    return Finding("wait", block.addresses[wait.position], str(step.inst), message, cause, lines)


def _hazard_finding(model: Model, program: Program, block: Block, fix: MissingFix) -> Finding:
    number = model.windows[fix.hazard.window]
    cause = _nearest(program, block, fix.position, lambda each: _opens(each, number) & fix.registers)
    message = fix.hazard.name + (
        f" ({describe(fix.registers)})" if fix.registers > 0 and fix.registers & REGISTERS else ""
    )
    text = str(block.instructions[fix.position])
    return Finding("hazard", block.addresses[fix.position], text, message, cause, tuple(fix.lines))


def _opens(step: Step, window: int) -> int:
    return sum(mask for number, mask, *_ in (*step.opens, *step.inherits) if number == window)


def _nearest(program: Program, block: Block, position: int, matches: Callable[[Step], int]) -> Site | None:
    """Search back from an instruction. That is cheaper than carrying every possible cause through correct code."""
    pending = deque([(block, position)])
    seen: set[Block] = set()
    budget = _SEARCH_LIMIT
    while pending and budget > 0:
        block, end = pending.popleft()
        steps = program[block]
        for index in reversed(range(max(end - budget, 0), end)):
            if matches(steps[index]):
                return Site(block.addresses[index], str(steps[index].inst))
        budget -= end
        earlier = [each for each in block.predecessors if each in program and each not in seen]
        seen.update(earlier)
        pending.extend((each, len(program[each])) for each in earlier)
    return None
