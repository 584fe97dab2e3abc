"""RDNA's hazards, at the distances that AMD's manuals and LLVM give."""

import pytest

from tests.support.listings import assert_fixed_by

OTHER = "v_mov_b32 v50, 0; "


MASK = "v_cndmask_b32 v0, v1, v2, s[0:1]"


ACROSS = "v_mov_b32 v1, 0; s_mov_b64 exec, -1; v_mov_b32 v2, 0; "


@pytest.mark.parametrize(
    ("arch", "wave_size", "text", "fix"),
    [
        ("gfx1010", 32, "global_store_dword v0, v1, s[0:1]; s_mov_b32 s0, 0", ["s_waitcnt_depctr depctr_vm_vsrc(0)"]),
        ("gfx1010", 32, f"global_store_dword v0, v1, s[0:1]; {OTHER}s_mov_b32 s0, 0", []),
        ("gfx1030", 32, "global_store_dword v0, v1, s[0:1]; s_mov_b32 s0, 0", []),
        ("gfx1010", 32, "s_load_dword s4, s[0:1], 0; v_readfirstlane_b32 s0, v0", ["s_mov_b32 null, 0"]),
        ("gfx1010", 32, "s_mov_b32 s0, exec_lo; v_cmpx_eq_u32 v0, v1", ["s_waitcnt_depctr depctr_sa_sdst(0)"]),
        (
            "gfx1010",
            32,
            "ds_write_b32 v0, v1; s_branch 0; global_load_dword v3, v[4:5], off",
            ["s_waitcnt_vscnt null, 0x0"],
        ),
        ("gfx1030", 32, "global_atomic_fmax v[0:1], v2, off; s_denorm_mode 0", ["s_nop 2"]),
        ("gfx1100", 32, "v_cmpx_eq_u32 v0, v1; v_nop; v_permlanex16_b32 v3, v4, 0, 0", ["v_mov_b32 v4, v4"]),
        ("gfx1100", 32, f"v_exp_f32 v0, v0; {OTHER * 5}v_mov_b32 v1, v0", ["s_waitcnt_depctr depctr_va_vdst(0)"]),
        ("gfx1100", 32, f"v_exp_f32 v0, v0; {OTHER * 6}v_mov_b32 v1, v0", []),
        ("gfx1100", 32, "v_exp_f32 v0, v0; v_exp_f32 v2, v3; v_mov_b32 v1, v0", ["s_waitcnt_depctr depctr_va_vdst(0)"]),
        ("gfx1100", 32, "v_exp_f32 v0, v0; v_exp_f32 v2, v3; v_exp_f32 v4, v3; v_mov_b32 v1, v0", []),
        ("gfx1151", 32, "v_exp_f32 v0, v0; v_mov_b32 v1, v0", []),
        ("gfx1100", 64, f"{MASK}; s_mov_b32 s0, 0; s_mov_b32 s4, s0", ["s_waitcnt_depctr depctr_sa_sdst(0)"]),
        ("gfx1100", 32, "v_cndmask_b32 v0, v1, v2, s0; s_mov_b32 s0, 0; s_mov_b32 s4, s0", []),
        ("gfx1100", 64, f"{ACROSS}{OTHER * 4}v_add_f32 v3, v1, v2", ["s_waitcnt_depctr depctr_va_vdst(0)"]),
        ("gfx1100", 64, f"{ACROSS}{OTHER * 5}v_add_f32 v3, v1, v2", []),
        ("gfx1100", 64, f"{ACROSS}v_add_f32 v3, v1, v1", []),
        ("gfx1200", 32, "v_mov_b32 v0, s1; s_mov_b32 s0, 0; v_mov_b32 v1, s0", ["s_wait_alu depctr_sa_sdst(0)"]),
        ("gfx1200", 32, "v_mov_b32 v0, s2; s_mov_b32 s0, 0; v_mov_b32 v1, s0", []),
        (
            "gfx1200",
            32,
            "v_mov_b32 v0, s0; v_readfirstlane_b32 s0, v2; v_mov_b32 v1, s0",
            ["s_wait_alu depctr_va_sdst(0)"],
        ),
        ("gfx1200", 32, "v_mov_b32 v0, s0; s_mov_b32 s0, 0; s_setpc_b64 s[30:31]", ["s_wait_alu depctr_sa_sdst(0)"]),
        (
            "gfx1200",
            32,
            "v_wmma_f32_16x16x16_f16 v[0:7], v[8:11], v[8:11], 0; " * 2
            + "v_wmma_f32_16x16x16_f16 v[16:23], v[0:3], v[8:11], 0",
            ["v_nop"],
        ),
    ],
)
def test_each_hazard_gets_its_fix(arch, wave_size, text, fix):
    assert_fixed_by(fix, arch, text, wave_size)
