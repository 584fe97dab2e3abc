"""The public way from bytes to instructions, and from one line of text to bytes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from roc_isa.architecture import Architecture
from roc_isa.encodings import Bytes
from roc_isa.errors import InvalidInstruction, Unsupported
from roc_isa.instruction import Instruction
from roc_isa.listing import Listing
from roc_isa.registry import get_architecture
from roc_isa.target import target

if TYPE_CHECKING:
    from roc_isa.assembly.expressions import Scope
    from roc_isa.assembly.fixups import Fixup
    from roc_isa.assembly.lexer import Tokens


class Decoder:
    """The instruction set of a processor, such as `gfx942` or `cdna3`. It is cheap to make one again."""

    def __init__(self, arch: str | Architecture, wave_size: int | None = None) -> None:
        self.arch = get_architecture(arch)
        self.wave_size = self.arch.wave_sizes[0] if wave_size is None else wave_size
        if self.wave_size not in self.arch.wave_sizes:
            sizes = " or ".join(map(str, self.arch.wave_sizes))
            raise Unsupported(f"{self.arch.name} has no wave size {wave_size}: use {sizes}")
        self._codec = target(self.arch).codec(self.wave_size)
        self.longest_instruction = self._codec.longest_instruction
        """The bytes that are enough to decode any instruction."""

    def decode(self, data: Bytes, offset: int = 0) -> Instruction:
        """Return the instruction that starts at an offset. Raise InvalidInstruction for bad or truncated words."""
        if offset < 0:
            raise InvalidInstruction(f"offset {offset} is negative")
        return self._codec.decode(data if type(data) is bytes else _bytes_of(data), offset)

    def listing(self, data: Bytes, starts: Iterable[int] = ()) -> Listing:
        """List a whole section at once. Words that are no instruction become `.long`, and the listing goes on.

        Decoding begins afresh at each offset in `starts`, such as those of the section's symbols.
        """
        data = data if type(data) is bytes else _bytes_of(data)
        return self._codec.listing(data, sorted({0, *(start for start in starts if 0 < start < len(data))}))

    def encode(self, tokens: Tokens, scope: Scope) -> tuple[bytes, tuple[Fixup, ...]]:
        """Encode one statement for the assembler. `roc_isa.assemble` is the way to assemble text."""
        return self._codec.encode(tokens, scope)

    @property
    def opcodes(self) -> frozenset[str]:
        """Every `Instruction.opcode` that the processor has."""
        return self._codec.opcodes

    @property
    def mnemonics(self) -> frozenset[str]:
        """Every instruction's name on this processor, without a suffix for its encoding."""
        return self._codec.mnemonics

    def mnemonic(self, opcode: str) -> str:
        """Return this processor's name for an opcode, without a suffix for its encoding."""
        if opcode not in self._codec.opcodes:
            raise Unsupported(f"{self.arch.name} has no opcode {opcode}")
        return self._codec.mnemonic(opcode)

    def examples(self, opcode: str) -> list[bytes]:
        """Return one legal instance of each encoding and variant of an opcode; none if the processor lacks it."""
        return self._codec.examples(opcode)

    def __repr__(self) -> str:
        return f"Decoder({self.arch.name!r}, wave_size={self.wave_size})"


def _bytes_of(data: Bytes) -> Bytes:
    """Return a buffer such as an array of words as bytes, which offsets and lengths count."""
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()
