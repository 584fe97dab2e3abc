"""Blocks, edges, calls and long branches, and their drawing."""

import bisect
import json
import re
import shutil
import subprocess

import pytest

import roc_isa
from roc_isa import Decoder, InvalidInstruction
from roc_isa.amdgpu.objects import read_code_object
from roc_isa.analysis import ControlFlowGraph, to_dot
from tests.support.listings import function_graph, graph_of
from tests.support.random_kernels import clang, random_source


def edges(graph):
    return {block.start: [successor.start for successor in block.successors] for block in graph.blocks}


def test_a_loop_and_a_diamond():
    graph = graph_of(
        "gfx942",
        "s_mov_b32 s0, 0; top: s_cbranch_scc0 other; s_nop 0; s_branch meet; other: s_nop 1; meet: s_cbranch_vccz top",
    )
    assert edges(graph) == {0: [4], 4: [8, 16], 8: [20], 16: [20], 20: [24, 4], 24: []}
    assert sorted(block.start for block in graph.block_at(20).predecessors) == [8, 16]
    assert graph.block_at(12).start == 8
    with pytest.raises(KeyError):
        graph.block_at(13)


def test_data_between_blocks_is_not_decoded():
    assert edges(graph_of("gfx1100", "s_branch past; .long 0xffffffff; past:")) == {0: [8], 8: []}


def test_a_call_falls_through_and_names_its_callee():
    graph = graph_of("gfx942", "s_call_b64 s[30:31], callee; s_endpgm; callee: s_setpc_b64 s[30:31]")
    assert edges(graph) == {0: [4], 4: []}
    assert graph.callees == {8}


@pytest.mark.parametrize(("distance", "target"), [(40, 48), (-8, 0)])
def test_a_long_branch_that_tests_the_sign_of_its_distance(distance, target):
    graph = graph_of(
        "gfx942",
        f"""s_nop 0; s_getpc_b64 s[4:5]; s_add_i32 s6, {distance - 4}, 4; s_cmp_ge_i32 s6, 0; s_cbranch_scc1 ahead
        s_abs_i32 s6, s6; s_sub_u32 s4, s4, s6; s_subb_u32 s5, s5, 0; s_setpc_b64 s[4:5]
        ahead: s_add_u32 s4, s4, s6; s_addc_u32 s5, s5, 0; s_setpc_b64 s[4:5]""",
    )
    jumps = [block for block in graph.blocks if block.instructions[-1].opcode == "s_setpc_b64"]
    assert [successor.start for block in jumps for successor in block.successors] == [target]


@pytest.mark.parametrize("text", ["s_branch 100", "s_branch -5", "s_nop 0", ".long 0xffffffff"])
def test_control_that_leaves_the_code_is_an_error(text):
    with pytest.raises(InvalidInstruction, match="control reaches"):
        ControlFlowGraph.decode(Decoder("gfx942"), roc_isa.assemble(text, "gfx942"), 0)


def test_a_branch_in_a_list_needs_its_target():
    branch = Decoder("gfx942").decode(roc_isa.assemble("s_branch 0", "gfx942"))
    with pytest.raises(ValueError, match="no target"):
        ControlFlowGraph.from_list([branch], {})


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1200", "gfx1250"])
def test_jumps_and_calls_go_where_the_labels_in_clangs_assembly_say(arch):
    source = random_source(arch, roc_isa.get_architecture(arch).wave_sizes[0], seed=1, kernels=1, length=30)
    source = source.replace("    out[id] = x0 +", "    out[id] = fetch(out, x0) +")
    options = "-O2", "-mllvm", "-amdgpu-s-branch-bits=5"
    code_object = read_code_object(clang(source, arch, *options))
    graph = function_graph(code_object, "k0")

    text = clang(source, arch, *options, "-S").decode()
    body = text[text.index("\nk0:") : text.index(".section", text.index("\nk0:"))]
    labels, wanted, count = {}, [], 0
    for line in body.splitlines():
        if label := re.match(r"(\.LBB\w+):", line):
            labels[label[1]] = count
        elif re.match(r"\t(?!s_nop)[a-z]", line):
            wanted += re.findall(r"\.LBB\w+", line.partition(";")[0])[: not re.search("s_addc|s_add_co_ci", line)]
            count += 1
    real = [address for address, inst in graph if inst.opcode != "s_nop"]  # Alignment adds more of those.
    jumps = [block for block in graph.blocks if "branch" in block.instructions[-1].flags]
    assert any(block.instructions[-1].encoding == "SOP1" for block in jumps)
    assert [bisect.bisect_left(real, block.successors[-1].start) for block in jumps] == [
        labels[name] for name in wanted
    ]
    assert graph.callees == {code_object.symbols["fetch"].address}


def test_it_works_for_another_kind_of_machine():
    if "rv32i" not in [arch.name for arch in roc_isa.architectures()]:
        pytest.skip("needs the RISC-V plugin")
    data = roc_isa.assemble("top: addi x5, x5, -1\nbne x5, x0, top\njalr x0, 0(x1)", "rv32i")
    assert edges(ControlFlowGraph.decode(Decoder("rv32i"), data, 0)) == {0: [8, 0], 8: []}


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("name", ['a"]; evil -> x; //', "back\\", "\\N \\G \\l", "<b>&amp;</b> {x|y} é", "x" * 20_000])
def test_graphviz_shows_names_as_they_are(name):
    graph = graph_of("gfx942", "top: s_cbranch_scc0 top")
    done = subprocess.run(
        ["dot", "-Tjson"], input=to_dot({name: graph}, {0: name[:300]}), text=True, capture_output=True
    )
    drawing = json.loads(done.stdout)
    texts = [[step["text"] for step in each["_ldraw_"] if step["op"] == "T"] for each in drawing["objects"]]
    assert texts == [[name], [f"{name[:300]}:", "  s_cbranch_scc0 65535"], ["0x4:", "  s_endpgm"]]
    assert len(drawing["edges"]) == 2
