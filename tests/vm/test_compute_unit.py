"""Stepping waves by hand."""

import numpy as np
import pytest

import roc_isa
import roc_vm
from roc_isa import Operand, OperandKind


def loaded(arch, text, address=0x2000):
    unit = roc_vm.ComputeUnit(arch)
    unit.memory.write(address, roc_isa.assemble(text, arch))
    return unit, unit.dispatch_wave(pc=address)


@pytest.mark.parametrize(("arch", "sleep"), [("cdna4", "s_sleep 1"), ("rdna4", "s_sleep_var s0")])
def test_sleep_ends_the_quantum(arch, sleep):
    unit, wave = loaded(arch, f"{sleep}\ns_nop 0\ns_endpgm")
    assert unit.execute_quantum()
    assert wave.pc == 0x2004
    assert not unit.execute_quantum()
    assert wave.halted


def test_step_follows_branches():
    unit, wave = loaded("gfx942", "s_mov_b32 s0, 3\nagain: s_sub_u32 s0, s0, 1\ns_cbranch_scc0 again\ns_endpgm", 0)
    places = []
    while unit.step():
        places.append(wave.pc)
    assert places == [4, 8] * 4 + [12]


def test_waves_meet_at_a_barrier():
    unit, first = loaded("gfx1100", "ds_store_b32 v0, v1\ns_barrier\nds_load_b32 v2, v3\ns_endpgm")
    second = unit.dispatch_wave(pc=first.pc)
    for wave, own in (first, 0), (second, 4):
        wave.vgpr[0], wave.vgpr[1], wave.vgpr[3] = own, 10 + own, 4 - own
    while unit.execute_quantum():
        pass
    assert (first.vgpr[2, 0], second.vgpr[2, 0]) == (14, 10)


def test_memory_is_sparse_and_writable_anywhere():
    unit, wave = loaded("gfx942", "global_store_dwordx2 v[0:1], v[2:3], off")
    address = 0xFEDC_0000_0FFD
    wave.exec, wave.vgpr[:4] = 1, np.array([address & 0xFFFF_FFFF, address >> 32, 0x04030201, 0x08070605])[:, None]
    unit.step()
    assert unit.memory.read(address - 1, 10) == bytes([0, 1, 2, 3, 4, 5, 6, 7, 8, 0])
    assert unit.memory.read32(12345) == 0


def test_hand_built_operands():
    wave = roc_vm.ComputeUnit("rdna4").dispatch_wave()
    wave.vgpr[0] = 0xC0FFEE00
    placeholder = Operand(OperandKind.VGPR, "v0", 32, index=0, fieldless=True)
    assert not wave.read(placeholder).any()
    wave.write(placeholder, [1, 2, 3, 4])
    assert (wave.vgpr[0] == 0xC0FFEE00).all()

    wave.exec = 0b0101
    wave.write(Operand(OperandKind.VGPR, "v0", 32, index=0), np.arange(32))
    assert wave.vgpr[0, :4].tolist() == [0, 0xC0FFEE00, 2, 0xC0FFEE00]
    literal = Operand(OperandKind.LITERAL, "0x1234", 32, value=0x1234, fieldless=True)
    assert wave.read(literal).tolist() == [0x1234] * 32

    pair = Operand(OperandKind.SGPR, "s[2:3]", 64, index=2)
    wave.write(pair, 7 << 32 | 9)
    assert (wave.sgpr[2:4].tolist(), wave.read(pair)[5]) == ([9, 7], 7 << 32 | 9)


def test_exec_has_a_hidden_half_in_wave32():
    wave = roc_vm.ComputeUnit("gfx1100").dispatch_wave()
    wave.exec_raw = 5 << 32 | 3
    wave.exec = 6
    assert (wave.exec, wave.exec_raw) == (6, 5 << 32 | 6)


@pytest.mark.parametrize(("text", "message"), [("s_trap 2", "trap"), (".long -1", "at 0x2000")])
def test_faults(text, message):
    unit, _ = loaded("gfx942", text)
    with pytest.raises(roc_vm.KernelFault, match=message):
        unit.step()
