"""Asks the operating system whether memory may be written. Tensors and borrowed arrays don't know."""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import sys

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.argtypes = [ctypes.c_long] * 7
_libc.read.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t]

_FUTEX = {"x86_64": 202, "aarch64": 98}.get(platform.machine()) if sys.platform == "linux" else None
_WAKE_OP_PRIVATE, _OR_ZERO = 5 | 128, 2 << 28


def is_writable(start: int, end: int) -> bool:
    """Tell whether the first and the last byte of some readable memory may be written. Neither changes."""
    return start == end or (_may_write(start) and _may_write(end - 1))


def _may_write(address: int) -> bool:
    """Have the kernel write what is there already. Where a store would crash the process, it only reports an error."""
    if _FUTEX is not None:  # This is atomic, so it can't undo what another thread is storing.
        failed = _libc.syscall(_FUTEX, address & ~3, _WAKE_OP_PRIVATE, 0, 0, address & ~3, _OR_ZERO) < 0
    else:
        reader, writer = os.pipe()
        with open(reader, "rb"), open(writer, "wb", buffering=0) as pipe:
            pipe.write(ctypes.string_at(address, 1))
            failed = _libc.read(reader, address, 1) < 0
    return not (failed and ctypes.get_errno() == errno.EFAULT)
