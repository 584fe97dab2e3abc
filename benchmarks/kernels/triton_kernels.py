"""The Triton half of the suite. Matrices are row-major, and their sides are multiples of the tiles'."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def matmul(out, a, b, side):
    """out = a @ b, summed in out's type."""
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)
    a += rows[:, None] * side + tl.arange(0, 64)[None, :]
    b += tl.arange(0, 64)[:, None] * side + columns[None, :]
    total = tl.zeros((128, 64), out.dtype.element_ty)
    for _ in range(side // 64):
        total = tl.dot(tl.load(a), tl.load(b), total, out_dtype=out.dtype.element_ty)
        a += 64
        b += 64 * side
    tl.store(out + rows[:, None] * side + columns[None, :], total)


@triton.jit
def attention(out, queries, keys, values, length):
    """One head of width 64, with a running softmax."""
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    own = tl.program_id(0) * 4096 + tile
    query = tl.load(queries + own)
    peak = tl.full((64,), float("-inf"), tl.float32)
    mass = tl.zeros((64,), tl.float32)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, length * 64, 4096):
        scores = tl.dot(query, tl.trans(tl.load(keys + start + tile))) * 0.125
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = tl.dot(weights.to(tl.float16), tl.load(values + start + tile), total * fade[:, None])
        peak, mass = new_peak, mass * fade + tl.sum(weights, 1)
    tl.store(out + own, total / mass[:, None])


@triton.jit
def softmax(out, x, rows):
    """Over rows of 1000."""
    at, inside = tl.program_id(0) * 1000 + tl.arange(0, 1024), tl.arange(0, 1024) < 1000
    row = tl.load(x + at, inside, float("-inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights), inside)


@triton.jit
def layer_norm(out, x, gain, rows):
    """Over rows of 2048 halves."""
    at = tl.program_id(0) * 2048 + tl.arange(0, 2048)
    row = tl.load(x + at).to(tl.float32)
    centred = row - tl.sum(row) / 2048
    spread = tl.sqrt(tl.sum(centred * centred) / 2048 + 1e-5)
    tl.store(out + at, centred / spread * tl.load(gain + tl.arange(0, 2048)))


@triton.jit
def libm(out, x, n):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    value = tl.load(x + at)
    tl.store(out + at, libdevice.sin(value) + libdevice.log(value) * libdevice.tanh(value) + libdevice.pow(value, 0.3))
