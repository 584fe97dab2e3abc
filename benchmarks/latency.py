"""What a test suite feels: whole processes, first launches and tiny launches."""

from __future__ import annotations

import multiprocessing
import os
import random
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

import roc_vm
from benchmarks import synthetic
from benchmarks.measure import DEFAULT_TIERS, Launch, Row, Table, best_seconds, seconds
from benchmarks.toolchain import Toolchain
from benchmarks.workloads import WORKLOADS, Workload

_LENGTHS = (5_000, 20_000, 100_000)
_ARITHMETIC = ("v_add_f32", "v_mul_f32", "v_fmac_f32", "v_xor_b32", "v_lshlrev_b32", "v_max_u32")


def latency(tools: Toolchain, targets: Sequence[str], _: Sequence[Workload]) -> Table:
    def rows() -> Iterator[Row]:
        triad = WORKLOADS["triad"]
        for target in targets:
            tiny = Launch(triad.build(tools, target), triad.problem(256, target))
            cold = min(tiny.command_seconds(tools.folder, os.environ | _empty_cache(tools)) for _ in range(3))
            yield "`roc run` with an empty cache", target, 1e3 * cold
            yield "`roc run` with a warm cache", target, 1e3 * min(tiny.command_seconds(tools.folder) for _ in range(3))
            yield "a repeated launch of one workgroup", target, 1e3 * best_seconds(tiny.run)
            for length in _LENGTHS if target == targets[0] else _LENGTHS[:1]:
                code = synthetic.code_object(target, _long_body(length))
                with multiprocessing.get_context("spawn").Pool(1) as process:
                    elapsed = process.apply(_first_launch, (code, _empty_cache(tools)))
                yield (
                    f"a process's first launch, of {length:,} instructions, with an empty cache",
                    target,
                    1e3 * elapsed,
                )

    return Table("Latency", ("what", "target", "ms"), rows())


def _empty_cache(tools: Toolchain) -> dict[str, str]:
    return {"ROC_CACHE_DIR": tempfile.mkdtemp(dir=tools.folder)}


def _long_body(length: int) -> Iterator[str]:
    """Yield blocks of 25 instructions, none of them dead, each with one load and one branch that isn't taken."""
    choose = random.Random(length)
    for block in range(length // 25):
        last = choose.randrange(64)
        yield f"global_load_dword v64, v120, s[90:91] offset:{4 * choose.randrange(256)}"
        yield f"v_add_f32 v{last}, v64, v{last}"
        for _ in range(21):
            register = choose.randrange(64)
            yield f"{choose.choice(_ARITHMETIC)} v{register}, v{last}, v{register}"
            last = register
        yield f"s_cmp_eq_u32 s92, {block + 1}"
        yield f"s_cbranch_scc1 block{block + 2}\nblock{block + 1}:"
    yield f"block{length // 25 + 1}:"
    yield from (f"v_xor_b32 v121, v{register}, v121" for register in range(64))


def _first_launch(code: bytes, environment: dict[str, str]) -> float:
    os.environ.update(environment | DEFAULT_TIERS)
    arguments = [synthetic.buffer(), np.uint32(0), np.uint32(0)]
    return seconds(lambda: roc_vm.load(code)["synthetic"].launch(1, 32, arguments))
