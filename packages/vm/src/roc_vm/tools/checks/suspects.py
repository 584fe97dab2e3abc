"""Picks the findings that a replay is to judge: see the `replay` package."""

from __future__ import annotations

from typing import NamedTuple

from roc_vm.tools.checks import stamps
from roc_vm.tools.checks.records import ARBITRARY_READS, SUSPECTS, Finding, Problem
from roc_vm.tools.checks.tracer import CheckingTracer


class Case(NamedTuple):
    """A launch's findings, sorted for a replay."""

    suspects: list[Finding]
    others: list[Finding]
    known_uses: set[tuple[int, int]]
    """The problem and the site of each use of unset bits that the replay may meet again, with no suspect to blame."""
    has_reads: bool
    """Whether some suspects are reads that race or are out of range."""


def case_of(tracer: CheckingTracer, rows: list[Finding]) -> Case:
    """Sort a launch's findings.

    A replay can't tell one unset bit from another. So if some are stored anyway, it can't clear a read.
    """
    padding = {(row.problem, row.site) for row in rows if _is_padding(tracer, row)}
    stored = {(row.problem, row.site) for row in rows if row.problem in _STORES} - padding
    suspects, others = list[Finding](), list[Finding]()
    for row in rows:
        is_suspect = _is_suspect(tracer, row) and not (stored and row.problem in ARBITRARY_READS)
        (suspects if is_suspect else others).append(row)
    has_reads = any(row.problem in ARBITRARY_READS for row in suspects)
    known = padding if has_reads else {(row.problem, row.site) for row in others}
    return Case(suspects, others, known, has_reads)


_STORES = Problem.UNDEFINED_STORE, Problem.UNDEFINED_PART


def _is_padding(tracer: CheckingTracer, row: Finding) -> bool:
    return row.problem == Problem.UNDEFINED_PART and tracer.is_copy(row.site)


def _is_suspect(tracer: CheckingTracer, row: Finding) -> bool:
    if row.problem not in SUSPECTS:
        return False
    site = stamps.other_site(row) if row.problem == Problem.OVERWRITTEN_LDS_READ else row.site
    if isinstance(inst := tracer.decode(site), str):
        return False
    if row.problem == Problem.UNDEFINED_BRANCH:
        return "exec_lo" in inst.defs | inst.implicit_defs and not tracer.is_mere_choice(site)
    if row.problem == Problem.UNDEFINED_ADDRESS and (inst.encoding == "SMEM" or inst.flags & {"store", "atomic"}):
        return False
    return any(tracer.influence(site))  # A read that no lane could ever use is no way to read ahead.
