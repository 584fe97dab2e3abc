"""`roc run` and `roc compile`."""

import ctypes
import random

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from roc_vm.jobs import Expectation
from roc_vm.jobs.types import element_type
from tests.support import toolchain
from tests.support.command import KERNELS, output, refusal, roc

SAXPY = KERNELS / "saxpy.gfx942.hsaco"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def saxpy(*args, more=()):
    return ["run", SAXPY, "--grid", "1", "--block", "64", *(f"--arg={arg}" for arg in args), *more]


def test_it_prints_what_changed():
    assert output(*saxpy(0.5, "f32:2,4,6", "ones:f32:3", 3)) == "y: f32[3] = [2.0 3.0 4.0]\n"


def test_names_put_arguments_in_their_places():
    assert output(*saxpy("n=3", "y=ones:f32:3", "a=0.5", "x=f32:2,4,6")) == "y: f32[3] = [2.0 3.0 4.0]\n"


def test_a_global_size_leaves_the_last_workgroup_partial(folder):
    (folder / "a.launch.toml").write_text(f"version = 1\nfile = '{KERNELS / 'iota.s'}'\nblock = 8\nglobal_size = 3")
    command = ["run", "a.launch.toml", "--arg=out:u32:8"]
    assert output(*command) == "out: u32[8] = [0 1 2 0 0 0 0 0]\n"
    assert output(*command, "--global-size=5") == "out: u32[8] = [0 1 2 3 4 0 0 0]\n"
    assert output(*command, "--grid=1") == "out: u32[8] = [0 1 2 3 4 5 6 7]\n"
    assert "either" in refusal(*command, "--grid=1", "--global-size=5")
    assert "cluster on gfx" in refusal(*command, "--cluster=2")


def test_a_buffer_can_be_passed_twice():
    assert output(*saxpy(2, "v=f32:1,2", "@v", 2)) == "v: f32[2] = [3.0 6.0]\n"


@pytest.mark.parametrize("form", [lambda x: x, np.asfortranarray, lambda x: x.astype(">f4")])
def test_files_go_in_and_out(form):
    x, y = np.random.default_rng(1).integers(-99, 99, (2, 4, 8)).astype(np.float32)
    np.save("x.npy", form(x))
    np.savez("my data.npz", y=y, other=x)
    assert output(*saxpy("f32:3", "x.npy", "my data.npz:y", 32, more=["--save", "y=y.npy", "--save", "2=y.bin"])) == ""
    assert_array_equal(np.load("y.npy"), 3 * x + y, strict=True)
    assert_array_equal(np.fromfile("y.bin", np.float32), (3 * x + y).ravel())


def test_numpys_default_type_is_not_taken_for_the_kernels():
    np.save("x.npy", np.arange(4.0))
    assert "put f32: before" in refusal(*saxpy(1, "x.npy", "out:f32:4", 4))
    assert "[0.0 1.0 2.0 3.0]" in output(*saxpy(1, "f32:x.npy", "out:f32:4", 4))


@pytest.mark.parametrize("dtype", ["f2", "u4", "i4", "u1", "?", "V2", "V4", "c16", "i4,f4"])
def test_a_file_of_another_type_is_refused(dtype):
    np.save("x.npy", np.zeros(16, dtype))
    np.savez("x.npz", x=np.zeros(16, dtype))
    assert all("is given a file of" in refusal(*saxpy(1, file, "out:f32:4", 4)) for file in ("x.npy", "x.npz:x"))


@pytest.mark.parametrize("dtype", ["c8", "f4,f4"])
def test_records_and_complex_numbers_of_the_right_type_are_taken(dtype):
    np.save("x.npy", np.arange(4, dtype="f4").view(dtype))
    assert output(*saxpy(1, "x.npy", "out:f32:4", 4)) == "y: f32[4] = [0.0 1.0 2.0 3.0]\n"


def test_the_element_types_of_opencl_and_cxx():
    types = {"float16*": "f4", "_Float16*": "f2", "int8*": "i4", "int8_t*": "i1", "uint16*": "u4", "uchar4*": "u1"}
    types |= {"signed char const*": "i1", "unsigned long long*": "u8", "unsigned*": "u4", "__half2*": "f2"}
    assert {name: element_type(name) for name in types} == {name: np.dtype(code) for name, code in types.items()}
    assert [element_type(name) for name in ("void*", "float**", "View*")] == [None] * 3


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_no_element_widens_the_tolerance_of_another(dtype):
    generator, limits = np.random.default_rng(7), ml_dtypes.finfo(dtype)
    for _ in range(40):
        value = dtype(10 ** generator.uniform(-4, 2))
        expected = np.full(generator.integers(2, 50), generator.choice([limits.min, -1e4, 1, -np.inf]), dtype)
        expected[0] = value
        for actual, is_right in ((np.nextafter(value, dtype(0)), True), (value * 0.95, False), (0, False)):
            buffer = np.array([actual, *expected[1:]], dtype)
            assert (Expectation("y", expected).mismatch(buffer) is None) == is_right


