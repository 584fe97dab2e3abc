"""What all commands share: help, errors, exit codes, pipes, lazy imports and atomic writes."""

import os
import pty
import signal
import subprocess
import sys
import threading

import pytest

from roc_cli.main import COMMANDS
from roc_cli.output import replacing, write_atomically
from tests.support.command import KERNELS, ROC, output, refusal

SAXPY = KERNELS / "saxpy.gfx942.hsaco"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example(command):
    assert f"  roc {command} " in output(command, "--help").partition("Example")[2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["decod"], "Did you mean 'decode'"),
        (["decode", "--colour"], "No such option"),
        (["info"], "Missing argument"),
        (["info", "missing\n.hsaco"], "No such file"),
        (["info", KERNELS], "Is a directory"),
        (["info", KERNELS / "build.py"], "not a code object"),
        (["archs", "--arch", "gfx9420"], "did you mean gfx942"),
        (["run", SAXPY, "--threads", "many"], "--threads"),
        (["compile", SAXPY], "can't tell its language"),
    ],
)
def test_bad_input_gets_one_line(arguments, words):
    assert words in refusal(*arguments)


def python(program, *arguments):
    return subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)


WITHOUT = """
import sys
class Blocker:
    def find_spec(name, *_):
        if name in {"roc_vm", "roc_kgraph", "roc_testing", "llvmlite", "networkx", "rich"}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Blocker)
from roc_cli.main import main
main()
"""


def test_decoding_needs_neither_the_other_packages_nor_rich():
    assert "s_endpgm" in python(WITHOUT, "decode", SAXPY).stdout
    assert "Commands:" in python(WITHOUT, "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "folder"),
    [(["run", SAXPY], "vm"), (["test", KERNELS], "testing"), (["compile", "k.py", "--arch", "gfx942"], "kgraph")],
)
def test_a_missing_package_is_named_with_its_folder(arguments, folder):
    done = python(WITHOUT, *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"./packages/{folder}" in done.stderr


def test_a_closed_pipe_ends_it_quietly(tmp_path):
    (tmp_path / "nops").write_bytes(bytes.fromhex("000080bf") * 100_000)
    command = [*ROC, "decode", "--raw", "--arch", "gfx942", "--plain", tmp_path / "nops"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"s_nop 0\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*ROC, "info", SAXPY], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "roc: No space left on device\n")


@pytest.mark.parametrize(
    ("redirection", "options", "status", "err"),
    [
        (">&-", [], 2, "roc: Bad file descriptor\n"),
        ("<&- 2>&-", [], 0, ""),
        ("2>&-", ["--expect", "y=0"], 1, ""),
        ("2>/dev/full", ["--block", "x"], 2, ""),
    ],
)
def test_closed_streams_give_no_traceback(redirection, options, status, err):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *ROC, "run", KERNELS / "saxpy.launch.toml", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, err)
    assert "roc:" not in done.stdout


def test_a_dash_reads_standard_input():
    assert b"float* y" in subprocess.check_output([*ROC, "info", "-"], input=SAXPY.read_bytes())


def test_a_long_run_shows_progress_on_a_terminal_and_stops_on_ctrl_c():
    ours, theirs = pty.openpty()
    kernel = KERNELS / "mandelbrot.gfx942.hsaco"
    command = [*ROC, "run", kernel, "--grid", "8,8", "--arg", "out:u32:4096", "--arg", "4000000000", "--timeout", "60"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        while b"/64" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    os.close(ours)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "out") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_writing_keeps_links_permissions_and_pipes(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", b"new")
    assert ((tmp_path / "real").read_bytes(), (tmp_path / "real").stat().st_mode & 0o777) == (b"new", 0o600)
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write_atomically, args=(tmp_path / "pipe", b"piped")).start()
    assert (tmp_path / "pipe").read_bytes() == b"piped"
