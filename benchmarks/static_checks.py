"""Measures the static checks: how many removed waits and nops they notice, and how fast they are.

python benchmarks/static_checks.py mutate [FILE...]    # with no FILE, on kernels that clang-22 compiles here
python benchmarks/static_checks.py time FILE ARCH      # `roc check` against `llvm-objdump-22 -d`
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from roc_isa.amdgpu.objects import CodeObject, read_code_object, read_code_objects
from roc_isa.analysis import ControlFlowGraph, check_graph
from tests.support.listings import TARGETS
from tests.support.mutation import functions, is_caught, protections
from tests.support.random_kernels import clang, random_source


def own_objects() -> Iterator[CodeObject]:
    for seed, (arch, wave_size) in enumerate(TARGETS):
        options = ["-O2", *["-mwavefrontsize64"] * (wave_size == 64)]
        yield read_code_object(clang(random_source(arch, wave_size, seed), arch, *options))


def mutate(*files: str) -> None:
    """A function that has findings as it is can't show whether one more is noticed, and is left out."""
    tried: Counter[tuple[str, bool]] = Counter()
    caught: Counter[tuple[str, bool]] = Counter()
    for code_object in map(read_code_object, files) if files else own_objects():
        for function in functions(code_object):
            graph = ControlFlowGraph.from_list(*function.code)
            for strict in (False, True):
                if not check_graph(graph, xnack=function.xnack, called=function.called, strict=strict):
                    for index, kind in protections(function.code[0]):
                        tried[kind, strict] += 1
                        caught[kind, strict] += is_caught(function, index, strict)
    for (kind, strict), count in sorted(tried.items()):
        noticed = caught[kind, strict]
        print(f"{kind:<9}{'--strict' if strict else '':<9}{noticed:>6} of {count:<6}{noticed / count:.1%}")


def seconds(*command: object) -> float:
    """Return the CPU time of a command, over all its processes."""
    before = os.times()
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def compare_time(file: str, arch: str) -> None:
    objects = list(read_code_objects(file, arch))
    ours = seconds(sys.executable, "-m", "roc_cli", "check", file, "--arch", arch)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.hsaco") for number in range(len(objects))]
        for path, code_object in zip(paths, objects, strict=True):
            path.write_bytes(code_object.data)
        theirs = seconds("llvm-objdump-22", "-d", *paths)
    kernels = sum(len(each.kernels) for each in objects)
    print(f"{kernels} kernels: roc check {ours:.2f} s, llvm-objdump {theirs:.2f} s, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    commands = {"mutate": mutate, "time": compare_time}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
