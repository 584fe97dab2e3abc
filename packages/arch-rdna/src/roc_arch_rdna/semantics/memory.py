"""RDNA's own memory instructions: cache control, compare-and-swap of floats, and those for graphics."""

from __future__ import annotations

from functools import partial

from roc_isa.amdgpu.semantics.extending import (
    FLOAT_SWAPS,
    SAMPLES_WITH_DERIVATIVES,
    AmdDefinitions,
    access,
    atomic_in_any_aperture,
    fence,
    in_buffer,
    in_global,
    in_lds,
    nothing,
)

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define


define("buffer_gl0_inv", "s_gl1_inv")(nothing)
define("buffer_gl1_inv")(fence)

for _bits, _swap in FLOAT_SWAPS.items():
    for _prefix, _locate in ("buffer", in_buffer), ("global", in_global), ("flat", atomic_in_any_aperture):
        define(f"{_prefix}_atomic_fcmpswap{'_x2' * (_bits == 64)}")(partial(access.update, _locate, _swap))
    _in_lds = partial(access.update, in_lds, _swap, roles=("data0", "data1"))
    define(f"ds_cmpstore_f{_bits}", f"ds_cmpstore_rtn_f{_bits}")(_in_lds)

_IMAGES = [
    *(f"{name}_g16" for name in SAMPLES_WITH_DERIVATIVES),
    *(f"atomic_{name}" for name in ("fcmpswap", "fmin", "fmax", "add_flt", "pk_add_f16", "pk_add_bf16")),
    *(f"bvh{variant}_intersect_ray" for variant in ("", "8", "64", "_dual")),
    "msaa_load",
]
_OTHERS = """
    lds_direct_load lds_param_load ds_add_gs_reg_rtn ds_sub_gs_reg_rtn ds_bvh_stack_rtn_b32
    ds_bvh_stack_push8_pop1_rtn_b32 ds_bvh_stack_push8_pop2_rtn_b64 global_atomic_ordered_add_b64
"""
DEFINITIONS.exclude("graphics", *(f"image_{name}" for name in _IMAGES), *_OTHERS.split())
