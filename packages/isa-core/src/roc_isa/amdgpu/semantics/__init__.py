"""What the instructions that several families of AMD GPUs share do."""

import importlib

from roc_isa.semantics import Definitions

_MODULES: list[str] = [
    # Each has a table called DEFINITIONS.
    "alu.bits",
    "alu.compare",
    "alu.convert",
    "alu.graphics",
    "alu.division",
    "alu.floating",
    "alu.integer",
    "alu.lanes",
    "alu.minmax",
    "alu.mixed",
    "alu.packing",
    "alu.transcendental",
    "control",
    "hardware",
    "barriers",
    "memory",
    "dot",
    "small_conversions",
]


def common_definitions() -> list[Definitions]:
    """Return the tables that every AMD plugin starts from. A later table overrides an earlier one."""
    return [importlib.import_module(f"{__name__}.{module}").DEFINITIONS for module in _MODULES]
