"""The places in a code object that users name."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

import roc_isa
from roc_isa.amdgpu.names import matching
from roc_isa.amdgpu.objects import CodeObject, KernelInfo
from roc_vm.errors import LaunchError, whole_number
from roc_vm.tools.debugging.wave import WatchedWave

Condition = Callable[[WatchedWave], object]


@dataclass(frozen=True, eq=False)
class Breakpoint:
    """The instructions before which a wave stops."""

    addresses: frozenset[int]
    when: Condition | None = None

    def stops(self, wave: WatchedWave, previous: int | None) -> bool:
        """A line has many instructions, and stops a wave that comes to it, not one that moves on within it."""
        if wave.pc not in self.addresses or (
            previous is not None and previous in self.addresses and previous < wave.pc
        ):
            return False
        return self.when is None or bool(self.when(wave))


def addresses_of(where: int | str, info: KernelInfo) -> frozenset[int]:
    """Return the instructions at an address, at a symbol, or on a line that is given as `file:line` or `:line`."""
    code = info.code_object
    if not isinstance(where, str):
        return frozenset([_instruction_at(whole_number(where, "an address"), info)])
    if line := re.fullmatch(r"(.*):([0-9]{1,9})", where):
        return _on_line(code, line[1], int(line[2]))
    symbols = {symbol.name: symbol.address for section in code.code_sections for symbol in section.symbols}
    if names := matching(symbols, where):
        return frozenset(info.start if symbols[name] == info.entry else symbols[name] for name in names)
    raise LaunchError(f"the code has no symbol {where!r}: give an address, a symbol, or a line as in 'kernel.cl:12'")


def _instruction_at(address: int, info: KernelInfo) -> int:
    decoder = roc_isa.Decoder(info.code_object.arch, info.wave_size)
    for section in info.code_object.code_sections:
        if section.address <= address < section.address + len(section.data):
            start = max([section.address, *(each.address for each in section.symbols if each.address <= address)])
            data = section.data[start - section.address : address - section.address + decoder.longest_instruction]
            if address - start in decoder.listing(data).offsets:
                return address
    raise LaunchError(f"no instruction starts at {address:#x}; the kernel starts at {info.start:#x}")


def _on_line(code: CodeObject, file: str, number: int) -> frozenset[int]:
    if not code.has_source_lines:
        raise LaunchError("the code object has no source lines: compile it with -g")
    lines: dict[tuple[str, int], list[int]] = {}
    for section in code.code_sections:
        for address in range(section.address, section.address + len(section.data), 4):
            if line := code.source_line(address):
                lines.setdefault((line.file, line.line), []).append(address)
    all_files = sorted({name for name, _ in lines})
    files = [name for name in all_files if _same_end(name, file)]
    if not files:
        raise LaunchError(f"no code comes from {file!r}; its files are: {', '.join(all_files)}")
    found = frozenset(address for name in files for address in lines.get((name, number), ()))
    if not found:
        nearest = min((line for name, line in lines if name in files), key=lambda line: (abs(line - number), -line))
        raise LaunchError(f"line {number} of {file or 'the source'} has no code; the nearest that has is {nearest}")
    return found


def _same_end(path: str, other: str) -> bool:
    parts = (reversed(PurePosixPath(each).parts) for each in (path, other))
    return all(one == another for one, another in zip(*parts, strict=False))
