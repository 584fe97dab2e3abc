"""The routines through which compiled code reaches memory. No guest address gets to the host unchecked.

A load or store finds the range of its first active lane, and moves all the lanes that lie wholly in it by the
quickest pattern that fits each chunk. The rest, which are rare, go one at a time through `_each_lane`.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from roc_isa.semantics.ir import Access, Fault, Space, Subroutine
from roc_vm.errors import Cause
from roc_vm.jit import patterns
from roc_vm.jit.builder import Builder, Cell, Record, Routine, Var, vector
from roc_vm.jit.lower import TYPES, lower
from roc_vm.jit.ranges import MAPPED_BITS, cause_of, find_range, record_fault
from roc_vm.state import RANGE_HINTS, GroupState

_COMMON = ("ptr", "i64", "ptr", "ptr", "i64", "i32", "ptr", "i32")


class _Operands(NamedTuple):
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
            + (_optional(self.high, lane, 0).resize("i64") << 32)
            + (self.low + lane * 4).load("i32").resize("i64")
        )


def _optional(array: Var, lane: Var, default: int) -> Var:
    return (array != 0).select(array + lane * 4, array.builder.table("i32", [default])).load("i32")


def routine(op: str, access: Access, lanes: int) -> Routine:
    """Return the routine for a `load`, `store` or `atomic`. After the common parameters it takes its data.

    A load takes a table from `members` too: it is one or more loads whose addresses differ by constants.
    """
    name = f"{op}.{access.space.name.lower()}.{access.size}.{lanes}"
    if access.update:
        body = functools.partial(_atomic, access.space, access.size, lanes, access.update)
        return Routine(f"{name}.{access.update!r}", "void", (*_COMMON, "ptr", "ptr"), body)
    body = functools.partial(_move, access.space, access.size, lanes)
    return Routine(name, "void", (*_COMMON, "ptr noalias", *(["ptr"] if op == "load" else [])), body)


def _return_if_faulted(builder: Builder, group: Record) -> None:
    with builder.when(group.fault.cause.get() != 0, rare=True):
        builder.ret()


def run_first(general: Routine, access: Access, lanes: int, unused: tuple[str, ...]) -> Routine:
    """Return a short routine for the commonest access, in which all lanes are consecutive. It hands on any other.

    It is for one instruction of at most a dword a lane. `unused` names those of `high` and `room` that are null.
    """

    def body(builder: Builder, *params: Var) -> None:
        operands = _Operands(*params[: len(_COMMON)])._replace(**dict.fromkeys(unused, builder.constant("ptr", 0)))
        members, writing = patterns.Members(None, params[len(_COMMON)], 0), len(params) == len(_COMMON) + 1
        mask, awkward = _wanted_lanes(operands, access.size, lanes)
        with builder.when((mask != 0) & (operands.group.fault.cause.get() == 0) if writing else mask != 0):
            leader = mask.lowest_bit()
            window = _window(access.space, operands, leader, awkward, access.size, lanes, writing, quick=True)
            layout = patterns.Layout(window, operands.low, members, access.size, lanes)
            patterns.move_as_one_run(layout, mask, leader, awkward.get(), writing)
        builder.call(general, *params, tail=True)

    return Routine(".".join([general.name, "run", *(f"no_{name}" for name in unused)]), "void", general.params, body)


def _wanted_lanes(operands: _Operands, size: int, lanes: int) -> tuple[Var, Cell]:
    """Return the lanes that move anything, and a variable for the mask of those that must go one at a time."""
    builder = operands.mask.builder
    wanted, awkward = builder.variable(operands.mask), builder.variable(builder.constant("i64", 0))
    with builder.when(operands.room != 0):
        room = operands.room.load(vector(lanes, "i32"))
        wanted.set(operands.mask & (room >= min(size, 4)).bits())
        if size > 4:
            awkward.set((room < size).bits())
    return wanted.get(), awkward


def _move(space: Space, size: int, lanes: int, builder: Builder, *params: Var) -> None:
    operands, (data, *table) = _Operands(*params[: len(_COMMON)]), params[len(_COMMON) :]
    members, writing = patterns.Members(table[0] if table else None, data, 4 * lanes * -(-size // 4)), not table
    if writing:
        _return_if_faulted(builder, operands.group)
    mask, awkward = _wanted_lanes(operands, size, lanes)
    with builder.when(mask == 0, rare=True):
        if not writing:
            with members.each() as member:
                member.data.store(builder.constant(vector(members.bytes // 4, "i32"), 0))
        builder.ret()
    window = _window(space, operands, mask.lowest_bit(), awkward, size, lanes, writing)
    layout = patterns.Layout(window, operands.low, members, size, lanes)
    others = awkward.get() | layout.outside()
    (patterns.store if writing else patterns.load)(builder, layout, mask & ~others)
    with builder.when(mask & others != 0, rare=True), members.each() as member:
        base, site = operands.base + member.distance, member.site or operands.site
        rest = operands._replace(base=base, mask=mask & others, site=site)
        builder.call(_EACH_LANE, *rest, member.data, space, int(writing), size, lanes)


def _window(
    space: Space,
    operands: _Operands,
    leader: Var,
    awkward: Cell,
    size: int,
    lanes: int,
    writing: bool,
    quick: bool = False,
) -> patterns.Window:
    """Return the part of one lane's range that low offsets reach. Add the lanes that are beyond them to `awkward`.

    If `quick`, the window is empty unless the range is one of those that are found without a search.
    """
    builder, whole, group = leader.builder, vector(lanes, "i32"), operands.group
    if space is Space.LOCAL:
        return patterns.Window(
            group.lds.get(), operands.base.resize("i32"), leader.like(0), group.lds_bytes.get().resize("i64")
        )
    origin = builder.variable(operands.base)
    with builder.when(operands.high != 0):
        high = (operands.high + leader * 4).load("i32")
        origin.set(operands.base + (high.resize("i64") << 32))
        awkward.set(awkward.get() | (operands.high.load(whole) != high).bits())
    base = origin.get()
    with builder.when(operands.pitch != 4):
        awkward.set(awkward.get() | (operands.low.load(whole) + base.resize("i32") & min(size, 4) - 1 != 0).bits())
    low = (operands.low + leader * 4).load("i32").resize("i64")
    address = base + low
    start, length = find_range(builder, group, address, int(writing), operands.site, search=not quick)
    first, end = low - (address - start).min(low), (length != 0).select(start + length - base, 0)
    ahead = _stride_ahead(operands, address, writing, quick)
    return patterns.Window(base.cast("inttoptr", "ptr"), builder.constant("i32", 0), first, end, operands.pitch, ahead)


def _stride_ahead(operands: _Operands, address: Var, writing: bool, quick: bool) -> Var:
    """Return how far away this instruction will be some waves from now, if it keeps its stride.

    With so many instructions between two of its accesses, the CPU has too few under way to hide their latency.
    """
    last: Cell = operands.group.last_addresses[2 * quick + writing][operands.site >> 2 & RANGE_HINTS - 1]
    stride = address - last.get()
    last.set(address)
    return (stride + 1024 < 2048).select(stride << 4, stride << 2)


def _each_lane(builder: Builder, *params: Var) -> None:
    """Move lanes one at a time, and each a dword at a time; or a byte at a time where its dwords are split."""
    operands, (data, space, writing, size, lanes) = _Operands(*params[: len(_COMMON)]), params[len(_COMMON) :]
    group, dword = operands.group, size.min(4)
    with builder.each_bit(operands.mask) as (lane, next_lane):
        address, room = operands.address(lane), _optional(operands.room, lane, -1).resize("i64")
        piece = ((operands.pitch == 4) | (address & 3 == 0)).select(dword, 1)
        with builder.count(size, piece) as (byte, next_piece):
            builder.goto_if(((byte | 3) + 1).min(size) > room, next_lane)
            place = (address & 3) + byte
            target = (address & ~3) + (place >> 2) * operands.pitch.resize("i64") + (place & 3)
            pointer = builder.variable(target.cast("inttoptr", "ptr"))
            with builder.when(space == Space.LOCAL):
                offset = address + byte & 0xFFFF_FFFF
                builder.goto_if(offset + dword > group.lds_bytes.get().resize("i64"), next_piece)
                pointer.set(group.lds.get() + offset)
            register = data + ((byte >> 2) * lanes + lane) * 4 + (byte & 3)
            with (
                builder.when(space == Space.GLOBAL),
                builder.when(_is_outside(operands, target, piece, writing), rare=True),
            ):
                bits = builder.call(MAPPED_BITS, operands.group_pointer, address, 0)
                _fault_if((bits == 0) | (size != 4) | (writing != 0), operands, cause_of(writing), lane, size)
                register.store(pointer.get().load("i32") & bits)
                builder.goto(next_lane)
            source, destination = ((writing == flag).select(register, pointer.get()) for flag in (1, 0))
            for count in 1, 2, 4:
                with builder.when(piece == count):
                    destination.store(source.load(f"i{8 * count}"))


_EACH_LANE = Routine("each_lane", "void", (*_COMMON, "ptr", "i32", "i32", "i64", "i64"), _each_lane)


def _is_outside(operands: _Operands, address: Var, size: Var | int, writing: Var | int) -> Var:
    start, length = find_range(address.builder, operands.group, address, writing, operands.site)
    return (length == 0) | (start + length - address < size)


def _fault_if(condition: Var, operands: _Operands, cause: Var | int, lane: Var, size: Var) -> None:
    builder = condition.builder
    with builder.when(condition, rare=True):
        details = {"lane": lane.resize("i32"), "address": operands.address(lane), "size": size.resize("i32")}
        record_fault(builder, operands.group, cause, offset=operands.site, **details)
        builder.ret()


def _atomic(space: Space, size: int, lanes: int, update: Subroutine, builder: Builder, *params: Var) -> None:
    operands, (data, result) = _Operands(*params[:-2]), params[-2:]
    group, word = operands.group, f"i{8 * size}"
    result.store(builder.constant(vector(lanes, word), 0))
    _return_if_faulted(builder, group)
    lds, capacity = group.lds.get(), group.lds_bytes.get().resize("i64")
    with builder.each_bit(operands.mask) as (lane, next_lane):
        builder.goto_if(_optional(operands.room, lane, -1) < size, next_lane, rare=True)
        address = operands.address(lane)
        inputs = [(data + (lane + index * lanes) * size).load(word) for index in range(len(update.params) - 1)]
        if space is Space.LOCAL:  # A workgroup's waves take turns on one thread.
            address &= 0xFFFF_FFFF
            builder.goto_if(address + size > capacity, next_lane, rare=True)
            _fault_if(address & size - 1 != 0, operands, Cause.MISALIGNED, lane, lane.like(size))
            old = (lds + address).load(word)
            (lds + address).store(_updated(update, [old, *inputs]))
        else:
            old = _exchange(operands, lane, address, update, inputs)
        (result + lane * size).store(old)


def _exchange(operands: _Operands, lane: Var, address: Var, update: Subroutine, inputs: list[Var]) -> Var:
    builder, word, pointer = lane.builder, inputs[0].type, address.cast("inttoptr", "ptr")
    size = int(word[1:]) // 8
    mapped = builder.variable(builder.constant(word, -1))
    with builder.when(_is_outside(operands, address, size, 1), rare=True):
        mapped.set(builder.call(MAPPED_BITS, operands.group_pointer, address, 1) if size == 4 else 0)
        _fault_if(mapped.get() == 0, operands, Cause.STORE, lane, lane.like(size))
    _fault_if(address & size - 1 != 0, operands, Cause.MISALIGNED, lane, lane.like(size))
    with builder.loop() as loop:
        found = builder.value(word, f"load atomic {word}, {pointer} acquire, align {size}")
        old = found & mapped.get()
        new = _updated(update, [old, *inputs])
        _fault_if(new & ~mapped.get() != 0, operands, Cause.STORE, lane, lane.like(size))
        outcome = builder.value(f"{{{word}, i1}}", f"cmpxchg {pointer}, {found}, {found ^ old | new} seq_cst monotonic")
        builder.goto_if(builder.value("i1", f"extractvalue {outcome}, 1"), loop.done)
    return old


def _updated(update: Subroutine, words: list[Var]) -> Var:
    """Apply an atomic's function to one lane."""
    values = {param: word.view(TYPES[param.type]) for (param,), word in zip(update.params, words, strict=True)}
    for node in update.operations:
        if node.op == "const":
            values[node] = words[0].builder.constant(TYPES[node.type], node.attr)
        elif node.op != "param":
            values[node] = lower(node, [values[arg] for arg in node.args])
    return values[update.results[0]].view(words[0].type)


