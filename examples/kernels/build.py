"""Rebuilds the code objects in this folder from their sources. It needs clang and lld."""

import os
import sys
from pathlib import Path

import roc_isa
from roc_isa.amdgpu.source import compile_source

TARGETS = ("gfx942", "gfx1100")
SOURCES = ("saxpy.cl", "reduce.hip", "mandelbrot.cl")

if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    # The line tables name each file without the folders of the machine that built it.
    folders = (sys.prefix, Path(roc_isa.__file__).parent.parent, Path.cwd())
    flags = [f"-ffile-prefix-map={folder}=." for folder in folders]
    for source in map(Path, SOURCES):
        for target in TARGETS:
            Path(f"{source.stem}.{target}.hsaco").write_bytes(compile_source(source, target, flags=flags))
