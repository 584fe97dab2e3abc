"""The driver, in a process where PyTorch has roc's "cuda" device."""

import subprocess
import sys

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")


@pytest.mark.slow
def test_triton_with_cuda_tensors(pytestconfig):
    roc = [sys.executable, "-m", "roc_cli", "exec", "--arch", "gfx1100", "--devices", "2", "--"]
    command = [*roc, sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "tests/triton/cuda_program.py"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