def test_a_cxx_name_gives_the_types_that_hips_metadata_lacks():
    np.save("x.npy", np.arange(4))
    command = "run", KERNELS / "reduce.gfx942.hsaco", "--block=256", "--arg=total=out:i32:1"
    assert "put i32: before" in refusal(*command, "--arg=x.npy", "--arg=4")
    assert "was given a float32" in refusal(*command, "--arg=i32:x.npy", "--arg=f32:4")
    assert output(*command, "--arg=i32:x.npy", "--arg=4") == "total: i32[1] = [6]\n"


@pytest.mark.parametrize(
    ("expected", "options", "status"),
    [
        ("2,4,6", [], 0),
        ("2,4,6.00001", [], 0),
        ("2,4,6.01", [], 1),
        ("2,4,6.01", ["--atol", "0.02"], 0),
        ("2,4,6.01", ["--rtol", "0.001"], 1),
        ("2,4,6.00001", ["--rtol", "0"], 1),
        ("2,4,nan", ["--atol", "9"], 1),
        ("2", [], 1),
        ("2,4", [], 2),
        ("2,4,6", ["--atol", "-1"], 2),
    ],
)
def test_expect_sets_the_exit_code(expected, options, status):
    assert roc(*saxpy(2, "f32:1,2,3", "out:f32:3", 3, more=["--expect", f"y={expected}", *options])).status == status


def test_a_mismatch_names_the_first_wrong_element_however_small():
    outcome = roc(*saxpy(1e-20, "f32:1,0,3", "out:f32:3", 3, more=["--expect", "y=1e-20,2e-20,3e-20"]))
    assert "1 of 3 f32 values differ" in outcome.err
    assert "at [1], is 0.0 and should be 2e-20" in outcome.err


def test_a_fault_saves_nothing(folder):
    (folder / "y.npy").write_text("old")
    outcome = roc(*saxpy(2, "ones:f32:8", "ones:f32:8", 64, more=["--save", "y=y.npy"]))
    assert (outcome.status, (folder / "y.npy").read_text()) == (1, "old")
    assert "saxpy.cl:5" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (saxpy(2), "takes 4 arguments, not 1: float a, float* x"),
        (saxpy(2, "x.npy", "null", 0), "No such file"),
        (saxpy(2, "ones:f33:8", "null", 0), "unknown type 'f33'"),
        (saxpy(2, "ones:f32:99999999999999", "null", 0), "too large"),
        (saxpy("f16:1e9", "null", "null", 0), "doesn't fit in f16"),
        (saxpy(2, "null", "null", "u32:-1"), "doesn't fit in u32"),
        (saxpy(2, "null", "null", "u32:1.5"), "doesn't fit in u32"),
        (saxpy(2, "null", "null", "u64:1"), "takes 4 bytes"),
        (saxpy("i32:2", "null", "null", 0), "was given an int32"),
        (saxpy(2, "null", "null", "f32:8"), "was given a float32"),
        (saxpy(2, 5, "null", 0), "argument 1 (float* x) is a pointer"),
        (saxpy(2, "arange:i8:200", "null", 0), "128 doesn't fit in i8"),
        (saxpy("x=null", "x=null", "null", 0), "two arguments"),
        (saxpy("a=2", "Y=null", "X=null", "n=0"), "no parameter named 'Y'; it takes float a, float* x"),
        (saxpy(2, "source=null", "result=null", 0), "no parameter named 'source'"),
        (saxpy(2, "Y=ones:f32:1", "@Y", 0), "no parameter named 'Y'"),
        (saxpy(2, "null", "null", "4=0"), "no parameter named '4'"),
        (saxpy(2, "@z", "null", 0), "no buffer is named 'z'"),
        (saxpy(2, "null", "out:f32:1", 0, more=["--save", "y=no/y.npy"]), "folder that exists"),
        (saxpy(2, "null", "out:f32:1", 0, more=["--expect", "y.npy"]), "say which buffer"),
        (saxpy(2, "null", "null", 0, more=["--grid", "1;2"]), "not a size"),
        (saxpy(2, "null", "null", 0, more=["--block", "2048"]), "256"),
        (["run", SAXPY, "axpy"], "did you mean 'saxpy'"),
        (["run", KERNELS / "iota.s", "--arg", "null"], "give a block"),
    ],
)
def test_bad_launches_are_refused(arguments, words):
    assert words in refusal(*arguments)


