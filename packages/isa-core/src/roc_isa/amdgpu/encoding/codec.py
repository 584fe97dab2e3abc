"""Finds the form that some bytes, or a mnemonic, belong to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from roc_isa.amdgpu.encoding.form import Form, pair
from roc_isa.amdgpu.encoding.instruction import AmdInstruction
from roc_isa.amdgpu.encoding.listing import list_code
from roc_isa.amdgpu.encoding.memo import Memo
from roc_isa.amdgpu.encoding.processor import Processor
from roc_isa.amdgpu.encoding.table import Row, Table
from roc_isa.amdgpu.generation import Generation
from roc_isa.architecture import Architecture
from roc_isa.encodings import Bytes, Codec, NewInstruction
from roc_isa.errors import InvalidInstruction
from roc_isa.lazy import cached_property
from roc_isa.listing import Listing

if TYPE_CHECKING:
    from roc_isa.amdgpu.encoding.encoder import Encoder
    from roc_isa.assembly.expressions import Scope
    from roc_isa.assembly.fixups import Encoded
    from roc_isa.assembly.lexer import Tokens

_REMEMBERED = 1 << 14


@dataclass(frozen=True)
class TableEncodings:
    """A processor's encodings, in its generation's tables."""

    arch: Architecture
    generation: Generation

    def codec(self, wave_size: int, base: Codec | None) -> Codec:
        texts = [path.read_text(encoding="utf-8-sig") for path in (self.generation.table, *self.generation.more_tables)]
        return AmdCodec(Table(texts, Processor(self.arch, self.generation, wave_size)))


class AmdCodec(Codec):
    """Decodes and encodes by a table."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.longest_instruction = table.processor.generation.longest_instruction
        self._ones = [(1 << 8 * size) - 1 for size in range(self.longest_instruction + 1)]
        self._key_masks = Memo(self._key_mask)
        """By a first word's top nine bits, all those of its bits that may name its format and opcode."""
        self._candidates = Memo(self._forms_for)
        self._decoded: dict[int, AmdInstruction] = {}
        """Recent instructions, so that what is worked out about one serves its repeats."""

    def _key_mask(self, top: int) -> int:
        mask = 0
        for format_ in self.table.formats_of(top << 23, known=0xFF800000):
            mask |= format_.mask | format_.opcode.mask
        return mask

    def _forms_for(self, key: int) -> list[Form]:
        """The forms with some format and opcode: the longest first, and then the most particular."""
        found = {
            each.name: self.table.forms_numbered(each, each.opcode.get(key)) for each in self.table.formats_of(key)
        }
        forms = [form for name, forms in found.items() if not name.startswith("VOPD") for form in forms]
        for kind in ("", "3"):
            forms += [pair(x, y) for x in found.get(f"VOPD.x{kind}", ()) for y in found.get(f"VOPD.y{kind}", ())]
        return sorted(forms, key=lambda form: (-form.size, -form.mask.bit_count()))

    def identify(self, bits: int, available: int) -> tuple[Form, int, int, str]:
        """Return the form, bits, size and text of the instruction that `available` bytes start with."""
        problem = "its opcode is unknown"
        for form in self._candidates[bits & self._key_masks[bits >> 23 & 511]]:
            if bits & form.mask == form.match:
                size = form.least_size
                for mask, value, longer in form.literals:
                    if bits & mask == value and longer > size:
                        size = longer
                if size > available:
                    problem = f"{form.mnemonic} is cut short: it takes {size} bytes"
                else:
                    word = bits & self._ones[size]
                    try:
                        return form, word, size, form.text(word)
                    except InvalidInstruction as error:
                        problem = f"in {form.mnemonic}, {error}"
                if not form.is_tentative:  # A less particular form would only ignore the bits that are wrong.
                    break
        if available < 4:
            raise InvalidInstruction(f"an instruction takes at least 4 bytes, and {available} are left")
        raise InvalidInstruction(
            f"{bits & self._ones[4]:#010x} is not a {self.table.processor.arch.name} instruction: {problem}"
        )

    def decode(self, data: Bytes, offset: int) -> AmdInstruction:
        window = data[offset : offset + self.longest_instruction]
        form, word, size, text = self.identify(int.from_bytes(window, "little"), len(window))
        instruction = self._decoded.get(word)
        if instruction is None or instruction.form is not form:
            if len(self._decoded) >= _REMEMBERED:
                self._decoded.clear()
            instruction = self._decoded[word] = AmdInstruction(form, word, bytes(window[:size]), text)
        return instruction

    def listing(self, data: Bytes, starts: Sequence[int]) -> Listing:
        is_aligned = not any(start % 4 for start in starts)
        return (
            list_code(self.identify, self.longest_instruction, bytes(data), starts)
            if is_aligned
            else super().listing(data, starts)
        )

    @cached_property
    def encoder(self) -> Encoder:
        from roc_isa.amdgpu.encoding.encoder import Encoder

        return Encoder(self.table)

    def encode(self, tokens: Tokens, scope: Scope) -> Encoded:
        return self.encoder.encode(tokens, scope)

    @cached_property
    def _rows_by_opcode(self) -> dict[str, list[Row]]:
        """An opcode's own row comes before that of its dual-issue form."""
        rows: dict[str, list[Row]] = {}
        for row in sorted(
            (row for each in self.table.rows.values() for row in each), key=lambda row: "VOPD" in row.numbers
        ):
            rows.setdefault(row.opcode, []).append(row)
        return rows

    @cached_property
    def opcodes(self) -> frozenset[str]:
        return frozenset(self._rows_by_opcode)

    @cached_property
    def mnemonics(self) -> frozenset[str]:
        return frozenset(self.table.rows)

    def mnemonic(self, opcode: str) -> str:
        return self._rows_by_opcode[opcode][0].mnemonic

    def examples(self, opcode: str) -> list[bytes]:
        from roc_isa.amdgpu.encoding.examples import example

        forms = [form for row in self._rows_by_opcode.get(opcode, ()) for form in self.table.forms_of(row)]
        return [data for form in forms if (data := example(self, form))]

    def add(self, new: NewInstruction) -> None:
        self.table.add(new)
