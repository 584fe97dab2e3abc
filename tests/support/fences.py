"""Mutants of the release and acquire sequences that clang compiles: each lacks one wait, write-back or invalidation."""

import re

import numpy as np

import roc_vm
from roc_isa.amdgpu.assembler import assemble_code_object
from tests.support.opencl import PRELUDE
from tests.support.toolchain import compile_opencl

PROGRAMS = {
    "barrier": "data[INDEX] = ITEM + 1; SYNC; out[INDEX] = data[INDEX ^ 64];",
    "flag": """if (ITEM) return;
        if (GROUP == 0) { *data = 5; STORE(flag, 1); } else { while (!LOAD(flag)); *out = *data; }""",
    "counter": """if (ITEM) return;
        data[GROUP] = GROUP + 1;
        if (ADD(flag, 1) == 1) *out = data[1 - GROUP];""",
}
_FENCE = re.compile(r"\s(buffer_(wb|inv|gl)|global_(wb|inv)|s_wait\w*(vscnt|storecnt)|s_waitcnt vmcnt)")


def compiled(program, arch, *options):
    """Return the lines of a program's assembly."""
    source = f"kernel void k(global int *data, global int *flag, global int *out) {{ {PROGRAMS[program]} }}"
    return compile_opencl(PRELUDE + source, arch, "-S", *options).decode().splitlines()


def mutants(lines):
    """Yield each instruction of the kernel that orders memory, and the lines without it."""
    end = next(place for place, line in enumerate(lines) if ".amdhsa_kernel" in line)
    for place, line in enumerate(lines[:end]):
        if _FENCE.match(line):
            yield line.strip(), lines[:place] + lines[place + 1 :]


def is_reported(lines):
    """Tell whether a checked launch finds anything."""
    kernel = roc_vm.load(assemble_code_object("\n".join(lines)))["k"]
    try:
        kernel.launch(2, 128, [np.zeros(256, np.int32) for _ in range(3)], check=True, timeout=60)
    except roc_vm.KernelFault as fault:
        assert fault.findings, fault
        return True
    return False
