"""Names that stand for numbers in operands."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

_GEOMETRY_OPERATIONS = {1: "GS_OP_CUT", 2: "GS_OP_EMIT", 3: "GS_OP_EMIT_CUT"}
MESSAGE_OPERATIONS = {
    2: _GEOMETRY_OPERATIONS,
    3: {0: "GS_OP_NOP"} | _GEOMETRY_OPERATIONS,
    15: {1: "SYSMSG_OP_ECC_ERR_INTERRUPT", 2: "SYSMSG_OP_REG_RD", 4: "SYSMSG_OP_TTRACE_PC"},
}


def numbered(names: Iterable[str]) -> dict[str, int]:
    """Return the place of each name, in capitals."""
    return {name.upper(): number for number, name in enumerate(names)}


def inverse(names: Mapping[int, str]) -> dict[str, int]:
    """Return the number for each name."""
    return {name: number for number, name in names.items()}
