"""Tells which bytes that a wave loads from a device's blocks were never written, and notes those that it stores.

A byte counts as never written if its mark says so, and its dword's marked bytes still hold the filling: see `Block`.
So the checks need not know of every writer, such as an unchecked launch, or a host that writes through a pointer.
"""

from __future__ import annotations

import enum

from roc_isa.semantics.ir import Node
from roc_vm.device.address_space import FILLING
from roc_vm.native.builder import Builder, Routine, Var, vector
from roc_vm.tools.checks.records import Problem, report
from roc_vm.tools.checks.runs import Lanes, Run

_MARKS_AT_ONCE = 64


class Touch(enum.Enum):
    """What an access does to the bytes that it reaches."""

    LOAD = enum.auto()
    OVERWRITE = enum.auto()
    UPDATE = enum.auto()
    """An atomic whose new value depends on the old one."""


def touch_of(access: Node) -> Touch:
    """Return what a `load`, a `store` or an `atomic` does."""
    if update := access.attr.update:
        return Touch.UPDATE if update.parameters[0] in update.operations else Touch.OVERWRITE
    return Touch.LOAD if access.op == "load" else Touch.OVERWRITE


def any_marked(marks: Var, offsets: Var, size: int) -> Var:
    """Tell whether any of `size` bytes has its mark, at each of a vector of offsets from a pointer to marks."""
    builder = marks.builder
    (in_memory := builder.stack(4 * offsets.width)).store(offsets)
    found = builder.variable(builder.constant(f"i{8 * size}", 0))
    with builder.count(4 * offsets.width, 4) as (place, _):
        found.set(found.get() | (marks + (in_memory + place).load("i32")).load(found.type))
    return found.get() != 0


def touch_run(group: Var, touch: Touch, lanes: Lanes, run: Run, marks: Var, site: Var, wave_size: int) -> None:
    """Write the code for one run. `marks + address` leads to a byte's mark. A load sets the bits in its data."""
    builder, length, first = group.builder, run.end - run.start, marks + run.start
    ramp, found, done = builder.literal("i8", range(_MARKS_AT_ONCE)), builder.label(), builder.label()
    with builder.count(length, _MARKS_AT_ONCE) as (offset, _):
        is_within = ramp < (length - offset).min(_MARKS_AT_ONCE).resize("i8")
        builder.goto_if((((first + offset).load(vector(_MARKS_AT_ONCE, "i8")) != 0) & is_within).bits() != 0, found)
    builder.goto(done)
    builder.begin(found)
    if touch is not Touch.OVERWRITE:
        (addresses := builder.stack(8 * lanes.count)).store(lanes.addresses())
        operands = group, marks, run.first_lane, run.last_lane, addresses, site, lanes.size
    if touch is Touch.LOAD:
        builder.call(_LOAD, *operands, lanes.data, 4 * wave_size)
    else:
        if touch is Touch.UPDATE:
            builder.call(_UPDATE, *operands)
        builder.intrinsic("void", "memset.p0.i64", first, builder.constant("i8", 0), length, builder.constant("i1", 0))
    builder.begin(done)


def unwritten_bits(marks: Var, address: Var, size: Var) -> Var:
    """Return which bits of up to four bytes were never written."""
    marked = (marks + address).load("i32") & ((size.like(1) << size.min(4) * 8) - 1).resize("i32")
    changed = marked.like(0)
    for dword in address & ~3, address + size.min(4) - 1 & ~3:
        changed |= (dword.cast("inttoptr", "ptr").load("i32") ^ FILLING) & (marks + dword).load("i32")
    return (changed == 0).select(marked, 0)


def _load(builder: Builder, group: Var, *params: Var) -> None:
    marks, first_lane, last_lane, addresses, site, size, unset, stride = params
    is_reported = builder.variable(builder.constant("i1", 0))
    with builder.count(last_lane - first_lane + 1) as (index, _), builder.count(size, 4) as (byte, _):
        lane = first_lane + index
        address = (addresses + lane * 8).load("i64") + byte
        bits = unwritten_bits(marks, address, size)
        (unset + (byte >> 2) * stride + lane * 4).store(bits)
        with builder.when((bits != 0) & ~is_reported.get()):
            is_reported.set(1)
            first_byte = address + (bits.lowest_bit() >> 3).resize("i64")
            report(group, Problem.UNWRITTEN_LOAD, site, lanes=lane.like(1) << lane, detail=first_byte)


def _update(builder: Builder, group: Var, *params: Var) -> None:
    """A byte or a short is updated through the dword around it, so only a dword that is wholly unwritten counts."""
    marks, first_lane, last_lane, addresses, site, size = params
    with builder.count(last_lane - first_lane + 1) as (index, _):
        lane = first_lane + index
        address = (addresses + lane * 8).load("i64")
        with builder.when(unwritten_bits(marks, address, size) == -1):
            report(group, Problem.UNWRITTEN_UPDATE, site, lanes=lane.like(1) << lane, detail=address)


_RUN = ("ptr", "ptr", "i64", "i64", "ptr", "i32", "i64")
_LOAD = Routine("check.unwritten_load", "void", (*_RUN, "ptr", "i64"), _load)
_UPDATE = Routine("check.unwritten_update", "void", _RUN, _update)
