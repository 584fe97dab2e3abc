"""RMSNorm, with or without the addition of a residual before it."""

from __future__ import annotations

from typing import Any

from roc_isa import Architecture
from roc_kgraph.backend.compiled import CompiledKernel
from roc_kgraph.expressions.functions import sqrt
from roc_kgraph.frontend.command import Command


def rms_norm(
    arch: str | Architecture,
    dtype: Any = "f16",
    *,
    residual: bool = False,
    eps: float = 1e-6,
    name: str = "rms_norm",
    wave_size: int | None = None,
    **parameters: Any,
) -> CompiledKernel:
    """Compile `out = x / sqrt(mean(x * x) + eps) * weight` over the rows of a matrix, in f32. `out` may be `x`.

    With `residual`, `x` is first added to the argument of that name, in place, and the sum is what is normalised.
    """
    k = Command(name, **parameters)
    rows: Any = k.tensor("x", dtype, "M N")
    if residual:
        stream = k.tensor("residual", dtype, "M N")
        stream[...] = rows = rows + stream
    weight, out = k.tensor("weight", dtype, "N"), k.tensor("out", dtype, "M N")
    wide = rows.astype("f32")
    scale = 1 / sqrt((wide * wide).mean(axis=1, keepdims=True) + eps)
    out[...] = (wide * scale * weight.astype("f32")).astype(dtype)
    return k.compile(arch, wave_size)
