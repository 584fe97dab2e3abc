"""C++ names as people read them, from LLVM's demangler."""

from __future__ import annotations

import atexit
import functools
import os
import re
import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import subprocess

MAX_NAME_LENGTH = 1 << 16

# A mangled name may repeat earlier parts of itself, so a short one can stand for terabytes, and a long one can nest
# until the demangler's stack overflows. A name that could do either goes to a process with limits.
_SAFE_LENGTH, _SAFE_REFERENCES = 2048, 20
_REFERENCE = re.compile(r"[ST][0-9A-Z]{0,4}_")
_MANGLED = re.compile(r"_Z[\w.$]+")
_WORKER = """
import resource, signal, sys, pycxxfilt
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_DATA, (1 << 28, 1 << 28))
for line in sys.stdin:
    signal.alarm(5)
    try:
        name = pycxxfilt.demangle(line.strip()) or ""
    except ValueError:
        name = ""
    signal.alarm(0)
    print(name if len(name) < 1 << 20 else "", flush=True)
"""
_lock = threading.Lock()


def demangle(name: str) -> str:
    """Return the C++ declaration that a symbol stands for, or else the symbol itself."""
    if len(name) > MAX_NAME_LENGTH or not _MANGLED.fullmatch(name):
        return name
    if len(name) > _SAFE_LENGTH or len(_REFERENCE.findall(name)) > _SAFE_REFERENCES:
        return _demangle_apart(name) or name
    import pycxxfilt

    try:
        return pycxxfilt.demangle(name) or name
    except ValueError:
        return name


def _demangle_apart(name: str) -> str:
    """Once a name has killed the worker, the others that need it stay mangled."""
    with _lock:
        try:
            worker = _worker(os.getpid())
            assert worker.stdin is not None and worker.stdout is not None
            if worker.poll() is not None:
                return ""
            worker.stdin.write(f"{name}\n".encode())
            worker.stdin.flush()
            return worker.stdout.readline().decode(errors="replace").rstrip("\n")
        except OSError:
            return ""


@functools.cache
def _worker(owner: int) -> subprocess.Popen[bytes]:
    """A forked process starts its own."""
    import subprocess

    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-S", "-P", "-X", "utf8", "-c", _WORKER]
    worker = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    )

    @atexit.register
    def stop() -> None:
        if os.getpid() == owner:
            worker.kill()
            worker.communicate()

    return worker
