"""What a program learns when it asks a GPU about itself, besides what its processor's instruction set says."""

from typing import NamedTuple

CYCLES_PER_TICK = 20
"""Every emulated GPU runs at 2 GHz. Its constant clock, which `s_memrealtime` reads, ticks at 100 MHz."""


class Product(NamedTuple):
    """A plugin's answer to `roc_product`: a typical GPU that has the processor, by its maker's published figures."""

    name: str
    compute_units: int
    """As HIP counts them: on RDNA, that is workgroup processors."""
    memory_gib: int
    l2_mib: float
    memory_bus_bits: int
    chiplets: int = 1
    is_integrated: bool = False

    @property
    def memory_bytes(self) -> int:
        return self.memory_gib << 30
