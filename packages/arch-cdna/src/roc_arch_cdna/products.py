"""A typical GPU with each CDNA processor."""

from roc_isa.amdgpu.extending import Product
from roc_isa.extending import Architecture

_BY_FAMILY = {
    "cdna1": Product("AMD Instinct MI100", 120, 32, 8, 4096),
    "cdna2": Product("AMD Instinct MI210", 104, 64, 8, 4096),
    "cdna3": Product("AMD Instinct MI300X", 304, 192, 4, 8192, chiplets=8),
    "cdna4": Product("AMD Instinct MI355X", 256, 288, 4, 8192, chiplets=8),
}


def product(arch: Architecture) -> Product:
    return _BY_FAMILY[arch.family]
