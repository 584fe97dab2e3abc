"""Listings for programs: a JSON array with an object for each instruction."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roc_cli.listing.regions import Region

_LINES_AT_ONCE = 1 << 12


def json_array(regions: Iterable[Region]) -> Iterator[str]:
    """Yield the array in pieces, an object a line."""
    separator, number, previous = "[\n", -1, object()
    for region in regions:
        if region.code_object is not previous:
            number, previous = number + 1, region.code_object
        records = _records(region, number)
        while chunk := list(itertools.islice(records, _LINES_AT_ONCE)):
            yield separator + ",\n".join(chunk)
            separator = ",\n"
    yield "[]\n" if separator == "[\n" else "\n]\n"


def _records(region: Region, object_number: int) -> Iterator[str]:
    """Yield each line's object. What follows from an encoding is serialised once, for all of its lines."""
    listing, code_object = region.listing, region.code_object
    shared = list(map(_members, listing.encodings, listing.texts, listing.opcodes))
    labels: dict[int, list[str]] = {}
    for symbol in region.symbols:
        labels.setdefault(symbol.address, []).append(symbol.name)
    targets = listing.branches()
    source_line = code_object.source_line if code_object is not None and code_object.has_source_lines else None
    for line, (offset, kind) in enumerate(zip(region.offsets, listing.line_kinds, strict=False)):
        address, optional = region.address + offset, ""
        if address in labels:
            optional += f', "symbols": {json.dumps(labels[address])}'
        if line in targets:
            optional += f', "target": {region.address + targets[line]}'
        if source_line is not None and (source := source_line(address)):
            optional += f', "source": {json.dumps(source._asdict())}'
        yield f'{{"object": {object_number}, "address": {address}, {shared[kind]}{optional}}}'


def _members(encoding: bytes, text: str, opcode: str | None) -> str:
    names = f'{_quoted(opcode)}, "mnemonic": {_quoted(opcode and text.partition(" ")[0])}'
    return f'"size": {len(encoding)}, "bytes": "{encoding.hex()}", "opcode": {names}, "text": {json.dumps(text)}'


_quoted = functools.cache(json.dumps)