def load_scalar(builder: Builder, group: Var, access: Access, address: Var, room: Var) -> list[Var]:
    """Write a scalar load, and return its dwords."""
    pointer = builder.call(_LOCATE, group, address, access.size, room.resize("i64"), access.offset)
    element = f"i{8 * min(access.size, 4)}"
    return [(pointer + offset).load(element).resize("i32") for offset in range(0, access.size, 4)]


def _locate(builder: Builder, group_pointer: Var, address: Var, size: Var, room: Var, site: Var) -> None:
    """Return a pointer to a scalar load's bytes; to a copy, padded with zeros, if only some of them are there."""
    group, pointer = Record(group_pointer, GroupState), address.cast("inttoptr", "ptr")
    start, length = find_range(builder, group, address, 0, site)
    available = (length != 0).select(start + length - address, 0)
    with builder.when(available.min(room) < size, rare=True):
        spare, wanted = group.spare.pointer, (room >= size).select(size, room & ~3)
        spare.store(builder.constant(vector(8, "i64"), 0))
        with builder.when(wanted == 4):
            bits = builder.call(MAPPED_BITS, group_pointer, address, 0)
            with builder.when(bits != 0):
                spare.store(pointer.load("i32") & bits)
                builder.ret(spare)
        harmless = (wanted > 4) & (address & wanted - 1 == 0) & (available > wanted >> 1)
        with builder.when((available < wanted) & ~harmless):  # See `Frame.load_scalar`.
            record_fault(builder, group, Cause.LOAD, offset=site, lane=-1, address=address, size=wanted.resize("i32"))
            builder.ret(spare)
        with builder.when(wanted != 0), builder.count(available.min(wanted)) as (byte, _):
            (spare + byte).store((pointer + byte).load("i8"))
        builder.ret(spare)
    builder.ret(pointer)


_LOCATE = Routine("locate", "ptr", ("ptr", "i64", "i64", "i64", "i32"), _locate)


def fault_if(builder: Builder, group: Var, fault: Fault, lanes: Var) -> None:
    """Write a `fault` operation. Its text goes into the module as numbers, so no text can break the IR."""
    with builder.when(lanes != 0, rare=True):
        builder.call(
            _FAULT, group, lanes, builder.table("i8", [*fault.reason.encode(errors="replace"), 0]), fault.offset
        )


def _fault(builder: Builder, group: Var, lanes: Var, reason: Var, site: Var) -> None:
    lane = (lanes == -1).select(-1, lanes.lowest_bit().resize("i32"))
    record_fault(builder, Record(group, GroupState), Cause.INSTRUCTION, offset=site, lane=lane, reason=reason)


_FAULT = Routine("fault", "void", ("ptr", "i64", "ptr", "i32"), _fault)
