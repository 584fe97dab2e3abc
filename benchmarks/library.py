"""Counts what the compiler's library kernels execute, beside Triton's with the same tiles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import roc_kgraph
import roc_vm
from benchmarks.measure import Row

TARGETS = ("gfx942", "gfx950", "gfx1200", "gfx1250")
HEADER = ("kernel", "target", "instructions", "memory instructions", "bank conflicts", "occupancy")


class Job(NamedTuple):
    """A kernel whose arrays are f16, and end in `out`."""

    compile: Callable[[str], roc_kgraph.CompiledKernel]
    shapes: dict[str, tuple[int, ...]]
    sizes: tuple[int, int]
    """Triton's two integer arguments. The first is the rows that the grid covers."""
    tile: Callable[[int], tuple[int, int]]
    """The rows and columns of roc's default tile, given the wave size."""


JOBS = {
    "add_rms_norm": Job(
        lambda target: roc_kgraph.rms_norm(target, residual=True),
        {"x": (64, 4096), "residual": (64, 4096), "weight": (4096,), "out": (64, 4096)},
        (64, 4096),
        lambda lanes: (256 // lanes, 8 * lanes),
    ),
    "attention": Job(
        lambda target: roc_kgraph.attention(target, causal=True),
        dict.fromkeys(("q", "k", "v", "out"), (1, 1, 1024, 64)),
        (1024, 1024),
        lambda lanes: (2 * lanes, 64),
    ),
}


def row(name: str, target: str) -> Row:
    """Run both kernels on the same data, check that they agree, and return roc's counts / Triton's."""
    import triton
    from triton.backends.compiler import GPUTarget

    from benchmarks.kernels import triton_library

    job, function, lanes = JOBS[name], getattr(triton_library, name), roc_kgraph.CompileTarget(target).wave_size
    ours, tile = job.compile(target), job.tile(lanes)
    workitems = math.prod(ours.graph.workgroup_size or ())
    types = dict(zip(function.arg_names, [*["*fp16"] * 4, "i32", "i32", "constexpr", "constexpr"], strict=True))
    facts = {(number,): [["tt.divisibility", 16], *[["tt.pointer_range", 32]] * (number < 4)] for number in range(6)}
    source = triton.compiler.ASTSource(function, types, {"ROWS": tile[0], "COLUMNS": tile[1]}, facts)
    theirs = triton.compile(source, target=GPUTarget("hip", target, lanes), options={"num_warps": workitems // lanes})
    rng = np.random.default_rng(0)
    arrays = {each: rng.normal(size=shape).astype(np.float16) for each, shape in job.shapes.items()}
    copies = [each.copy() for each in arrays.values()]
    options: dict[str, Any] = {"profile": True, "matrix": "fast"}
    arguments = [*copies, *map(np.int32, job.sizes), None, None]
    profiles: list[Any] = [
        roc_vm.load(ours.code_object)[ours.name].launch(**ours.bind(**arrays), **options),
        roc_vm.load(theirs.asm["hsaco"])[name].launch(
            job.sizes[0] // tile[0], workitems, arguments, shared_bytes=theirs.metadata.shared, **options
        ),
    ]
    np.testing.assert_allclose(arrays["out"], copies[-1], atol=1e-2)
    counts = [
        (each.instructions, each.mix["vector memory"], each.bank_conflicts, each.occupancy.waves) for each in profiles
    ]
    return name, target, *(f"{mine:,} / {other:,}" for mine, other in zip(*counts, strict=True))
