"""Activation changes PyTorch for the whole process, so every program here runs in a child."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "triton"])), reason="needs PyTorch and Triton"
)


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)


@pytest.mark.slow
def test_a_suite_that_was_written_for_gpus(tmp_path):
    suite = sorted(HERE.glob("suite/check_*.py"))
    options = ["--noconftest", "-q", "-p", "no:cacheprovider", "--roc-arch", "gfx942"]
    done = python("-m", "pytest", *options, *suite, ROC_DEVICES="2", TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


ACTIVATED_LATE = """
import os, pytest, roc_isa, roc_torch, torch, torch._dynamo, triton

assert not torch.cuda.is_available() and not torch.utils._triton.has_triton()
with pytest.raises(roc_isa.RocError, match="gfx9999"):
    roc_torch.activate("gfx9999")
os.environ["ROC_DEVICES"] = "many"
with pytest.raises(roc_isa.RocError, match="ROC_DEVICES is 'many'"):
    roc_torch.activate("gfx1100")
del os.environ["ROC_DEVICES"]

roc_torch.activate("gfx1100")
roc_torch.activate("gfx1100")
roc_torch.activate()
with pytest.raises(roc_isa.RocError, match="has a gfx1100 already"):
    roc_torch.activate("gfx942")

assert torch.cuda.get_device_capability() == (11, 0) and torch.cuda.get_device_properties(0).warp_size == 32
assert triton.runtime.driver.active.get_current_target().arch == "gfx1100"
x = torch.arange(5.0, device="cuda")
assert torch.compile(lambda x: x * x + 1)(x).tolist() == [1, 2, 5, 10, 17]
kept_until_exit = x, torch.ones(3).pin_memory()
"""


@pytest.mark.slow
def test_activating_after_dynamo_and_triton_are_imported(tmp_path):
    done = python("-c", ACTIVATED_LATE, TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stderr


def test_importing_the_package_loads_no_library():
    done = python("-c", "import sys, roc_torch; print({'torch', 'triton', 'roc_vm'} & set(sys.modules))")
    assert done.stdout == "set()\n"
