"""What tests/conftest.py makes of `--quick` and ROC_NO_SKIPS, and that no test folder hides a module."""

import os
import shutil
import subprocess
import sys
from importlib.machinery import PathFinder

import pytest

from tests.support.command import ROOT

CASES = """
@pytest.mark.parametrize("n", range(3))
def test_cases(n): assert n == 0
def test_plain(): pass
@pytest.mark.slow
def test_slow(): assert False
"""


def run_pytest(folder, source, *options, no_skips=""):
    shutil.copy(ROOT / "tests/conftest.py", folder)
    (folder / "test_it.py").write_text(f"import pytest\n{source}")
    environment = os.environ | {"ROC_NO_SKIPS": no_skips, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_quick_runs_the_first_case_of_each_test_that_is_not_slow(tmp_path):
    assert "2 passed, 3 deselected" in run_pytest(tmp_path, CASES, "--quick").stdout
    assert "3 failed, 2 passed" in run_pytest(tmp_path, CASES).stdout


@pytest.mark.parametrize(
    "skip",
    [
        "pytest.importorskip('absent')",
        "def test_a(): pytest.skip('absent')",
        "@pytest.mark.skipif(True, reason='absent')\ndef test_a(): pass",
    ],
)
def test_a_skip_fails_only_where_none_is_allowed(skip, tmp_path):
    assert "1 skipped" in run_pytest(tmp_path, skip).stdout
    refused = run_pytest(tmp_path, skip, no_skips="1")
    assert refused.returncode and "ROC_NO_SKIPS is set" in refused.stdout and "absent" in refused.stdout


def test_each_package_has_a_folder_of_tests_that_hides_no_module():
    folders = {test.relative_to(ROOT).parts[1] for test in ROOT.glob("tests/**/test_*.py")}
    assert folders == {"project", *(each.parent.name for each in ROOT.glob("packages/*/pyproject.toml"))}
    for name in folders:
        spec = PathFinder.find_spec(name)
        assert spec is None or str(ROOT / "tests" / name) not in (spec.submodule_search_locations or ())
        assert not [module for module in sys.modules if module.startswith(f"{name}.test_")]
