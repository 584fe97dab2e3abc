"""Each mistake gets one line, with its place and what to do."""

import pytest

from roc_isa import AssemblyError
from roc_isa.amdgpu.assembler import assemble_code_object, read_source
from roc_isa.assembly.source import AssemblyWarning

COUNTS = ".amdhsa_next_free_vgpr 8\n.amdhsa_next_free_sgpr 8\n"


def kernel(settings=COUNTS, code="s_endpgm"):
    return f"k: {code}\n.rodata\n.amdhsa_kernel k\n{settings}.end_amdhsa_kernel\n"


def metadata(*lines):
    return kernel() + ".amdgpu_metadata\namdhsa.kernels:\n" + "\n".join(lines) + "\n.end_amdgpu_metadata\n"


NAMED = "- .name: k\n  .symbol: k.kd"
CASES = [
    ("s_nop 0\n  .p2algn 8", "2:3: unknown directive '.p2algn' (did you mean .p2align?)"),
    ("loop: s_nop 0\n s_branch lop", "2:11: undefined symbol 'lop' (did you mean loop?)"),
    ("s_branch 1f", "1:1: there is no label 1: after this line"),
    ("a:\na:", "2:1: 'a' is already defined"),
    ("a:\n.set a, 1", "'a' is a label"),
    (".set a, b\n.set b, a\n.long a", "defined in terms of itself"),
    (".long 1 +", "1:10: expected a number or a symbol, found the end of the line"),
    (".long 1 2", "1:9: expected the end of the line, found '2'"),
    (".long 4 / (2 - 2)", "1:9: division by zero"),
    (".byte 1, 256", "1:10: 256 doesn't fit in 8 bits"),
    (".byte late\nlate = 256", "1:1: 256 doesn't fit in 8 bits"),
    (".long 1.5", "needs .float"),
    ('.ascii "open', "expected a string"),
    (".long 1 /* open\n", "1:9: the comment is never closed"),
    (".if late\n.endif\nlate = 1", "1:5: undefined symbol 'late': the value is needed here"),
    ("\n.if 1", "2:1: this .if has no .endif"),
    (".if 0\n.else\n.else\n.endif", "3:1: .else comes after .else"),
    (".endr", "there is no .rept"),
    (".macro m", "has no .endm"),
    (
        ".macro m a\n  .long \\a\n.endm\n\nm 1 +",
        "2:11: expected a number or a symbol, found the end of the line (in macro m, from k.s:5)",
    ),
    (".macro m size:req\n.endm\nm", "needs a value for size"),
    (".macro m size\n.endm\nm szie=1", "did you mean size?"),
    (".macro m a\n.endm\nm 1, 2", "no parameter is left for '2'"),
    (".macro LOAD_TILE\n.endm\nLOAD_TIEL", "did you mean LOAD_TILE?"),
    ('.include "absent.inc"', "can't find the file 'absent.inc'"),
    ('.include "/dev/zero"', "can't find the file"),
    ('.error "two\\nlines"', "two\\nlines"),
    (".bss\n.long 1", ".bss can hold only zeros"),
    ("a: .long a", "depends on where the code is loaded"),
    ("a: s_mov_b32 s0, a@rel32@low", "did you mean @rel32@lo?"),
    ("s_branch far\n.zero 1 << 18\nfar:", "1:1: "),
    ('.amdgcn_target "amdgcn-amd-amdhsa--gfx942"', "the text is for gfx942, but the target is gfx1100"),
    ("#if 0\ns_nop 0\n#endif", "3:1: this needs the C preprocessor"),
    (".amd_kernel_code_t", "version 2"),
    ("\0\1", "not text"),
    (kernel(".amdhsa_next_free_vgpr 8\n"), "needs .amdhsa_next_free_sgpr"),
    (kernel(COUNTS + ".amdhsa_accum_offset 4\n"), "6:1: gfx1100 has no .amdhsa_accum_offset"),
    (kernel(COUNTS + ".amdhsa_kernarg_sz 4\n"), "did you mean .amdhsa_kernarg_size?"),
    (kernel(COUNTS + ".amdhsa_ieee_mode 2\n"), "6:1: .amdhsa_ieee_mode: 2 is out of range: use 0 to 1"),
    (kernel(COUNTS + COUNTS), "already set, on line 4"),
    (kernel(COUNTS + ".amdhsa_user_sgpr_queue_ptr 1\n.amdhsa_user_sgpr_count 1\n"), "take 2 registers"),
    (kernel().replace("k:", "kk:"), "3:16: undefined symbol 'k' (did you mean kk?)"),
    (kernel(code="v_cmp_eq_u32 s[0:1], v0, v1"), "(this is wave64 code, and the wave size is 32)"),
    (kernel(COUNTS + ".amdhsa_wavefront_size32 1-1\n", "v_cmp_eq_u32 s0, v0, v1"), "the wave size is 64"),
    (metadata(NAMED, "  .args:", "  - {.size: 8, .offset: 0, .value_kind: buffer}"), "12:3: unknown .value_kind"),
    (metadata(NAMED, "  .vgpr_count: many"), ".vgpr_count must be an integer"),
    (metadata(NAMED, " .args: ["), "11:2: invalid YAML"),
    (metadata("- &a {}", "- *a"), "without aliases"),
]
LIMITS = [
    (".macro m\nm\n.endm\nm", "nest deeper than the limit of 256"),
    (".rept 1 << 40\ns_nop 0\n.endr", "limit of 1,000,000 lines"),
    (".rept 2000\n.rept 2000\ns_nop 0\n.endr\n.endr", "limit of 1,000,000 lines"),
    (".macro m a\nm \\a\\a\\a\\a\\a\\a\\a\\a\n.endm\nm x", "limit of 32 MiB"),
    (".macro m\n.endm\n.rept 100001\nm\n.endr", "limit of 100,000 times"),
    (".long " + "1+(" * 5000, "nests deeper than the limit"),
    (".long " + "1||1&&1==1+1|1*(" * 5000, "nests deeper than the limit"),
    (".long " + "(" * 5000, "nests deeper than the limit"),
    (".zero 1 << 40", "limit of 256 MiB"),
    (".bss\n.zero 1 << 40", "limit of 4 GiB"),
    (".p2align 64", "limit of 2**24"),
    (metadata("  " + "[" * 500), "nesting is limited"),
]


