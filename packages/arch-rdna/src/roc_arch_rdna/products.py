"""A typical GPU with each RDNA processor. Integrated ones are given 16 GiB or more of the host's memory."""

from roc_isa.amdgpu.extending import Product
from roc_isa.extending import Architecture

_BY_NAME = {
    "gfx1010": Product("AMD Radeon RX 5700 XT", 20, 8, 4, 256),
    "gfx1011": Product("AMD Radeon Pro V520", 18, 8, 4, 2048),
    "gfx1012": Product("AMD Radeon RX 5500 XT", 11, 8, 2, 128),
    "gfx1030": Product("AMD Radeon RX 6900 XT", 40, 16, 4, 256),
    "gfx1031": Product("AMD Radeon RX 6700 XT", 20, 12, 3, 192),
    "gfx1032": Product("AMD Radeon RX 6600 XT", 16, 8, 2, 128),
    "gfx1034": Product("AMD Radeon RX 6500 XT", 8, 4, 1, 64),
    "gfx1035": Product("AMD Radeon 680M", 6, 16, 2, 128, is_integrated=True),
    "gfx1100": Product("AMD Radeon RX 7900 XTX", 48, 24, 6, 384),
    "gfx1101": Product("AMD Radeon RX 7800 XT", 30, 16, 4, 256),
    "gfx1102": Product("AMD Radeon RX 7600", 16, 8, 2, 128),
    "gfx1103": Product("AMD Radeon 780M", 6, 16, 2, 128, is_integrated=True),
    "gfx1150": Product("AMD Radeon 890M", 8, 16, 2, 128, is_integrated=True),
    "gfx1151": Product("AMD Radeon 8060S", 20, 64, 2, 256, is_integrated=True),
    "gfx1152": Product("AMD Radeon 860M", 4, 16, 1, 128, is_integrated=True),
    "gfx1200": Product("AMD Radeon RX 9060 XT", 16, 16, 4, 128),
    "gfx1201": Product("AMD Radeon RX 9070 XT", 32, 16, 8, 256),
}
_NOMINAL = Product("AMD Radeon Graphics", 4, 16, 1, 128, is_integrated=True)


def product(arch: Architecture) -> Product:
    return _BY_NAME.get(arch.name, _NOMINAL)
