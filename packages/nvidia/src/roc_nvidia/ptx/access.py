"""Loads and stores, for 32 lanes at a time.

The usual access is aligned, and lies in the row that its hint names. It is written in place. If any lane's is not so,
the warp calls a *careful* routine, which goes by dwords, or by bytes if it must, and which finds faults.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from roc_isa.semantics.ir import Access, Space
from roc_nvidia.ptx.halting import Blame, halt_if
from roc_nvidia.ptx.ranges import Located, by_hint, by_search, in_lds, in_scratch
from roc_nvidia.ptx.warp import Warp, struct
from roc_vm.extending import Cause, Var


class Where(NamedTuple):
    """One thread's part of an access; see `Access`."""

    address: Var
    active: Var
    pitch: Var
    room: Var
    lane: Var
    offset: Var
    hint: Var

    @property
    def is_interleaved(self) -> bool:
        """Whether the lanes' dwords are known to be interleaved, as only those in scratch are."""
        return self.pitch.ref.isdigit() and self.pitch.ref != "4"

    def blame(self, size: int) -> Blame:
        return Blame(self.offset, self.lane, self.offset.like(size), self.address)


def _is_aligned(address: Var, size: int) -> Var:
    return address.resize("i32") & size - 1 == 0


def _store_in_order(warp: Warp, address: Var, size: int, data: Sequence[Var], active: Var) -> None:
    """Of the lanes that share an address, only the highest stores."""
    warp.write(address, size, data, active & (warp.peers(address, active) >> warp.lane == 1))
    warp.sync()


def move_by_call(warp: Warp, access: Access, where: Where, data: Sequence[Var], coherent: bool) -> list[Var]:
    """Do as `move` does, in a routine. That is slower to run, and quicker to compile."""

    def body(warp: Warp, *params: Var) -> None:
        count = len(Where._fields)
        passed = Where(*params[:count])
        if pitch != "any":
            passed = passed._replace(pitch=warp.i32(int(pitch)))
        warp.ret(warp.pack(move(warp, access, passed, params[count:], coherent)))

    types, pitch = ["i32"] * access.dwords, where.pitch.ref if where.pitch.ref.isdigit() else "any"
    name = f"move.{access.size}.{access.space.name}.{pitch}.{bool(data)}.{coherent}"
    return warp.unpack(warp.outline(name, struct(types), body, *where, *data), types)


def move(warp: Warp, access: Access, where: Where, data: Sequence[Var], coherent: bool) -> list[Var]:
    """Store `data`; or if there is none, load and return the dwords."""
    size, is_lds, types = access.size, access.space is Space.LOCAL, ["i32"] * access.dwords
    where = where._replace(active=where.active & (where.room >= min(size, 4)))

    def carefully() -> list[Var]:
        body = functools.partial(_careful, size, is_lds)
        whole = warp.outline(f"careful.{size}.{is_lds}.{bool(data)}", struct(types), body, *where, *data)
        return warp.unpack(whole, types)

    if size & size - 1:
        return carefully()
    if is_lds:
        found = in_lds(warp, where.address, size)
    elif where.is_interleaved:
        found = in_scratch(warp, where.address, size)
    else:
        found = by_hint(warp, where.hint, where.address, size)
    usual = found.allowed & _is_aligned(where.address, size)
    if size > 4:
        usual &= (where.room >= size) & (where.pitch == 4)
    results, done = [warp.variable(warp.i32(0)) for _ in types], warp.label()
    with warp.when(warp.any(where.active & ~usual), rare=True):
        for result, dword in zip(results, carefully(), strict=True):
            result.set(dword)
        warp.goto(done)
    if data:
        _store_in_order(warp, found.address, size, data, where.active)
    else:
        for result, dword in zip(results, warp.read(found.address, size, where.active, coherent), strict=True):
            result.set(dword)
    warp.begin(done)
    return [result.get() for result in results]


def halt_if_no_lds(warp: Warp, where: Where) -> None:
    halt_if(warp, where.active & (warp.field("lds_bytes") == 0), Cause.NO_LDS, where.blame(0))


