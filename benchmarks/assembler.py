"""Times the assembler against llvm-mc and lld: `python -m benchmarks.assembler [FILE.s ...]`."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.__main__ import print_row
from benchmarks.measure import Row, best_seconds
from benchmarks.toolchain import SOURCES
from roc_isa.amdgpu.assembler import assemble_code_object, read_source
from roc_isa.amdgpu.objects import read_code_object


def compare(path: Path, folder: Path) -> Row:
    """Return one file's times, once both tools have given the same code."""
    text = read_source(path)
    ours = read_code_object(assemble_code_object(text, path=path))
    target = ["-triple=amdgcn-amd-amdhsa", f"-mcpu={ours.arch.name}"]

    def with_llvm() -> None:
        subprocess.run(["llvm-mc-22", *target, "-filetype=obj", path, "-o", folder / "out.o"], check=True)
        subprocess.run(["ld.lld-22", "-shared", folder / "out.o", "-o", folder / "out.hsaco"], check=True)

    command = [Path(sys.executable).with_name("roc"), "compile", path, "-o", folder / "roc.hsaco"]
    llvm = best_seconds(with_llvm, budget=1)
    assert read_code_object(folder / "out.hsaco").code_sections[0].data == ours.code_sections[0].data
    call = best_seconds(lambda: assemble_code_object(text, path=path), budget=1)
    process = best_seconds(lambda: subprocess.run(command, check=True, capture_output=True), budget=1)
    return path.name, str(text.count("\n")), 1e3 * call, llvm / call, llvm / process


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, paths = Path(name), [Path(each) for each in sys.argv[1:]]
        for target, level in [] if paths else [("gfx942", "-O3"), ("gfx1100", "-O3"), ("gfx1100", "-O0")]:
            paths.append(folder / f"kernels.{target}{level}.s")
            flags = ["-cl-std=CL2.0", "--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib", "-w", level]
            subprocess.run(["clang-22", *flags, "-S", SOURCES / "kernels.cl", "-o", paths[-1]], check=True)
        header = ["file", "lines", "a call, ms", "LLVM's time / a call's", "LLVM's time / `roc compile`'s"]
        print_row(header)
        print_row(["---"] * len(header))
        for path in paths:
            print_row(compare(path, folder))


if __name__ == "__main__":
    main()
