"""The processors of each plugin, and the `processors.py` that lists them."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass

from amdgpu_tables.records import Records
from amdgpu_tables.successors import features_of


@dataclass(frozen=True)
class Family:
    """One instruction set."""

    name: str
    number: int
    package: str
    wave_sizes: tuple[int, ...]
    members: dict[str, int]
    """Each processor's code in an ELF header. The first stands for the family."""


FAMILIES = (
    Family("cdna1", 0, "cdna", (64,), {"gfx908": 0x30}),
    Family("cdna2", 1, "cdna", (64,), {"gfx90a": 0x3F}),
    Family("cdna3", 2, "cdna", (64,), {"gfx942": 0x4C, "gfx9-4-generic": 0x5F}),
    Family("cdna4", 3, "cdna", (64,), {"gfx950": 0x4F}),
    Family(
        "rdna1",
        4,
        "rdna",
        (32, 64),
        {"gfx1010": 0x33, "gfx1011": 0x34, "gfx1012": 0x35, "gfx1013": 0x42, "gfx10-1-generic": 0x52},
    ),
    Family(
        "rdna2",
        5,
        "rdna",
        (32, 64),
        {"gfx1030": 0x36, "gfx1031": 0x37, "gfx1032": 0x38, "gfx1033": 0x39}
        | {"gfx1034": 0x3E, "gfx1035": 0x3D, "gfx1036": 0x45, "gfx10-3-generic": 0x53},
    ),
    Family(
        "rdna3",
        6,
        "rdna",
        (32, 64),
        {"gfx1100": 0x41, "gfx1101": 0x46, "gfx1102": 0x47, "gfx1103": 0x44, "gfx11-generic": 0x54},
    ),
    Family(
        "rdna3_5",
        7,
        "rdna",
        (32, 64),
        {"gfx1150": 0x43, "gfx1151": 0x4A, "gfx1152": 0x55, "gfx1153": 0x58, "gfx1154": 0x57}
        | {"gfx1170": 0x5D, "gfx1171": 0x5E, "gfx1172": 0x5C, "gfx11-7-generic": 0x62},
    ),
    Family("rdna4", 8, "rdna", (32, 64), {"gfx1200": 0x48, "gfx1201": 0x4E, "gfx12-generic": 0x59}),
    Family(
        "gfx1250",
        11,
        "gfx1250",
        (32,),
        {"gfx1250": 0x49, "gfx1251": 0x5A, "gfx1250-strict": 0xEB, "gfx12-5-generic": 0x5B},
    ),
)

_HEADER = '''"""This plugin's processors. tools/generate_tables.py writes this file from LLVM's records."""

from roc_isa.extending import Architecture


def _features(names: str) -> frozenset[str]:
    return frozenset(names.split())
'''


def version(processor: str) -> tuple[int, int, int]:
    """Return a processor's major, minor and stepping. A generic target has those of its first member."""
    if generic := re.fullmatch(r"gfx(\d+)(?:-(\d))?-generic", processor):
        return int(generic[1]), int(generic[2] or 0), 0
    digits = processor.removeprefix("gfx").removesuffix("-strict")
    return int(digits[:-2]), int(digits[-2]), int(digits[-1], 16)


def render(records: Records, package: str) -> str:
    """Return the text of a plugin's `processors.py`."""
    families = [family for family in FAMILIES if family.package == package]
    features = {name: features_of(records, name) for family in families for name in family.members}
    everywhere = frozenset.intersection(*features.values())
    lines = [_HEADER, "", f"_COMMON = {_feature_set(everywhere)}"]
    rows = []
    for family in families:
        shared = frozenset.intersection(*(features[name] for name in family.members))
        constant = f"_{family.name.upper()}" if shared > everywhere else "_COMMON"
        if shared > everywhere:
            lines.append(f"{constant} = _COMMON | {_feature_set(shared - everywhere)}")
        for name, code in family.members.items():
            own = f" | {_feature_set(features[name] - shared)}" if features[name] > shared else ""
            identity = f'"{name}", "{family.name}", {family.number}, "amdgpu", 0x{code:02X}'
            rows.append(f"Architecture({identity}, {version(name)}, {family.wave_sizes}, {constant}{own}),")
    return "\n".join([*lines, "", "PROCESSORS = (", *rows, ")", ""])


def _feature_set(names: frozenset[str]) -> str:
    rows = textwrap.wrap(" ".join(sorted(names)), 100, break_on_hyphens=False)
    return "_features(" + "\n".join(f'"{row}{" " * (row is not rows[-1])}"' for row in rows) + ")"
