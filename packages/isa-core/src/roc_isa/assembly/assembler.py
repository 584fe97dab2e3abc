"""Turns statements into sections and symbols. A kind of machine subclasses Assembler for its own dialect."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from roc_isa.architecture import Architecture
from roc_isa.assembly import directives, preprocessor
from roc_isa.assembly.fixups import Fixup
from roc_isa.assembly.lexer import StatementError, Tokens, is_name, quote, suggest
from roc_isa.assembly.line_table import LineProgram
from roc_isa.assembly.sections import MAX_FILE_BYTES, MAX_ZERO_BYTES, Section, absolute
from roc_isa.assembly.source import Origin, SourcePlace
from roc_isa.assembly.symbols import SymbolTable
from roc_isa.assembly.values import AssemblySymbol, Expression, SymbolAddress, Unresolved, evaluate, wrap
from roc_isa.decoder import Decoder

MAX_PASSES = 16
MAX_SECTIONS = 60_000


@dataclass
class Job:
    """What to assemble, and what earlier passes over it have found."""

    text: str
    arch: str | Architecture | None
    wave_size: int | None = None
    path: str | os.PathLike[str] | None = None
    include_dirs: Sequence[str | os.PathLike[str]] = ()
    defines: Mapping[str, int] = field(default_factory=dict)
    encoded: Mapping[str, bytes] = field(default_factory=dict)
    """Instructions whose bytes the caller already has, by their text."""
    source_lines: bool = False
    """Whether text without `.loc` gets a line table of its own lines."""
    growth: dict[int, int] = field(default_factory=dict)
    """The extra bytes that the nth pending field turned out to need."""


class Pending(NamedTuple):
    """A fixup, with the place of the instruction or datum that it belongs to."""

    fixup: Fixup
    section: Section
    start: int
    location: SourcePlace
    in_instruction: bool

    @property
    def address(self) -> int:
        """The address of its instruction or datum, once the sections are laid out."""
        return absolute(SymbolAddress(self.section, self.start))

    def store(self, bits: int) -> None:
        """Set bits of the field."""
        at, size = self.start + self.fixup.offset, self.fixup.size
        bits = bits % (1 << 8 * size) | int.from_bytes(self.section.data[at : at + size], "little")
        self.section.data[at : at + size] = bits.to_bytes(size, "little")


class Assembler:
    """One pass over a file. Nearly every file needs just one: what isn't known yet is filled in at the end."""

    job_type = Job
    comment = "#"
    """What starts a comment, besides `//` and `/*`."""
    separator = ";"
    """What ends a statement within a line, if anything does."""
    nop = b""
    """What pads code."""
    directives: ClassVar[Mapping[str, Callable[[Any, Tokens], None]]] = directives.DIRECTIVES
    """Each directive's function, which takes the assembler and the tokens after the directive's name."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.section: Section = Section(".text")
        self.sections = {".text": self.section}
        self.section_history: list[Section] = [self.section]
        """The section that `.previous` returns to, after those that `.pushsection` saved."""
        self.symbols: SymbolTable = SymbolTable(lambda: self.section.here())
        self.source = preprocessor.Preprocessor(
            self.symbols, self.comment, self.separator, [Path(each) for each in job.include_dirs]
        )
        self.pending: list[Pending] = []
        self.stretchy: dict[int, Callable[[int], int]] = {}
        """For a pending field whose size follows its value, by its index: the bytes that a value needs."""
        self.lines: LineProgram = LineProgram()
        self.known: dict[str, bytes] = {}
        """The bytes of each line that would give the same bytes again."""
        self.start = SourcePlace(Origin(os.fspath(job.path or "<text>")), 1, "")
        self._decoder: Decoder | None = None
        self._filled = 0

    @classmethod
    def assemble(cls, job: Job) -> Self:
        """Run passes until no size changes, and return the last."""
        for _ in range(MAX_PASSES):
            assembler = cls(job)
            assembler.run()
            if assembler.settled():
                assembler.finish()
                return assembler
        raise assembler.start.error(f"the sizes of branches and numbers haven't settled after {MAX_PASSES} passes")

    @property
    def decoder(self) -> Decoder:
        if self._decoder is None:
            self._decoder = self.make_decoder()
        return self._decoder

    def make_decoder(self) -> Decoder:
        assert self.job.arch is not None
        return Decoder(self.job.arch, self.job.wave_size)

    def run(self) -> None:
        """Assemble every statement."""
        for name, value in self.job.defines.items():
            self.symbols.assign(name, wrap(value).__index__)
        frames, known = self.source.frames, self.known
        self.source.start(self.job.text, self.start.origin.path)
        while frames:
            frame, data = frames[-1], self.section.data
            for line, text in frame.lines:
                code = known.get(text)
                if code is not None:
                    data += code
                    continue
                frame.line, frame.text = line, text
                try:
                    self._statement(Tokens(text))
                except StatementError as error:
                    raise SourcePlace(frame.origin, frame.line, frame.text).error(str(error), error.column) from None
                if not frames or frames[-1] is not frame:
                    break
                data = self.section.data
            else:
                self.source.leave()

    def _statement(self, tokens: Tokens) -> None:
        items = tokens.items
        while items[tokens.position + 1] == ":":
            self._label(tokens)
        at = tokens.position
        word = items[at]
        if not word:
            return
        if items[at + 1] == "=":
            directives.assign(self, tokens, "=")
            tokens.expect_end()
            return
        if word in self.source.macros:
            tokens.position += 1
            self.source.call(self.source.macros[word], tokens)
            return
        self.symbols.used = False
        data = self.section.data
        start = len(data)
        if word[0] == ".":
            self._directive(tokens)
        else:
            data += self._instruction(tokens)
        if not (at or self.symbols.used) and (word[0] != "." or word in directives.DATA_DIRECTIVES):
            self.known[tokens.text] = bytes(data[start:])

    def _label(self, tokens: Tokens) -> None:
        word = tokens.peek()
        if word.isascii() and word.isdigit() and len(word) <= 18:
            self.symbols.define_numbered_label(int(tokens.take()))
        else:
            self.define_label(tokens.name())
        tokens.position += 1

    def define_label(self, name: str) -> None:
        self.symbols.define_label(name, self.section.here())

    def _directive(self, tokens: Tokens) -> None:
        word = tokens.take().lower()
        if word in self.directives:
            self.directives[word](self, tokens)
        elif word in preprocessor.DIRECTIVES:
            preprocessor.DIRECTIVES[word](self.source, tokens)
            if word == ".macro":
                self.known.clear()  # The macro may have an instruction's name.
        else:
            self.other_directive(word, tokens)
        tokens.expect_end()

    def other_directive(self, word: str, tokens: Tokens) -> None:
        """Handle a directive that isn't in the table. Call frame information is dropped."""
        if not word.startswith(".cfi_"):
            raise StatementError(self.describe_unknown_directive(word))
        tokens.position = len(tokens.items) - 2

    def describe_unknown_directive(self, word: str) -> str:
        known = [*self.directives, *preprocessor.DIRECTIVES, *self.source.macros]
        return f"unknown directive {quote(word)}{suggest(word, known)}"

    def _instruction(self, tokens: Tokens) -> bytes:
        at = tokens.position
        try:
            code, fixups = self.encode(tokens)
        except StatementError as error:
            word = tokens.items[at]
            if not is_name(word):
                raise tokens.error(
                    f"expected an instruction, a directive or a label, found {quote(word)}", at
                ) from None
            if error.column == tokens.column(at) and (hint := suggest(word, self.source.macros, cutoff=0.8)):
                raise tokens.error(f"there is no instruction or macro {quote(word)}{hint}", at) from None
            raise
        if self.job.source_lines:
            self.lines.add_own_line(self.section, self.source.location())
            self.symbols.used = True
        for fixup in fixups:
            extra = self.job.growth.get(len(self.pending), 0)
            self.add_fixup(fixup, in_instruction=True)
            code += self.nop * (extra // len(self.nop)) if extra else b""
        return code

    def encode(self, tokens: Tokens) -> tuple[bytes, tuple[Fixup, ...]]:
        """Encode one instruction."""
        if self.job.encoded and (code := self.job.encoded.get(tokens.text.strip())):
            return code, ()
        return self.decoder.encode(tokens, self.symbols)

    def add_fixup(self, fixup: Fixup, in_instruction: bool = False) -> None:
        """Note a field of the bytes that are about to be added."""
        self.symbols.used = True
        if self.section.kind == "nobits":
            raise StatementError(f"{self.section.name} can hold only zeros")
        self.pending.append(
            Pending(fixup, self.section, len(self.section.data), self.source.location(), in_instruction)
        )

    def add_pointer(self, section: Section, target: SymbolAddress) -> None:
        """Add an address of 8 bytes to a section that the assembler itself writes."""
        fixup = Fixup(AssemblySymbol(target.section.name, target), 0, 8)
        self.pending.append(Pending(fixup, section, len(section.data), self.start, in_instruction=False))
        section.data += bytes(fixup.size)

    def set_variable(self, name: str, tokens: Tokens) -> None:
        if name in self.symbols.computed:
            raise StatementError(f"{name} can't be set")
        if name in self.symbols.constants:
            self.known.clear()
        self.symbols.assign(name, lambda: directives.integer_value(self, tokens))

    def named_section(self, name: str, flags: str = "", kind: str = "") -> Section:
        """Return a section, which is made if it is new."""
        if name not in self.sections:
            if len(self.sections) >= MAX_SECTIONS:
                raise StatementError(f"there are more sections than the limit of {MAX_SECTIONS:,}")
            self.sections[name] = Section(name, flags, kind)
        return self.sections[name]

    def switch_section(self, name: str, flags: str = "", kind: str = "") -> None:
        self.section_history[-1], self.section = self.section, self.named_section(name, flags, kind)

    def fill(self, pattern: bytes, count: int) -> None:
        """Add many copies of some bytes."""
        size = len(pattern) * count
        if self.section.kind == "nobits" and not any(pattern):
            self.section.reserved += size
            if self.section.reserved > MAX_ZERO_BYTES:
                raise StatementError(f"{self.section.name} grows past the limit of {MAX_ZERO_BYTES >> 30} GiB")
            return
        self._filled += size
        if self._filled > MAX_FILE_BYTES:
            raise StatementError(f"the sections grow past the limit of {MAX_FILE_BYTES >> 20} MiB")
        self.section.data += pattern * count

    @contextmanager
    def blaming(self, location: SourcePlace) -> Iterator[None]:
        """Report errors at a statement that has passed."""
        try:
            yield
        except Unresolved as error:
            column = location.text.rfind(error.symbol) if error.symbol else -1
            raise location.error(self.symbols.explain(error), column if column >= 0 else None) from None
        except StatementError as error:
            raise location.error(str(error)) from None

    def constant(self, value: int | Expression, location: SourcePlace) -> int:
        """Return the number that an earlier statement's expression has come to."""
        if isinstance(value, int):
            return value
        with self.blaming(location):
            result = evaluate(value)
            if not isinstance(result, int):
                raise StatementError("expected a number, found an address")
        return result

    def settled(self) -> bool:
        """Tell whether this pass's sizes hold. If not, leave in the job what the next pass needs to know."""
        for name, section in self.sections.items():
            if name in self.symbols.symbols and not self.symbols.is_defined(name):
                self.symbols.define_label(name, SymbolAddress(section, 0))
        for name, attributes in self.symbols.attributes.items():
            if attributes.binding == "weak" and not self.symbols.is_defined(name):
                self.symbols.symbol(name).value = 0
                attributes.binding = "local"
        growth = {}
        for index, size_of in self.stretchy.items():
            pending = self.pending[index]
            needed = size_of(self.constant(pending.fixup.expression, pending.location))
            if needed > pending.fixup.size:
                growth[index] = needed - 1
        self.job.growth.update(growth)
        return not growth

    def finish(self) -> None:
        """Add what follows from the whole file."""
        for section in self.sections.values():
            if section.kind == "nobits" and any(section.data):
                raise self.start.error(f"{section.name} can hold only zeros: move its data to .data")
        self.lines.emit(self)

    def resolve(self, store_address: Callable[[Pending, SymbolAddress], None]) -> None:
        """Fill in every pending field, now that the sections have addresses."""
        for pending in self.pending:
            try:
                self._resolve(pending, store_address)
            except StatementError as error:
                # Debug information names variables that have no address, such as those in LDS. Linkers leave them 0.
                if not (isinstance(error, Unresolved) and pending.section.name.startswith(".debug_")):
                    with self.blaming(pending.location):
                        raise

    def _resolve(self, pending: Pending, store_address: Callable[[Pending, SymbolAddress], None]) -> None:
        fixup = pending.fixup
        value = evaluate(fixup.expression)
        if fixup.branch:
            if isinstance(value, int) or value.specifier or "a" not in getattr(value.section, "flags", ""):
                raise StatementError("a branch needs a label in the code, or a number that is set before it")
            pending.store(fixup.branch(absolute(value) - pending.address))
        elif isinstance(value, int):
            self.store_number(pending, value)
        else:
            store_address(pending, value)

    def store_number(self, pending: Pending, value: int) -> None:
        fixup = pending.fixup
        pending.store(fixup.convert(value) if fixup.convert else directives.fitted(value, fixup.size))

    def store_address(self, pending: Pending, value: SymbolAddress) -> None:
        """Fill in a field of a flat image with an address."""
        if value.specifier:
            raise StatementError(f"unknown specifier {quote(value.specifier)}")
        self.store_number(pending, absolute(value))

    def flat_image(self) -> bytes:
        """Return the code from address 0, and then the data."""
        loaded = [section for section in self.sections.values() if "a" in section.flags]
        loaded.sort(key=lambda section: ("x" not in section.flags, section.kind == "nobits"))
        end = size = 0
        for section in self.sections.values():
            section.address = 0
        for section in loaded:
            section.address = end + -end % section.alignment
            end = section.address + section.size if section.size else end
            size = size if section.kind == "nobits" else end
        if size > MAX_FILE_BYTES:
            raise self.start.error(f"the sections grow past the limit of {MAX_FILE_BYTES >> 20} MiB")
        self.resolve(self.store_address)
        image = bytearray(size)
        for section in loaded:
            if section.kind != "nobits" and section.address is not None:
                image[section.address : section.address + section.size] = section.data
        return bytes(image)
