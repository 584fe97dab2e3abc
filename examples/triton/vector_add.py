"""A Triton program with nothing of roc in it. Run it as `ROC_TRITON_ARCH=gfx942 python vector_add.py`."""

import torch
import triton
import triton.language as tl


@triton.jit
def add(total, x, y, count, BLOCK: tl.constexpr):
    items = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = items < count
    tl.store(total + items, tl.load(x + items, inside) + tl.load(y + items, inside), inside)


device = triton.runtime.driver.active.get_active_torch_device()
x = torch.arange(1000.0, device=device)
total = torch.empty_like(x)
add[(triton.cdiv(len(x), 256),)](total, x, 2 * x, len(x), BLOCK=256)
print(total[-3:].tolist())
