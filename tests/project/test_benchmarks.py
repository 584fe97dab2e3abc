"""The benchmark suite's small problems give NumPy's results. Nothing here depends on a time."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
if not (shutil.which("clang-22") and shutil.which("ld.lld-22")):
    pytest.skip("needs clang-22 and ld.lld-22", allow_module_level=True)

ROOT = Path(__file__).parents[2]
_CHECK = """
import pathlib, sys
from benchmarks.measure import Launch
from benchmarks.toolchain import Toolchain
from benchmarks.workloads import WORKLOADS

tools = Toolchain(pathlib.Path(sys.argv[1]))
for workload in WORKLOADS.values():
    Launch(workload.build(tools, "gfx942"), workload.problem(workload.sizes.small, "gfx942"))
    print(workload.name)
"""


def python(*arguments: object) -> str:
    result = subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_every_small_problem_passes_its_check(tmp_path: Path) -> None:
    assert {"sort", "attention", "crc"} < set(python("-c", _CHECK, tmp_path).split())


def test_a_workload_passes_through_the_api_the_command_and_its_twin() -> None:
    table = python("-m", "benchmarks", "--part=throughput", "--target=gfx1100", "--workload=collatz")
    assert "| collatz | gfx1100 |" in table
