"""What a plugin answers to `roc_encodings`: a two-way translation between bytes and instructions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from roc_isa.errors import InvalidInstruction, PluginError
from roc_isa.instruction import Instruction
from roc_isa.listing import Listing

if TYPE_CHECKING:
    from roc_isa.assembly.expressions import Scope
    from roc_isa.assembly.fixups import Fixup
    from roc_isa.assembly.lexer import Tokens

Bytes = bytes | bytearray | memoryview


class Encodings(Protocol):
    """A plugin's part in a processor's instruction set."""

    def codec(self, wave_size: int, base: Codec | None) -> Codec:
        """Return the codec for a wave size.

        `base` is None for the processor's own plugin. Every other plugin gets the codec so far, and extends it.
        """


class Codec(ABC):
    """Decodes and encodes the instructions of one processor, at one wave size."""

    alignment = 4
    """Instructions start at multiples of this many bytes."""

    longest_instruction = 32
    """No instruction has more bytes."""

    @abstractmethod
    def decode(self, data: Bytes, offset: int) -> Instruction:
        """Return the instruction at an offset, or raise InvalidInstruction."""

    @abstractmethod
    def encode(self, tokens: Tokens, scope: Scope) -> tuple[bytes, tuple[Fixup, ...]]:
        """Return the bytes of the whole statement that starts at its mnemonic, and the values left to fill in."""

    @property
    @abstractmethod
    def opcodes(self) -> frozenset[str]:
        """Every `Instruction.opcode`."""

    @property
    def mnemonics(self) -> frozenset[str]:
        """Every instruction's name on this processor, without a suffix for its encoding."""
        return self.opcodes

    def mnemonic(self, opcode: str) -> str:
        """Return this processor's name for one of its opcodes."""
        return opcode

    @abstractmethod
    def examples(self, opcode: str) -> list[bytes]:
        """Return one legal instance of each encoding and variant of an opcode."""

    def add(self, new: NewInstruction) -> None:
        """Learn another plugin's instruction."""
        raise PluginError(f"can't add {new.name}: this architecture's plugin takes no new instructions")

    def listing(self, data: Bytes, starts: Sequence[int]) -> Listing:
        """List the code. `starts` is sorted and begins with 0, and no instruction reaches across one of them."""
        listing = Listing()
        kinds: dict[tuple[bytes, bool], int] = {}
        for offset, end in zip(starts, [*starts[1:], len(data)], strict=True):
            section = memoryview(data)[:end]
            while offset < end:
                try:
                    instruction = self.decode(section, offset)
                    key = instruction.data, True
                except InvalidInstruction:
                    key = bytes(section[offset : offset + self.alignment]), False
                if key not in kinds:
                    kinds[key] = _add_instruction(listing, instruction) if key[1] else listing.add_kind(key[0])
                listing.line_kinds.append(kinds[key])
                offset += len(key[0])
        return listing


def _add_instruction(listing: Listing, instruction: Instruction) -> int:
    kind = listing.add_kind(instruction.data, instruction.disassemble(), instruction.opcode)
    if instruction.branch_offset is not None:
        listing.branch_offsets[kind] = instruction.branch_offset
    return kind


@dataclass(frozen=True)
class NewInstruction:
    """One more instruction for another plugin's processor, with the operands and formats of one that it has.

    `NewInstruction("v_nand_b32", like="v_xor_b32", numbers={"VOP2": 0x3E})`
    """

    name: str
    """Its mnemonic and its opcode."""
    like: str
    """The mnemonic of the instruction that it is modelled on."""
    numbers: Mapping[str, int] = field(hash=False)
    """The value of its opcode field in each encoding that it has, by `Instruction.encoding`."""

    def codec(self, wave_size: int, base: Codec | None) -> Codec:
        return NewInstructions([self]).codec(wave_size, base)


@dataclass(frozen=True)
class NewInstructions:
    """Several new instructions, as one answer to the hook."""

    instructions: Sequence[NewInstruction]

    def codec(self, wave_size: int, base: Codec | None) -> Codec:
        if base is None:
            raise PluginError("new instructions need an architecture that has encodings of its own")
        for new in self.instructions:
            base.add(new)
        return base
