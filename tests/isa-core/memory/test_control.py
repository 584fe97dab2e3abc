"""Program control, hardware registers and barriers."""

import numpy as np
import pytest

from roc_isa import Decoder
from roc_isa.semantics import semantics_for
from roc_vm import KernelFault
from tests.support.waves import TEN, kernel, launch, run


@pytest.mark.parametrize("arch", TEN)
def test_every_control_and_memory_instruction_traces(arch):
    semantics, decoder, traced = semantics_for(arch), Decoder(arch), 0
    for opcode in decoder.opcodes:
        if opcode.startswith("v_"):
            continue
        assert opcode in semantics.actions or opcode in semantics.excluded
        for example in decoder.examples(opcode)[:2]:
            semantics.trace(semantics.machine(decoder.wave_size), decoder.decode(example))
            traced += 1
    assert traced > 500


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_conditional_branches(arch, engine):
    conditions = "scc0", "scc1", "vccz", "vccnz", "execz", "execnz"
    body = "s_mov_b64 vcc, s[8:9]\ns_cmp_eq_u32 s10, 1\n"
    body += "\n".join(
        f"s_cbranch_{name} {name}_taken\ns_mov_b32 s{n}, 1\n{name}_taken:" for n, name in enumerate(conditions)
    )
    lanes = 64 if arch == "gfx942" else 32
    assert run(arch, body, engine, s={8: [1, 0, 1]}).s[:6] == [1, 0, 1, 0, 1, 0]
    upper_half_counts = lanes == 64
    fell_through = run(arch, body, engine, s={8: [0, 1, 0]}, active=np.zeros(lanes, bool)).s[:6]
    assert fell_through == [0, 1, upper_half_counts, not upper_half_counts, 0, 1]


def test_calls_return_and_computed_jumps_land(engine):
    body = """
        s_call_i64 s[10:11], double
        s_get_pc_i64 s[12:13]
        here: s_add_nc_u64 s[12:13], s[12:13], double - here
        s_swap_pc_i64 s[10:11], s[12:13]
        s_add_pc_i64 s[8:9]
        s_mov_b32 s0, 0
        s_add_pc_i64 8
        double: s_add_co_u32 s0, s0, s0
        s_set_pc_i64 s[10:11]
    """
    assert run("gfx1250", body, engine, s={0: 3, 8: 4}).s[0] == 12


def test_the_mode_changes_while_a_kernel_runs(engine):
    body = """
        s_round_mode 1
        v_add_f32 v2, v0, v1
        s_setreg_b32 hwreg(HW_REG_MODE, 0, 2), s8
        v_add_f32 v3, v0, v1
        s_denorm_mode 12
        s_getreg_b32 s0, hwreg(HW_REG_MODE, 0, 8)
    """
    one, little = np.float32([1, 1e-9]).view(np.uint32).tolist()
    state = run("gfx1100", body, engine, v={0: one, 1: little}, s={8: 0xFFFF_FFF2})
    assert state.v[2:4, 0].tolist() == [one + 1, one] and state.s[0] == 0xC2


@pytest.mark.parametrize(
    ("arch", "read"),
    [
        ("gfx90a", "s_memrealtime s[2:3]"),
        ("gfx1030", "s_getreg_b32 s2, hwreg(HW_REG_SHADER_CYCLES, 0, 20)"),
        ("gfx1200", "s_sendmsg_rtn_b64 s[2:3], sendmsg(MSG_RTN_GET_REALTIME)"),
        ("gfx1250", "s_get_shader_cycles_u64 s[2:3]"),
    ],
)
def test_a_wait_for_the_clock_ends(arch, read, engine):
    body = f"{read}\ns_add_u32 s1, s2, 5000\nwait: s_sleep 2\n{read}\ns_cmp_lt_u32 s2, s1\ns_cbranch_scc1 wait"
    _, deadline, now, *_ = run(arch, body, engine).s
    assert deadline <= now < deadline + 1000


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s_trap 2", "trapped"),
        ("s_trap 1", "breakpoint"),
        ("s_trap 9", "trap 9"),
        ("s_sethalt 1", "halted"),
        ("s_code_end", "past the end"),
        ("s_rfe_b64 s[0:1]", "privileged"),
        ("image_load v0, v0, s[0:7] dmask:1 dim:SQ_RSRC_IMG_1D", "image_load is a graphics"),
        ("s_sendmsg sendmsg(MSG_GS_ALLOC_REQ)", "graphics"),
        ("s_getreg_b32 s0, hwreg(HW_REG_TRAPSTS)", "exception flags"),
        ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 12, 1), 1", "arithmetic exceptions"),
    ],
)
def test_a_fault_says_which_kind_it_is(body, message, engine):
    with pytest.raises(KernelFault, match=message):
        kernel("gfx1030", body).launch(grid=(1, 1, 1), block=(32, 1, 1), args=[None], engine=engine)


def test_a_debug_trap_does_nothing_without_a_debugger(engine):
    assert run("gfx942", "s_trap 3\ns_mov_b32 s0, 1", engine).s[0] == 1


def test_workgroups_share_gds_and_meet_at_a_global_barrier(engine):
    body = """
        s_mov_b32 m0, 0x100040
        v_mov_b32 v0, 4
        v_mov_b32 v1, 1
        v_mov_b32 v2, 5
        ds_add_u32 v0, v1 gds
        s_mov_b32 m0, 0
        ds_gws_barrier v2 gds
        s_mov_b32 m0, 0x100040
        ds_read_b32 v1, v0 gds
    """
    assert (launch("gfx908", body, engine, 6, 64) == 6 * 64).all()


def test_a_global_semaphore_holds_waves_back(engine):
    body = """
        s_mov_b32 m0, 64
        v_mov_b32 v0, 0
        s_cmp_eq_u32 s89, 3
        s_cbranch_scc0 wait
        v_mov_b32 v1, 4
        ds_write_b32 v0, v1 gds
        ds_gws_sema_br v1 offset:2 gds
        wait: ds_gws_sema_p offset:2 gds
        ds_read_b32 v1, v0 gds
    """
    assert (launch("gfx1030", body, engine, 4, 32) == 4).all()
