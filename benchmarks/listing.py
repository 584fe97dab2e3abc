"""Times `roc decode` against llvm-objdump, as whole processes: `python -m benchmarks.listing LIBRARY ARCH...`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.__main__ import print_row
from roc_isa.amdgpu.objects import read_code_objects

FORMS = {"--plain": ["--plain"], "labelled": [], "--json": ["--json"]}


def cpu_seconds(command: list[str | Path], output: Path) -> float:
    """Return the least processor time of three runs."""
    times = []
    for _ in range(3):
        with output.open("wb") as file:
            before = sum(os.times()[2:4])
            subprocess.run(command, stdout=file, check=True)
            times.append(sum(os.times()[2:4]) - before)
    return min(times)


def main(library: str, *archs: str) -> None:
    header = ["target", "instructions", *(f"llvm-objdump's time / {form}" for form in FORMS)]
    print_row(header)
    print_row(["---"] * len(header))
    with tempfile.TemporaryDirectory() as folder:
        code, output = Path(folder, "code.hsaco"), Path(folder, "listing")
        for arch in archs:
            code.write_bytes(max((each.data for each in read_code_objects(library, arch)), key=len))
            llvm = cpu_seconds(["llvm-objdump-22", "-d", code], output)
            count = output.read_bytes().count(b" // ")
            roc = Path(sys.executable).with_name("roc")
            ratios = [llvm / cpu_seconds([roc, "decode", code, *options], output) for options in FORMS.values()]
            print_row([arch, f"{count:,}", *ratios])


if __name__ == "__main__":
    main(*sys.argv[1:])
