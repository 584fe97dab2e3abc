"""Write the AMD plugins' processor lists and encoding tables from LLVM 22's records. See docs/table-format.md."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path

from amdgpu_tables import processors, table
from amdgpu_tables.opcodes import Opcodes
from amdgpu_tables.records import Records, simplify
from amdgpu_tables.successors import instructions_of

PACKAGES = Path(__file__).resolve().parent.parent / "packages"


def package_directory(package: str) -> Path:
    return PACKAGES / f"arch-{package}" / "src" / f"roc_arch_{package}"


def write_tables(records: Records) -> None:
    """Write one table for each major version of each plugin."""
    opcodes = Opcodes()
    groups: dict[tuple[str, int], list[table.Target]] = {}
    for family in processors.FAMILIES:
        for name in family.members:
            major = processors.version(name)[0]
            for wave_size in family.wave_sizes:
                forms, aliases = instructions_of(records, name, wave_size)
                target = table.Target(f"{name}/{wave_size}", forms, opcodes.assign(forms, aliases), aliases)
                groups.setdefault((family.package, major), []).append(target)
    for (package, major), targets in groups.items():
        path = package_directory(package) / "tables" / f"gfx{major}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_text(table.render(targets))


def write_processors(records: Records) -> None:
    for package in dict.fromkeys(family.package for family in processors.FAMILIES):
        path = package_directory(package) / "processors.py"
        path.write_text(processors.render(records, package))
        subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", path], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump", type=Path, help="the output of llvm-tblgen --dump-json")
    records = Records(simplify(json.loads(parser.parse_args().dump.read_bytes())))
    write_processors(records)
    write_tables(records)


if __name__ == "__main__":
    main()
