"""What is left when `roc test` is stopped, and what it does when a process of its own hangs or dies."""

import os
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from roc_testing import suite
from roc_testing.workers import WorkerError, Workers
from tests.support.command import KERNELS, ROC, refusal, roc
from tests.support.processes import ENDLESS, busy_child, has_ended, wait_for

PASSING_REPORT = '<?xml version="1.0"?>\n<testsuites><testsuite tests="1"><testcase/></testsuite></testsuites>'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("report.xml").write_text(PASSING_REPORT)


@pytest.fixture
def hanging_compiler(tmp_path, monkeypatch):
    """Return a function that waits for the compiler's process."""
    Path("clang").write_text("#!/bin/sh\necho $$ > new; mv new pid; exec sleep 100\n")
    Path("clang").chmod(0o755)
    monkeypatch.setenv("ROC_CLANG", str(tmp_path / "clang"))
    Path("a.launch.toml").write_text(f"version = 1\nfile = '{KERNELS / 'saxpy.cl'}'\narchs = 'gfx942'")
    return lambda: int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text()))


def errors():
    return [each.get("message") for each in ElementTree.parse("report.xml").iter("error")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_stop_leaves_no_process_and_no_passing_report(hanging_compiler, number):
    Path("b.launch.toml").write_text(ENDLESS)
    with subprocess.Popen([*ROC, "test", "-j2", "--junit", "report.xml"], stderr=subprocess.PIPE, text=True) as run:
        try:
            hanging_compiler()
            busy_child(psutil.Process(run.pid))
            descendants = psutil.Process(run.pid).children(recursive=True)
        finally:
            run.send_signal(number)
        lines = run.communicate(timeout=20)[1].count("\n")
    assert (run.returncode, lines) == ((-number, 0) if number == signal.SIGKILL else (128 + number, 1))
    assert len(descendants) == 3
    wait_for(lambda: all(map(has_ended, descendants)), 10)
    assert set(errors()) == {"the run was stopped"}


def test_a_run_that_cannot_start_leaves_no_passing_report():
    assert "found no" in refusal("test", "--junit", "report.xml")
    assert errors() == ["the run was stopped"]


def test_a_process_that_hangs_is_timed_out(hanging_compiler, monkeypatch):
    monkeypatch.setattr(suite, "START_SECONDS", 3)
    assert roc("test", "--timeout", "0.5", "--junit", "report.xml").status == 1
    assert errors() == ["timed out: its process was stopped after 4 s"]
    pid = hanging_compiler()
    assert not psutil.pid_exists(pid) or has_ended(psutil.Process(pid))


def test_a_process_that_dies_is_replaced():
    workers, limits = Workers(), {"seconds": 60, "is_wanted": lambda: True}
    first = workers.call(os.getpid, **limits)
    os.kill(first, signal.SIGKILL)
    assert workers.call(os.getpid, **limits) not in (first, os.getpid())
    with pytest.raises(WorkerError, match="died 2 times"):
        workers.call(os._exit, 1, **limits)
