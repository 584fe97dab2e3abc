"""Atomics, whose function is compiled from the instruction's definition."""

from __future__ import annotations

from collections.abc import Callable

from roc_isa.semantics.ir import Access, Space, Subroutine
from roc_vm.engines.jit.lower import TYPES, lower_subroutine
from roc_vm.engines.jit.operands import (
    Operands,
    addresses_of,
    fault_if_dropped,
    fault_lane_if,
    is_outside,
    lanes_with_room,
    return_if_faulted,
)
from roc_vm.engines.jit.ranges import MAPPED_BITS
from roc_vm.errors import Cause
from roc_vm.native.builder import Builder, Var, vector


def atomic(access: Access, lanes: int, update: Subroutine, builder: Builder, *params: Var) -> None:
    """Write the routine that updates each lane's element in turn."""
    operands, (data, result) = Operands(*params[:-2]), params[-2:]
    group, size, word = operands.group, access.size, f"i{8 * access.size}"
    result.store(builder.constant(vector(lanes, word), 0))
    if access.in_buffer:
        fault_if_dropped(operands, size, lanes)
    return_if_faulted(builder, group)
    mask = lanes_with_room(operands.mask, operands.room, size, lanes)

    def take_turn(lane: Var, old: Var) -> Var:
        (result + lane * size).store(old)
        inputs = [(data + (lane + index * lanes) * size).load(word) for index in range(len(update.params) - 1)]
        return _updated(update, [old, *inputs])

    if access.space is Space.GLOBAL:
        _exchange_runs(operands._replace(mask=mask), size, lanes, take_turn)
        return
    lds, capacity, shift = group.lds.get(), group.lds_bytes.get().resize("i64"), operands.base.resize("i32")
    with builder.each_bit(mask) as (lane, next_lane):  # A workgroup's waves take turns on one thread.
        address = ((operands.low + lane * 4).load("i32") + shift).resize("i64")
        with builder.when(address + size > capacity, rare=True):
            fault_lane_if(capacity == 0, operands, Cause.NO_LDS, lane, lane.like(size))
            builder.goto(next_lane)
        fault_lane_if(address & size - 1 != 0, operands, Cause.MISALIGNED, lane, lane.like(size))
        (lds + address).store(take_turn(lane, (lds + address).load(word)))


def _exchange_runs(operands: Operands, size: int, lanes: int, take_turn: Callable[[Var, Var], Var]) -> None:
    """Make one locked exchange for each run of lanes that share an address, as those of a counter do."""
    builder, word, mask = operands.mask.builder, f"i{8 * size}", operands.mask
    addresses = addresses_of(operands.base, operands.low, operands.high, lanes)
    follows = (addresses == addresses.shuffle([0, *range(lanes - 1)])).bits() & mask & mask << 1
    with builder.each_bit(mask & ~follows) as (lane, _):
        address, mapped = operands.address(lane), builder.variable(builder.constant(word, -1))
        with builder.when(is_outside(operands, address, size, 1), rare=True):
            mapped.set(builder.call(MAPPED_BITS, operands.group_pointer, address, 1) if size == 4 else 0)
            fault_lane_if(mapped.get() == 0, operands, Cause.STORE, lane, lane.like(size))
        fault_lane_if(address & size - 1 != 0, operands, Cause.MISALIGNED, lane, lane.like(size))
        pointer, length = address.cast("inttoptr", "ptr"), (~(follows >> lane >> 1)).lowest_bit() + 1
        with builder.loop() as tries:
            found = builder.value(word, f"load atomic {word}, {pointer} acquire, align {size}")
            value = builder.variable(found & mapped.get())
            with builder.count(length) as (index, _):
                value.set(take_turn(lane + index, value.get()))
                fault_lane_if(value.get() & ~mapped.get() != 0, operands, Cause.STORE, lane + index, lane.like(size))
            new = found & ~mapped.get() | value.get()
            outcome = builder.value(f"{{{word}, i1}}", f"cmpxchg {pointer}, {found}, {new} seq_cst monotonic")
            builder.goto_if(builder.value("i1", f"extractvalue {outcome}, 1"), tries.done)


def _updated(update: Subroutine, words: list[Var]) -> Var:
    """Apply an atomic's function to one lane."""
    arguments = [word.view(TYPES[param.type]) for (param,), word in zip(update.params, words, strict=True)]
    return lower_subroutine(update, arguments).view(words[0].type)
