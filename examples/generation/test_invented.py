"""The invented generation assembles, decodes, runs, is checked, and is compiled for. Install the plugin first."""

import struct
from pathlib import Path

import numpy as np
import pytest

import roc_isa
import roc_kgraph
import roc_vm
from roc_isa.amdgpu.assembler import assemble_code_object
from roc_isa.analysis import check_code_object
from roc_testing import conformance

SOURCE = Path(__file__).with_name("gather.s").read_text()


def load(source, built_for="gfx1900"):
    return roc_vm.load(assemble_code_object(source, built_for), arch="gfx1900")


def test_it_keeps_the_promises_of_a_plugin():
    assert conformance.problems("invented", sample=40) == []


def test_an_instruction_of_24_bytes():
    text = "global_gather_b128 v[8:11], v3, s[4:5] first:1 second:2 third:3 fourth:4000000000"
    data = struct.pack("<6I", 0xE000_0004, 3 << 8 | 8, 1, 2, 3, 4_000_000_000)
    decoder = roc_isa.Decoder("gfx1900")
    assert roc_isa.assemble(text, "gfx1900") == data
    assert str(decoder.decode(data)) == text
    assert list(decoder.listing(data * 2).offsets) == [0, 24]
    with pytest.raises(roc_isa.InvalidInstruction):
        roc_isa.Decoder("gfx1200").decode(data)


@pytest.mark.parametrize("options", [{}, {"engine": "numpy"}, {"check": True}, {"profile": True}])
@pytest.mark.parametrize("built_for", ["gfx1900", "gfx19-generic"])
def test_a_kernel_runs(built_for, options):
    x, out = np.random.default_rng(0).integers(0, 1000, 1032, np.int32), np.zeros(32, np.int32)
    load(SOURCE, built_for)["gather"].launch(1, 32, [x, out], **options)
    np.testing.assert_array_equal(out, x[:32] + x[1:33] + x[100:132] + x[1000:] + 7)


def test_the_generic_target_is_for_its_members_alone():
    assert [each.name for each in roc_isa.target("gfx19-generic").members] == ["gfx1900"]
    with pytest.raises(roc_isa.InvalidCodeObject):
        roc_vm.load(assemble_code_object(SOURCE, "gfx19-generic"), arch="gfx1200")


def test_the_descriptor_has_the_new_field():
    rsrc3 = load(SOURCE)["gather"].info.descriptor.data[44:48]
    assert int.from_bytes(rsrc3, "little") >> 20 == 7
    with pytest.raises(roc_isa.AssemblyError, match=r"gfx1200 has no \.amdhsa_initial_m0"):
        assemble_code_object(SOURCE.replace("global_gather", "//").replace("s_wait_gathercnt", "//"), "gfx1200")


def test_both_checkers_know_the_new_counter():
    assert not list(check_code_object(load(SOURCE).code_object))
    wrong = load(SOURCE.replace("s_wait_gathercnt", "s_wait_loadcnt"))
    assert "no wait for a gather" in next(check_code_object(wrong.code_object)).message
    with pytest.raises(roc_vm.KernelFault, match="missing wait"):
        wrong["gather"].launch(1, 32, [np.zeros(1032, np.int32), np.zeros(32, np.int32)], check=True)


def test_the_compiler_uses_the_new_matrix_shape():
    kernel = roc_kgraph.gemm("gfx1900", dtype="f16", tile=(32, 32, 64))
    assert "v_wmma_f32_16x16x64_f16" in kernel.assembly
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype(np.float16) for shape in ((37, 150), (150, 45)))
    d = np.zeros((37, 45), np.float32)
    roc_vm.load(kernel.code_object)[kernel.name].launch(**kernel.bind(a=a, b=b, d=d), check=True)
    np.testing.assert_array_equal(d, a.astype(np.float32) @ b.astype(np.float32))