@pytest.mark.parametrize(("text", "message"), CASES + LIMITS, ids=[message for _, message in CASES + LIMITS])
def test_error(text, message):
    with pytest.raises(AssemblyError, match=r"^k\.s:\d+:\d+: [^\n]*\Z") as error:
        assemble_code_object(text, "gfx1100", "k.s")
    assert message in str(error.value)


def test_the_target_must_come_from_somewhere():
    with pytest.raises(AssemblyError, match="1:1: no target is known"):
        assemble_code_object("s_endpgm")


def test_an_error_in_an_include_names_both_files(tmp_path):
    (tmp_path / "bad.inc").write_text("\n  .lung 1\n")
    (tmp_path / "self.s").write_text('.include "self.s"\n')
    with pytest.raises(AssemblyError, match=r"bad\.inc:2:3: .* \(included, from .*main\.s:1\)"):
        assemble_code_object('.include "bad.inc"', "gfx942", tmp_path / "main.s")
    with pytest.raises(AssemblyError, match="nest deeper"):
        assemble_code_object(read_source(tmp_path / "self.s"), "gfx942", tmp_path / "self.s")


def test_files_that_are_not_text(tmp_path):
    with pytest.raises(AssemblyError, match="No such file"):
        read_source(tmp_path / "absent.s")
    with pytest.raises(AssemblyError, match="not text"):
        assemble_code_object(read_source("/dev/zero"), "gfx942")


def test_a_misaligned_kernel_gets_a_warning():
    with pytest.warns(AssemblyWarning, match=r"needs \.p2align 8"):
        assemble_code_object("s_nop 0\n" + kernel(), "gfx1100")


def test_metadata_for_no_kernel_gets_a_warning():
    with pytest.warns(AssemblyWarning, match=r"9:1: no \.amdhsa_kernel defines .* \(did you mean k\.kd\?\)"):
        assemble_code_object(metadata("- .name: k", "  .symbol: kk.kd"), "gfx1100")
