"""How a launch ends early: by a fault, or by the stop flag. A warp always exits whole, which frees its barriers."""

from __future__ import annotations

from typing import NamedTuple

from roc_nvidia.ptx.warp import Warp
from roc_nvidia.records import Halt, Launch, Report
from roc_vm.extending import Var

_FUEL = 1 << 16
"""About how many instructions a wave runs between looks at the stop flag."""


class Blame(NamedTuple):
    """What a `Report` says besides its cause. A thread that holds no lane in particular has the lane -1."""

    offset: Var
    lane: Var
    detail: Var
    address: Var


def blame(warp: Warp, offset: int, detail: int = 0) -> Blame:
    """Return the blame for a whole wave."""
    return Blame(warp.i32(offset), warp.i32(-1), warp.i32(detail), warp.constant("i64", 0))


def halt_if(warp: Warp, condition: Var, cause: int, blamed: Blame) -> None:
    """End the launch if a condition holds in any thread. The lowest such thread writes the report."""
    with warp.when(warp.any(condition), rare=True):
        warp.outline("halt", "void", _halt, condition, warp.i32(cause), *blamed)
        warp.end("unreachable")


def _halt(warp: Warp, condition: Var, cause: Var, *blamed: Var) -> None:
    report = warp.launch + Launch.report.offset
    with warp.when(warp.ballot(condition).lowest_bit() == warp.lane):
        (earlier,) = warp.ptx(["i32"], "atom.global.cas.b32 $0, [$1], 0, $2", report, cause)
        with warp.when(earlier == 0):
            fields = dict(zip(Blame._fields, blamed, strict=True), block=warp.special("ctaid.x"), wave=warp.wave)
            for name, value in fields.items():
                warp.ptx([], f"st.global.b{value.type[1:]} [$0], $1", report + getattr(Report, name).offset, value)
    warp.sync()
    warp.ptx([], "exit")


def exit_if_halted(warp: Warp) -> None:
    """Exit if another wave has ended the launch."""
    (cause,) = warp.read(warp.launch + Launch.report.offset, 4, coherent=True)
    warp.ptx([], "@$0 exit", warp.any(cause != 0))


def poll(warp: Warp, offset: Var) -> None:
    """Look at the stop flag. That is slow, since it is in the host's memory."""
    warp.outline("poll", "void", _poll, offset)


def _poll(warp: Warp, offset: Var) -> None:
    exit_if_halted(warp)
    (flag,) = warp.read(warp.field("stop_flag"), 4, coherent=True)
    halt_if(warp, flag != 0, Halt.STOPPED, blame(warp, 0)._replace(offset=offset))


class Fuel:
    """Counts a wave's work, so that its loops poll often enough, but seldom."""

    def __init__(self, warp: Warp) -> None:
        self._warp, self._left = warp, warp.variable(warp.i32(_FUEL))

    def burn(self, amount: int) -> None:
        self._left.add(-amount)

    def poll_if_empty(self, offset: Var) -> None:
        """Every loop that isn't bounded must do this, and burn some fuel, in each turn."""
        with self._warp.when(self._left.get().compare("slt", 0), rare=True):
            poll(self._warp, offset)
            self._left.set(_FUEL)
