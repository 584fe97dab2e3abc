"""How a value differs between the work-items of a workgroup, where that is known before the kernel runs.

Most LDS addresses come from a work-item's number alone. Working them out for every work-item shows that an access is
aligned, lies within the LDS, and gives each lane a place of its own. None of that then needs a test on the GPU.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from roc_isa.semantics.evaluate import DTYPES, Array, evaluator, from_bits, lanes_of
from roc_isa.semantics.ir import Node
from roc_isa.semantics.ops import BITS, Flag, having

_LANE_WISE = having(Flag.LANE_WISE) - {"rarely"}
_KEEP_LOW_DWORD = {"zext", "sext", "trunc", "pack"}


class Pattern:
    """A table with a row for each wave and a column for each lane. One row or column stands for all.

    If it `is_exact`, it has the value itself, in active and inactive lanes. Otherwise it has what the value's low
    dword is more than in the wave's first lane.
    """

    __slots__ = ("is_exact", "table")

    def __init__(self, table: Array, is_exact: bool) -> None:
        if not is_exact:
            table = table.astype(np.uint32)
            table = table - table[:, :1]
        self.table, self.is_exact = table, is_exact

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self.is_exact == other.is_exact and not (self.table != other.table).any()

    def meet(self, other: Pattern) -> Pattern | None:
        """Return what holds for a value that is either one or the other in a whole wave."""
        if self == other:
            return self
        relative = Pattern(self.table, is_exact=False)
        return relative if relative == Pattern(other.table, is_exact=False) else None

    def plus(self, other: Pattern) -> Pattern:
        """Return that of the low dword of a sum."""
        return Pattern(self.table.astype(np.uint32) + other.table.astype(np.uint32), self.is_exact and other.is_exact)

    def constant(self) -> int | None:
        """Return the value, if every work-item has the same one."""
        first = self.table.flat[0]
        return int(first) if self.is_exact and (self.table == first).all() else None

    def alignment(self) -> int:
        """Return a power of two that divides the value."""
        bits = int(np.bitwise_or.reduce(self.table, axis=None)) | 1 << 31 if self.is_exact else 1
        return bits & -bits

    def is_below(self, limit: int) -> bool:
        return self.is_exact and int(self.table.max()) < limit

    def is_apart(self, size: int, period: int = 1 << 32) -> bool:
        """Tell whether any two lanes of a wave differ by `size` at least, modulo `period`."""
        ordered = np.sort(self.table.astype(np.int64) % period)
        gaps = np.diff(ordered, append=ordered[:, :1] + period)
        return self.table.shape[1] > 1 and bool((gaps >= size).all())


UNIFORM = Pattern(from_bits("i32", 0)[None], is_exact=False)


def pattern_of(node: Node, operands: Sequence[Pattern | None], zeros: Sequence[int]) -> Pattern | None:
    """Return that of a constant or a pure operation. `zeros` says how many of each operand's lowest bits are zero."""
    known = [each for each in operands if each is not None]
    if node.type in ("f32", "f64", "void") or len(known) < len(operands):
        return None
    if all(each.is_exact for each in known) and (table := _exactly(node, *(x.table for x in known))) is not None:
        return Pattern(table, is_exact=True)
    return _relatively(node, known, zeros) if node.varying and node.type in ("i32", "i64") else None


def _exactly(node: Node, *tables: Array) -> Array | None:
    if node.op in ("const", "lanes"):
        return from_bits(node.type, node.attr)[None]
    if node.op == "read_lane" and tables[1].size == 1:
        return tables[0][:, [int(tables[1].item()) % tables[0].shape[1]]]
    if node.op == "ballot" and tables[0].shape[1] > 1:
        return np.packbits(tables[0], axis=1, bitorder="little").view(DTYPES[node.type])
    if node.op == "ballot":
        return tables[0] * ~np.zeros(1, DTYPES[node.type])
    if node.op == "lane_bit":
        return lanes_of(tables[0], BITS[node["mask"].type])
    if node.op not in _LANE_WISE:
        return None
    return np.asarray(evaluator(node, 0)(*tables))


def _relatively(node: Node, operands: Sequence[Pattern], zeros: Sequence[int]) -> Pattern | None:
    if node.op == "select" and not node["condition"].varying:
        return operands[1].meet(operands[2])
    if any(BITS[arg.type] < 32 for arg in node.args):
        return None
    first, last = operands[0], operands[-1]
    is_sum = node.op == "add" or (
        node.op in ("or", "xor") and (first.is_below(1 << zeros[1]) or last.is_below(1 << zeros[0]))
    )
    if is_sum:
        return Pattern(first.plus(last).table, is_exact=False)
    if node.op in _KEEP_LOW_DWORD:
        return Pattern(first.table, is_exact=False)
    if node.op == "sub":
        return Pattern(first.table.astype(np.uint32) - last.table.astype(np.uint32), is_exact=False)
    if node.op in ("mul", "shl") and node.args[1].op == "const":
        factor = node.args[1].attr if node.op == "mul" else 1 << node.args[1].attr % BITS[node.type]
        return Pattern(first.table.astype(np.uint32) * np.uint32(factor % (1 << 32)), is_exact=False)
    return None
