"""The pytest plugin, as a user's project meets it."""

import re
import subprocess
import sys

import pytest

TESTS = """
import os
import pytest

def test_every(roc_arch):
    assert os.environ.get("ROC_CHECK") == os.environ.get("WANTED")

@pytest.mark.roc_archs("gfx942", "gfx1101")
def test_some(roc_arch): pass

@pytest.mark.parametrize("roc_arch", ["gfx90a"])
def test_own(roc_arch): pass

def test_once(): pass
"""
FIRST_OF_EACH_FAMILY = "gfx908 gfx90a gfx942 gfx950 gfx1010 gfx1030 gfx1100 gfx1150 gfx1200 gfx1250"


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "test_user.py").write_text(TESTS)
    monkeypatch.delenv("ROC_CHECK", raising=False)

    def run(*options):
        command = [sys.executable, "-m", "pytest", "-v", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return set(re.findall(r"::test_(\S+) PASSED", done.stdout)), done.stderr

    return run


def test_by_default_a_test_runs_on_each_family(run):
    every = {f"every[{arch}]" for arch in FIRST_OF_EACH_FAMILY.split()}
    assert run()[0] == every | {"some[gfx942]", "some[gfx1101]", "own[gfx90a]", "once"}


def test_options_choose_architectures_and_turn_on_checks(run, monkeypatch):
    monkeypatch.setenv("WANTED", "1")
    passed, _ = run("--roc-arch", "CDNA3,gfx1200", "--roc-arch", "gfx942", "--roc-check")
    assert passed == {"every[gfx942]", "every[gfx1200]", "some[gfx942]", "own[gfx90a]", "once"}


@pytest.mark.parametrize(
    ("setting", "options", "words"),
    [
        ("", [], "roc: checks were off"),
        ("True", [], "roc: checks were on\n"),
        ("0", ["--roc-check"], "roc: checks were on (--roc-check and roc_check override ROC_CHECK)"),
        ("sure", [], "ERROR: roc: ROC_CHECK is 'sure'"),
    ],
)
def test_the_summary_says_whether_checks_were_on(run, tmp_path, monkeypatch, setting, options, words):
    monkeypatch.setenv("ROC_CHECK", setting)
    command = [sys.executable, "-m", "pytest", "-q", "-k", "once", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert words in done.stdout + done.stderr


def test_a_project_sets_its_own_default(run, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nroc_archs = gfx950\n")
    assert run()[0] == {"every[gfx950]", "own[gfx90a]", "once"}


def test_triton_arch_sets_the_target_and_skips_those_that_triton_lacks(run, tmp_path):
    pytest.importorskip("triton")
    check = "assert triton.runtime.driver.active.get_current_target().arch == triton_arch"
    (tmp_path / "test_user.py").write_text(f"import triton\ndef test_t(triton_arch): {check}")
    assert run("--roc-arch", "gfx942,gfx1030,gfx1200")[0] == {"t[gfx942]", "t[gfx1200]"}


def test_an_unknown_architecture_is_a_usage_error(run):
    assert "did you mean gfx942" in run("--roc-arch", "gfx943")[1]
