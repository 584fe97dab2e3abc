"""Instructions as people write them, and the errors for those that the hardware forbids."""

import random
import shutil

import pytest

import roc_isa
from roc_isa import Decoder
from roc_isa.assembly.expressions import Scope
from roc_isa.assembly.lexer import Tokens
from tests.support.encodings import FAMILIES, LLVM_MC, LlvmMc, try_assemble

WRITTEN = {
    "gfx908": """
        v_add_f32 v0, neg(1.0), v1
        v_add_f32 v0, v1, abs(v2) div:2
        v_add_f16 v0, 0.3, v1
        v_add_u16 v0, -17, v1
        v_mov_b32 v0, 0x3f800000
        v_mul_lo_i32 v0, v1, v2
        v_cmp_eq_u32 v0, v1
        v_cndmask_b32 v0, v1, v2
        v_mov_b32 v0, v1 row_shr:1 bound_ctrl:0
        v_mov_b32 v0, v1 dst_sel:WORD_1
        v_pk_add_f16 v0, v1, v2 op_sel_hi:[0]
        s_mov_b64 [s2, s3], shared_base
        s_mov_b32 s[2*3], -(1<<20)
        s_waitcnt vmcnt(0) & lgkmcnt_sat(99)
        s_getreg_b32 s0, {id: 1, size: 4}
        s_load_dword s0, s[2:3], s4
        s_load_dword s0, s[2:3], s4 offset:8
        ds_read_b32 v0, v1 offset:4*16
        ds_swizzle_b32 v0, v1 offset:swizzle(BITMASK_PERM, "01pip")
        tbuffer_load_format_x v0, off, s[0:3], dfmt:4, nfmt:2, s4
        global_load_dword v0, v[2:3], off noglc slc
        v_accvgpr_write acc3, v1
        """,
    "gfx942": """
        v_mfma_f32_16x16x16bf16_1k a[0:3], v[0:1], v[2:3], a[0:3]
        v_mfma_f32_4x4x4bf16 a[0:3], v[2:3], v[4:5], a[0:3]
        flat_load_dword v0, v[2:3] inst_offset:8
        v_mfma_f64_4x4x4f64 v[0:1], v[2:3], v[4:5], v[0:1] neg:[1,0,1]
        """,
    "gfx1100": """
        global_load_dword v0, v1, s[2:3]
        s_andn2_b32 s0, s1, s2
        v_add_co_ci_u32 v0, v1, v2
        v_add_f16 v200.h, v1.l, v2.l
        v_fma_f32 v0, 0x1234, 0x1234, v1
        tbuffer_load_format_x v0, off, s[0:3], s4 format:[BUF_DATA_FORMAT_32, BUF_NUM_FORMAT_FLOAT]
        image_sample v[0:3], [v4, v5], s[0:7], s[8:11] dmask:0xf dim:2D
        """,
    "gfx1250": """
        s_mov_b64 s[0:1], 0x123456789
        v_add_f64 v[0:1], 0.1, v[2:3]
        v_max_f64 v[0:1], v[2:3], v[4:5]
        v_fmaak_f64 v[0:1], 2.5, v[2:3], 2.5
        v_dual_mov_b32 v0, v1 :: v_dual_add_f32 v2, v3, v4
        s_getreg_b32 s0, hwreg(HW_REG_MODE)
        """,
}


@pytest.mark.skipif(not shutil.which(LLVM_MC), reason=f"needs {LLVM_MC}")
@pytest.mark.parametrize("arch", WRITTEN)
def test_other_spellings_assemble_as_with_llvm(arch):
    decoder, lines = Decoder(arch), [line.strip() for line in WRITTEN[arch].strip().splitlines()]
    expected = LlvmMc(arch, decoder.wave_size).assemble(lines)
    assert {line: try_assemble(decoder, line) for line in lines} == dict(zip(lines, expected, strict=True))


@pytest.mark.skipif(not shutil.which(LLVM_MC), reason=f"needs {LLVM_MC}")
def test_halves_may_be_written_as_whole_registers_with_op_sel():
    lines = ["v_add_f16 v1, v2, v3", "v_add_f16 v200, v2, v3", "v_fma_f16 v1, v2, v3, v4 op_sel:[1,0,0,1]"]
    assert [try_assemble(Decoder("gfx1100"), line) for line in lines] == LlvmMc("gfx1100", 32, False).assemble(lines)


def test_letter_case_does_not_matter():
    line = "buffer_load_dword v1, off, s[4:7], vcc_lo offset:4 glc"
    assert roc_isa.assemble(line.upper(), "gfx908") == roc_isa.assemble(line, "gfx908")


