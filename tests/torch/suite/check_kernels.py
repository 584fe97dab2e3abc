"""Triton's kernels and `torch.compile`'s, on "cuda" tensors. test_programs.py runs this."""

import copy

import pytest
import torch
import triton
import triton.language as tl
from torch._inductor.utils import run_and_get_code

import roc_vm


@triton.jit
def double_through(table):
    row = tl.load(table).to(tl.pointer_type(tl.float32)) + tl.arange(0, 4)
    tl.store(row, 2 * tl.load(row))


def test_a_kernel_reaches_live_tensors_only():
    x = torch.arange(4.0, device="cuda")
    table = torch.tensor([x.data_ptr()], device="cuda")
    double_through[(1,)](table)
    assert x.tolist() == [0, 2, 4, 6]
    with pytest.raises(ValueError, match=r"(?i)cpu"):
        double_through[(1,)](table.cpu())
    del x
    with pytest.raises(roc_vm.KernelFault, match="freed"):
        double_through[(1,)](table)


def test_a_compiled_transformer_forward_and_backward():
    torch.manual_seed(0)
    on_host = torch.nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
    on_device, (x, weights) = copy.deepcopy(on_host).cuda(), torch.randn(2, 2, 8, 16)

    def step(model, device):
        y = model(x.to(device))
        y.backward(weights.to(device))
        return [y, *(each.grad for each in model.parameters())]

    actual, (forward, backward) = run_and_get_code(step, torch.compile(on_device, fullgraph=True), "cuda")
    assert all("@triton.jit" in code and "gfx942" in code for code in (forward, backward))
    torch.testing.assert_close(actual, step(on_host, "cpu"), check_device=False, rtol=1e-4, atol=1e-4)


def test_a_function_is_compiled_during_a_backward_pass():
    cubed = torch.compile(lambda gradient: gradient * gradient * gradient)
    x = torch.ones(3000, device="cuda", requires_grad=True)
    x.register_hook(lambda gradient: cubed(gradient))
    (2 * x).sum().backward()
    assert x.grad.tolist() == [8] * 3000
