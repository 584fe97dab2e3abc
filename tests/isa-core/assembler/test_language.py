"""Expressions, macros, conditionals and data directives give llvm-mc's bytes."""

import random

import pytest

import roc_isa
from roc_isa.amdgpu.assembler import assemble_code_object
from tests.support.toolchain import llvm_object, section

ARCH = "gfx942"
PROGRAMS = {
    "numbers": r"""
        .byte 0b101, 017, 'a', '\n', -128, 255, ';', '"'
        .short 0xBEEF, -1
        .long 10u, 0XfFl, 3ULL
        .quad 18446744073709551615, -9223372036854775808, 1.5
        .octa 0x0123456789abcdef0123456789abcdef
        .float 1, -2.5, 1e-3, .5, 3., 0x1.8p1, inf, -inf, nan
        .double -0.0, 6.02e23, nan
        .uleb128 0, 127, 128, 624485, -1
        .sleb128 0, 63, 64, -64, -65, -123456
    """,
    "strings": r"""
        .ascii "a;b//c/*d", "\"\\\t\101\x41\0" "joined"
        .asciz "é", ""
        .string "# no comment"
    """,
    "comments": """
        # 1 "from the C preprocessor"
        .long 1 ; one " with a quote
        .long 2 // it's two
        .long /* here */ 3 /* and
        .long 99
        there */
        /* before
        */ .long 4
    """,
    "space": """
        .long 1
        .p2align 4
        .byte 2
        .balign 8, 0xee
        .zero 2
        .space 2, 7
        .p2align 6,,4
        .fill 3, 2, 0x1234
        .fill 2, 8, -1
        .fill 2
        .align 4
        .p2alignl 7, 0xdeadbeef
        .org 140, 5
        .long 6
    """,
    "labels": """
        a: b: .long b - a, d - a, . - a, . - a
        1: .long 1f - 1b
        1: .short 1f - 1b, (d - a) / 4
        "a name": .byte "a name" - a
        1: .uleb128 d - a, 5
        .sleb128 a - d
        c: .zero 200
        .if b - a == 0
          .byte 1
        .endif
        d:
    """,
    "variables": """
        .set n, 1
        .long n, later, derived
        n = n + 1
        .equ derived, later * 2
        .long n
        .set later, 21
        .long derived
        .set n, UNDEFINED
        .equiv once, max(3, 9, 4) + or(1, 6) + alignto(9, 8) + totalnumvgprs(3, 5) + extrasgprs(1, 0, 1)
        .long once, occupancy(8, 8, 512, 8, 8, 90, 100), .amdgcn.gfx_generation_number, .amdgcn.gfx_generation_stepping
    """,
    "macros": r"""
        .macro pair a:req, b=7
          .long \a, \b
        .endm
        pair 1
        pair 1 2
        pair 1 + 2, 3 -1
        pair b=5, a=(1 + 2)
        pair "4" ,
        .macro many first, rest:vararg
          .byte \first
          .ifnb \rest
            many \rest
          .endif
        .endmacro
        many 1, 2, 3, 4
        .macro glue name
          label_\name\()_\@: .long \@, \+
          .exitm
          .long 99
        .endm
        glue x
        glue x
        .macro outer name
          .macro \name value
            .short \value
          .endm
        .endm
        outer inner
        inner 3
        .purgem inner
        outer inner
        tag: inner 4
    """,
    "alternate macros": r"""
        .altmacro
        .macro emit value, text
          .long value, item_\value
          .set item_\value, text
        .endm
        .set i, 2
        emit %i*3, <1 + 2>
        .noaltmacro
    """,
    "repeats": r"""
        .set i, 0
        .rept 3
          .rept i
            .byte i
          .endr
          .set i, i + 1
        .endr
        .irp value, 5, 6 7
          .irpc digit, 123
            .byte \value\digit
          .endr
        .endr
        .rept 2
          .byte \+
        .endr
        .rept 0
          nonsense
        .endr
    """,
    "conditionals": r"""
        .irp n, -1, 0, 1
          .if \n > 0
            .byte 1
          .elseif \n == 0
            .if 0
              nonsense
            .else
              .byte 2
            .endif
          .else
            .byte 3
          .endif
          .irp test, eq, ne, lt, le, gt, ge
            .if\test \n
              .byte 4
            .else
              .byte 5
            .endif
          .endr
        .endr
        .ifdef missing
          .error "no"
        .endif
        .ifndef missing
          .byte 6
        .endif
        .ifc a b , a b
          .byte 7
        .endif
        .ifnes "a", "b"
          .byte 8
        .endif
        .end
        nonsense
    """,
    "sections": """
        .long 1
        .pushsection .debug_other,"",@progbits
        .long 2
        .section .debug_more
        .previous
        .popsection
        .long 3
        .section .debug_other
        .long 4
        .previous
        .long 5
    """,
    "instructions": """
        .set base, 4
        top: v_add_f32 v[base+1], -|v[base]|, base * 2
        s_load_dwordx4 s[base:base+3], s[0:1], base << 2
        s_cbranch_scc1 1f
        s_mov_b32 s0, base
        .set base, 0x12345
        s_mov_b32 s0, base
        s_add_i32 s0, 1f, 4
        s_mov_b32 s1, 1f - top
        .macro s_nop n
          .long 5
        .endm
        s_nop 0
        .p2align 6
        1: s_branch top
        .long .amdgcn.next_free_vgpr, .amdgcn.next_free_sgpr
        .set .amdgcn.next_free_vgpr, 0
        v_mov_b32 v2, 0
        .long .amdgcn.next_free_vgpr
    """,
}


