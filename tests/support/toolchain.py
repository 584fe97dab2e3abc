"""LLVM's assembler, linker and object tools, as references for roc's own."""

from __future__ import annotations

import io
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile


def run(tool: str, *arguments: object, stdin: bytes | str = b"", quiet: bool = False) -> bytes:
    """Run an LLVM 22 tool and return its output. With `quiet`, it must not warn."""
    program = shutil.which(f"{tool}-22")
    if program is None:
        pytest.skip(f"needs {tool}-22")
    data = stdin.encode() if isinstance(stdin, str) else stdin
    result = subprocess.run([program, *map(str, arguments)], input=data, capture_output=True, check=False, timeout=30)
    assert result.returncode == 0, result.stderr.decode()
    assert not (quiet and result.stderr), result.stderr.decode()
    return result.stdout


def inspect(tool: str, data: bytes, *options: str) -> str:
    """Return what a tool such as llvm-readelf says about a file, with no warning."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return run(tool, *options, file.name, quiet=True).decode(errors="replace")


def llvm_object(text: str, arch: str, *options: str) -> bytes:
    """Return the relocatable object that llvm-mc makes."""
    target = [f"-triple=riscv{arch[2:4]}"] if arch.startswith("rv") else ["-triple=amdgcn-amd-amdhsa", f"-mcpu={arch}"]
    return run("llvm-mc", *target, *options, "-filetype=obj", "-o", "-", stdin=text)


def link(*objects: bytes, options: tuple[str, ...] = ("-shared",)) -> bytes:
    """Return what lld makes of some objects."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.o") for index in range(len(objects))]
        for path, data in zip(paths, objects, strict=True):
            path.write_bytes(data)
        run("ld.lld", *options, *paths, "-o", Path(folder, "out"))
        return Path(folder, "out").read_bytes()


def section(data: bytes, name: str) -> bytes:
    """Return a section's bytes, as pyelftools reads them."""
    found = ELFFile(io.BytesIO(data)).get_section_by_name(name)
    return found.data() if found else b""


def compile_opencl(source: str, arch: str, *options: str) -> bytes:
    """Compile OpenCL C that needs no library. Pass `-c` or `-S` for an object or for assembly."""
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-nogpulib", "-cl-std=CL2.0", "-cl-no-stdinc"]
    return run("clang", *target, "-O2", "-w", *options, "-x", "cl", "-", "-o", "-", stdin=source)
