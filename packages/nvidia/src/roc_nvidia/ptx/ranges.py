"""Checks the addresses that a kernel uses, which are the host's, and turns them into the GPU's."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from roc_nvidia.ptx.warp import Warp, packed
from roc_nvidia.records import HINTS, LDS_OFFSET, Launch, Parameters, Row, Window
from roc_vm.extending import Var

_ROW = ctypes.sizeof(Row)


class Located(NamedTuple):
    """Where some bytes are on the GPU. The address may be used only if they are all allowed."""

    allowed: Var
    address: Var


class Sum(NamedTuple):
    """An address, as a part that is usually the same in all lanes, and the rest."""

    shared: Var
    own: Var
    most: int | None = None
    """A bound on `own`, if a small one is known."""


class Bounds(NamedTuple):
    """The fields of a `Row`."""

    start: Var
    end: Var
    shift: Var

    def locate(self, address: Var, size: Var | int) -> Located:
        return Located((address >= self.start) & (address <= self.end - size), address + self.shift)


def hint_offset(number: int, writing: bool) -> int:
    """Return where in the `Launch` an access has its hint. Reads and writes never share one."""
    return Launch.hints.offset + 4 * ((2 * number + writing) % HINTS)


def window_offset(number: int) -> int:
    """Return where in the `Parameters` a window is."""
    return Parameters.windows.offset + ctypes.sizeof(Window) * number


def _row(warp: Warp, offset: Var) -> Bounds:
    row = warp.launch + offset.resize("i64")
    start, end = warp.ptx(["i64", "i64"], "ld.global.nc.v2.b64 {$0, $1}, [$2]", row, pure=True)
    return Bounds(start, end, warp.fixed("i64", row + Row.shift.offset))


def likeliest_row(warp: Warp, hint: Var) -> Bounds:
    """Return the row that an access hit last."""
    return _row(warp, warp.read(warp.launch + hint.resize("i64"), 4)[0])


def in_window(warp: Warp, number: int, address: Sum) -> Located:
    """Locate as many bytes as a window is for."""
    fields = Window.start, Window.places, Window.shift
    start, places, shift = (warp.parameter("i64", window_offset(number) + field.offset) for field in fields)
    return Located(address.shared - start + address.own < places, address.shared + shift + address.own)


def in_scratch(warp: Warp, address: Sum, size: Var | int) -> Located:
    """Locate bytes in the part of the wave's scratch that is on the GPU."""
    first = address.shared - warp.scratch_start
    places = warp.field("wave_scratch").intrinsic("usub.sat", size - 1 + (address.most or 0)).resize("i64")
    tested = first + address.own if address.most is None else first
    return Located(tested < places, warp.scratch_home + first + address.own)


def in_lds(warp: Warp, address: Var, size: int) -> Located:
    start, length = address.resize("i32"), warp.lds_bytes()
    return Located((start <= length - size) & (length >= size), warp.shared + LDS_OFFSET + start)


def by_search(warp: Warp, hint: Var, address: Var, size: int, active: Var, writing: bool) -> Located:
    """Try the wave's scratch and all rows. A row that is hit becomes the hint, and if `writing` is marked so."""

    def body(warp: Warp, hint: Var, address: Var, extent: Var, active: Var) -> None:
        own = in_scratch(warp, Sum(address, address.like(0)), extent)
        with warp.when(~warp.any(active & ~own.allowed)):
            warp.ret(warp.pack(own))
        row, count = warp.variable(warp.field("tables", writing)), warp.variable(warp.field("row_counts", writing))
        with warp.loop() as search:
            warp.goto_if(count.get() <= 1, search.done)
            half = count.get() >> 1
            middle = row.get() + half * _ROW
            row.set((warp.fixed("i64", warp.launch + middle.resize("i64")) <= address).select(middle, row.get()))
            count.set(count.get() - half)
        found = _row(warp, row.get()).locate(address, extent.resize("i64"))
        hits = active & found.allowed
        if writing:
            mark = warp.launch + row.get().resize("i64") + Row.is_unwritten.offset
            is_first = warp.read(mark, 4, hits)[0] != 0
            warp.write(mark, 4, [warp.i32(0)], is_first)
            warp.write(warp.signal("has_news"), 4, [warp.i32(1)], is_first)
        warp.write(warp.launch + hint.resize("i64"), 4, [row.get()], hits)
        warp.ret(warp.pack([own.allowed | found.allowed, own.allowed.select(own.address, found.address)]))

    found = warp.outline(f"search.{writing}", packed(["i1", "i64"]), body, hint, address, warp.i32(size), active)
    return Located(*warp.unpack(found, ["i1", "i64"]))