def llvm(text, arch=ARCH):
    return section(llvm_object(text, arch), ".text")


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    assert roc_isa.assemble(PROGRAMS[name], ARCH) == llvm(PROGRAMS[name])


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice([str(rng.randrange(9)), hex(rng.getrandbits(64)), "early", "late", "(two - one)"])
    left, right = random_expression(rng, depth - 1), random_expression(rng, rng.randrange(depth))
    operator = rng.choice(["+", "-", "*", "&", "|", "^", "!", "&&", "||", "==", "!=", "<>", "<", "<=", ">", ">="])
    partial = f"{rng.choice(['/', '%'])} {rng.choice([3, -7])}", f"{rng.choice(['<<', '>>'])} {rng.randrange(64)}"
    tail = rng.choice([f"{operator} {right}"] * 4 + list(partial))
    return rng.choice(["{} {}", "({} {})", "-({} {})", "~{} {}", "!{} {}"]).format(left, tail)


def test_random_expressions():
    rng = random.Random(1)
    lines = "".join(f".quad {random_expression(rng, 4)}\n" for _ in range(600))
    text = f"early = -5\none: .quad 0\n{lines}two:\nlate = 77\n"
    assert roc_isa.assemble(text, ARCH) == llvm(text)


def test_a_branch_that_rdna1_mispredicts_is_padded():
    # Padding the inner branch moves the outer one to the bad distance.
    text = "s_branch 2f\n.rept 10\ns_nop 1\n.endr\ns_cbranch_scc0 1f\n.fill 51, 4, 0\n2: .fill 12, 4, 0\n1: s_endpgm\n"
    assert roc_isa.assemble(text, "gfx1010") == llvm(text, "gfx1010")
    assert len(roc_isa.assemble(text, "gfx1010")) == len(roc_isa.assemble(text, "gfx1030")) + 8


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: text.replace("    ", "\t").replace("\n", " \t\n\n"),
        lambda text: text.replace(".macro", ".MACRO").replace(".endm", ".Endm").replace(".long", ".LONG"),
    ],
    ids=["bom", "crlf", "cr", "pasted", "tabs", "case"],
)
def test_text_as_people_save_it(save):
    text = PROGRAMS["macros"] + PROGRAMS["comments"]
    assert roc_isa.assemble(save(text), ARCH) == llvm(text)


def test_includes_are_found_beside_their_file_and_in_directories(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "main.inc").write_text('.long SIZE\n.include "outer.inc"\n')
    (tmp_path / "lib/outer.inc").write_bytes(b'\xef\xbb\xbf.include "inner.inc" ; caf\xe9\r\n')
    (tmp_path / "lib/inner.inc").write_text('.incbin "blob", 1, 4')
    (tmp_path / "lib/blob").write_bytes(b"abcdef")
    options = {"include_dirs": [tmp_path / "lib"], "defines": {"SIZE": 2}}
    data = assemble_code_object('.include "main.inc"', ARCH, tmp_path / "main.s", **options)
    assert section(data, ".text") == b"\2\0\0\0bcde"


def test_a_repeated_line_gets_its_field_filled_each_time():
    text = "big = 5 << 32\n" + "s_mov_b32 s0, big@abs32@hi\n" * 2
    assert roc_isa.assemble(text, ARCH) == llvm("s_mov_b32 s0, lit(5)\n" * 2)


def test_a_long_chain_of_forward_references():
    text = ".set x, late\n.rept 20000\n.set x, x + x + 1\n.endr\n.quad x\nlate = 0"
    assert roc_isa.assemble(text, ARCH) == b"\xff" * 8
