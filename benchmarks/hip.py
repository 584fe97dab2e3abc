"""What a HIP program feels: its start, its launches and its calls. The program checks its own result."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import roc_hip
from benchmarks.measure import Row, Table, best_seconds
from benchmarks.toolchain import Toolchain
from benchmarks.workloads import Workload

_FIGURES = ("a launch", "a launch, and the wait for it", "a trivial call")


def hip(tools: Toolchain, targets: Sequence[str], _: Sequence[Workload]) -> Table:
    def rows() -> Iterator[Row]:
        for target in targets:
            program = roc_hip.build_program(
                Path(__file__).with_name("kernels") / "calls.hip", tools.folder / "calls", target
            )
            environment = os.environ | {"ROC_ARCH": target}
            command = roc_hip.prepare_command([str(program)], environment)
            run = partial(subprocess.check_output, env=environment, text=True)
            through_roc = [Path(sys.executable).with_name("roc"), "exec", program]
            yield "a vector-add program with a warm cache", target, 1e6 * best_seconds(partial(run, command), 2)
            yield "the same, through `roc exec`", target, 1e6 * best_seconds(partial(run, through_roc), 2)
            for blocks in 0, 100_000:
                for what, figure in zip(_FIGURES, run([*command, str(blocks)]).split(), strict=True):
                    yield f"{what}, beside {blocks:,} allocations", target, float(figure)

    return Table("HIP", ("what", "target", "µs"), rows())
