"""Launch files, through `roc run` and `roc test` on local processes."""

import multiprocessing
import random
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from roc_testing.launch_file import LaunchFile
from roc_testing.local import run_locally
from roc_testing.suite import Case, Status
from support.command import KERNELS, output, refusal, roc

SAXPY = (KERNELS / "saxpy.launch.toml").read_text()

# Every key of version 1. Later releases must read this text as it stands.
VERSION_1 = """
version = 1
file = "saxpy.{arch}.hsaco"
archs = ["gfx942", "rdna3"]
kernel = "saxpy"
grid = [2, 1, 1]
block = "2x1"
shared_bytes = 0
args = [3, "x.npy", "y=ones:f32:4", "n=u32:4"]
buffers = ["spare=i8:1,2"]
rtol = 0
atol = 0.5

[expect]
y = [1, 4, 7, 10.25]
x = { value = "x.npy", atol = 0 }
spare = "1,2"

[arch.rdna3]
grid = 1
block = 4

[arch.gfx1100]
args = [0, "x.npy", "y=ones:f32:4", 4]
expect.y = 1
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "suite").mkdir()
    for path in KERNELS.glob("saxpy.*.hsaco"):
        shutil.copy(path, tmp_path / "suite")
    np.save(tmp_path / "suite" / "x.npy", np.arange(4, dtype=np.float32))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "suite"


def write(folder, text, name="a", **options):
    path = folder / f"{name}.launch.toml"
    path.write_text(text, **options)
    return path


@pytest.mark.parametrize(("arch", "y"), [("gfx942", "1.0 4.0 7.0 10.0"), ("gfx1100", "1.0 1.0 1.0 1.0")])
def test_version_1(folder, arch, y):
    printed = output("run", write(folder, VERSION_1), "--arch", arch, "--print", "y")
    assert printed == f"y: f32[4] = [{y}]\ny, x, spare: as expected\n"


def test_a_file_as_people_save_it(folder):
    text = SAXPY.replace("grid =", "GRID\t=").replace("[expect]", "[Expect]").replace("arange:f32", " ARANGE: F32")
    assert output("run", write(folder, text, encoding="utf-8-sig", newline="\r\n")) == "y: as expected\n"


def test_the_command_line_overrides_the_file(folder):
    assert roc("run", write(folder, SAXPY), "--block", "4").status == 1
    assert roc("run", write(folder, SAXPY), "--block", "4", "--expect", "y=1,3,5,7,1,1,1,1").status == 0


@pytest.mark.skipif(not shutil.which("clang-22"), reason="needs clang-22")
def test_a_source_is_for_every_family_and_takes_flags(folder):
    (folder / "k.cl").write_text("kernel void k(global int *x) { *x = N * __builtin_amdgcn_wavefrontsize(); }")
    text = (
        'version = 1\nfile = "k.cl"\nflags = ["-DN=2"]\nwave_size = 64\nblock = 1\nargs = ["out:i32:1"]\nexpect.x = 128'
    )
    assert len(LaunchFile(write(folder, text)).targets()) == 10
    assert output("run", write(folder, text), "--arch", "gfx1201") == "x: as expected\n"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("version = 1", "", "begins with `version = 1`"),
        ("version = 1", "version = 2", "format version 2"),
        ("block =", "blok =", "did you mean block"),
        ("[expect]", "[expected]", "unknown key 'expected'"),
        ("grid = 1", "grid = true", "`grid` must be"),
        ("grid = 1", "grid = [1.5]", "not a size"),
        ("grid = 1", "grid = 1 1", "line 3"),
        ("grid = 1", 'arch = "gfx942"', "archs = "),
        ("grid = 1", 'archs = ["gfx943"]', "did you mean gfx942"),
        ("grid = 1", "arch.gfx943.grid = 1", "did you mean gfx942"),
        ("saxpy.{", "daxpy.{", "exists for no installed architecture"),
        ("y = [", "z = [", "no buffer is named 'z'"),
    ],
)
def test_mistakes_are_named(folder, old, new, words):
    assert words in refusal("run", write(folder, SAXPY.replace(old, new)))


def test_no_mangled_file_gives_a_traceback(folder):
    generator = random.Random(3)
    values = ["1", "-1", "1e99", "nan", "true", '""', '"\\u0000"', "[]", "[[]]", "{}", "[{}]", "2020-01-01", "{a = {}}"]
    lines = VERSION_1.splitlines()
    for _ in range(120):
        changed = list(lines)
        number = generator.choice([number for number, line in enumerate(lines) if "=" in line])
        changed[number] = f"{lines[number].partition('=')[0]}= {generator.choice(values)}"
        outcome = roc("run", write(folder, "\n".join(changed)), "--timeout", "10")
        assert bool(outcome.err) == (outcome.status != 0), changed[number]


def test_a_suite_reports_each_case_once(folder):
    write(folder, SAXPY, "good")
    write(folder, SAXPY.replace("13, 15", "13, 16"), "wrong <&>\x01")
    write(folder, SAXPY.replace("n=8", "n=9").replace("block = 8", "block = 9"), "fault")
    write(folder, "version = [", "broken")
    outcome = roc("test", "suite", "suite/good.launch.toml", "-a", "gfx942,gfx1200", "-j", "2", "--junit", "out/r.xml")
    assert outcome.status == 1
    assert outcome.out.splitlines()[-1].startswith("1 passed, 2 failed, 1 error, 3 skipped in")
    assert "is 15.0 and should be 16" in outcome.out
    cases = ElementTree.parse("out/r.xml").iter("testcase")
    assert [(case.get("classname")[6:11], case.get("name"), *(each.tag for each in case)) for case in cases] == [
        ("broke", "load", "error"),
        ("fault", "gfx942", "failure"),
        ("fault", "gfx1200", "skipped"),
        ("good.", "gfx942"),
        ("good.", "gfx1200", "skipped"),
        ("wrong", "gfx942", "failure"),
        ("wrong", "gfx1200", "skipped"),
    ]


def test_checks_fail_a_case_whose_results_are_right(folder):
    (folder / "k.s").write_text((KERNELS / "iota.s").read_text().replace("s_waitcnt lgkmcnt(0)", ""))
    write(folder, (KERNELS / "iota.launch.toml").read_text().replace("iota.s", "k.s"))
    assert roc("test", folder).status == 0
    outcome = roc("test", folder, "--check")
    assert outcome.status == 1
    assert "s_load_dwordx2" in outcome.out


def test_a_suite_that_runs_nothing_does_not_pass(folder):
    assert "found no" in refusal("test", folder)
    write(folder, SAXPY)
    assert "no launch file is for gfx908" in refusal("test", folder, "--arch", "gfx908")


def test_a_killed_process_loses_no_case(folder):
    cases = [Case(write(folder, SAXPY, f"case{number}"), "gfx942") for number in range(6)]
    results = []
    for case, result in run_locally(cases, {}, processes=1):
        if not results:
            [worker] = multiprocessing.active_children()
            worker.kill()
            worker.join()
        results.append((case, result.status))
    assert results == [(case, Status.PASSED) for case in cases]
