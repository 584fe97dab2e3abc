"""Checked launches, for their findings."""

import numpy as np

import roc_vm
from tests.support import waves

TO_LDS = "s_mov_b32 m0, 0\nglobal_load_lds_dword v1, s[90:91]\n"


def found(launcher, grid, block, *args, **options):
    """Return the findings of a checked launch."""
    try:
        launcher.launch(grid, block, list(args), check=True, timeout=60, **options)
    except roc_vm.KernelFault as fault:
        assert fault.findings, fault
        return fault.findings
    return []


def kinds(*args, **options):
    return {each.kind for each in found(*args, **options)}


def assembled(arch, body, lanes=64):
    """Return the findings for assembly that has a buffer in s[90:91], and each lane's offset in it in v1."""
    wait = "s_wait_kmcnt 0" if arch.startswith("gfx12") else "s_waitcnt lgkmcnt(0)"
    launcher = waves.kernel(arch, f"{wait}\nv_lshlrev_b32 v1, 2, v60\n{body}", scratch=16)
    return found(launcher, 1, lanes, np.arange(1024, dtype=np.uint32))
