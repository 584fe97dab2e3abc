import functools
import importlib.util
import os
import subprocess
from pathlib import Path

import pytest

import roc_hip
from roc_hip.library.folder import is_supported
from roc_isa.amdgpu.source.clang import find_compiler

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="session", autouse=True)
def _toolchain():
    if not (is_supported() and find_compiler("hip") and importlib.util.find_spec("triton")):
        pytest.skip("needs Linux on x86-64, clang, and Triton for its HIP headers")


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Builds one of `programs/`, once for each target."""

    @functools.cache
    def built(name, arch="gfx942", flags=()):
        output = tmp_path_factory.mktemp("hip") / name
        return roc_hip.build_program(PROGRAMS / f"{name}.hip", output, arch, ["-O1", "-w", *flags])

    return built


@pytest.fixture(scope="session")
def run():
    """Runs a command with roc's libamdhip64, and some more environment variables."""

    def ran(*command, **settings):
        environment = {**os.environ, "ROC_ARCH": "gfx942", **settings}
        command = roc_hip.prepare_command(list(map(str, command)), environment)
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    return ran
