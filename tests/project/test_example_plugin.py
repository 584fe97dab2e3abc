"""The example plugins, built and installed by pip; and plugins that are broken."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support.command import ROOT, roc_process

EXAMPLE = ROOT / "examples" / "plugin"


def with_path(folder):
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))}


def install(example, tmp_path_factory):
    pytest.importorskip("hatchling")
    pytest.importorskip("pip")
    folder = tmp_path_factory.mktemp("site")
    source = shutil.copytree(example, tmp_path_factory.mktemp("source") / "plugin")
    options = ["--quiet", "--no-index", "--no-build-isolation", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return with_path(folder)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install(EXAMPLE, tmp_path_factory)


def test_a_whole_generation_ships_alone(tmp_path_factory, tmp_path):
    example = ROOT / "examples" / "generation"
    for name in "test_invented.py", "gather.s":
        shutil.copy(example / name, tmp_path)
    environment = install(example, tmp_path_factory)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_it_decodes_only_where_it_is_installed(installed):
    # VOP3 on CDNA3: 0b110100, a 10-bit opcode and the destination; then 9 bits for each source, VGPRs from 256.
    words = f"{0b110100 << 26 | 0x2F0 << 16 | 5:08X} {(256 + 2) << 9 | 256 + 1:08X}"
    command = "decode", "--arch", "gfx942", "--plain", "--hex", words
    assert roc_process(*command, env=installed) == (0, "v_nand_b32_e64 v5, v1, v2\n", "")
    assert roc_process(*command).out.startswith(".long")


def test_the_compiler_selects_it_and_the_jit_runs_it(installed, tmp_path):
    def roc(*arguments, env=installed):
        outcome = roc_process(*arguments, env=env, cwd=tmp_path)
        assert outcome.status == 0, outcome.err
        return outcome.out

    roc("compile", EXAMPLE / "nand_kernel.py", "--arch", "gfx942", "-o", "nand.s")
    assert "v_nand_b32" in (tmp_path / "nand.s").read_text()
    roc("compile", EXAMPLE / "nand_kernel.py", "--arch", "gfx942", "-o", "plain.s", env=None)
    assert "v_nand_b32" not in (tmp_path / "plain.s").read_text()

    a, b = np.random.default_rng(0).integers(0, 1 << 32, (2, 100), np.uint32)
    np.savez(tmp_path / "v.npz", a=a, b=b, d=~(a & b))
    launch = ["--arg=v.npz:a", "--arg=v.npz:b", "--arg=d=out:u32:100", "--arg=100", "--expect=d=v.npz:d"]
    launch += [f"--arg={name}.stride0=1" for name in "abd"]
    roc("compile", "nand.s")
    assert roc("run", "nand.hsaco", *launch, "--engine=jit") == "d: as expected\n"
    # The native code that the plugin gave is cached now, and must not outlive it.
    assert roc_process("run", "nand.hsaco", *launch, cwd=tmp_path).status == 1


def test_its_own_tests_pass(installed, tmp_path):
    shutil.copy(EXAMPLE / "test_nand.py", tmp_path)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=installed, capture_output=True)
    assert b"2 passed" in done.stdout


def install_by_hand(folder, source):
    (folder / "other.py").write_text(f"from roc_isa import Architecture, hookimpl\n{source}")
    (folder / "other-1.dist-info").mkdir()
    (folder / "other-1.dist-info" / "METADATA").write_text("Name: other\nVersion: 1\n")
    (folder / "other-1.dist-info" / "entry_points.txt").write_text("[roc]\nthird_party = other\n")
    return with_path(folder)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import no_such_module", "no_such_module"),
        ("ROC_HOOK_VERSION = 99", "hook version 99"),
        ("@hookimpl\ndef roc_encodngs(arch): pass", "roc_encodngs"),
        ("@hookimpl\ndef roc_encodings(arch): return 1 / 0", "ZeroDivisionError"),
        ("@hookimpl\ndef roc_encodings(arch): return 'v_nand_b32'", "roc_encodings"),
        (
            "from roc_isa.encodings import NewInstruction\n"
            "@hookimpl\ndef roc_encodings(arch): return NewInstruction('v_x', 'v_nd_b32', {'VOP3': 0x2F0})",
            "v_nd_b32",
        ),
    ],
)
def test_a_broken_plugin_is_named_and_the_others_work(tmp_path, source, words):
    environment = install_by_hand(tmp_path, source)
    outcome = roc_process("decode", "--arch", "gfx942", "--hex", "BF810000", "--plain", env=environment)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (0, "s_endpgm\n", 1)
    assert "'third_party'" in outcome.err
    assert words in outcome.err


def test_a_plugin_with_malformed_semantics_leaves_kernels_running(tmp_path):
    environment = install_by_hand(tmp_path, "@hookimpl\ndef roc_semantics(arch): return {'v_nand_b32': print}")
    outcome = roc_process("run", ROOT / "examples" / "kernels" / "saxpy.launch.toml", "--engine=numpy", env=environment)
    assert (outcome.status, outcome.out) == (0, "y: as expected\n")
    assert "'third_party' is broken" in outcome.err


def test_two_plugins_that_claim_one_processor_are_both_named(tmp_path):
    environment = install_by_hand(
        tmp_path, "@hookimpl\ndef roc_architectures(): return [Architecture('gfx942', 'x', 40)]"
    )
    outcome = roc_process("decode", "--arch", "gfx942", "--hex", "BF810000", env=environment)
    assert outcome.status == 2
    assert "'cdna' and 'third_party'" in outcome.err
