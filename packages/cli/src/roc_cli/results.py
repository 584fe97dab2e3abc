"""What `roc run` does with the buffers after a launch."""

from __future__ import annotations

import sys
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from roc_cli.options import UsageError
from roc_cli.output import printable, replacing
from roc_vm.jobs.types import is_small_float, type_name
from roc_vm.jobs.values import split_name

if TYPE_CHECKING:
    from roc_vm.jobs import Launch
    from roc_vm.jobs.types import Array

_SHOWN_IN_FULL = 256


class Results:
    """Made before the launch, so that a wrong name or path costs no run."""

    def __init__(self, launch: Launch, show: list[str], save: list[str]) -> None:
        self._launch = launch
        self._shown = {name: launch.buffer(name) for name in show}
        self._saved: dict[Path, Array] = {}
        for name, text in named("--save", save):
            path = Path(text)
            if path.suffix.lower() not in (".npy", ".bin") or path.is_dir() or not path.parent.is_dir():
                raise UsageError(f"--save {text}: name a .npy or .bin file in a folder that exists")
            self._saved[path] = launch.buffer(name)
        chosen = show or save or launch.job.expected
        self._before = None if chosen else {name: _digest(array) for name, array in launch.buffers.items()}

    def report(self) -> bool:
        """Save, print and compare. Return whether everything is as expected."""
        for path, array in self._saved.items():
            _save(path, array)
        for name, array in self._shown.items():
            _print(name, array, sys.maxsize)
        if self._before is not None:
            self._print_changed(self._before)
        mismatches = self._launch.mismatches()
        for text in mismatches:
            print(f"roc: {printable(text)}", file=sys.stderr)
        if self._launch.job.expected and not mismatches:
            print(printable(", ".join(each.name for each in self._launch.job.expected)) + ": as expected")
        return not mismatches

    def _print_changed(self, before: dict[str, int]) -> None:
        buffers = self._launch.buffers
        names = [name for name in buffers if name in self._launch.outputs or _digest(buffers[name]) != before[name]]
        for name in names:
            _print(name, buffers[name], _SHOWN_IN_FULL)
        if buffers and not names:
            print("roc: the kernel changed no buffer", file=sys.stderr)


def named(option: str, texts: list[str]) -> list[tuple[str, str]]:
    """Split each `NAME=REST` of an option."""
    pairs = []
    for text in texts:
        name, rest = split_name(text)
        if name is None:
            raise UsageError(f"{option} {text}: say which buffer, by its name or position, as in {option} y={text}")
        pairs.append((name, rest))
    return pairs


def _bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _digest(array: Array) -> int:
    return zlib.crc32(_bytes(array))


def _save(path: Path, array: Array) -> None:
    with replacing(path) as file:
        if path.suffix.lower() == ".bin":
            file.write(_bytes(array))
        else:
            np.save(file, array.view(f"V{array.itemsize}") if is_small_float(array.dtype) else array)


def _print(name: str, array: Array, threshold: int) -> None:
    title = f"{printable(name)}: {type_name(array.dtype)}[{', '.join(map(str, array.shape))}] ="
    # `str` gives the shortest text that reads back as the same float.
    with np.printoptions(linewidth=110, threshold=threshold, edgeitems=4, formatter={"float_kind": str}):
        print(f"{title}\n{array}" if array.ndim > 1 else f"{title} {np.array2string(array, prefix=f'{title} ')}")
