"""Decodes straight runs of code. Most words of a library are repeats, and those cost a look-up and share one object."""

from __future__ import annotations

import functools
from collections.abc import Container
from typing import TYPE_CHECKING, Any

from roc_isa.errors import InvalidInstruction

if TYPE_CHECKING:
    from roc_isa.architecture import Architecture
    from roc_isa.decoder import Decoder
    from roc_isa.instruction import Instruction

_TRANSFERS = frozenset({"branch", "call", "return", "barrier"})
_ABORT_TRAP = 2
_MOST_REMEMBERED = 300_000
# These are the first words of a longer instruction when a matrix product follows them.
_PREFIXES = frozenset({"v_mfma_ld_scale_b32", "v_wmma_ld_scale_paired_b32", "v_wmma_ld_scale16_paired_b64"})


def ends_block(inst: Instruction) -> bool:
    """Tell whether control may go anywhere but to the next instruction."""
    return not _TRANSFERS.isdisjoint(inst.flags) or (inst.opcode == "s_trap" and _aborts(inst))


def falls_through(inst: Instruction) -> bool:
    """Tell whether control may come to the next instruction."""
    return "conditional" in inst.flags or "call" in inst.flags or not ends_block(inst)


def is_computed(inst: Instruction) -> bool:
    """Tell whether an instruction jumps to, calls or returns to an address that it reads from an operand."""
    return "indirect" in inst.flags


def _aborts(inst: Instruction) -> bool:
    """Compilers put unrelated code after the trap that ends a program, unless the processor may ignore that trap."""
    return inst.operands["simm16"].value == _ABORT_TRAP and not inst.arch.has("priv-enabled-trap2-nop-bug")


class _Remembered:
    """Instructions in a tree by their words. A leaf has the instruction, its size and whether it ends a block."""

    def __init__(self) -> None:
        self.root: dict[int, Any] = {}
        self._count = 0

    def add(self, inst: Instruction) -> tuple[Instruction, int, bool]:
        leaf = inst, len(inst.data), ends_block(inst)
        if len(inst.data) % 4 or inst.opcode in _PREFIXES:
            return leaf
        self._count += 1
        if self._count % _MOST_REMEMBERED == 0:
            self.root.clear()
        *path, last = memoryview(inst.data).cast("I")
        node = self.root
        for word in path:
            node = node.setdefault(word, {})
        node[last] = leaf
        return leaf


@functools.lru_cache(maxsize=2)
def _remembered(arch: Architecture, wave_size: int) -> _Remembered:
    return _Remembered()


class Fetcher:
    """The code that `data` holds at the address `base`."""

    def __init__(self, decoder: Decoder, data: bytes | memoryview, base: int) -> None:
        self._decoder, self._base = decoder, base
        self._data = memoryview(data).cast("B")
        self._words = self._data[: len(self._data) & ~3].cast("I")
        self._remembered = _remembered(decoder.arch, decoder.wave_size)

    def run(self, address: int, stops: Container[int]) -> tuple[list[int], list[Instruction]]:
        """Decode from an address to the end of a block, or until the next address is one of `stops`."""
        base, words, root = self._base, self._words, self._remembered.root
        if address < base:
            raise InvalidInstruction(f"control reaches {address:#x}, which is outside the code")
        addresses, instructions = [], []
        while True:
            index = address - base >> 2
            try:
                node = root[words[index]]
                while type(node) is dict:
                    index += 1
                    node = node[words[index]]
            except LookupError:
                node = None
            inst, size, ends = node if node and not address - base & 3 else self._decode(address)
            addresses.append(address)
            instructions.append(inst)
            address += size
            if ends or address in stops:
                return addresses, instructions

    def _decode(self, address: int) -> tuple[Instruction, int, bool]:
        if address - self._base >= len(self._data):
            raise InvalidInstruction(f"control reaches {address:#x}, which is outside the code")
        try:
            return self._remembered.add(self._decoder.decode(self._data, address - self._base))
        except InvalidInstruction as error:
            raise InvalidInstruction(f"control reaches {address:#x}: {error}") from error
