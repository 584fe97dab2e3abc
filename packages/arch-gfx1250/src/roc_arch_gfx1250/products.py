"""A GPU with gfx1250. Its figures are nominal."""

from roc_isa.amdgpu.extending import Product
from roc_isa.extending import Architecture


def product(arch: Architecture) -> Product:
    return Product("AMD Instinct gfx1250", 256, 432, 4, 8192, chiplets=8)
