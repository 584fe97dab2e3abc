"""The usual loads, stores and atomics, which are written in place.

The usual access has aligned dwords, and lies in the row that is likeliest for it. If any lane's is not so, the warp
calls a careful routine instead. What is known to hold before the kernel runs isn't tested.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from roc_isa.semantics.ir import UNLIMITED, Access, Space
from roc_nvidia.ptx import atomics, careful
from roc_nvidia.ptx.careful import Where, is_aligned
from roc_nvidia.ptx.patterns import Pattern
from roc_nvidia.ptx.ranges import Bounds, Sum, in_lds, in_scratch, in_window, likeliest_row
from roc_nvidia.ptx.warp import Pieces, Warp, number_in, struct
from roc_nvidia.records import WARP
from roc_vm.extending import Var

_WIDEST = 16
"""The most bytes that a thread can move at once."""
_LONGEST_STRIDE = 1 << 26
"""A warp's addresses can't wrap around in steps below that."""


class Site(NamedTuple):
    """An access in the code, and what is known of it."""

    access: Access
    alignment: int
    """A power of two that divides each of its addresses."""
    pattern: Pattern | None
    """That of its addresses' low dwords."""
    window: int | None
    coherent: bool
    """Whether a load must see what other workgroups have written."""
    is_used: bool
    """Whether an atomic's result is."""


class Half(NamedTuple):
    """The part of an access that falls to one of a thread's lanes. A load has no data."""

    where: Where
    data: Sequence[Var]
    address: Sum
    """The same as `where.address`, in its parts."""


class _Plan(NamedTuple):
    """How a half is done if none of the `problems` holds in any thread."""

    problems: list[Var]
    address: Var
    """The address on the GPU."""
    active: Var
    pieces: Pieces
    data: Sequence[Var]


def is_interleaved(where: Where) -> bool:
    """Tell whether the lanes' dwords are known to be interleaved, as only those in scratch usually are."""
    return number_in(where.pitch) in (4 * WARP, 8 * WARP)


def perform(warp: Warp, site: Site, halves: Sequence[Half]) -> list[Var]:
    """Carry out an access, and return the results of one half after another."""
    access, first = site.access, halves[0].where

    def carefully() -> list[Var]:
        if access.update:
            return [atomics.atomic(warp, access, half.where, half.data, site.is_used) for half in halves] * site.is_used
        return [dword for half in halves for dword in careful.move(warp, access, half.where, half.data)]

    if access.update and (site.is_used or not atomics.native_operation(access.update)):
        return carefully()
    has_hint = access.space is Space.GLOBAL and site.window is None and not is_interleaved(first)
    row = likeliest_row(warp, first.hint) if has_hint else None
    is_apart = bool(halves[0].data) and _is_apart(site, first)
    plans = [_plan(warp, site, row, half, is_apart) for half in halves]
    problems = [problem for plan in plans for problem in plan.problems]
    if access.update:
        return _unless(warp, problems, carefully, lambda: _reduce(warp, access, plans))
    if not halves[0].data:
        return _unless(warp, problems, carefully, lambda: _load(warp, site, plans))
    store = functools.partial(_store, warp, access.size, plans)
    if is_apart or is_interleaved(first):
        return _unless(warp, problems, carefully, lambda: store(in_order=not is_apart))

    def where_lanes_may_meet() -> list[Var]:
        in_parts = [plan.pieces.by_dwords for plan in plans if plan.pieces.by_dwords is not None]
        return _unless(warp, problems + in_parts, carefully, lambda: store(in_order=True, only_highest=True))

    doubts = [~_rises(warp, half.where.address, access.size) for half in halves]
    return _unless(warp, problems + doubts, where_lanes_may_meet, lambda: store(in_order=True))


def _unless(
    warp: Warp, problems: list[Var], rare: Callable[[], list[Var]], usual: Callable[[], list[Var]]
) -> list[Var]:
    return warp.either(warp.any(functools.reduce(Var.__or__, problems)), rare, usual) if problems else usual()


def _is_apart(site: Site, where: Where) -> bool:
    """Tell whether no two lanes can have a byte in common. Among interleaved dwords, each needs its own column."""
    if site.pattern is None:
        return False
    if is_interleaved(where):
        return site.pattern.is_apart(4, period=number_in(where.pitch) or 0)
    return site.pattern.is_apart(site.access.size)


def _rises(warp: Warp, address: Var, size: int) -> Var:
    """Tell whether an access begins soon after that of the thread before has ended. If all do, none overlap."""
    low = address.resize("i32")
    return (low - warp.from_below(low) - size < _LONGEST_STRIDE) | (warp.lane == 0)


