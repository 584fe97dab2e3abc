"""The processors that LLVM 22 lacks, where Triton isn't needed: their generic targets, opcodes and compiled code."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import roc_isa
import roc_kgraph as kg
import roc_vm
from roc_isa.amdgpu.assembler import assemble_code_object
from roc_isa.semantics import coverage
from tests.support.kgraph import example, run

# LLVM's compiler takes each of these processors for the generic target's triple, and refuses gfx1250-strict.
MEMBERS = {
    "gfx11-generic": "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1154",
    "gfx11-7-generic": "gfx1170 gfx1171 gfx1172",
    "gfx12-5-generic": "gfx1250 gfx1251",
}
DISTINCT = ["gfx1154", "gfx1170", "gfx11-7-generic", "gfx1250-strict", "gfx12-5-generic"]
DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "fp8": ml_dtypes.float8_e4m3fn}

PAIR_LOAD = """
.globl pair
.p2align 8
.type pair,@function
pair:
  v_mov_b32 v0, {address}
  {instruction}
  s_wait_dscnt 0
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel pair
  .amdhsa_group_segment_fixed_size 64
  .amdhsa_next_free_vgpr 8
  .amdhsa_next_free_sgpr 8
.end_amdhsa_kernel
"""


@pytest.mark.parametrize("generic", MEMBERS)
def test_the_members_of_generic_targets(generic):
    assert [each.name for each in roc_isa.target(generic).members] == MEMBERS[generic].split()


@pytest.mark.parametrize("arch", [*DISTINCT, "gfx1251"])
def test_every_opcode_is_defined_or_excluded(arch):
    assert coverage(arch).missing == set()


@pytest.mark.parametrize("arch", DISTINCT)
def test_compiled_softmax(arch, rng):
    x, y = rng.standard_normal((5, 100), np.float32), np.zeros((5, 100), np.float32)
    run(example("softmax").compile(arch), x=x, y=y, check=True)
    assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    ("arch", "wave_size", "name", "has_wmma"),
    [
        ("gfx1154", 32, "f16", True),
        ("gfx1170", 32, "f16", True),
        ("gfx1170", 64, "bf16", True),
        ("gfx11-7-generic", 32, "fp8", True),
        ("gfx1250-strict", 32, "f16", False),
        ("gfx12-5-generic", 32, "f32", True),
    ],
)
def test_compiled_products(arch, wave_size, name, has_wmma, rng):
    kernel = kg.gemm(arch, dtype=name, tile=(32, 32), wave_size=wave_size)
    (a, b), d = rng.integers(-7, 8, (2, 45, 45)).astype(DTYPES[name]), np.zeros((45, 45), np.float32)
    run(kernel, a=a, b=b, d=d, check=True)
    assert_array_equal(d, a.astype(float) @ b.astype(float))
    assert ("v_wmma" in kernel.assembly) == has_wmma


@pytest.mark.parametrize(
    ("instruction", "size"), [("ds_load_2addr_b32 v[2:3], v0", 4), ("ds_store_2addr_b64 v0, v[2:3], v[4:5]", 8)]
)
def test_strict_gfx1250_refuses_a_misaligned_pair(instruction, size, engine):
    def launch(arch, address):
        code = assemble_code_object(PAIR_LOAD.format(address=address, instruction=f"{instruction} offset1:1"), arch)
        roc_vm.load(code)["pair"].launch(grid=1, block=1, engine=engine)

    launch("gfx1250", size // 2)
    launch("gfx1250-strict", size)
    with pytest.raises(roc_isa.RocError, match=f"needs an address that is a multiple of {size}"):
        launch("gfx1250-strict", size // 2)
