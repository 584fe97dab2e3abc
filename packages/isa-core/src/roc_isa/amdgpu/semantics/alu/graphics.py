"""Graphics arithmetic. Cube maps need nothing but registers; interpolation from LDS needs a rasterizer."""

from roc_isa.amdgpu.semantics.mode import FloatMode
from roc_isa.amdgpu.semantics.nans import quiet_if_nan
from roc_isa.amdgpu.semantics.signature import Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.semantics import F32, Bool, fma, select

DEFINITIONS = AmdDefinitions()
valu = DEFINITIONS.valu

DEFINITIONS.exclude("graphics", "v_interp_mov_f32", "v_interp_p1_f32", "v_interp_p2_f32")
DEFINITIONS.exclude("graphics", "v_interp_p1ll_f16", "v_interp_p1lv_f16", "v_interp_p2_legacy_f16")

# In every mode, a subnormal is compared as zero but copied as it is.
_CUBE = Rule.KEEPS_SUBNORMAL_SOURCES, Rule.KEEPS_SUBNORMAL_RESULT, Rule.ALWAYS_SCALES


def _by_major_axis(x: F32, y: F32, z: F32, for_x: F32, for_y: F32, for_z: F32) -> F32:
    """Choose by the longest component. Ties go to the later one."""
    x, y, z = (abs(component.flushed()) for component in (x, y, z))
    return select((z >= x) & (z >= y), for_z, select(y >= x, for_y, for_x))


def _is_negative(component: F32) -> Bool:
    return component.flushed() < 0.0


@valu(*_CUBE, "v_cubeid_f32")
def face(x: F32, y: F32, z: F32) -> F32:
    faces = (select(_is_negative(component), F32(2 * axis + 1), 2 * axis) for axis, component in enumerate((x, y, z)))
    return _by_major_axis(x, y, z, *faces)


@valu(*_CUBE, "v_cubema_f32")
def twice_major_axis(x: F32, y: F32, z: F32) -> F32:
    return fma(_by_major_axis(x, y, z, x, y, z).flushed(), 2.0, 0.0)


@valu(*_CUBE, "v_cubesc_f32")
def across(x: F32, y: F32, z: F32, *, mode: FloatMode) -> F32:
    result = _by_major_axis(x, y, z, select(_is_negative(x), z, -z), x, select(_is_negative(z), -x, x))
    return quiet_if_nan(result) if mode.quiets else result


@valu(*_CUBE, "v_cubetc_f32")
def down(x: F32, y: F32, z: F32, *, mode: FloatMode) -> F32:
    result = _by_major_axis(x, y, z, -y, select(_is_negative(y), -z, z), -y)
    return quiet_if_nan(result) if mode.quiets else result
