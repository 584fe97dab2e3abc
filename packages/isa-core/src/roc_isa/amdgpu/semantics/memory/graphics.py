"""The memory instructions that need the texture unit, the ray tracer or a graphics pipeline."""

from itertools import product

from roc_isa.amdgpu.semantics.table import AmdDefinitions

DEFINITIONS = AmdDefinitions()

_LEVELS = "", "_l", "_lz", *map("".join, product(("", "_b", "_d", "_cd"), ("", "_cl")))
_IMAGES = [
    *map("".join, product(("sample", "gather4"), ("", "_c"), _LEVELS, ("", "_o"), ("", "_g16"))),
    *map("".join, product(("load", "store"), ("", "_mip"), ("", "_pck", "_pck_sgn"))),
    *(f"atomic_{name}" for name in ("swap", "cmpswap", "add", "sub", "smin", "umin", "smax", "umax", "and", "or")),
    *(f"atomic_{name}" for name in ("xor", "inc", "dec", "fcmpswap", "fmin", "fmax", "add_flt")),
    *(f"atomic_pk_add_{element}" for element in ("f16", "bf16")),
    *(f"bvh{variant}_intersect_ray" for variant in ("", "8", "64", "_dual")),
    *("gather4h", "get_lod", "get_resinfo", "msaa_load"),
]
_OTHERS = """
    exp lds_direct_load lds_param_load ds_ordered_count ds_add_gs_reg_rtn ds_sub_gs_reg_rtn
    ds_bvh_stack_rtn_b32 ds_bvh_stack_push8_pop1_rtn_b32 ds_bvh_stack_push8_pop2_rtn_b64 global_atomic_ordered_add_b64
"""
DEFINITIONS.exclude("graphics", *(f"image_{name}" for name in _IMAGES), *_OTHERS.split())
