"""The native code in which every wave of a watched launch starts, so that only watched ones go to Python."""

from __future__ import annotations

import ctypes
from ctypes import c_uint32, c_void_p

from roc_isa.semantics import GroupSlot, Slot, Stop
from roc_vm.engines.jit.probe import tool_record
from roc_vm.native.builder import Builder, Record, Routine, Var
from roc_vm.runtime.state import START, GroupState, WaveState


class Gate(ctypes.Structure):
    """The tool record of all workgroups."""

    _fields_ = (
        ("first", c_uint32 * 4),  # A box round the watched waves, by their workgroup's x, y and z and their number.
        ("last", c_uint32 * 4),
        ("function", c_void_p),  # Where the others start, once that is compiled.
        ("block", c_uint32),
        ("has_stopped", c_uint32),  # Whether the wave that now asks for code is one that has yet to start.
    )


def _enter(builder: Builder, wave_pointer: Var, group_pointer: Var) -> None:
    wave, group = Record(wave_pointer, WaveState), Record(group_pointer, GroupState)
    gate = tool_record(group_pointer, Gate)
    place = group.registers[GroupSlot.X].pointer.load("<4 x i32>").insert(wave.scalars[Slot.WAVE_INDEX].get(), 3)
    outside = (place < gate.first.pointer.load(place.type)) | (place > gate.last.pointer.load(place.type))
    wave.function.set((outside.bits() != 0).select(gate.function.get(), 0))
    wave.block.set(gate.block.get())
    with builder.when(wave.function.get() == 0):
        wave.offset.set(START)
        gate.has_stopped.set(1)
    builder.ret(Stop.JUMP)


ENTER = Routine("watch.enter", "i32", ("ptr", "ptr"), _enter)