def _careful(size: int, is_lds: bool, warp: Warp, *params: Var) -> None:
    where, data = Where(*params[: len(Where._fields)]), params[len(Where._fields) :]
    width, results, failed = min(size, 4), list[Var](), warp.constant("i1", 0)
    if is_lds:
        halt_if_no_lds(warp, where)
    # The last dword goes first: where lanes at rising addresses overlap, the higher lane's data then stays.
    for index in reversed(range(-(-size // 4))):
        piece = where._replace(
            address=where.address + (4 * index if is_lds else where.pitch.resize("i64") * index),
            active=where.active & (where.room >= 4 * index + width),
        )
        body = functools.partial(_piece, width, is_lds)
        moved = warp.outline(
            f"piece.{width}.{is_lds}.{bool(data)}", "{i32, i32}", body, *piece, *data[index : index + 1]
        )
        dword, missing = warp.unpack(moved, ["i32", "i32"])
        results.insert(0, dword)
        # An aligned load of one dword may stand for a narrower one, so part of it may be outside.
        is_widened = _is_aligned(where.address, 4) & (missing != 0b1111) & int(size == 4 and not data)
        failed |= (missing != 0) & ~is_widened
    halt_if(warp, failed, Cause.STORE if data else Cause.LOAD, where.blame(size))
    warp.ret(warp.pack(results))


def _piece(width: int, is_lds: bool, warp: Warp, *params: Var) -> None:
    """Move up to a dword. Return what was loaded, and a bit for each byte that the kernel may not touch."""
    where, data = Where(*params[: len(Where._fields)]), params[len(Where._fields) :]
    active, address = where.active, where.address
    if is_lds:
        whole = in_lds(warp, address, width)
        active &= whole.allowed
    else:
        whole = by_search(warp, where.hint, address, width, active, bool(data))
    with warp.when(~warp.any(active & ~(whole.allowed & _is_aligned(address, width)))):
        if data:
            _store_in_order(warp, whole.address, width, data, active)
        warp.ret(warp.pack([warp.i32(0) if data else warp.read(whole.address, width, active, True)[0], warp.i32(0)]))
    value, missing = warp.i32(0), warp.i32(0)
    for byte in reversed(range(width)):
        if is_lds:
            found = Located(active, whole.address + byte)
        else:
            place = (address & 3) + byte
            at = (address & ~3) + (place >> 2) * where.pitch.resize("i64") + (place & 3)
            found = by_search(warp, where.hint, at, 1, active, bool(data))
        missing |= (active & ~found.allowed).resize("i32") << byte
        if data:
            _store_in_order(warp, found.address, 1, [data[0] >> 8 * byte], active & found.allowed)
        else:
            value |= warp.read(found.address, 1, active & found.allowed, True)[0] << 8 * byte
    warp.ret(warp.pack([value, missing]))


def load_scalar(warp: Warp, access: Access, address: Var, room: Var, hint: Var, coherent: bool) -> list[Var]:
    """Return the dwords at one address, in every thread."""
    size, width = access.size, min(access.size, 4)
    found = by_hint(warp, hint, address, size)
    results, done = [warp.variable(warp.i32(0)) for _ in range(access.dwords)], warp.label()
    with warp.when(warp.any(~(found.allowed & _is_aligned(address, width) & (room >= size))), rare=True):
        wanted = (room >= size).select(size, room & ~3)
        spread = warp.outline("careful.scalar", "i32", _careful_scalar, address, wanted, warp.i32(access.offset), hint)
        for index, result in enumerate(results):
            result.set(warp.from_thread(spread, warp.i32(index)))
        warp.goto(done)
    for index, result in enumerate(results):
        (dword,) = warp.read(found.address + 4 * index, width, coherent=coherent)
        result.set(warp.from_thread(dword, warp.i32(0)) if coherent else dword)
    warp.begin(done)
    return [result.get() for result in results]


def _careful_scalar(warp: Warp, address: Var, size: Var, offset: Var, hint: Var) -> None:
    """Each thread loads one dword. Compilers round an aligned load up, so less than half of one may be outside."""
    value, missing = warp.i32(0), warp.i32(0)
    for byte in range(4):
        place = warp.lane * 4 + byte
        found = by_search(warp, hint, address + place.resize("i64"), 1, place < size, False)
        missing |= ((place < size) & ~found.allowed).resize("i32") << byte
        value |= warp.read(found.address, 1, (place < size) & found.allowed, True)[0] << 8 * byte
    short = warp.ballot(missing != 0)
    first = short.intrinsic("cttz", flag="false")
    its_missing = warp.from_thread(missing, first)
    enough = (size > 4).select(first * 4 + its_missing.intrinsic("cttz", flag="false") > size >> 1, its_missing != 15)
    is_widened = (size >= 4) & (address.resize("i32") & size - 1 == 0) & enough
    halt_if(warp, (short != 0) & ~is_widened, Cause.LOAD, Blame(offset, warp.i32(-1), size, address))
    warp.ret((warp.lane <= first).select(value, 0))