@pytest.mark.parametrize(
    ("arch", "line", "culprit", "message"),
    [
        ("gfx942", "v_ad_f32 v0, v1, v2", "v_ad", "did you mean v_add_f32"),
        ("gfx942", "v_fma_f32_e32 v0, v1, v2, v3", "v_fma", "v_fma_f32 has no _e32 encoding"),
        ("gfx942", "ds_read_b32 v0, v1 ofset:4", "ofset", "did you mean offset"),
        ("gfx942", "s_waitcnt vmcn(0)", "vmcn", "did you mean vmcnt"),
        ("gfx942", "s_waitcnt vmcnt(64)", "64", "use 0 to 63"),
        ("gfx942", "v_add_f32 v0, s1, s2", "s2", "constant bus"),
        ("gfx942", "v_cndmask_b32 v0, s1, v2, vcc", "vcc", "constant bus"),
        ("gfx1100", "v_fma_f32 v0, s1, s2, s3", "s3", "constant bus"),
        ("gfx1100", "v_lshlrev_b64 v[0:1], s1, s[2:3]", "s[2", "constant bus"),
        ("gfx1030", "v_lshlrev_b64 v[0:1], 0x123, 0x123", "0x", "constant bus"),
        ("gfx942", "v_fma_f32 v0, v1, v2, 0.3", "0.3", "or an inline constant"),
        ("gfx1100", "v_fma_f32 v0, 0.3, v2, 0.4", "0.4", "only one literal"),
        ("gfx942", "v_add_f16 v0, 1e9, v1", "1e9", "too large for f16"),
        ("gfx942", "v_sqrt_f64 v[0:1], 0.1", "0.1", "upper 32 bits of a double"),
        ("gfx942", "s_mov_b32 s0, 0x100000000", "0x1", "doesn't fit in 32 bits"),
        ("gfx942", "s_mov_b64 s[1:2], 0", "s[1", "multiple of 2"),
        ("gfx942", "v_mov_b64 v[1:2], 0", "v[1", "even"),
        ("gfx942", "s_cmpk_le_u32 s2, -1", "-1", "use 0 to 65535"),
        ("gfx942", "v_mov_b32 v256, 0", "v256", "v0 to v255"),
        ("gfx942", "global_load_dwordx2 v0, v[2:3], off", "v0", "2 registers wide"),
        ("gfx942", "global_load_dword v0, v[2:3], off offset:4096", "4096", "-4096 to 4095"),
        ("gfx942", "global_atomic_add v0, v[2:3], v4, off", "", "exactly when it has glc"),
        ("gfx908", "global_load_dword a0, v[2:3], off", "a0", "can't load or store accumulators"),
        ("gfx90a", "ds_write2_b32 v0, a1, v2", "v2", "expected an accumulator"),
        ("gfx90a", "v_mfma_f32_32x32x2f32 a[0:15], v0, v1, a[2:17]", "a[2", "share none"),
        ("gfx950", "v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[4:11], v[4:11], 0 cbsz:4", "v[4", "this is 4 registers"),
        ("gfx1100", "v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v2, v3", "v2", "even and the other odd"),
        ("gfx1100", "v_dual_mul_f32 v0, v1, v2 :: v_dual_mul_f32 v3, v5, v7", "v5", "different VGPR banks"),
        ("gfx1100", "v_dual_mov_b32 v0, v1", "", "needs '::'"),
        ("gfx1100", "v_add_f16 v0.l, v1.l, v2.l op_sel:[1,0,0]", "op_sel", "contradicts"),
        ("gfx1100", "image_load v0, v[1:2], s[0:7] dmask:0x3 dim:2D", "v0", "this is 2 registers"),
        ("gfx1100", "v_mov_b32 v0", "", "expected an operand"),
    ],
)
def test_an_error_points_at_its_cause(arch, line, culprit, message):
    with pytest.raises(roc_isa.AssemblyError, match=message) as caught:
        Decoder(arch).encode(Tokens(line), Scope())
    assert caught.value.column == (line.index(culprit) if culprit else len(line))


@pytest.mark.parametrize("arch", FAMILIES)
def test_mangled_lines_are_refused_or_mean_what_they_decode_to(arch):
    decoder, rng = Decoder(arch), random.Random(arch)
    opcodes = rng.sample(sorted(decoder.opcodes), 150)
    lines = [Tokens(str(decoder.decode(rng.choice(decoder.examples(opcode))))).items[:-2] for opcode in opcodes]
    spare = [token for line in lines for token in line[1:]] + ["-", "|", "1e999", "0x100000000", "lit", "{", '"']
    for line in lines * 4:
        tokens = list(line)
        place = rng.randrange(1, len(tokens) + 1)
        tokens[place : place + rng.randrange(3)] = rng.choices(spare, k=rng.randrange(3))
        data = try_assemble(decoder, " ".join(tokens))
        if isinstance(data, bytes):
            assert decoder.decode(data).size == len(data), tokens
