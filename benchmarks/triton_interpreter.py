"""Times a matmul on roc against Triton's interpreter, on one thread: `python -m benchmarks.triton_interpreter`."""

from __future__ import annotations

import functools
import os
import subprocess
import sys

import torch

import roc_triton
from benchmarks.__main__ import print_row
from benchmarks.kernels.triton_kernels import matmul
from benchmarks.measure import best_seconds

TARGETS = ("gfx942", "gfx1100", "gfx1250")


def seconds(side: int) -> float:
    """Time an f16 product once it is compiled, and check it."""
    a, b = torch.randn(2, side, side).half()
    product = torch.zeros(side, side)
    launch = functools.partial(matmul[side // 128, side // 64], product, a, b, side)
    elapsed = best_seconds(launch)
    torch.testing.assert_close(product, a.float() @ b.float(), atol=1e-3, rtol=1e-4)
    return elapsed


def interpreted_seconds(side: int) -> float:
    """The interpreter is chosen when Triton is imported, so it needs a process of its own."""
    program = f"from benchmarks.triton_interpreter import seconds; print(seconds({side}))"
    environment = os.environ | {"TRITON_INTERPRET": "1", "OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.check_output([sys.executable, "-c", program], env=environment))


def main() -> None:
    header = ["matmul", *(f"interpreter's time / {target}" for target in TARGETS)]
    print_row(header)
    print_row(["---"] * len(header))
    for side in (128, 512):
        interpreted, ratios = interpreted_seconds(side), []
        for target in TARGETS:
            roc_triton.activate(target, threads=1)
            ratios.append(interpreted / seconds(side))
        print_row([f"n = {side}", *ratios])


if __name__ == "__main__":
    main()
