"""`roc test --scheduler`, against a real Dask scheduler and workers on loopback."""

import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest

from roc_testing import cluster, suite
from tests.support.command import KERNELS, ROC, refusal, roc
from tests.support.processes import ENDLESS, busy_child, has_ended, wait_for

distributed = pytest.importorskip("distributed")

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

# Each case keeps a worker busy for a while: the origin never escapes, so it takes all the steps that it is given.
SLOW = """
version = 1
file = "mandelbrot.gfx942.hsaco"
args = ["out:u32:8x8", {steps}]
expect.steps = {{ value = 0, atol = {limit} }}
"""


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:

        def start(command, **options):
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def start_cluster(tmp_path, start):
    """Return the scheduler's address and process, and the workers' processes."""

    def start_cluster(count):
        (tmp_path / "elsewhere").mkdir()
        dask, record = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json"
        quietly = {"cwd": tmp_path / "elsewhere", "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        scheduler = start([*dask, "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", record], **quietly)
        address = json.loads(wait_for(lambda: record.exists() and record.read_text()))["address"]
        worker = [*dask, "worker", address, *LOOPBACK, "--no-nanny", "--nthreads", "1"]
        return address, scheduler, [start(worker, **quietly) for _ in range(count)]

    return start_cluster


@pytest.mark.slow
def test_nothing_runs_on_after_a_stop_and_a_hung_worker_is_timed_out(tmp_path, start, start_cluster, monkeypatch):
    (tmp_path / "a.launch.toml").write_text(ENDLESS)
    address, _, [worker] = start_cluster(1)
    for number in (signal.SIGTERM, signal.SIGKILL):
        run = start([*ROC, "test", tmp_path, "--scheduler", address], stderr=subprocess.DEVNULL)
        launcher = busy_child(psutil.Process(worker.pid))
        run.send_signal(number)
        assert run.wait(30) in (128 + number, -number)
        wait_for(lambda launcher=launcher: has_ended(launcher), 20)

    monkeypatch.setattr(suite, "START_SECONDS", 4)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    worker.send_signal(signal.SIGSTOP)
    outcome = roc("test", tmp_path, "--scheduler", address, "--timeout", "0.5")
    assert (outcome.status, "its worker hasn't answered" in outcome.out) == (1, True)


@pytest.mark.slow
def test_a_killed_worker_costs_no_result_and_a_killed_scheduler_stops_the_run(tmp_path, start, start_cluster):
    (tmp_path / "suite").mkdir()
    shutil.copy(KERNELS / "mandelbrot.gfx942.hsaco", tmp_path / "suite")
    for number in range(12):
        text = SLOW.format(steps=4_000_000, limit=4_000_000 - (number % 4 == 0))
        (tmp_path / "suite" / f"{number:02}.launch.toml").write_text(text)

    address, scheduler, workers = start_cluster(2)
    with distributed.Client(address) as client:
        client.wait_for_workers(2, timeout=90)
        command = [*ROC, "test", "suite", "--scheduler", address, "--junit", "report.xml", "--verbose", "--no-check"]
        run = start(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: all(client.processing().values()))
        workers[0].kill()
        out, err = run.communicate(timeout=90)
        assert len(client.nthreads()) == 1

    assert (run.returncode, err) == (1, "")
    expected = [("FAILED" if number % 4 == 0 else "PASSED", f"suite/{number:02}.launch.toml") for number in range(12)]
    assert sorted(tuple(line.split()[:2]) for line in out.splitlines() if "[gfx942]" in line) == sorted(expected)
    cases = ElementTree.parse(tmp_path / "report.xml").iter("testcase")
    assert [("FAILED" if len(case) else "PASSED", case.get("file")) for case in cases] == expected

    run = start(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    run.stdout.readline()
    scheduler.kill()
    assert (run.communicate(timeout=90)[1], run.returncode) == ("roc: lost the connection to the scheduler\n", 2)
    assert len(ElementTree.parse(tmp_path / "report.xml").findall(".//testcase/error")) > 0


def test_a_scheduler_that_does_not_answer_is_an_error(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "can't reach" in refusal("test", KERNELS, "--scheduler", f"127.0.0.1:{closed.getsockname()[1]}")
