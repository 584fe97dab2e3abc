"""Source lines from DWARF, parsed by pyelftools."""

from __future__ import annotations

import inspect
import io
import posixpath
from bisect import bisect_right
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from roc_isa.amdgpu.objects import elf
from roc_isa.errors import InvalidCodeObject

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects.image import Image

_SECTIONS = ("info", "abbrev", "line", "str", "line_str", "str_offsets", "addr", "ranges", "rnglists", "loclists")


class SourceLine(NamedTuple):
    """A place in a source file. The column is 0 if it is unknown."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class LineTable:
    """The source line of each range of addresses."""

    def __init__(self, image: Image) -> None:
        file = image.file
        code = [
            range(address, address + section.size)
            for address, section in zip(image.section_addresses, file.sections, strict=True)
            if section.flags & elf.SHF_EXECINSTR
        ]
        span = range(min((each.start for each in code), default=0), max((each.stop for each in code), default=0))
        try:
            # The linker moves the sequences of the functions that it drops to addresses outside the code.
            sequences = [rows for rows in _sequences(_dwarf(image)) if rows[0][0] in span]
        except InvalidCodeObject:
            raise
        except Exception as error:  # pyelftools raises whatever a damaged field happens to cause.
            raise file.error(f"its DWARF line table can't be read ({type(error).__name__})") from None
        rows = [row for sequence in sorted(sequences, key=lambda rows: rows[0][0]) for row in sequence]
        self._addresses = [address for address, _ in rows]
        self._lines = [line for _, line in rows]

    def find(self, address: int) -> SourceLine | None:
        """Return the line that covers an address."""
        index = bisect_right(self._addresses, address) - 1
        return self._lines[index] if index >= 0 else None


def _dwarf(image: Image) -> Any:
    """Hand pyelftools the sections ourselves: it can't apply this machine's relocations."""
    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    # Each release of pyelftools requires more sections by name.
    sections: dict[str, Any] = {name: None for name in inspect.signature(DWARFInfo).parameters if name != "config"}
    for index, name in enumerate(image.file.section_names):
        if name.removeprefix(".debug_") in _SECTIONS:
            data = image.unloaded_section(index)
            sections[f"{name[1:]}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
    return DWARFInfo(DwarfConfig(little_endian=True, machine_arch="AMDGPU", default_address_size=8), **sections)


def _sequences(dwarf: Any) -> Iterator[list[tuple[int, SourceLine | None]]]:
    seen = set()
    for unit in dwarf.iter_CUs() if dwarf.has_debug_info else ():
        program = dwarf.line_program_for_CU(unit)
        if program is None or program in seen:
            continue
        seen.add(program)
        files = _file_names(program, unit.get_top_DIE().attributes.get("DW_AT_comp_dir"))
        rows: list[tuple[int, SourceLine | None]] = []
        for state in (entry.state for entry in program.get_entries() if entry.state):
            known = state.line and not state.end_sequence and state.file in files
            rows.append((state.address, SourceLine(files[state.file], state.line, state.column) if known else None))
            if state.end_sequence:
                yield rows
                rows = []


def _file_names(program: Any, compilation_directory: Any) -> dict[int, str]:
    root = compilation_directory.value if compilation_directory else b""
    first = 0 if program["version"] >= 5 else 1
    directories = [b""] * first + list(program["include_directory"])
    paths = (posixpath.join(root, directories[entry.dir_index or 0], entry.name) for entry in program["file_entry"])
    return {index: posixpath.normpath(path).decode(errors="replace") for index, path in enumerate(paths, first)}
