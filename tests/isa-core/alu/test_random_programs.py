"""Random C programs give the same bits on this machine and on each GPU.

`ROC_TEST_PROGRAMS=200` runs that many on each architecture. A difference may be the compiler's fault: read the code.
"""

import os

import numpy as np
import pytest

import roc_isa
import roc_vm
from tests.support import random_programs
from tests.support.alu import TEN

COUNT = int(os.environ.get("ROC_TEST_PROGRAMS", "2"))
BATCH = min(COUNT, 10)


@pytest.mark.parametrize("batch", range(COUNT // BATCH))
@pytest.mark.parametrize("arch", TEN)
def test_host_and_gpu_agree(arch, batch):
    turn = TEN.index(arch) + batch
    seeds = range(turn * BATCH + turn % 2, (turn + 1) * BATCH + turn % 2)
    level = 0 if turn % 10 == 3 else turn % 3 + 1
    lanes = roc_isa.get_architecture(arch).wave_sizes[-(turn % 4 == 0)]
    code = random_programs.compile_for_gpu(seeds, arch, f"-O{level}", *["-mwavefrontsize64"] * (lanes == 64))
    module = roc_vm.load(code)
    for seed, expected in random_programs.run_on_host(seeds).items():
        records = np.zeros_like(expected)
        arguments = [random_programs.inputs(seed), records]
        engine = "jit" if level and seed % 2 else "numpy"
        module[f"program{seed}"].launch(grid=1, block=random_programs.ITEMS, args=arguments, engine=engine, timeout=60)
        wrong = np.flatnonzero((records != expected).any(axis=0))
        assert not wrong.size, f"program{seed} at -O{level}, on {engine}, differs first in record {wrong[0]}"
