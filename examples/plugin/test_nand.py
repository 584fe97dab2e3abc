"""The plugin's own tests. Install it, then run pytest here."""

import numpy as np

import roc_isa
import roc_vm
from roc_testing import conformance


def test_it_conforms():
    assert conformance.problems("nand") == []


def test_it_computes_nand():
    unit = roc_vm.ComputeUnit("gfx942")
    wave = unit.dispatch_wave()
    a, b = np.random.default_rng(0).integers(0, 1 << 32, (2, 64), np.uint32)
    wave.vgpr[1], wave.vgpr[2] = a, b
    unit.execute(unit.decoder.decode(roc_isa.assemble("v_nand_b32 v0, v1, v2", "gfx942")), wave)
    assert np.array_equal(wave.vgpr[0], ~(a & b))
