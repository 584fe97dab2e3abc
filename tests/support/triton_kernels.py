"""The kinds of kernel that Triton's tutorials teach."""

import triton
import triton.language as tl


@triton.jit
def add(total, x, y, count, BLOCK: tl.constexpr):
    items = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = items < count
    tl.store(total + items, tl.load(x + items, inside) + tl.load(y + items, inside), inside)


@triton.jit
def softmax(result, scores, height, width, pitch, WIDTH: tl.constexpr):
    """Each program takes every so many rows."""
    columns = tl.arange(0, WIDTH)
    for row in tl.range(tl.program_id(0), height, tl.num_programs(0), num_stages=2):
        values = tl.load(scores + row * pitch + columns, columns < width, -float("inf"))
        weights = tl.exp(values - tl.max(values))
        tl.store(result + row * width + columns, weights / tl.sum(weights), columns < width)


@triton.jit
def _product_tile(c, a, b, m, n, k, tile, TILE: tl.constexpr, STEP: tl.constexpr):
    across = tl.cdiv(n, TILE)
    rows = (tile // across * TILE + tl.arange(0, TILE))[:, None]
    columns = (tile % across * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        depth = start + tl.arange(0, STEP)
        left = tl.load(a + rows * k + depth[None, :], (rows < m) & (depth[None, :] < k), 0.0)
        right = tl.load(b + depth[:, None] * n + columns, (depth[:, None] < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def matmul(c, a, b, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr):
    _product_tile(c, a, b, m, n, k, tl.program_id(0), TILE, STEP)


@triton.jit
def grouped_matmul(addresses, sizes, groups, TILE: tl.constexpr):
    """A row of `addresses` has one product's c, a and b, and a row of `sizes` its m, n and k."""
    for group in range(groups):
        c = tl.load(addresses + 3 * group).to(tl.pointer_type(tl.float32))
        a = tl.load(addresses + 3 * group + 1).to(tl.pointer_type(tl.float16))
        b = tl.load(addresses + 3 * group + 2).to(tl.pointer_type(tl.float16))
        m, n, k = tl.load(sizes + 3 * group), tl.load(sizes + 3 * group + 1), tl.load(sizes + 3 * group + 2)
        for tile in range(tl.program_id(0), tl.cdiv(m, TILE) * tl.cdiv(n, TILE), tl.num_programs(0)):
            _product_tile(c, a, b, m, n, k, tile, TILE, 32)


@triton.jit
def dropout(result, x, count, rate, seed, BLOCK: tl.constexpr):
    items = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    kept = tl.rand(seed, items) > rate
    tl.store(result + items, tl.where(kept, tl.load(x + items, items < count) / (1 - rate), 0), items < count)


@triton.jit
def _standardise(x, width, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    values = tl.load(x + tl.program_id(0) * width + columns, columns < width, 0.0)
    centred = tl.where(columns < width, values - tl.sum(values) / width, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)
    return centred * scale, scale


@triton.jit
def layer_norm(y, x, gain, bias, width, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    inside = columns < width
    standard, _ = _standardise(x, width, WIDTH)
    result = standard * tl.load(gain + columns, inside) + tl.load(bias + columns, inside)
    tl.store(y + tl.program_id(0) * width + columns, result, inside)


@triton.jit
def layer_norm_gradients(dx, dgain, dbias, lock, dy, x, gain, width, WIDTH: tl.constexpr):
    """The rows add to `dgain` under a spin lock, and to `dbias` atomically."""
    columns = tl.arange(0, WIDTH)
    inside = columns < width
    standard, scale = _standardise(x, width, WIDTH)
    upstream = tl.load(dy + tl.program_id(0) * width + columns, inside, 0.0)
    scaled = upstream * tl.load(gain + columns, inside, 0.0)
    correction = (tl.sum(scaled) + standard * tl.sum(scaled * standard)) / width
    tl.store(dx + tl.program_id(0) * width + columns, (scaled - correction) * scale, inside)
    tl.atomic_add(dbias + columns, upstream, inside)
    while tl.atomic_cas(lock, 0, 1) != 0:
        pass
    tl.store(dgain + columns, tl.load(dgain + columns, inside) + upstream * standard, inside)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def causal_attention(result, q, k, v, length, DEPTH: tl.constexpr, BLOCK: tl.constexpr):
    """One pass over the keys, with a running maximum and a running sum for each query."""
    head = tl.program_id(1) * length * DEPTH + tl.arange(0, DEPTH)[None, :]
    queries = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    query = tl.load(q + head + queries * DEPTH)
    peak, mass = tl.full((BLOCK, 1), -float("inf"), tl.float32), tl.zeros((BLOCK, 1), tl.float32)
    total = tl.zeros((BLOCK, DEPTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        scores = tl.dot(query, tl.load(k + head + keys[:, None] * DEPTH).T) * DEPTH**-0.5
        scores = tl.where(keys[None, :] <= queries, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, fade = tl.exp(scores - higher), tl.exp(peak - higher)
        total = tl.dot(weights.to(tl.float16), tl.load(v + head + keys[:, None] * DEPTH), total * fade)
        peak, mass = higher, mass * fade + tl.sum(weights, 1, keep_dims=True)
    tl.store(result + head + queries * DEPTH, total / mass)
