"""Finds the places in a profiled kernel that are worth changing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from roc_vm.tools.profiling.executed import Executed

_ADVICE = {
    "narrow access": "give each lane neighbouring elements, up to 16 bytes",
    "idle wait": "load earlier, or for the next pass, so that arithmetic hides the wait",
    "bank conflict": "pad or swizzle the array in LDS",
    "scratch": "hold fewer values at once, or index private arrays by constants",
}
_PART_OF_A_DWORD = re.compile(r"_(load|store)_(d16_)?(hi_)?([us]?byte|[us]?short|[biu](8|16))")
_ONE_DWORD = re.compile(r"_(load|store)_(dword|b32)$")
_WAIT_FOR_ALL_LOADS = re.compile(r"\bvmcnt\(0\)|^s_wait_loadcnt 0x0$|^s_wait_loadcnt_dscnt 0x\w\w?$")
_ARITHMETIC = ("vector ALU", "transcendental", "matrix")


class Hint(NamedTuple):
    """One kind of waste on one source line, or in all the code that has no line."""

    kind: str
    source: str | None
    addresses: tuple[int, ...]
    executions: int
    """How often a wave executed one of those instructions."""
    advice: str


def find_hints(code: Sequence[Executed], waves: int) -> list[Hint]:
    """Return the hints for the instructions of a launch, the most executed first."""
    groups: dict[tuple[str, str | None], list[Executed]] = {}
    for kind, each in _flagged(code, waves):
        groups.setdefault((kind, each.source), []).append(each)
    hints = [
        Hint(kind, source, tuple(each.address for each in own), sum(each.executions for each in own), _ADVICE[kind])
        for (kind, source), own in groups.items()
    ]
    return sorted(hints, key=lambda hint: -hint.executions)


def _flagged(code: Sequence[Executed], waves: int) -> Iterator[tuple[str, Executed]]:
    just_loaded = False  # Whether this block has loaded from global memory, and done no arithmetic since.
    for each in code:
        repeats, memory = each.executions > waves, each.traffic.get("global")
        just_loaded &= not each.site.starts_block and each.category not in _ARITHMETIC
        if memory:
            narrow = _PART_OF_A_DWORD.search(each.mnemonic) or (repeats and _ONE_DWORD.search(each.mnemonic))
            # Lanes that are far apart can't be given one wider access.
            if narrow and memory.transactions <= 2 * memory.fewest_transactions:
                yield "narrow access", each
            just_loaded |= memory.bytes_read > 0
        elif just_loaded and _WAIT_FOR_ALL_LOADS.search(each.text):
            just_loaded = False
            if repeats:
                yield "idle wait", each
        if "lds" in each.traffic and each.traffic["lds"].excess:
            yield "bank conflict", each
        if "scratch" in each.traffic:
            yield "scratch", each
