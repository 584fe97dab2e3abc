"""The parameters of the routines that reach memory, and the checks that they share."""

from __future__ import annotations

from typing import NamedTuple

from roc_isa.semantics.ir import UNLIMITED
from roc_vm.engines.jit.ranges import find_range, record_fault
from roc_vm.errors import Cause
from roc_vm.native.builder import Builder, Record, Var, vector
from roc_vm.runtime.state import MASKED_OFFSETS, GroupState, LaunchState

COMMON = ("ptr", "i64", "ptr", "ptr", "i64", "i32", "ptr", "i32")


class Operands(NamedTuple):
    """The parameters that all accesses have; see `Access`. `high` and `room` may be null."""

    group_pointer: Var
    base: Var
    low: Var
    high: Var
    mask: Var
    pitch: Var
    room: Var
    site: Var

    @property
    def group(self) -> Record:
        return Record(self.group_pointer, GroupState)

    def address(self, lane: Var) -> Var:
        return (
            self.base
            + (optional(self.high, lane, 0).resize("i64") << 32)
            + (self.low + lane * 4).load("i32").resize("i64")
        )


def optional(array: Var, lane: Var, default: int) -> Var:
    return (array != 0).select(array + lane * 4, array.builder.table("i32", [default])).load("i32")


def addresses_of(base: Var, low: Var, high: Var, lanes: int) -> Var:
    """Return each lane's address, given pointers to the halves of the offsets."""
    builder, whole = base.builder, vector(lanes, "i32")
    upper = (high != 0).select(high, builder.table("i32", [0] * lanes)).load(whole)
    return (upper.resize("i64") << 32 | low.load(whole).resize("i64")) + base


def lanes_with_room(mask: Var, room: Var, size: int, lanes: int) -> Var:
    """Return those lanes of a mask that move at least so many bytes."""
    unlimited = mask.builder.table("i32", [UNLIMITED] * lanes)
    return mask & ((room != 0).select(room, unlimited).load(vector(lanes, "i32")) >= size).bits()


def fault_if_dropped(operands: Operands, size: int, lanes: int) -> None:
    """With `strict_buffers`, note a fault if a lane lacks room though its offset doesn't say that it is masked."""
    builder, whole = operands.mask.builder, vector(lanes, "i32")
    with builder.when(operands.room != 0):
        dropped = operands.mask & (operands.room.load(whole) < size).bits()
        with builder.when(dropped != 0, rare=True):
            stray = dropped & (operands.low.load(whole) - MASKED_OFFSETS.start >= len(MASKED_OFFSETS)).bits()
            is_strict = Record(operands.group.launch.get(), LaunchState).strict_buffers.get() != 0
            with builder.when((stray != 0) & is_strict, rare=True):
                lane = stray.lowest_bit()
                address = operands.base + (operands.low + lane * 4).load("i32").cast("sext", "i64")
                details = {"offset": operands.site, "lane": lane.resize("i32"), "address": address}
                record_fault(builder, operands.group, Cause.PAST_DESCRIPTOR, size=size, **details)


def return_if_faulted(builder: Builder, group: Record) -> None:
    with builder.when(group.fault.cause.get() != 0, rare=True):
        builder.ret()


def is_outside(operands: Operands, address: Var, size: Var | int, writing: Var | int) -> Var:
    start, length = find_range(address.builder, operands.group, address, writing, operands.site)
    return (length == 0) | (start + length - address < size)


def fault_lane_if(condition: Var, operands: Operands, cause: Var | int, lane: Var, size: Var) -> None:
    builder = condition.builder
    with builder.when(condition, rare=True):
        details = {"lane": lane.resize("i32"), "address": operands.address(lane), "size": size.resize("i32")}
        record_fault(builder, operands.group, cause, offset=operands.site, **details)
        builder.ret()