def perform_by_call(warp: Warp, site: Site, halves: Sequence[Half]) -> list[Var]:
    """Do the same in a routine. That is slower to run, and quicker to compile."""
    access, pitch, stores = site.access, number_in(halves[0].where.pitch), bool(halves[0].data)
    if access.update:
        return [atomics.atomic(warp, access, half.where, half.data, site.is_used) for half in halves] * site.is_used

    def body(warp: Warp, *params: Var) -> None:
        where, data = Where(*params[: len(Where._fields)]), params[len(Where._fields) :]
        where = where if pitch is None else where._replace(pitch=warp.i32(pitch))
        half = Half(where, data, Sum(where.address, where.address.like(0)))
        results = perform(warp, site._replace(alignment=1, pattern=None, window=None), [half])
        warp.ret(None if stores else warp.pack(results))

    name = f"move.{access.size}.{access.space.name}.{access.in_buffer}.{pitch}.{stores}.{site.coherent}"
    types = [] if stores else ["i32"] * access.dwords
    moved = [warp.outline(name, struct(types) if types else "void", body, *each.where, *each.data) for each in halves]
    return [dword for each in moved for dword in warp.unpack(each, types)]


def _plan(warp: Warp, site: Site, row: Bounds | None, half: Half, is_apart: bool) -> _Plan:
    where, access, size, active = half.where, site.access, site.access.size, half.where.active
    width = size if access.update else min(size, 4)
    is_scratch = access.space is Space.GLOBAL and is_interleaved(where)
    pitch = number_in(where.pitch) if is_scratch and not access.update else 4
    assert pitch
    is_whole = size == width or (pitch == 4 and size != 12 and site.alignment >= size)
    needs = [is_aligned(where.address, width)] if site.alignment < width else []
    if number_in(where.room) != UNLIMITED:
        active &= where.room >= width
        needs += [where.room >= size] * (size > width)
    if access.space is Space.GLOBAL:
        if is_scratch:
            found = in_scratch(warp, half.address, size + (pitch - 4) * (access.dwords - 1))
        elif row:
            found = row.locate(where.address, size)
        else:
            assert site.window is not None
            found = in_window(warp, site.window, half.address)
        needs += [found.allowed, *[where.pitch == pitch] * (size > width)]
    else:
        found = in_lds(warp, where.address, size)
        if site.pattern and site.pattern.is_below((warp.shape.lds_bytes or 0) - size + 1):
            pass
        elif is_whole and warp.shape.lds_bytes:  # What is outside is left out, with no fault.
            active &= found.allowed
        else:
            needs.append(found.allowed)
    if half.data and pitch != 4 and not is_apart:
        needs.append(careful.is_own_column(warp, where.address))
    if is_whole:
        pieces = Pieces(whole=active)
    elif pitch != 4 or size == 12:
        pieces = Pieces(by_dwords=active, pitch=pitch)
    else:
        may_be_whole = is_aligned(where.address, size)
        pieces = Pieces(active & may_be_whole, active & ~may_be_whole)
    problems = [active & ~functools.reduce(Var.__and__, needs)] if needs else []
    return _Plan(problems + [where.is_dropped] * access.in_buffer, found.address, active, pieces, half.data)


def _load(warp: Warp, site: Site, plans: list[_Plan]) -> list[Var]:
    return [x for plan in plans for x in warp.read_pieces(plan.address, site.access.size, plan.pieces, site.coherent)]


def _store(warp: Warp, size: int, plans: list[_Plan], in_order: bool, only_highest: bool = False) -> list[Var]:
    """Store each half, `in_order` if they may overlap. Of lanes that share an address, `only_highest` may store."""
    warp.sync()
    for plan in plans:
        pieces = Pieces(careful.is_highest(warp, plan.address, plan.active)) if only_highest else plan.pieces
        if only_highest and plan.pieces.whole is None:  # No lane is active, or the careful routine would have it.
            continue
        warp.write_pieces(plan.address, size, plan.data, pieces)
        if in_order:
            warp.sync()
    warp.sync()
    return []


def _reduce(warp: Warp, access: Access, plans: list[_Plan]) -> list[Var]:
    native = access.update and atomics.native_operation(access.update)
    assert native
    warp.sync()
    for plan in plans:
        atomics.reduce(warp, native, plan.address, plan.data[0], plan.active)
    return []


def load_scalar(warp: Warp, site: Site, address: Var, room: Var, hint: Var) -> list[Var]:
    """Return the dwords at one address, in every thread."""
    size = site.access.size
    if site.window is None:
        found = likeliest_row(warp, hint).locate(address, size)
    else:
        found = in_window(warp, site.window, Sum(address, address.like(0)))

    def usually() -> list[Var]:
        piece, dwords = min(size, _WIDEST), list[Var]()
        pieces = Pieces(whole=warp.constant("i1", 1))
        if piece == 12:
            pieces = Pieces(by_dwords=pieces.whole)
        elif piece > 4:
            pieces = Pieces(is_aligned(address, piece), ~is_aligned(address, piece))
        for start in range(0, size, piece):
            dwords += warp.read_pieces(found.address + start, piece, pieces, site.coherent)
        return [warp.from_thread(dword, warp.i32(0)) for dword in dwords] if site.coherent else dwords

    problem = ~(found.allowed & is_aligned(address, min(size, 4)) & (room >= size))
    return warp.either(warp.any(problem), lambda: careful.load_scalar(warp, site.access, address, room, hint), usually)
