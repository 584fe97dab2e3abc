"""Launch files, through `roc run` and `roc test` on local processes."""

import os
import random
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from roc_testing.launch_file import LaunchFile
from roc_testing.suite import find_launch_files
from tests.support.command import KERNELS, output, refusal, roc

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
        ("grid = 1", 'arch."gfx942,gfx1100".grid = 1', "must name one"),
        ("grid = 1", 'arch."gfx942 gfx1100".grid = 1', "must name one"),
        ("grid = 1", "arch.all.grid = 1", "must name one"),
        ("grid = 1", 'arch."".grid = 1', "must name one"),
        ("grid = 1", "arch.gfx950.grid = 1", "[arch.gfx950] can't apply"),
        ("grid = 1", "arch.rdna4.grid = 1", "[arch.rdna4] can't apply"),
        ("grid = 1", "arch.rv32i.grid = 1", "[arch.rv32i] can't apply"),
        ("grid = 1", 'archs = "gfx942:xnack-"\narch."gfx942:xnack+".grid = 1', "can't apply"),
        ("grid = 1", "arch.gfx942.grid = 1\narch.GFX942.grid = 2", "the same targets"),
        ("grid = 1", f"rtol = 1{'0' * 400}", "a finite number"),
        ('"x=', '"X=', "no parameter named 'X'"),
        ('"x=', '"xx=', "no parameter named 'xx'"),
        ('"x=', '"z=', "no parameter named 'z'"),
        ('"a=2.0", "x=arange:f32:8"', '"source=arange:f32:8", "a=2.0"', "no parameter named 'source'"),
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


@pytest.mark.parametrize(
    ("setting", "options", "status", "summary"),
    [
        ("", [], 1, "checks on"),
        ("", ["--no-check"], 0, "checks off"),
        ("", ["--engine", "numpy"], 1, "checks on"),
        ("off", [], 0, "checks off (ROC_CHECK)"),
        ("0", ["--check"], 1, "checks on (--check overrides ROC_CHECK)"),
        ("true", ["--no-check"], 0, "checks off (--no-check overrides ROC_CHECK)"),
    ],
)
def test_checks_fail_a_case_whose_results_are_right(folder, monkeypatch, setting, options, status, summary):
    monkeypatch.setenv("ROC_CHECK", setting)
    (folder / "k.s").write_text((KERNELS / "iota.s").read_text().replace("s_waitcnt lgkmcnt(0)", ""))
    write(folder, (KERNELS / "iota.launch.toml").read_text().replace("iota.s", "k.s"))
    outcome = roc("test", folder, *options)
    assert (outcome.status, "s_load_dwordx2" in outcome.out) == (status, bool(status))
    assert outcome.out.endswith(f" s, {summary}\n")


def test_roc_check_is_obeyed_or_refused(folder, monkeypatch):
    path = write(folder, SAXPY)
    monkeypatch.setenv("ROC_CHECK", "sure")
    assert all("ROC_CHECK is 'sure'" in refusal(command, path, "--check") for command in ("run", "test"))
    monkeypatch.setenv("ROC_CHECK", "yes")
    for tool in ("--profile", "--trace"):
        assert "--no-check" in refusal("run", path, tool)
        assert roc("run", path, tool, "--no-check").status == 0


@pytest.mark.parametrize("name", ["GFX942", " gfx942 ", "CDNA3", "gfx942:xnack+", "cdna3:xnack+:sramecc-", "rdna3"])
def test_every_section_is_run(folder, name):
    path = write(folder, f'{SAXPY}\n[arch."{name}".expect]\ny = -1')
    assert 1 in [roc("run", path, "--arch", target).status for target in LaunchFile(path).targets()]


def test_the_most_particular_section_wins(folder):
    sections = 'arch."gfx942:xnack+".grid = 4\narch.gfx942.grid = 3\narch.cdna3.grid = 2'
    file = LaunchFile(write(folder, SAXPY.replace("grid = 1", sections)))
    assert [file.job(each).grid for each in ("gfx1100", "gfx942", "gfx942:sramecc+:xnack+")] == [(1,), (3,), (4,)]


def test_a_source_also_runs_on_a_processor_that_a_section_names(folder):
    assert "gfx1101" in LaunchFile(write(folder, 'version = 1\nfile = "k.cl"\narch.gfx1101.grid = 2')).targets()


@pytest.mark.parametrize(
    "args", ['"alpha=2", "in={x}", "result={y}", "count=4"', '"a=2", "x={x}", "result={y}", "n=4"']
)
def test_version_1_may_label_its_arguments(folder, args):
    args = args.format(x="x.npy", y="ones:f32:4")
    text = f'version = 1\nfile = "saxpy.gfx942.hsaco"\nblock = 4\nargs = [{args}]\nexpect.result = [1, 3, 5, 7]'
    assert output("run", write(folder, text)) == "result: as expected\n"


def test_version_1_may_give_unsigned_integers_that_read_the_same(folder):
    text = (KERNELS / "reduce.launch.toml").read_text().replace("arange:i32:1000", "x.npy")
    path = write(folder, text.replace("reduce.", f"{KERNELS}/reduce."))
    np.save(folder / "x.npy", np.arange(1000, dtype=np.uint32))
    assert output("run", path) == "total: as expected\n"
    np.save(folder / "x.npy", np.full(1000, 1 << 31, np.uint32))
    assert "a file of uint32" in refusal("run", path)


def test_linked_folders_are_searched_once(folder, tmp_path):
    (tmp_path / "other").mkdir()
    files = [write(folder, SAXPY), write(tmp_path / "other", SAXPY, "b")]
    for link, target in {"suite/one": "../other", "suite/two": "../other", "other/back": "../suite"}.items():
        (tmp_path / link).symlink_to(target)
    (folder / "itself").symlink_to("itself")
    assert [each.resolve() for each in find_launch_files([folder])] == files


def test_a_pipe_in_place_of_a_file_is_not_waited_for(folder):
    os.mkfifo(folder / "pipe.launch.toml")
    write(folder, SAXPY.replace("saxpy.{arch}.hsaco", "pipe.launch.toml"))
    assert roc("test", folder).out.count("not a regular file") == 2


def test_a_suite_that_runs_nothing_does_not_pass(folder):
    assert "found no" in refusal("test", folder)
    write(folder, SAXPY)
    assert "no launch file is for gfx908" in refusal("test", folder, "--arch", "gfx908")
