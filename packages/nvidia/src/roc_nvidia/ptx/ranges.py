"""Checks the addresses that a kernel uses, which are the host's, and turns them into the GPU's."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from roc_nvidia.ptx.warp import Warp
from roc_nvidia.records import HINTS, LDS_OFFSET, Launch, Row
from roc_vm.extending import Var

_ROW = ctypes.sizeof(Row)


class Located(NamedTuple):
    """Where some bytes are on the GPU. The address may be used only if they are all allowed."""

    allowed: Var
    address: Var


def hint_offset(number: int, writing: bool) -> int:
    """Return where in the `Launch` an access has its hint. Reads and writes never share one."""
    return Launch.hints.offset + 4 * ((2 * number + writing) % HINTS)


def _within(address: Var, size: int, start: Var, length: Var) -> Var:
    return (address - start < length) & (address - start + size <= length)


def _in_row(warp: Warp, offset: Var, address: Var, size: int) -> Located:
    row = warp.launch + offset.resize("i64")
    start, length = warp.ptx(["i64", "i64"], "ld.global.nc.v2.b64 {$0, $1}, [$2]", row, pure=True)
    return Located(_within(address, size, start, length), address + warp.fixed("i64", row + Row.shift.offset))


def in_lds(warp: Warp, address: Var, size: int) -> Located:
    start = address.resize("i32")
    allowed = start.resize("i64") + size <= warp.field("lds_bytes").resize("i64")
    return Located(allowed, warp.shared + LDS_OFFSET + start)


def by_hint(warp: Warp, hint: Var, address: Var, size: int) -> Located:
    """Try only the row that this access hit last."""
    return _in_row(warp, warp.read(warp.launch + hint.resize("i64"), 4)[0], address, size)


def by_search(warp: Warp, hint: Var, address: Var, size: int, active: Var, writing: bool) -> Located:
    """Try the wave's scratch and all rows. A row that is hit becomes the hint, and is marked as used."""

    def body(warp: Warp, hint: Var, address: Var, active: Var) -> None:
        own = in_scratch(warp, address, size)
        with warp.when(~warp.any(active & ~own.allowed)):
            warp.ret(warp.pack(own))
        row, count = warp.variable(warp.field("tables", writing)), warp.variable(warp.field("row_counts", writing))
        with warp.loop() as search:
            warp.goto_if(count.get() <= 1, search.done)
            half = count.get() >> 1
            middle = row.get() + half * _ROW
            row.set((warp.fixed("i64", warp.launch + middle.resize("i64")) <= address).select(middle, row.get()))
            count.set(count.get() - half)
        found = _in_row(warp, row.get(), address, size)
        hits = active & found.allowed
        warp.write(warp.launch + row.get().resize("i64") + Row.was_used.offset, 4, [warp.i32(1)], hits)
        warp.write(warp.launch + hint.resize("i64"), 4, [row.get()], hits)
        warp.ret(warp.pack([own.allowed | found.allowed, own.allowed.select(own.address, found.address)]))

    found = warp.outline(f"search.{size}.{writing}", "{i1, i64}", body, hint, address, active)
    return Located(*warp.unpack(found, ["i1", "i64"]))


def scratch_start(warp: Warp) -> Var:
    """Return the address at which the wave sees its scratch."""
    return warp.field("scratch_start") + warp.wave.resize("i64") * warp.field("scratch_stride")


def in_scratch(warp: Warp, address: Var, size: int) -> Located:
    start, length = scratch_start(warp), warp.field("wave_scratch").resize("i64")
    number = warp.special("ctaid.x") * (warp.special("ntid.x") >> 5) + warp.wave
    own = warp.field("scratch") + number.resize("i64") * length
    return Located(_within(address, size, start, length), address - start + own)