def test_no_mangled_argument_or_file_gives_a_traceback(folder):
    generator = random.Random(5)
    np.savez_compressed("good.npz", x=np.arange(64, dtype=np.float32))
    np.save("good.npy", np.arange(64, dtype=np.float32))
    pieces = [
        "f32",
        "bf16",
        "u8",
        "i64",
        "out",
        "arange",
        "random",
        "struct",
        "bytes",
        "good.npy",
        "good.npz",
        "@y",
        "x",
    ]
    pieces += [*"::::::,,=.-", "0", "8", "1e400", "nan", "9" * 30, "0x", " ", "\0", "٣", "bad.npy", "bad.npz", "a.bin"]
    for _ in range(120):
        for suffix in ("npy", "npz"):
            data = bytearray((folder / f"good.{suffix}").read_bytes())
            data[generator.randrange(128)] = generator.randrange(256)
            (folder / f"bad.{suffix}").write_bytes(data[: generator.choice([None, None, 100])])
        text = generator.choice(["", ":"]).join(generator.choices(pieces, k=generator.randint(1, 4)))
        for arguments in (
            saxpy(1, text, "out:f32:64", 0),
            saxpy(1, "null", "out:f32:64", 0, more=[f"--expect=y={text}"]),
        ):
            outcome = roc(*arguments)
            assert outcome.err.count("\n") == (outcome.status != 0), text


STRUCTS = """
typedef struct { char tag; global int *data; short step; } View;
kernel void apply(View view, local int *spare) { spare[0] = view.tag * view.step; view.data[1] += spare[0]; }
kernel void twice(global short *x) { x[0] += 0x80; }
"""


def test_a_struct_is_laid_out_as_c_does(folder):
    (folder / "k.hsaco").write_bytes(toolchain.compile_opencl(STRUCTS, "gfx942"))
    arguments = ["--block=1", "--arg=struct:i8:-3,@data,i16:300", "--arg=4", "--buffer=data=i32:1,2"]
    assert output("run", "k.hsaco", "apply", *arguments) == "data: i32[2] = [   1 -898]\n"
    assert "several kernels" in refusal("run", "k.hsaco", *arguments)

    class View(ctypes.Structure):
        _fields_ = (("tag", ctypes.c_byte), ("data", ctypes.c_void_p), ("step", ctypes.c_short))

    assert f"{ctypes.sizeof(View)} bytes" in refusal(
        "run", "k.hsaco", "apply", "--block=1", "--arg=bytes:00", "--arg=4"
    )


def test_small_floats_survive_a_file(folder):
    (folder / "k.hsaco").write_bytes(toolchain.compile_opencl(STRUCTS, "gfx942"))
    assert output("run", "k.hsaco", "twice", "--block=1", "--arg=bf16:1.5,7", "--save=0=x.npy") == ""
    assert np.load("x.npy").view(ml_dtypes.bfloat16).tolist() == [3, 7]
    assert output("run", "k.hsaco", "twice", "--block=1", "--arg=x=bf16:x.npy") == "x: bf16[2] = [6 7]\n"
    assert roc("run", "k.hsaco", "twice", "--block=1", "--arg=bf16:1.5,7", "--expect=0=x.npy").status == 0


def test_assembly_as_windows_saves_it_compiles_and_runs(folder):
    (folder / "IOTA.S").write_text((KERNELS / "iota.s").read_text(), encoding="utf-8-sig", newline="\r\n")
    assert output("compile", "IOTA.S") == ""
    assert "global_store_dword" in toolchain.inspect("llvm-objdump", (folder / "IOTA.hsaco").read_bytes(), "-d")
    for file in ("IOTA.S", "IOTA.hsaco"):
        assert output("run", file, "--block", "4", "--arg", "out:u32:4") == "out: u32[4] = [0 1 2 3]\n"


def test_the_assembler_takes_folders_and_symbols_and_a_fault_names_its_line(folder):
    (folder / "parts").mkdir()
    (folder / "parts" / "shift.s").write_text("v_lshlrev_b32 v1, SHIFT, v0\n")
    text = (KERNELS / "iota.s").read_text()
    (folder / "k.s").write_text(text.replace("v_lshlrev_b32 v1, 2, v0", '.include "shift.s"'))
    command = "run", "k.s", "-X", "-Iparts", "--block=2", "--arg=out:u32:3"
    assert output(*command, "-X", "-DSHIFT=3") == "out: u32[3] = [0 0 1]\n"
    line = text[: text.index("global_store")].count("\n") + 1
    assert f"k.s:{line}" in roc(*command, "-X", "-DSHIFT=4").err


def test_a_failed_compile_loses_nothing(folder):
    (folder / "bad.s").write_text("s_nop 0\nv_mov_b33 v0, v1\n")
    (folder / "out").write_text("old")
    assert "bad.s:2:1" in refusal("compile", "bad.s", "--arch", "gfx942", "-o", "out")
    assert "would replace the source" in refusal("compile", "bad.s", "--arch", "gfx942", "-o", "./bad.s")
    assert (folder / "out").read_text() == "old"
