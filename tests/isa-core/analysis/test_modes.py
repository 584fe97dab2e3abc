"""Modes over the graph."""

import re

import pytest

from roc_isa.amdgpu.objects import read_code_object
from roc_isa.analysis import ControlFlowGraph, Mode, check_code_object, flow_modes
from tests.support.listings import graph_of
from tests.support.mutation import functions
from tests.support.random_kernels import clang

START = Mode(rounding=0, denormals=15)


def final_mode(arch, text):
    modes = flow_modes(graph_of(arch, text), START)
    return modes[max(modes)]


@pytest.mark.parametrize(
    ("arch", "text", "changes"),
    [
        ("gfx1100", "s_round_mode 5", {"rounding": 5}),
        ("gfx1100", "s_denorm_mode 12", {"denormals": 12}),
        ("gfx942", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 2, 4), 0x13", {"rounding": 12, "denormals": 12}),
        ("gfx942", "s_setreg_b32 hwreg(HW_REG_MODE, 0, 2), s0", {"rounding": None}),
        ("gfx942", "s_setreg_b32 hwreg(HW_REG_MODE, 9, 1), s0", {}),
        (
            "gfx942",
            "s_setreg_b32 hwreg(HW_REG_MODE), s0; s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 8), 3",
            {"rounding": 3, "denormals": 0},
        ),
        ("gfx942", "s_setreg_imm32_b32 hwreg(HW_REG_TRAPSTS), 0", {}),
        ("gfx942", "s_set_gpr_idx_on s0, gpr_idx(SRC1, DST)", {"gpr_index": 10}),
        ("gfx942", "s_set_gpr_idx_on s0, gpr_idx(DST); s_set_gpr_idx_mode gpr_idx(SRC0)", {"gpr_index": 1}),
        ("gfx942", "s_set_gpr_idx_on s0, gpr_idx(DST); s_set_gpr_idx_off; s_set_gpr_idx_mode gpr_idx(SRC0)", {}),
        ("gfx1250", "s_set_vgpr_msb 0x1141", {"vgpr_msb": 0x41}),
        ("gfx1250", "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 0, 4), 0x9000", {"vgpr_msb": 0x42}),
        ("gfx1250", "s_setreg_imm32_b32 hwreg(26, 0, 2), 2", {"scheduling": 2}),
        ("gfx1250", "s_cbranch_scc0 past; s_set_vgpr_msb 1; past:", {"vgpr_msb": None}),
        ("gfx1250", "s_cbranch_scc0 past; s_set_vgpr_msb 1; s_set_vgpr_msb 0; past:", {}),
    ],
)
def test_what_sets_a_mode(arch, text, changes):
    assert final_mode(arch, text) == START._replace(**changes)


def test_a_change_goes_round_a_loop():
    modes = flow_modes(graph_of("gfx1100", "s_nop 0; top: s_nop 0; s_round_mode 1; s_cbranch_scc0 top"), START)
    assert [mode.rounding for _, mode in sorted(modes.items())] == [0, None, None, 1, 1]


def test_high_registers_are_those_that_clang_means():
    source = """
    __kernel __attribute__((reqd_work_group_size(32, 1, 1))) void k(__global volatile float *p, int n) {
        float x[300];
        int id = __builtin_amdgcn_workitem_id_x();
        #pragma unroll
        for (int i = 0; i < 300; i++) x[i] = p[id + 32 * i];
        for (int j = 0; j < n; j++)
            #pragma unroll
            for (int i = 0; i < 300; i++) x[i] = x[i] * x[(i + 150) % 300] + x[(i + 201) % 300];
        #pragma unroll
        for (int i = 0; i < 300; i++) p[id + 32 * i] = x[i];
    }"""
    code_object = read_code_object(clang(source, "gfx1250", "-O2"))
    graph = ControlFlowGraph.from_list(*next(each.code for each in functions(code_object) if each.name == "k"))
    modes = flow_modes(graph)
    ours = [mode.apply(inst) for index, inst in graph if "SALU" not in inst.flags and (mode := modes[index])]
    text = clang(source, "gfx1250", "-O2", "-S").decode()
    lines = re.findall(r"^\t(?:v_|global_|s_load).*", text[text.index("\nk:") : text.index("s_endpgm")], re.MULTILINE)
    for inst, line in zip(ours, lines, strict=True):
        meant = re.sub(r"v(\d+|\[[\d:]+\]) /\*(.*?)\*/", r"\2", line.partition(";")[0])
        spans = [re.findall(r"\d+", each) for each in re.findall(r"\bv(?:\d+|\[[\d:]+\])", meant)]
        expected = {f"v{number}" for span in spans for number in range(int(span[0]), int(span[-1]) + 1)}
        assert {name for name in inst.defs | inst.uses if name[0] == "v"} == expected
    assert any("v290" in inst.defs for inst in ours)
    assert not list(check_code_object(code_object))
