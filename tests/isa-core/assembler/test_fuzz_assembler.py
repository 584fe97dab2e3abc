"""Mangled text gives an object that loads, or a one-line error. ROC_FUZZ_ROUNDS sets a longer run."""

import os
import random
import re

import pytest

import roc_isa
from roc_isa.amdgpu.assembler import assemble_code_object
from roc_isa.amdgpu.objects import read_code_object

ROUNDS = int(os.environ.get("ROC_FUZZ_ROUNDS", "600"))
COMMON = r"""
.set size, 4
.macro emit a:req, b=2, rest:vararg
  .if \a > size
    .long \a, \b
  .elseif \b
    .short label\@ - .
  .else
    .exitm
  .endif
  label\@: .p2align 2
.endm
.file 1 "dir" "name.c"
.loc 1 2 3 is_stmt 0
.irp x, 1, 5
  emit \x, size
.endr
.pushsection .data.rel.ro,"aw",@progbits
table: .quad k, table + 8
.uleb128 end - k
.float -1.5e3
.asciz "a\n"
.fill 2, 4, 7
.org 100
.popsection
.comm shared, 16, 8
.rept 2
1: .p2align 3
.endr
.size k, end - k
.type k,@function
"""
AMD = """
.amdgcn_target "amdgcn-amd-amdhsa--gfx1010"
.globl k
size = 2
k: s_add_u32 s0, s0, table@rel32@lo+4
s_mov_b32 s1, shared@gotpcrel32@hi+12
v_add_co_u32 v[size], vcc_lo, -1, v1
s_cbranch_vccz end
end: s_endpgm
.section .rodata,#alloc
.amdhsa_kernel k
.amdhsa_next_free_vgpr max(totalnumvgprs(0, late), .amdgcn.next_free_vgpr)
.amdhsa_next_free_sgpr alignto(size, 8)
.amdhsa_wavefront_size32 1
.end_amdhsa_kernel
late = 3
.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: k
    .symbol: 'k.kd'
    .reqd_workgroup_size: [64, 1, 1]
    .args:
      - {.offset: 0, .size: 8, .value_kind: global_buffer, .is_const: true}
...
.end_amdgpu_metadata
.text
"""
RISCV = """
k: li a0, 0x123456789
2: auipc a1, %pcrel_hi(table)
ld a2, %pcrel_lo(2b)(a1)
sw a0, shared, t0
lui a3, %hi(shared)
fence r, w
call k
end: bnez a0, k
"""
PIECES = [*"()[]{},:;=+-*/\\\"'@#%&!<>.\n\t", "-1", "0", "99", "1 << 63", "9" * 5000, "1e999", "é", "²", "\udc80", "/*"]


def mangled(text, rng):
    parts = re.findall(r"[\w.]+|\s+|.", text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(parts))
        parts[at] = rng.choice(["", rng.choice(PIECES), rng.choice(parts), parts[at] + rng.choice([*PIECES, *parts])])
    lines = "".join(parts).split("\n")
    if rng.random() < 0.4:
        line = lines[rng.randrange(len(lines))] if rng.random() < 0.5 else lines.pop(rng.randrange(len(lines)))
        lines.insert(rng.randrange(len(lines)), line)
    return "\n".join(lines)


def build_and_load(text):
    code_object = read_code_object(assemble_code_object(text))
    if code_object.image_size < 1 << 22:
        code_object.load_into(memoryview(bytearray(code_object.image_size)), 1 << 40)
    return [(kernel.entry, kernel.args) for kernel in code_object.kernels.values()]


@pytest.mark.filterwarnings("ignore::roc_isa.assembly.source.AssemblyWarning")
@pytest.mark.parametrize(
    ("text", "build"),
    [(AMD + COMMON, build_and_load), (RISCV + COMMON, lambda text: roc_isa.assemble(text, "rv64i"))],
    ids=["amdgpu", "riscv"],
)
def test_mangled_text(text, build):
    assert build(text)
    rng, messages = random.Random(5), []
    for _ in range(ROUNDS):
        try:
            build(mangled(text, rng))
        except roc_isa.AssemblyError as error:
            messages.append(str(error))
    assert ROUNDS // 3 < len(messages) < ROUNDS
    assert [each for each in messages if not re.match(r"<text>:\d+:\d+: ", each) or not each.isprintable()] == []
