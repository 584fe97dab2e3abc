"""Triton's versions of the compiler's library kernels, for contiguous arrays."""

import triton
import triton.language as tl


@triton.jit
def add_rms_norm(x, residual, weight, out, rows, length, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, total = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, length, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        at, inside = row * length + column, (row < rows) & (column < length)
        added = tl.load(x + at, inside, 0) + tl.load(residual + at, inside, 0)
        tl.store(residual + at, added, inside)
        total += added.to(tl.float32) * added.to(tl.float32)
    scale = tl.rsqrt(tl.sum(total, 1, keep_dims=True) / length + 1e-6)
    for start in range(0, length, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        at, inside = row * length + column, (row < rows) & (column < length)
        weights = tl.load(weight + column, column < length).to(tl.float32)
        tl.store(out + at, tl.load(residual + at, inside).to(tl.float32) * scale * weights, inside)


@triton.jit
def attention(q, k, v, out, queries, keys, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """One causal head, of as many features as a tile has keys."""
    row, feature = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    own = tl.load(q + row * COLUMNS + feature, row < queries, 0)
    greatest, total = tl.full((ROWS, 1), -3e38, tl.float32), tl.zeros((ROWS, 1), tl.float32)
    mixed = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, tl.minimum(keys, (tl.program_id(0) + 1) * ROWS + keys - queries), COLUMNS):
        key = start + tl.arange(0, COLUMNS)
        at, inside = key[:, None] * COLUMNS + feature, key[:, None] < keys
        scores = tl.dot(own, tl.load(k + at, inside, 0).T) * (1.44269504 / COLUMNS**0.5)
        scores = tl.where(key[None, :] <= row + keys - queries, scores, float("-inf"))
        new = tl.maximum(greatest, tl.max(scores, 1, keep_dims=True))
        weights, fade = tl.exp2(scores - new), tl.exp2(greatest - new)
        total, greatest = total * fade + tl.sum(weights, 1, keep_dims=True), new
        mixed = tl.dot(weights.to(tl.float16), tl.load(v + at, inside, 0), mixed * fade)
    tl.store(out + row * COLUMNS + feature, mixed / total, row < queries)
