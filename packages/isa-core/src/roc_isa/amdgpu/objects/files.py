"""Opens the file that a user names, and the files that it refers to."""

from __future__ import annotations

import mmap
import os
import stat
from pathlib import Path

from roc_isa.errors import InvalidCodeObject

MAX_PIPED_SIZE = 1 << 31
_HEAD_SIZE = 32
# A mapping keeps a file descriptor open, and a thin archive may have thousands of members.
_SMALLEST_MAPPED = 1 << 20


def map_file(path: str | os.PathLike[str], label: str, magics: tuple[bytes, ...]) -> memoryview:
    """Return a file's bytes, or only the first few if it starts with none of `magics`.

    Of a large file, only the pages that are used get read.
    """
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_SIZE)
            if not head.startswith(magics):
                return memoryview(head)
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_size >= _SMALLEST_MAPPED:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            data = bytearray(head)
            while len(data) <= MAX_PIPED_SIZE and (chunk := file.read(1 << 20)):
                data += chunk
    except (OSError, ValueError) as error:
        raise InvalidCodeObject(f"{label}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_PIPED_SIZE:
        raise InvalidCodeObject(f"{label}: longer than the limit of {MAX_PIPED_SIZE >> 30} GiB for a pipe")
    return memoryview(data)


def regular_file(path: str) -> str | None:
    """Return the real path of a file that another refers to, or None if it isn't a regular one: a pipe could block."""
    return os.path.realpath(path) if os.path.isfile(path) else None


def folder_of(path: str | os.PathLike[str]) -> Path | None:
    """Return the folder that a file's references start from. A pipe has none."""
    real = regular_file(os.fsdecode(path))
    return Path(real).parent if real else None
