"""Turns a launch's findings into its error, less those that are suppressed, and logs them for `roc exec`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from roc_isa.analysis.reports import FINDINGS_LOG, Place, Report
from roc_isa.analysis.suppressions import Suppression, offer, suppressions_in_force
from roc_vm.errors import KernelFault, LaunchError
from roc_vm.runtime.tracer import Tracer

_LISTED = 10


class Found(NamedTuple):
    """A finding, and the sites of its one or two instructions."""

    fault: KernelFault
    sites: Sequence[int]


def raise_findings(tracer: Tracer, findings: Sequence[Found], stopped_by: KernelFault | None) -> None:
    """Raise one error for the findings that no suppression covers, and for the fault that ended the launch."""
    suppressions, faults, reports = suppressions_in_force(), [], []
    for fault, sites in findings:
        places = tuple(_place(tracer, site) for site in sites)
        report = Report(str(fault.kind), tracer.info.name, tracer.abi.arch.name, str(fault), places)
        if not any(each.covers(report) for each in suppressions):
            fault.suppression = None if fault.kind == "limit" else str(Suppression.of(report))
            faults.append(fault)
            reports.append(report)
    if not faults:
        return
    _log(reports)
    faults += [stopped_by] if stopped_by else []
    lines = [str(each) for each in faults[:_LISTED]]
    lines += [f"and {len(faults) - _LISTED} more, in the fault's `findings`"] if len(faults) > _LISTED else []
    summary = (type(stopped_by) if stopped_by else KernelFault)("\n".join(lines))  # A timeout stays one.
    vars(summary).update(vars(faults[0]), findings=faults)
    if note := offer(each.suppression for each in faults[:_LISTED] if each.suppression):
        summary.add_note(note)
    raise summary from None


def _place(tracer: Tracer, site: int) -> Place:
    source, text = tracer.source_line(site), tracer.text(site) or ""
    return Place(site, text, source.file, source.line) if source else Place(site, text)


def _log(reports: Sequence[Report]) -> None:
    """Append in one write, since other processes share the file."""
    if path := os.environ.get(FINDINGS_LOG):
        try:
            with open(os.open(path, os.O_WRONLY | os.O_APPEND), "ab", buffering=0) as log:
                log.write("".join(f"{each.to_json()}\n" for each in reports).encode())
        except FileNotFoundError:
            pass  # This process has outlived `roc exec`. The launch's error still has the findings.
        except OSError as error:
            raise LaunchError(f"the findings can't be logged in {path}: {error.strerror}") from None
