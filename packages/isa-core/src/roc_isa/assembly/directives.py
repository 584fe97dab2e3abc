"""The directives that every architecture has: data, alignment, sections and symbols."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from roc_isa.assembly.expressions import parse_constant, parse_expression
from roc_isa.assembly.fixups import Fixup
from roc_isa.assembly.leb128 import leb128
from roc_isa.assembly.lexer import StatementError, Tokens, number, quote, suggest
from roc_isa.assembly.values import Expression, Unresolved, evaluate

if TYPE_CHECKING:
    from roc_isa.assembly.assembler import Assembler

MAX_ALIGNMENT_POWER = 24
_SECTION_KINDS = ("progbits", "nobits", "note", "init_array", "fini_array", "preinit_array")
_SECTION_WORDS = {"alloc": "a", "write": "w", "execinstr": "x", "exclude": "e"}
_SYMBOL_TYPES = {"function": "function", "object": "object", "notype": "notype", "common": "object"}
_SYMBOL_TYPES |= {"stt_func": "function", "stt_object": "object", "stt_notype": "notype", "gnu_unique_object": "object"}


def fitted(value: int, size: int) -> int:
    """Return a value as the bits of a field of `size` bytes, which it must fit, signed or unsigned."""
    if not -(1 << 8 * size - 1) <= value < 1 << 8 * size:
        raise StatementError(f"{value} doesn't fit in {8 * size} bits")
    return value % (1 << 8 * size)


def _each(tokens: Tokens) -> Iterator[None]:
    """Take the commas of a list, which may be empty."""
    if tokens.peek():
        yield
        while tokens.accept(","):
            yield


def _options(asm: Assembler, tokens: Tokens, count: int) -> list[int | None]:
    """Parse further numbers, each of which may be left out."""
    return [
        parse_constant(tokens, asm.symbols) if tokens.accept(",") and tokens.peek() not in (",", "") else None
        for _ in range(count)
    ]


def _count(asm: Assembler, tokens: Tokens) -> int:
    at = tokens.position
    value = parse_constant(tokens, asm.symbols)
    if value < 0:
        raise tokens.error(f"the size is negative: {value}", at)
    return value


def integer_value(asm: Assembler, tokens: Tokens) -> int | Expression:
    """Parse an expression in which, as in LLVM, a float stands for its 64 bits."""
    value = parse_expression(tokens, asm.symbols)
    return int.from_bytes(struct.pack("<d", value), "little", signed=True) if isinstance(value, float) else value


def integers(asm: Assembler, tokens: Tokens, size: int) -> None:
    """Parse a list of integers of `size` bytes each."""
    data = asm.section.data
    for _ in _each(tokens):
        at = tokens.position
        value = integer_value(asm, tokens)
        if not isinstance(value, int):
            asm.add_fixup(Fixup(value, 0, size))
            value = 0
        try:
            data += fitted(value, size).to_bytes(size, "little")
        except StatementError as error:
            is_float = isinstance(number(tokens.items[tokens.position - 1]), float)
            raise tokens.error("a floating-point number needs .float" if is_float else str(error), at) from None


def _octas(asm: Assembler, tokens: Tokens) -> None:
    data = asm.section.data
    for _ in _each(tokens):
        value = number(tokens.peek())
        if not isinstance(value, int) or value >> 128:
            raise tokens.unexpected("a number of 128 bits at most")
        tokens.take()
        data += value.to_bytes(16, "little")


def _floats(asm: Assembler, tokens: Tokens, code: str) -> None:
    data = asm.section.data
    for _ in _each(tokens):
        sign = -1.0 if tokens.peek() in "+-" and tokens.take() == "-" else 1.0
        word = tokens.peek().lower()
        value = float(word) if word in ("inf", "infinity", "nan") or word.isdecimal() else number(word)
        if value is None:
            raise tokens.unexpected("a floating-point number")
        try:
            packed = struct.pack(code, math.copysign(value, sign))
        except OverflowError:
            raise tokens.error("the number is too large for its format") from None
        if word == "nan":  # LLVM's has every bit of its payload set.
            packed = b"\xff" * (len(packed) - 1) + packed[-1:]
        tokens.take()
        data += packed


def _strings(asm: Assembler, tokens: Tokens, terminator: bytes) -> None:
    data = asm.section.data
    for _ in _each(tokens):
        data += tokens.string()
        while not terminator and tokens.peek().startswith('"'):
            data += tokens.string()
        data += terminator


def _leb128s(asm: Assembler, tokens: Tokens, signed: bool) -> None:
    data = asm.section.data
    for _ in _each(tokens):
        value = integer_value(asm, tokens)
        try:
            known = evaluate(value)
        except Unresolved:
            known = None
        if isinstance(known, int):
            data += leb128(known, signed)
            continue
        assert isinstance(value, Expression)
        size = 1 + asm.job.growth.get(len(asm.pending), 0)
        asm.stretchy[len(asm.pending)] = lambda result: len(leb128(result, signed))
        asm.add_fixup(Fixup(value, 0, size, convert=partial(_padded_leb128, signed=signed, size=size)))
        data += bytes(size)


def _padded_leb128(value: int, signed: bool, size: int) -> int:
    return int.from_bytes(leb128(value, signed, size), "little")


def _space(asm: Assembler, tokens: Tokens) -> None:
    count = _count(asm, tokens)
    (value,) = _options(asm, tokens, 1)
    asm.fill(bytes([(value or 0) & 0xFF]), count)


def _fill(asm: Assembler, tokens: Tokens) -> None:
    count = _count(asm, tokens)
    size, value = _options(asm, tokens, 2)
    size = 1 if size is None else size
    if not 0 <= size <= 8:
        raise StatementError("the size must be 0 to 8 bytes")
    asm.fill(((value or 0) & 0xFFFFFFFF).to_bytes(8, "little")[:size], count if size else 0)


def _origin(asm: Assembler, tokens: Tokens) -> None:
    target = evaluate(integer_value(asm, tokens))
    (value,) = _options(asm, tokens, 1)
    if not isinstance(target, int):
        target = target.offset if target.section is asm.section and not target.specifier else -1
    if target < asm.section.size:
        raise StatementError("the new position must lie ahead, in this section")
    asm.fill(bytes([(value or 0) & 0xFF]), target - asm.section.size)


def align(asm: Assembler, tokens: Tokens, power: bool, size: int = 1) -> None:
    """Pad to an alignment, given in bytes or as a power of two, with values of `size` bytes."""
    alignment = _alignment(_count(asm, tokens), power)
    value, most = _options(asm, tokens, 2)
    section = asm.section
    section.alignment = max(section.alignment, alignment)
    gap = -section.size % alignment
    if most and 0 < most < gap:
        return
    pattern = ((value or 0) % (1 << 8 * size)).to_bytes(size, "little")
    if value is None and "x" in section.flags and asm.nop:
        pattern = asm.nop
    elif gap % size:
        raise StatementError(f"the gap of {gap} bytes can't be filled with values of {size}")
    asm.lines.skip_padding(section, gap)
    asm.fill(b"\0", gap % len(pattern))
    asm.fill(pattern, gap // len(pattern))


def _alignment(value: int, power: bool) -> int:
    if value > (MAX_ALIGNMENT_POWER if power else 1 << MAX_ALIGNMENT_POWER):
        hint = "; this directive takes a power of two, and .balign takes bytes" if power else ""
        raise StatementError(f"the alignment is past the limit of 2**{MAX_ALIGNMENT_POWER} bytes{hint}")
    if not power and value & value - 1:
        raise StatementError(f"the alignment must be a power of two, not {value}")
    return 1 << value if power else max(value, 1)


def _include_binary(asm: Assembler, tokens: Tokens) -> None:
    path = asm.source.find_file(tokens.string().decode(errors="surrogateescape"))
    skip, count = _options(asm, tokens, 2)
    try:
        size = path.stat().st_size
        if not 0 <= (skip or 0) <= size or (count or 0) < 0:
            raise StatementError(f"the range lies outside the file's {size} bytes")
        with path.open("rb") as file:
            file.seek(skip or 0)
            asm.fill(file.read(size if count is None else min(count, size)), 1)
    except OSError as error:
        raise StatementError(f"{path}: {error.strerror}") from None


def _standard_section(asm: Assembler, tokens: Tokens, name: str) -> None:
    if tokens.peek() and parse_constant(tokens, asm.symbols):
        raise StatementError("subsections aren't supported: use a section of another name")
    asm.switch_section(name)


def _section(asm: Assembler, tokens: Tokens) -> None:
    name = tokens.name() if tokens.peek().startswith('"') else ""
    while tokens.peek() not in (",", ""):
        name += tokens.take()
    if not name or not name.isprintable():
        raise tokens.unexpected("a section's name")
    flags = kind = ""
    while tokens.peek() == "," and tokens.peek(1) == "#":
        tokens.position += 2
        if tokens.peek() not in _SECTION_WORDS:
            raise tokens.unexpected("alloc, write or execinstr")
        flags += _SECTION_WORDS[tokens.take()]
    if tokens.accept(","):
        flags = tokens.string().decode(errors="replace")
        if unknown := set(flags) - set("awxeoMSGR?"):
            raise tokens.error(f"section flag {min(unknown)!r} isn't supported", tokens.position - 1)
    if tokens.accept(","):
        kind = _keyword(tokens)
        if "a" in flags and kind not in _SECTION_KINDS:
            raise tokens.error(f"unknown section type{suggest(kind, _SECTION_KINDS)}", tokens.position - 1)
        # Entry sizes and groups serve to merge several files' sections, and there is just this one.
        tokens.rest()
    asm.switch_section(name, flags, kind)


def _keyword(tokens: Tokens) -> str:
    """Take a word such as `@function`, `%function` or `"function"`."""
    _ = tokens.accept("%") or tokens.accept("#") or tokens.accept("@")
    return tokens.take().strip('@"').lower()


def _push_section(asm: Assembler, tokens: Tokens) -> None:
    asm.section_history += [asm.section, asm.section]
    _section(asm, tokens)


def _pop_section(asm: Assembler, tokens: Tokens) -> None:
    if len(asm.section_history) < 3:
        raise StatementError(".popsection has no .pushsection")
    asm.section_history.pop()
    asm.section = asm.section_history.pop()


def _previous_section(asm: Assembler, tokens: Tokens) -> None:
    asm.switch_section(asm.section_history[-1].name)


def _identify(asm: Assembler, tokens: Tokens) -> None:
    comment = asm.named_section(".comment")
    comment.data += (b"" if comment.data else b"\0") + tokens.string() + b"\0"


def assign(asm: Assembler, tokens: Tokens, separator: str = ",", again: bool = True) -> None:
    """Parse `name, value` or `name = value`."""
    name = tokens.name()
    tokens.expect(separator)
    if name == ".":
        _origin(asm, tokens)
    elif not again and asm.symbols.is_defined(name):
        raise StatementError(f"{quote(name)} is already defined")
    else:
        asm.set_variable(name, tokens)


def _mark(asm: Assembler, tokens: Tokens, attribute: str, value: str) -> None:
    for _ in _each(tokens):
        attributes = asm.symbols.attributes_of(tokens.name())
        if not (attributes.binding == "weak" and value == "global"):
            setattr(attributes, attribute, value)


def _type(asm: Assembler, tokens: Tokens) -> None:
    attributes = asm.symbols.attributes_of(tokens.name())
    tokens.accept(",")
    kind = _keyword(tokens)
    if kind not in _SYMBOL_TYPES:
        raise tokens.error("expected @function, @object or @notype", tokens.position - 1)
    attributes.type = _SYMBOL_TYPES[kind]


def _size(asm: Assembler, tokens: Tokens) -> None:
    attributes = asm.symbols.attributes_of(tokens.name())
    tokens.expect(",")
    attributes.size = integer_value(asm, tokens), asm.source.location()


def _common(asm: Assembler, tokens: Tokens, binding: str) -> None:
    name = tokens.name()
    tokens.expect(",")
    size = _count(asm, tokens)
    alignment = _alignment(_count(asm, tokens), power=False) if tokens.accept(",") else 1
    attributes = asm.symbols.attributes_of(name)
    attributes.type, attributes.size = "object", (size, asm.source.location())
    attributes.binding = attributes.binding or binding
    current, asm.section = asm.section, asm.named_section(".bss")
    asm.section.alignment = max(asm.section.alignment, alignment)
    asm.fill(b"\0", -asm.section.size % alignment)
    asm.define_label(name)
    asm.fill(b"\0", size)
    asm.section = current


def _error(asm: Assembler, tokens: Tokens) -> None:
    raise StatementError(tokens.string().decode(errors="replace") if tokens.peek() else "the source asks for an error")


def _warning(asm: Assembler, tokens: Tokens) -> None:
    asm.source.location().warn(tokens.string().decode(errors="replace") if tokens.peek() else "warning")


def ignore(asm: Assembler, tokens: Tokens) -> None:
    """Accept a directive that has no bearing on a linked object."""
    tokens.rest()


def _family(function: Callable[..., None], names: str, **settings: object) -> dict[str, Directive]:
    return {f".{name}": partial(function, **settings) for name in names.split()}


Directive = Callable[["Assembler", Tokens], None]
DATA_DIRECTIVES: dict[str, Directive] = {
    **_family(integers, "byte", size=1),
    **_family(integers, "short 2byte value hword", size=2),
    **_family(integers, "long int 4byte", size=4),
    **_family(integers, "quad 8byte", size=8),
    ".octa": _octas,
    **_family(_floats, "float single", code="<f"),
    **_family(_floats, "double", code="<d"),
    **_family(_strings, "ascii", terminator=b""),
    **_family(_strings, "asciz string", terminator=b"\0"),
    **_family(_leb128s, "uleb128", signed=False),
    **_family(_leb128s, "sleb128", signed=True),
}
"""Those that add bytes, and do nothing else."""

DIRECTIVES: dict[str, Directive] = {
    **DATA_DIRECTIVES,
    **_family(_space, "zero space skip"),
    ".fill": _fill,
    ".org": _origin,
    ".incbin": _include_binary,
    **_family(align, "align balign", power=False),
    **_family(align, "balignw", power=False, size=2),
    **_family(align, "balignl", power=False, size=4),
    **_family(align, "p2align", power=True),
    **_family(align, "p2alignw", power=True, size=2),
    **_family(align, "p2alignl", power=True, size=4),
    **{name: partial(_standard_section, name=name) for name in (".text", ".data", ".rodata", ".bss")},
    ".section": _section,
    ".pushsection": _push_section,
    ".popsection": _pop_section,
    ".previous": _previous_section,
    ".ident": _identify,
    **_family(assign, "set equ"),
    **_family(assign, "equiv", again=False),
    **_family(_mark, "globl global", attribute="binding", value="global"),
    **{f".{value}": partial(_mark, attribute="binding", value=value) for value in ("weak", "local")},
    **{
        f".{value}": partial(_mark, attribute="visibility", value=value)
        for value in ("hidden", "protected", "internal")
    },
    ".type": _type,
    ".size": _size,
    **_family(_common, "comm common", binding="global"),
    **_family(_common, "lcomm", binding="local"),
    **_family(_error, "error err abort"),
    **_family(_warning, "warning print"),
    **_family(ignore, "addrsig addrsig_sym extern cg_profile"),
    ".file": lambda asm, tokens: asm.lines.parse_file(tokens, asm.symbols),
    ".loc": lambda asm, tokens: asm.lines.parse_loc(tokens, asm.symbols, asm.section),
}
