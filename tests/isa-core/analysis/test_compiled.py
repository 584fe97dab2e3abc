"""The analysis against LLVM's, which has protected the kernels that clang compiles here."""

import functools
import random
from collections import Counter
from pathlib import Path

import pytest

from roc_isa.amdgpu.objects import read_code_object, read_code_objects
from roc_isa.analysis import ControlFlowGraph, check_code_object, check_graph
from tests.support.listings import TARGETS, completed, edited, function_graph
from tests.support.mutation import functions, is_caught, kind_of, protections
from tests.support.random_kernels import clang, random_source

ROCRAND = Path("/usr/lib/x86_64-linux-gnu/librocrand.so.1")


@functools.cache
def compiled(arch, wave_size, level):
    source = random_source(arch, wave_size, seed=ord(level), kernels=1 if level == "0" else 3)
    return read_code_object(clang(source, arch, f"-O{level}", *["-mwavefrontsize64"] * (wave_size == 64)))


def kernels(arch, wave_size):
    return [each for each in functions(compiled(arch, wave_size, "2")) if not each.called]


@pytest.mark.parametrize("level", "02")
@pytest.mark.parametrize(("arch", "wave_size"), TARGETS)
def test_nothing_is_found_in_clangs_output(arch, wave_size, level):
    """But for the odd true one: across blocks, LLVM measures the first path that it finds, not the shortest."""
    code_object = compiled(arch, wave_size, level)
    findings = list(check_code_object(code_object))
    assert len(findings) <= 1
    for finding in findings:
        graph = function_graph(code_object, finding.function)
        assert "MFMA" in finding.message
        assert graph.block_at(finding.cause.address) is not graph.block_at(finding.address)


@pytest.mark.skipif(not ROCRAND.exists(), reason="needs librocrand1")
def test_nothing_is_found_in_a_library():
    (code_object,) = read_code_objects(ROCRAND, "gfx90a:xnack+")
    assert len(code_object.kernels) > 50
    assert list(check_code_object(code_object)) == []


@pytest.mark.parametrize(("arch", "wave_size"), TARGETS)
def test_what_is_inserted_is_enough_and_about_as_much_as_llvms(arch, wave_size):
    ours = theirs = 0
    for function in kernels(arch, wave_size):
        instructions = function.code[0]
        protection = [index for index, inst in enumerate(instructions) if kind_of(inst) or inst.opcode == "s_delay_alu"]
        bare = edited(function.code, dict.fromkeys(protection, ()))
        assert check_graph(ControlFlowGraph.from_list(*bare))
        code = completed(bare)
        assert not check_graph(ControlFlowGraph.from_list(*code), strict=True)
        ours += len(protections(code[0]))
        theirs += len(protections(instructions))
    assert 0.6 * theirs < ours < 1.2 * theirs


def test_most_of_what_llvm_inserts_is_noticed_when_it_is_taken_out():
    """The rest is redundant, so the bounds are below 100%."""
    rng = random.Random(0)
    tried, caught = Counter(), Counter()
    for arch, wave_size in TARGETS:
        for function in kernels(arch, wave_size):
            if check_graph(ControlFlowGraph.from_list(*function.code), strict=True):
                continue
            sites = protections(function.code[0])
            for index, kind in rng.sample(sites, min(len(sites), 20)):
                tried[kind] += 1
                caught[kind] += is_caught(function, index, strict=True)
    shares = {kind: caught[kind] / tried[kind] for kind in ("wait", "ALU wait", "nop")}
    assert min(shares.values()) > 0.85, (shares, tried)
