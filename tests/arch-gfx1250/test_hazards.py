"""gfx1250's hazards, at the distances that LLVM gives."""

import pytest

from tests.support.listings import assert_fixed_by

OTHER = "v_mov_b32 v50, 0; "
WMMA = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[0:7]"


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("v_exp_f32 v0, v1; s_nop 7; v_mov_b32 v1, 0", ["v_nop"]),
        (f"{WMMA}; {OTHER}v_mov_b32 v30, v3", ["v_nop"] * 3),
        (f"{WMMA}; v_mov_b32 v9, 0", ["v_nop"] * 4),
        (f"{WMMA}; v_wmma_f32_16x16x32_f16 v[24:31], v[0:7], v[16:23], 0", ["v_nop"] * 5),
        (f"{WMMA}; {WMMA}", []),
    ],
)
def test_each_hazard_gets_its_fix(text, fix):
    assert_fixed_by(fix, "gfx1250", text, 32)
