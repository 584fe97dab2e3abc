"""Breakpoints, steps and changes to a real launch."""

import gc
import threading
import time

import numpy as np
import pytest

import roc_vm
from tests.support import opencl, waves

SUM = """
#line 1 "src/sum.cl"
kernel void k(global int *out, global const int *x) {
  local int part[128];
  part[ITEM] = x[INDEX];
  for (uint reach = 64; reach; reach /= 2) {
    SYNC;
    if (ITEM < reach)
      part[ITEM] += part[ITEM + reach];
  }
  if (ITEM == 0)
    out[GROUP] = part[0];
}
"""
STORE = "v_lshlrev_b32 v1, 2, v60\nmark:\nv_add_u32 v2, 1, v60\nglobal_store_dword v1, v2, s[90:91]"


def sums(arch="gfx942", level="-O2", **options):
    x, out = np.random.default_rng(0).integers(100, size=(6, 128), dtype=np.int32), np.zeros(6, np.int32)
    return opencl.kernel(SUM, arch, level, "-g").debug(6, 128, [out, x], **options), x, out


def launch_threads():
    return [thread for thread in threading.enumerate() if thread.name == "roc debugger"]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1250"])
def test_lds_at_a_source_line(arch):
    debugger, x, out = sums(arch, only=roc_vm.Selection(workgroup=4, wave=0))
    debugger.break_at("sum.cl:11")
    wave = debugger.resume()
    assert (wave.workgroup, wave.index, wave.source.line) == ((4, 0, 0), 0, 11)
    assert wave.lds.view(np.int32)[0] == x[4].sum()
    assert len(wave.lds) == 512
    assert out.tolist() == [*x[:5].sum(axis=1), 0]
    debugger.clear()
    assert debugger.resume() is debugger.step() is None
    assert debugger.finished
    np.testing.assert_array_equal(out, x.sum(axis=1))


def test_a_line_in_a_loop_stops_once_in_each_turn():
    debugger, _, _ = sums(level="-O0", only=roc_vm.Selection(workgroup=1, wave=0))
    debugger.break_at(":7")
    assert [wave.exec.bit_count() for wave in iter(debugger.resume, None)] == [64, 32, 16, 8, 4, 2, 1]


def test_stepping_by_lines_stays_with_its_wave_over_a_barrier():
    debugger, _, _ = sums(level="-O0")
    with debugger:
        stop = debugger.break_at("src/sum.cl:5", when=lambda wave: wave.workgroup[0] == 2)
        wave = debugger.resume()
        debugger.clear(stop)
        assert [(debugger.step_line() is wave, wave.source.line) for _ in range(2)] == [(True, 6), (True, 7)]


def test_stepping_shows_each_instruction_and_then_the_next_wave():
    with waves.kernel("gfx942", STORE).debug(1, 128, [np.zeros(128, np.uint32)]) as debugger:
        steps = [(wave.index, wave.instruction.opcode) for wave in iter(debugger.step, None)]
    opcodes = [
        "s_load_dwordx2",
        "s_mov_b32",
        "v_and_b32",
        "v_lshlrev_b32",
        "v_add_u32",
        "global_store_dword",
        "s_endpgm",
    ]
    assert steps == [(index, opcode) for index in (0, 1) for opcode in opcodes]


def test_registers_can_be_read_and_changed():
    out = np.zeros(256, np.uint32)
    with waves.kernel("gfx942", STORE).debug(1, 256, [out]) as debugger:
        debugger.break_at("mark")
        wave = debugger.resume()
        mark = wave.pc
        assert wave.read(wave.instruction.operands["src1"]).tolist() == list(range(64))
        assert debugger.step().vgpr[2].tolist() == list(range(1, 65))
        wave.vgpr[2], wave.exec = 7, 0b11
        debugger.clear()
        debugger.break_at(mark)
        debugger.resume().halt()
        wave = debugger.resume()
        wave.vgpr[2], wave.pc = 9, wave.pc + wave.instruction.size
        assert debugger.resume().index == 3
        assert debugger.resume() is None
    assert out.tolist() == [7, 7, *[0] * 126, *[9] * 64, *range(193, 257)]


def test_the_wave_that_faults_can_be_looked_at():
    debugger = waves.kernel("gfx942", STORE).debug(1, 128, [np.zeros(100, np.uint32)])
    debugger.break_at("mark", when=lambda wave: False)
    with pytest.raises(roc_vm.KernelFault) as caught:
        debugger.resume()
    assert debugger.wave.vgpr[1][caught.value.lane] == 400
    assert debugger.finished


def test_time_at_a_breakpoint_is_not_the_kernels():
    out = np.zeros(128, np.uint32)
    debugger = waves.kernel("gfx942", STORE).debug(1, 128, [out], timeout=1)
    debugger.step()
    time.sleep(1.1)
    assert debugger.resume() is None
    assert out.tolist() == list(range(1, 129))


def test_closing_or_dropping_a_debugger_ends_its_launch():
    out = np.zeros(64, np.uint32)
    closed, dropped = (waves.kernel("gfx942", STORE).debug(1, 64, [out]) for _ in range(2))
    before = set(launch_threads())
    assert closed.step().pc == dropped.step().pc
    assert len(set(launch_threads()) - before) == 2
    closed.close()
    del dropped
    gc.collect()
    assert set(launch_threads()) <= before
    assert closed.resume() is None
    assert not out.any()


def test_errors_reach_the_caller():
    with pytest.raises(roc_vm.LaunchError, match="argument"):
        waves.kernel("gfx942", STORE).debug(1, 64, []).resume()
    debugger, _, _ = sums()
    debugger.break_at("k", when=lambda wave: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        debugger.resume()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("sum.cl:2", "has no code; the nearest that has is 3"),
        ("um.cl:3", "no code comes from 'um.cl'"),
        ("nothing", "no symbol 'nothing'"),
        (1 << 20, "no instruction starts at 0x100000"),
        (1.5, "whole number"),
    ],
)
def test_a_breakpoint_that_could_never_stop_is_refused(where, message):
    with pytest.raises(roc_vm.LaunchError, match=message):
        sums()[0].break_at(where)


def test_the_middle_of_an_instruction_and_code_without_lines():
    kernel = waves.kernel("gfx942", STORE)
    debugger = kernel.debug(1, 64, [None])
    with pytest.raises(roc_vm.LaunchError, match="no instruction starts"):
        debugger.break_at(kernel.info.entry + 4)
    with pytest.raises(roc_vm.LaunchError, match="-g"):
        debugger.break_at("k.s:3")
