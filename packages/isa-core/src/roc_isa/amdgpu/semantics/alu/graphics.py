"""Graphics arithmetic. Cube maps need nothing but registers; interpolation needs a rasterizer."""

from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.semantics import F32, select

DEFINITIONS = AmdDefinitions()
valu = DEFINITIONS.valu

DEFINITIONS.exclude("graphics", "v_interp_mov_f32", "v_interp_p1_f32", "v_interp_p2_f32")
DEFINITIONS.exclude("graphics", "v_interp_p1ll_f16", "v_interp_p1lv_f16", "v_interp_p2_legacy_f16")


def _by_major_axis(x: F32, y: F32, z: F32, for_x: F32, for_y: F32, for_z: F32) -> F32:
    """Choose by the longest component. Ties go to the later one."""
    return select((abs(z) >= abs(x)) & (abs(z) >= abs(y)), for_z, select(abs(y) >= abs(x), for_y, for_x))


@valu("v_cubeid_f32")
def face(x: F32, y: F32, z: F32) -> F32:
    faces = (select(component < 0.0, F32(2 * axis + 1), 2 * axis) for axis, component in enumerate((x, y, z)))
    return _by_major_axis(x, y, z, *faces)


@valu("v_cubema_f32")
def twice_major_axis(x: F32, y: F32, z: F32) -> F32:
    return _by_major_axis(x, y, z, x, y, z) * 2.0


@valu("v_cubesc_f32")
def across(x: F32, y: F32, z: F32) -> F32:
    return _by_major_axis(x, y, z, select(x < 0.0, z, -z), x, select(z < 0.0, -x, x))


@valu("v_cubetc_f32")
def down(x: F32, y: F32, z: F32) -> F32:
    return _by_major_axis(x, y, z, -y, select(y < 0.0, -z, z), -y)
