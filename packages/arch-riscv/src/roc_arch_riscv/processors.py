"""This plugin's processors."""

from roc_isa.extending import Architecture

PROCESSORS = (
    Architecture("rv32i", "rv32i", 9, "riscv"),
    Architecture("rv64i", "rv64i", 10, "riscv", features=frozenset({"64bit"})),
)


def register_bits(arch: Architecture) -> int:
    """Return XLEN."""
    return 64 if arch.has("64bit") else 32
