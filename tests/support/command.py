"""Runs the roc command."""

from __future__ import annotations

import contextlib
import io
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from roc_cli.main import execute

ROOT = Path(__file__).parents[2]
KERNELS = ROOT / "examples" / "kernels"
ROC = [sys.executable, "-m", "roc_cli"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def roc(*arguments: object) -> Outcome:
    """Run a command line in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = execute(list(map(str, arguments)))
    return Outcome(status, out.getvalue(), err.getvalue())


def roc_process(*arguments: object, **options: Any) -> Outcome:
    """Run a command line in a process of its own."""
    done = subprocess.run([*ROC, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def output(*arguments: object) -> str:
    """Return what a command prints, if it succeeds without a word on stderr."""
    outcome = roc(*arguments)
    assert (outcome.status, outcome.err) == (0, "")
    return outcome.out


def refusal(*arguments: object) -> str:
    """Return the one line with which a command refuses bad input."""
    outcome = roc(*arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome
    return outcome.err
