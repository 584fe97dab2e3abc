"""The library's functions, and the records through which its native code and Python meet."""

from __future__ import annotations

import ctypes
from pathlib import Path


def _read_table() -> dict[str, str]:
    versions, version = dict[str, str](), ""
    for line in Path(__file__).with_name("exports.txt").read_text(encoding="ascii").splitlines():
        if line.startswith("["):
            version = line.strip("[]")
        elif not line.startswith("#"):
            versions |= dict.fromkeys(line.split(), version)
    return versions


VERSIONS = _read_table()
"""The symbol version of each exported function."""

HOOKS = ("thread_ended", "exiting", "unloading")
"""Functions that only the C library calls: as a thread ends, as `exit` begins, and after all static destructors."""

FUNCTIONS = (*HOOKS, *VERSIONS)
"""Native code tells Python which function was called by its place here."""

LOGGED = (
    *("__hipRegisterFatBinary", "__hipUnregisterFatBinary", "__hipRegisterFunction", "__hipRegisterVar"),
    *("__hipRegisterTexture", "__hipRegisterSurface"),
)
"""Static constructors call these by the thousand, so they only add to a log, and return their first argument."""

RETURN_TEXT = (
    *("hipGetErrorName", "hipGetErrorString", "hiprtcGetErrorString", "hipApiName", "hipGetCmdName"),
    *("hipKernelNameRef", "hipKernelNameRefByPtr", "amd_dbgapi_get_build_name", "amd_dbgapi_get_git_hash"),
)
"""These return a string, whatever goes wrong."""

Dispatcher = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint32, ctypes.c_uint64)
"""Takes a function's number, and the address of its six argument registers, its return address and its stack."""


class Link(ctypes.Structure):
    """The library's variables."""

    _fields_ = (
        ("dispatcher", ctypes.c_uint64),  # Null until Python has attached itself, and after it has left.
        ("log", ctypes.c_uint64),  # The newest entry. Each is the one before it, a function's number, and four words.
        ("has_started", ctypes.c_uint64),  # Whether Python has attached itself, or has failed to.
        ("owns_python", ctypes.c_uint64),  # Whether this library started the interpreter.
        ("thread_ended", ctypes.c_uint64),  # The addresses of two of the hooks.
        ("exiting", ctypes.c_uint64),
    )
