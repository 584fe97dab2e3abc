"""`roc check`, and the checks of whole code objects."""

import json
import subprocess
import sys

import pytest

from roc_isa.amdgpu.analysis.batch import check_code_objects
from roc_isa.amdgpu.assembler import assemble_code_object
from roc_isa.amdgpu.objects import read_code_object
from roc_isa.analysis import check_code_object

LOAD = "s_load_dword s4, s[0:1], 0"
USE = "v_mov_b32 v0, s4"


def source(kernels, target="gfx942", rest=""):
    text = f'.amdgcn_target "amdgcn-amd-amdhsa--{target}"\n'
    offset = ".amdhsa_accum_offset 8" if target.startswith("gfx942") else ""
    for name, body in kernels.items():
        text += f""".text; .globl {name}; .p2align 8; .type {name},@function; {name}:; {body}; s_endpgm
        .size {name}, . - {name}; .rodata; .p2align 6; .amdhsa_kernel {name}
        .amdhsa_next_free_vgpr 16; .amdhsa_next_free_sgpr 32; {offset}; .end_amdhsa_kernel;"""
    return f"{text} .text; {rest}\n".replace(";", "\n")


def findings(*args, **options):
    return list(check_code_object(read_code_object(assemble_code_object(source(*args, **options)))))


def roc(*args):
    return subprocess.run([sys.executable, "-m", "roc_cli", "check", *map(str, args)], text=True, capture_output=True)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "two.hsaco"
    path.write_bytes(assemble_code_object(source({"good": f"{LOAD}; s_waitcnt 0; {USE}", "_Z3badv": f"{LOAD}; {USE}"})))
    return path


def test_a_finding_as_text(file):
    done = roc(file)
    assert (done.returncode, done.stderr) == (1, "")
    header, cause, place, fix = done.stdout.splitlines()
    assert header == f"{file}: bad(): wait: s4 is read with no wait for a scalar load that writes it"
    assert "s_load_dword s4" in cause
    assert "v_mov_b32_e32 v0, s4" in place
    assert fix == "  insert s_waitcnt lgkmcnt(0)"


def test_a_finding_as_json(file):
    done = roc(file, "--json")
    report = json.loads(done.stdout)
    (finding,) = report["findings"]
    entry = read_code_object(file).kernels["_Z3badv"].entry
    assert (done.returncode, report["kernels"]) == (1, 2)
    assert (finding["function"], finding["address"], finding["cause"]["address"]) == ("_Z3badv", entry + 8, entry)


def test_correct_code_is_silent(file):
    done = roc(file, "--kernel", "good")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("args", [["--kernel", "god"], ["--arch", "gfx1100"]])
def test_bad_input_is_one_line(file, args):
    done = roc(file, *args)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


@pytest.mark.parametrize(
    ("target", "body", "message"),
    [
        ("gfx942", "v_mov_b32 v7, s39; v_accvgpr_write_b32 a7, 0", None),
        ("gfx942", "v_mov_b64 v[8:9], 0", "v[8:9] is beyond the 8 VGPRs"),
        ("gfx942", "v_accvgpr_write_b32 a8, 0", "a8 is beyond the 8 AGPRs"),
        ("gfx942", "s_mov_b32 s40, 0", "s40 is beyond the 40 SGPRs"),
        ("gfx908", "v_accvgpr_write_b32 a15, v15", None),
        ("gfx1100", "v_mov_b32 v15, s105", None),
        ("gfx1100", "v_mov_b32 v16, 0", "v16 is beyond the 16 VGPRs"),
        ("gfx1250", "s_set_vgpr_msb 0x40; v_mov_b32 v1, 0", "v257 is beyond the 16 VGPRs"),
    ],
)
def test_registers_beyond_the_descriptor(target, body, message):
    found = findings({"k": body}, target)
    assert [(each.kind, each.message[: len(message)]) for each in found] == [("register", message)] * bool(message)


def test_a_callee_is_checked_once_and_against_each_callers_registers():
    callee = f".type f,@function; f: s_waitcnt 0; v_mov_b32 v9, 0; {LOAD}; {USE}; s_setpc_b64 s[30:31]"
    found = findings(dict.fromkeys(("one", "two"), "s_call_b64 s[30:31], f"), rest=callee)
    assert [(each.function, each.kind) for each in found] == [("f", "wait"), ("f", "register"), ("f", "register")]


def test_a_subroutine_need_not_follow_the_calling_convention():
    assert not findings({"k": "s_call_b64 s[8:9], sub; s_endpgm; sub: v_mov_b32 v1, v0; s_setpc_b64 s[8:9]"})


def test_a_flat_load_cannot_reach_lds_in_tg_split_mode():
    text = source({"k": "flat_load_dword v2, v[0:1]; s_waitcnt vmcnt(0); v_mov_b32 v0, v2"})
    split = text.replace(".end_amdhsa_kernel", ".amdhsa_tg_split 1\n.end_amdhsa_kernel")
    objects = [read_code_object(assemble_code_object(each)) for each in (text, split)]
    assert [len(list(check_code_object(each))) for each in objects] == [1, 0]


def test_xnack_comes_from_the_target():
    clause = {"k": f"{LOAD}; s_load_dwordx2 s[0:1], s[0:1], 8"}
    assert [len(findings(clause, f"gfx942{setting}")) for setting in ("", ":xnack+", ":xnack-")] == [1, 1, 0]


@pytest.mark.parametrize("body", [".long 0xffffffff", "s_setpc_b64 s[4:5]", "s_branch 0x7000"])
def test_what_cannot_be_followed_is_a_finding_and_the_rest_is_checked(body):
    found = findings({"lost": body, "bad": f"{LOAD}; {USE}"})
    assert [(each.function, each.kind) for each in found] == [("lost", "unchecked"), ("bad", "wait")]


def test_a_large_object_gives_the_same_findings_in_parallel():
    kernels = {f"k{n}": f".fill 2000, 4, 0xbf800000; {LOAD}; {USE if n % 7 == 0 else ''}" for n in range(50)}
    code_object = read_code_object(assemble_code_object(source(kernels)))
    found = [finding for _, finding in check_code_objects({code_object: None})]
    assert sorted(each.function for each in found) == sorted(f"k{n}" for n in range(0, 50, 7))
