"""The choice between the hardware's sums and a chain of FMAs."""

import numpy as np
import pytest

import roc_vm
from tests.support import waves

# 3 * 8 + 8 * 4 - 1, which a Radeon Pro W7900 was seen to get wrong in the last bit.
DOT = """
    v_mov_b32 v1, 0x48004200
    v_mov_b32 v2, 0x44004800
    v_dot2_f32_f16 v1, v1, v2, -1.0
    v_mov_b32 v0, 0
    global_store_dword v0, v1, s[90:91]
    s_waitcnt 0
"""
RESULTS = {"exact": 0x425C_0001, "fast": 0x425C_0000}


def result(**options):
    out = np.zeros(1, np.uint32)
    waves.kernel("gfx1100", "s_waitcnt 0" + DOT).launch(1, 1, [out], **options)
    return out[0]


@pytest.mark.parametrize(
    "options", [{"check": False}, {"engine": "numpy"}, {"check": True}, {"profile": True, "check": False}], ids=str
)
def test_one_kernel_runs_both_ways_in_any_order(options):
    for matrix in "exact", "fast", "exact":
        assert result(matrix=matrix, **options) == RESULTS[matrix]


def test_the_variable_gives_the_default(monkeypatch):
    monkeypatch.delenv("ROC_MATRIX", raising=False)
    assert result() == RESULTS["exact"]
    monkeypatch.setenv("ROC_MATRIX", " Fast ")
    assert (result(), result(matrix="exact")) == (RESULTS["fast"], RESULTS["exact"])


def test_other_words_are_refused(monkeypatch):
    with pytest.raises(roc_vm.LaunchError, match="matrix is 'quick': use exact or fast"):
        result(matrix="quick")
    monkeypatch.setenv("ROC_MATRIX", "1")
    with pytest.raises(roc_vm.LaunchError, match="ROC_MATRIX is '1'"):
        result()
