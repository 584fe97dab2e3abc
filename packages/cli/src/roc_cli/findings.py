"""Saves findings for other programs, and sums up those of a whole command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from roc_cli.options import UsageError
from roc_cli.output import printable, write_atomically
from roc_isa.analysis.reports import Report, to_json, to_sarif
from roc_isa.analysis.suppressions import Suppression, offer


def check_report_path(path: Path | None) -> None:
    """Refuse a `--report` that can't be written, before the work is done."""
    if path and path.suffix.lower() not in (".json", ".sarif"):
        raise UsageError(f"--report {path}: name a .json or a .sarif file")
    if path and (path.is_dir() or not os.access(path.parent, os.W_OK)):
        raise UsageError(f"--report {path}: no file can be written there")


def save_report(path: Path, reports: Sequence[Report]) -> None:
    """Write findings in the format that a file's name asks for."""
    text = to_sarif(reports, Path.cwd()) if path.suffix.lower() == ".sarif" else to_json(reports)
    write_atomically(path, f"{text}\n".encode())


def offers(reports: Sequence[Report]) -> str:
    """Return the entries of a suppression file that would cover some findings."""
    text = offer(str(Suppression.of(each)) for each in reports if each.kind != "limit")
    return "\n".join(map(printable, text.split("\n")))


def print_summary(reports: Sequence[Report]) -> None:
    """List distinct findings on standard error, if there are any."""
    if reports:
        lines = [f"roc: the checks made {len(reports)} distinct finding{'s' * (len(reports) > 1)}"]
        for number, each in enumerate(reports, 1):
            lines.append(f"{number}. {printable(each.message)}" + f" (and {each.count - 1} like it)" * (each.count > 1))
        print(*lines, offers(reports), sep="\n", file=sys.stderr)
