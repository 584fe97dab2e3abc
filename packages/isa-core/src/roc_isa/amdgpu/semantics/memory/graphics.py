"""The memory instructions that need the texture unit or a graphics pipeline."""

from itertools import product

from roc_isa.amdgpu.semantics.table import AmdDefinitions

DEFINITIONS = AmdDefinitions()

SAMPLES_WITH_DERIVATIVES = [*map("".join, product(["sample"], ("", "_c"), ("_d", "_cd"), ("", "_cl"), ("", "_o")))]
_IMAGES = [
    *SAMPLES_WITH_DERIVATIVES,
    *map("".join, product(("sample", "gather4"), ("", "_c"), ("", "_l", "_lz", "_cl", "_b", "_b_cl"), ("", "_o"))),
    *map("".join, product(("load", "store"), ("", "_mip"), ("", "_pck", "_pck_sgn"))),
    *(f"atomic_{name}" for name in ("swap", "cmpswap", "add", "sub", "smin", "umin", "smax", "umax", "and", "or")),
    *("atomic_xor", "atomic_inc", "atomic_dec", "gather4h", "get_lod", "get_resinfo"),
]
DEFINITIONS.exclude("graphics", *(f"image_{name}" for name in _IMAGES), "exp", "ds_ordered_count")
