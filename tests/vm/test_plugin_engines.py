"""An engine from outside the VM is found by name, and runs whole launches."""

import os
import shutil

import numpy as np
import pytest

import roc_isa
import roc_vm
from roc_isa.registry import registry
from roc_vm.extending import Cause, Engine, Trap, trap_fault
from tests.support import stepping_engine, waves
from tests.support.command import KERNELS, roc, roc_process

# Each of a workgroup's 16 work-items triples its element, and adds the workgroup's number.
TRIPLE = """
    s_waitcnt lgkmcnt(0)
    v_lshl_add_u32 v1, s89, 4, v60
    v_lshlrev_b32 v1, 2, v1
    global_load_dword v2, v1, s[90:91]
    s_waitcnt vmcnt(0)
    v_mad_u32_u24 v2, v2, 3, s89
    global_store_dword v1, v2, s[90:91]
"""


def tripled(values):
    return values * 3 + np.arange(len(values), dtype=np.uint32) // 16


@pytest.fixture
def engines(monkeypatch):
    monkeypatch.setattr(registry(), "engines", stepping_engine.roc_engines())
    return registry().engines


@pytest.mark.parametrize("grid", [0, 1, 5])
def test_a_plugin_engine_runs_a_launch(engines, grid):
    values = np.random.default_rng(grid).integers(0, 1 << 20, 16 * grid, np.uint32)
    expected = tripled(values)
    waves.kernel("gfx942", TRIPLE).launch(grid, 16, [values], engine="stepping", check=False)
    np.testing.assert_array_equal(values, expected)


def test_an_engine_may_refuse_a_kernel(engines):
    with pytest.raises(roc_vm.LaunchError, match="kernel 'k': the stepping engine runs only gfx942"):
        waves.kernel("gfx1100", "").launch(1, 1, [None], engine="stepping", check=False)


def test_an_engine_words_a_trap_as_the_others_do(engines):
    class Overrunning(Engine):
        def __init__(self, tracer):
            self.tracer = tracer

        def run(self, workspace, options, services):
            trap = Trap(Cause.STORE, self.tracer.info.start, lane=3, address=workspace.regions[0].end, size=4)
            raise trap_fault(trap, self.tracer, workspace, workgroup=(1, 0, 0), wave=0)

    engines["overrunning"] = Overrunning
    with pytest.raises(roc_vm.KernelFault, match=r"\(1, 0, 0\), wave 0, lane 3: .* at offset 64 of argument 0"):
        waves.kernel("gfx942", "").launch(2, 8, [np.zeros(16, np.uint32)], engine="overrunning", check=False)


@pytest.mark.parametrize("check", [False, True])
def test_an_unknown_engine_is_refused_with_those_that_there_are(engines, check):
    with pytest.raises(roc_vm.LaunchError, match=r"no engine 'cpu': use .*jit or numpy or stepping"):
        waves.kernel("gfx942", "").launch(1, 1, [None], engine="cpu", check=check)


@pytest.mark.parametrize("command", ["run", "test"])
def test_commands_refuse_an_unknown_engine_in_one_line(command):
    outcome = roc(command, KERNELS / "iota.launch.toml", "--engine", "cpu")
    assert outcome.status == 2
    assert "no engine 'cpu'" in outcome.err and outcome.err.count("\n") == 1


def test_a_plugin_cannot_replace_a_built_in_engine(engines):
    engines["jit"] = stepping_engine.SteppingEngine
    with pytest.raises(roc_isa.PluginError, match="an engine named 'jit'"):
        roc_vm.load(KERNELS / "saxpy.gfx942.hsaco")["saxpy"].launch(1, 1, [0.0, None, None, 0])


@pytest.mark.parametrize("command", ["run", "test"])
def test_commands_run_a_launch_file_on_an_installed_engine(tmp_path, command):
    shutil.copy(stepping_engine.__file__, tmp_path)
    (metadata := tmp_path / "stepping-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: stepping\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[roc]\nstepping = stepping_engine\n")
    (tmp_path / "k.hsaco").write_bytes(waves.kernel("gfx942", TRIPLE).info.code_object.data)
    values = np.arange(32, dtype=np.uint32)
    np.save(tmp_path / "x.npy", values)
    np.save(tmp_path / "y.npy", tripled(values))
    (tmp_path / "k.launch.toml").write_text(
        'version = 1\nfile = "k.hsaco"\ngrid = 2\nblock = 16\nargs = ["x=x.npy"]\nexpect.x = "y.npy"\n'
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    outcome = roc_process(command, tmp_path / "k.launch.toml", "--engine=stepping", "--no-check", env=environment)
    assert outcome.status == 0, outcome
    assert ("x: as expected" if command == "run" else "1 passed") in outcome.out
