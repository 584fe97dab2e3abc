"""A register's name leads to the place that instructions write, and back."""

import random

import numpy as np
import pytest

import roc_isa
import roc_vm
from roc_isa.amdgpu.registers import SCALAR_NAMES, locate_register, vector_name


def test_scalars_have_the_operand_codes_of_the_manuals():
    codes = {"s0": 0, "s105": 105, "vcc_lo": 106, "vcc_hi": 107, "ttmp0": 108, "ttmp15": 123, "m0": 124, "exec_hi": 127}
    assert {SCALAR_NAMES[code]: code for code in codes.values()} == codes
    assert {name: locate_register(name) for name in codes} == {name: (False, code) for name, code in codes.items()}


@pytest.mark.parametrize("name", ["scc", "null", "v", "s106", "x1", "src_shared_base", ""])
def test_other_names_have_no_place(name):
    assert locate_register(name) is None


@pytest.mark.parametrize(
    ("arch", "index", "count", "name"),
    [("gfx942", 255, 1, "v255"), ("gfx908", 256, 1, "a0"), ("gfx942", 260, 4, "a[4:7]"), ("gfx1250", 256, 1, "v256")],
)
def test_what_follows_v255_depends_on_the_processor(arch, index, count, name):
    assert vector_name(index, roc_isa.get_architecture(arch), count) == name


@pytest.mark.parametrize("seed", range(12))
def test_a_name_leads_to_the_register_that_is_written(seed):
    moves = [
        ("s_mov_b32", "s", 100),
        ("s_mov_b32", "ttmp", 16),
        ("v_mov_b32", "v", 256),
        ("v_accvgpr_write_b32", "a", 256),
    ]
    opcode, bank, size = moves[seed % 4]
    name = f"{bank}{random.Random(seed).randrange(size)}"
    unit = roc_vm.ComputeUnit("gfx942")
    wave = unit.dispatch_wave()
    unit.execute(unit.decoder.decode(roc_isa.assemble(f"{opcode} {name}, 42", "gfx942")), wave)
    is_vector, index = locate_register(name)
    assert np.flatnonzero((wave.vgpr[:, 0] if is_vector else wave.sgpr) == 42).tolist() == [index]
    assert (vector_name(index, unit.arch) if is_vector else SCALAR_NAMES[index]) == name
