"""An ordinary GPU test, with nothing of roc in it. Run it as `roc exec -- pytest test_add.py`."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def add(total, x, y, count, BLOCK: tl.constexpr):
    items = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = items < count
    tl.store(total + items, tl.load(x + items, inside) + tl.load(y + items, inside), inside)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_add(dtype):
    x, y = torch.randn(2, 1000, dtype=dtype, device="cuda")
    total = torch.empty_like(x)
    add[(triton.cdiv(len(x), 256),)](total, x, y, len(x), BLOCK=256)
    torch.testing.assert_close(total, x + y)
