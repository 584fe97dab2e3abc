"""Listings for people: plain, or with labels, addresses, encodings and source lines."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from roc_cli.output import printable
from roc_isa.amdgpu.objects import demangle
from roc_isa.assembly.lexer import NAME

if TYPE_CHECKING:
    from roc_cli.listing.regions import Region

_TEXT_WIDTH = 60
_LINES_AT_ONCE = 1 << 15
_BOLD, _DIM, _GREEN, _YELLOW, _CYAN, _RESET = (f"\x1b[{code}m" for code in (1, 2, 32, 33, 36, 0))
_REGISTER = re.compile(r"(?<=[ |(-])(?:[vsa]|ttmp)(?:\d+\b|\[[\d:]+\])|\b(?:vcc|exec)(?:_lo|_hi)?\b|\bm0\b")


def plain_text(regions: Iterable[Region]) -> Iterator[str]:
    """Yield the text of each instruction, a line each. The zeros that pad a code object's functions are none."""
    for region in regions:
        lines = region.decode().lines(padding=region.code_object is None)
        for start in range(0, len(lines), _LINES_AT_ONCE):
            yield "\n".join(lines[start : start + _LINES_AT_ONCE]) + "\n"


def annotated_text(regions: Iterable[Region], colour: bool) -> Iterator[str]:
    """Yield a listing with labels, in which everything that is not assembly is a comment."""
    printer = _Printer(colour)
    heading = None
    for region in regions:
        if region.code_object is not None and region.code_object.label != heading:
            gap, heading = "\n" if heading else "", region.code_object.label
            yield gap + printer.comment(f"{heading}: {region.code_object.target}")
        yield from printer.region(region)


class _Printer:
    def __init__(self, colour: bool) -> None:
        self._colour = colour
        self._label_count = 0

    def comment(self, text: str, colour: str = _DIM) -> str:
        return self._paint(f"// {printable(text)}", colour) + "\n"

    def region(self, region: Region) -> Iterator[str]:
        listing = region.listing
        heads = list(map(self._head, listing.texts))
        ending = _RESET * self._colour + "\n"
        tails = [f": {_words(each)}{ending}" if any(each) or len(each) <= 4 else ending for each in listing.encodings]
        above: defaultdict[int, str] = defaultdict(str)
        labels = self._add_symbols(region, above)
        branch_heads = self._add_branch_labels(region, labels, above)
        self._add_source_lines(region, above)
        line_heads = [heads[kind] for kind in listing.line_kinds]
        for line, head in branch_heads.items():
            line_heads[line] = head
        for line, text in above.items():
            line_heads[line] = text + line_heads[line]
        addresses = listing.offsets.astype(">u8") + region.address
        address_bytes = max((int(addresses.max(initial=0)).bit_length() + 7) // 8, 2)
        digits = addresses.astype(">u8").view("u1").reshape(-1, 8)[:, -address_bytes:]
        for start in range(0, len(listing), _LINES_AT_ONCE):
            chunk = slice(start, start + _LINES_AT_ONCE)
            pieces = [""] * (3 * len(digits[chunk]))
            pieces[0::3] = line_heads[chunk]
            pieces[1::3] = digits[chunk].tobytes().hex(" ", address_bytes).split()
            pieces[2::3] = [tails[kind] for kind in listing.line_kinds[chunk]]
            yield "".join(pieces)

    def _head(self, text: str) -> str:
        """Return a line up to its address."""
        if not self._colour:
            return f"    {text:<{_TEXT_WIDTH}} // "
        mnemonic, space, operands = text.partition(" ")
        operands = _REGISTER.sub(rf"{_CYAN}\g<0>{_RESET}", space + operands)
        return f"    {_BOLD}{mnemonic}{_RESET}{operands}{' ' * (_TEXT_WIDTH - len(text))} {_DIM}// "

    def _add_symbols(self, region: Region, above: defaultdict[int, str]) -> dict[int, str]:
        """Put each symbol above its line, and return a name for each line that has one."""
        names = {}
        for symbol in region.symbols:
            if (line := region.line_at(symbol.address)) is None:
                continue
            if symbol.kind != "label":
                readable = demangle(symbol.name)
                above[line] += "\n" + (self.comment(readable, _YELLOW) if readable != symbol.name else "")
            names[line] = _label(symbol.name)
            above[line] += self._paint(f"{names[line]}:", _YELLOW) + "\n"
        return names

    def _add_branch_labels(self, region: Region, names: dict[int, str], above: defaultdict[int, str]) -> dict[int, str]:
        """Label the lines that branches go to, and return the heads of the branches, which name them."""
        listing = region.listing
        targets = {line: region.line_at(region.address + offset) for line, offset in listing.branches().items()}
        for line in sorted({line for line in targets.values() if line is not None} - names.keys()):
            names[line] = f".L{self._label_count}"
            self._label_count += 1
            above[line] += self._paint(f"{names[line]}:", _YELLOW) + "\n"
        heads = {}
        for line, target in targets.items():
            text = listing.texts[listing.line_kinds[line]]
            if target is None:
                continue
            if region.offsets[line + 1] - region.offsets[line] == 4:
                heads[line] = self._head(f"{text.rpartition(' ')[0]} {names[target]}")
            else:  # The distance is a literal, for which a label can't stand.
                heads[line] = f"{self._head(text)}to {names[target]}, "
        return heads

    def _add_source_lines(self, region: Region, above: defaultdict[int, str]) -> None:
        if region.code_object is None or not region.code_object.has_source_lines:
            return
        previous = None
        for line, offset in enumerate(region.offsets[:-1]):
            source = region.code_object.source_line(region.address + offset)
            if source is not None and source[:2] != previous:
                previous = source[:2]
                above[line] += "    " + self.comment(str(source), _GREEN)

    def _paint(self, text: str, colour: str) -> str:
        return f"{colour}{text}{_RESET}" if self._colour else text


def _label(name: str) -> str:
    """Return a symbol as assembly spells it: in quotes, unless it is a plain name."""
    if re.fullmatch(NAME, name, re.ASCII):
        return name
    return '"' + printable(re.sub(r'["\\]', r"\\\g<0>", name)) + '"'


def _words(encoding: bytes) -> str:
    """Return bytes as `--hex` reads them."""
    if len(encoding) % 4:
        return encoding.hex(" ").upper()
    return " ".join(reversed(encoding[::-1].hex(" ", 4).upper().split()))
