"""No output replaces a file that the same run reads."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.command import KERNELS, ROC, output, refusal, roc

LAUNCH = """
version = 1
file = "k.s"
archs = "gfx942"
block = 4
args = ["in.npy"]
buffers = ["spare=u8:spare.bin"]
expect.out = "want.npy"
"""
COMMANDS = {
    "save.npy": ["run", "a.launch.toml", "--save=out=save.npy"],
    "page.html": ["run", "a.launch.toml", "--profile", "--html", "page.html"],
    "report.xml": ["test", "--junit", "report.xml"],
}
INPUTS = ["a.launch.toml", "k.s", "part.inc", "table.bin", "in.npy", "spare.bin", "want.npy"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.s").write_text('.include "part.inc"\n.rodata\n.incbin "table.bin"\n')
    shutil.copy(KERNELS / "iota.s", "part.inc")
    Path("a.launch.toml").write_text(LAUNCH)
    Path("table.bin").write_bytes(b"1234")
    Path("spare.bin").write_bytes(b"5678")
    np.save("in.npy", np.zeros(4, np.uint32))
    np.save("want.npy", np.arange(4, dtype=np.uint32))


def assert_refused(*command):
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert "would replace" in refusal(*command)
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("name", COMMANDS)
def test_no_link_makes_an_input_an_output(name, link):
    for each in INPUTS:
        link(each, name)
        assert_refused(*COMMANDS[name])
        os.unlink(name)


@pytest.mark.parametrize("each", INPUTS)
def test_an_input_that_is_a_link_to_the_report(each):
    os.rename(each, "report.xml")
    os.symlink("report.xml", each)
    assert_refused(*COMMANDS["report.xml"])


@pytest.mark.parametrize("name", COMMANDS)
def test_an_earlier_output_is_replaced(name):
    Path(name).write_text("old")
    assert roc(*COMMANDS[name]).status == 0
    assert Path(name).read_bytes().startswith((b"\x93NUMPY", b"<"))


def test_inputs_by_their_own_names():
    shutil.copy("a.launch.toml", "b.launch.toml")
    assert_refused("test", "--junit", "a.launch.toml", "b.launch.toml")
    assert_refused("test", "--junit", "want.npy")
    assert_refused("run", "k.s", "--block=4", "--arg=in.npy", "--save=0=./in.npy")
    assert_refused("run", "k.s", "--block=4", "--arg=in.npy", "--expect=0=want.npy", "--save=0=want.npy")
    for each in ("k.s", "part.inc", "table.bin", "a.launch.toml"):
        assert_refused("compile", "k.s", "-o", each)


def test_two_outputs_do_not_share_a_file():
    os.symlink("save.npy", "page.html")
    assert "one file" in refusal(*COMMANDS["page.html"], "--save=out=save.npy")


def test_what_a_kernel_graph_reads():
    Path("g.py").write_text("open('table.bin').close()\n" + (KERNELS.parent / "collatz.py").read_text())
    assert_refused("compile", "g.py", "--arch=gfx942", "-o", "table.bin")
    assert_refused("compile", "g.py", "--arch=gfx942", "-o", "other.py")


@pytest.mark.skipif(not shutil.which("clang-22"), reason="needs clang-22")
def test_what_clang_reads():
    Path("k.cl").write_text('#include "a é.h"\nkernel void k(global int *x) { *x = N + M; }')
    Path("a é.h").write_text("#define N 1\n")
    Path("forced.h").write_text("#define M 1\n")
    Path("options").write_text("-includeforced.h")
    for each in ("a é.h", "forced.h", "options"):
        assert_refused("compile", "k.cl", "-X@options", "-o", each)
    assert output("compile", "k.cl", "-X@options", "-o", "table.bin") == ""


def test_a_report_to_standard_output_keeps_the_log():
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        subprocess.run([*ROC, "test", "--junit", "/dev/stdout"], stdout=log, check=True)
    assert Path("log").read_text().startswith("earlier\n<?xml")
