"""Hands many values to a routine, and back, through memory.

As parameters they would take several instructions each to compile. And where registers are short, NVIDIA's assembler
(12.8 and 13.0) has made wrong code of calls with scores of parameters and results.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from roc_isa.semantics.ops import BITS
from roc_nvidia.ptx.warp import Warp, struct
from roc_nvidia.records import WARP
from roc_vm.extending import TYPES, Var

ALIGNMENT = 16
"""That at which four dwords move at once."""
_BITS = {TYPES[type]: bits for type, bits in BITS.items()}


def size_of(*types: str) -> int:
    """Return the bytes that values take in a stash. Each takes one dword or two."""
    return sum(max(_BITS[type] // 8, 4) for type in types)


class Stash(NamedTuple):
    """A place in a thread's local memory, where stores are slow; or in shared memory, if its address is an i32.

    There the threads take turns, with `ALIGNMENT` bytes each.
    """

    warp: Warp
    address: Var
    alignment: int = ALIGNMENT

    def at(self, offset: Var | int, alignment: int = ALIGNMENT) -> Stash:
        """Return a later place in local memory. `alignment` must divide the offset."""
        address = self.address + (offset if isinstance(offset, int) else offset.resize("i64"))
        return Stash(self.warp, address, min(alignment, self.alignment))

    def put(self, values: Sequence[Var]) -> None:
        dwords = []
        for value in values:
            bits = value.view(f"i{_BITS[value.type]}")
            dwords += [bits.resize("i32"), *([(bits >> 32).resize("i32")] if bits.type == "i64" else [])]
        if dwords:
            self.warp.ptx(
                [], self._instructions("st.{space}{form} {place}, {data}", len(dwords)), *dwords, self.address
            )

    def take(self, types: Sequence[str]) -> list[Var]:
        count = size_of(*types) // 4
        if not count:
            return []
        text = self._instructions("ld.{space}{form} {data}, {place}", count)
        dwords, values = iter(self.warp.ptx(["i32"] * count, text, self.address, only_reads=True)), []
        for type in types:
            bits = next(dwords).resize(f"i{_BITS[type]}")
            values.append((bits | next(dwords).resize("i64") << 32 if bits.type == "i64" else bits).view(type))
        return values

    def _instructions(self, template: str, count: int) -> str:
        """Return the PTX that moves some dwords, which are the operands before the address."""
        whole = count // 4 * 4 if self.alignment >= ALIGNMENT else 0
        starts, lines = [*range(0, whole, 4), *range(whole, count + 1)], []
        space, threads = ("shared", WARP) if self.address.type == "i32" else ("local", 1)
        for start, end in itertools.pairwise(starts):
            names = [f"${index}" for index in range(start, end)]
            form, data = (".v4.b32", struct(names)) if len(names) > 1 else (".b32", names[0])
            place = f"[${count}+{start // 4 * ALIGNMENT * threads + start % 4 * 4}]"
            lines.append(template.format(space=space, form=form, data=data, place=place))
        return "; ".join(lines)
