"""Triton's assembly, whose target ids and functions are newer than LLVM 22's, against Triton's own objects."""

import pytest

from roc_isa import Decoder
from roc_isa.amdgpu.assembler import assemble_code_object
from roc_isa.amdgpu.objects import read_code_object

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def softmax_of_product(out, a, b, n, SIZE: tl.constexpr):
    rows, columns = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for k in range(0, n, SIZE):
        left = tl.load(a + rows * n + columns + k, mask=columns + k < n)
        total = tl.dot(left, tl.load(b + (rows + k) * SIZE + columns), total)
    weights = tl.exp(total - tl.max(total, 1)[:, None])
    tl.store(out + rows * SIZE + columns, weights / tl.sum(weights, 1)[:, None])


@pytest.mark.filterwarnings("ignore:TRITON_")
@pytest.mark.parametrize(("arch", "wave_size"), [("gfx942", 64), ("gfx1100", 32), ("gfx1250", 32)])
def test_tritons_assembly_gives_tritons_object(arch, wave_size, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    signature = {"out": "*fp32", "a": "*fp16", "b": "*fp16", "n": "i32", "SIZE": "constexpr"}
    source = triton.compiler.ASTSource(softmax_of_product, signature, {"SIZE": 32})
    built = triton.compile(source, target=GPUTarget("hip", arch, wave_size)).asm
    ours, theirs = read_code_object(assemble_code_object(built["amdgcn"])), read_code_object(built["hsaco"])
    assert (ours.target, ours.metadata) == (theirs.target, theirs.metadata)
    assert ours.kernels["softmax_of_product"].descriptor.data == theirs.kernels["softmax_of_product"].descriptor.data
    # Triton's newer LLVM fills unused operand fields otherwise.
    listing = list(Decoder(arch).listing(ours.code_sections[0].data))
    assert listing == list(Decoder(arch).listing(theirs.code_sections[0].data))
    addresses = [ours.code_sections[0].address + offset for offset, _ in listing]
    assert list(map(ours.source_line, addresses)) == list(map(theirs.source_line, addresses))
