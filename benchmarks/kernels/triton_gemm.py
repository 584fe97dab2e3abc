"""The product that `roc_kgraph.gemm` computes, in Triton: any M, N and K, with rows at any stride."""

import triton
import triton.language as tl


@triton.jit
def gemm(a, b, d, m, n, k, a_stride, b_stride, d_stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr):
    rows = (tl.program_id(1) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, k, STEP):
        inner = start + tl.arange(0, STEP)
        left = tl.load(a + rows * a_stride + inner[None, :], (rows < m) & (inner[None, :] < k), other=0.0)
        right = tl.load(b + inner[:, None] * b_stride + columns, (inner[:, None] < k) & (columns < n), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(d + rows * d_stride + columns, total, (rows < m) & (columns < n))
