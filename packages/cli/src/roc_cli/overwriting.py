"""Keeps a command's outputs from replacing its inputs.

The inputs are more than the command line names: launch files name others, sources include others, and a kernel graph
is a program that may read any. So this watches which files are read, and knows a file by its inode, whatever its name.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from roc_cli.options import UsageError
from roc_cli.output import is_stream

_listeners: list[Callable[[Any], None]] = []


@contextlib.contextmanager
def sparing_inputs(outputs: Sequence[Path | None]) -> Iterator[None]:
    """Raise, once the block is done, if it has read a file that one of the outputs would replace."""
    files = [path for path in outputs if path is not None and not is_stream(path)]
    seen: dict[object, Path] = {}
    for path in files:
        key = _inode(path) or os.path.realpath(path)
        if key in seen:
            raise UsageError(f"{path}: two outputs would go to one file")
        seen[key] = path
    read: list[Any] = []
    with _recording(read.append) if any(map(_inode, files)) else contextlib.nullcontext():
        yield
    for name in read:
        if output := seen.get(_inode(name)):
            raise UsageError(f"{output}: the output would replace the source or input {os.fsdecode(name)}")


def refuse_source_name(output: Path, may_be_assembly: bool = False) -> None:
    """Raise if an output is named as a source or a launch file is, as when its own name was forgotten."""
    from roc_isa.amdgpu.source import is_assembly, is_source

    for path in (output, Path(os.path.realpath(output))):
        is_taken = is_source(path) and not (may_be_assembly and is_assembly(path))
        if is_taken or path.suffix.lower() in (".py", ".toml"):
            raise UsageError(f"{output}: the output would replace the source or launch file of that name: rename it")


def _inode(path: Any) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


@contextlib.contextmanager
def _recording(note: Callable[[Any], None]) -> Iterator[None]:
    """Call `note` with the name of each file that this process, or a compiler that it starts, may have read."""
    import tempfile

    _add_audit_hook()
    with tempfile.NamedTemporaryFile(prefix="roc-") as headers:
        # With these set, clang adds a line to the file for each header, with a backslash before `\` and `"`.
        settings = {"CC_PRINT_HEADERS": "1", "CC_PRINT_HEADERS_FILE": headers.name}
        before = {name: os.environ[name] for name in settings if name in os.environ}
        os.environ.update(settings)
        _listeners.append(note)
        try:
            yield
        finally:
            _listeners.remove(note)
            for name in settings:
                os.environ.pop(name, None)
            os.environ.update(before)
        for line in dict.fromkeys(headers.read().splitlines()):
            note(re.sub(rb"\\(.)", rb"\1", line))


@functools.cache
def _add_audit_hook() -> None:
    """Python can't remove such a hook, so one serves every recording."""
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(args[0], int) and not args[2] & os.O_WRONLY:
        names = [args[0]]
    elif event == "subprocess.Popen":
        # A file may be a whole word of the command, or a part, as in `@file` and `--option=file`.
        words = list(map(os.fsdecode, args[1]))
        names = [*words, *(part for word in words for part in re.split("[@=,]", word))]
    else:
        return
    for note in _listeners:
        for name in names:
            note(name)
