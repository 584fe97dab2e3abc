"""Clang's offload bundles, plain and compressed, one after another as `.hip_fatbin` holds them."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from roc_isa.amdgpu.objects.compression import decompress
from roc_isa.amdgpu.objects.targets import Target, parse_target_id
from roc_isa.errors import InvalidCodeObject

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
MAX_INDEX_SIZE = 1 << 16
MAX_BUNDLE_SIZE = 1 << 34

_COUNT = struct.Struct("<24sQ")
_ENTRY = struct.Struct("<QQQ")
_COMPRESSION = struct.Struct("<4sHH")
_METHODS = {0: "zlib", 1: "zstd"}
# By version: the whole size (which version 1 lacks), the expanded size, and a hash.
_SIZES = {1: struct.Struct("<I8x"), 2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}
_NEXT_BUNDLE = re.compile(PLAIN_MAGIC + b"|" + COMPRESSED_MAGIC + rb"[\x01-\x09]\x00[\x00\x01]\x00")
_NOT_PADDING = re.compile(rb"[^\0]")


class Entry(NamedTuple):
    """One target's code in a bundle, not yet read."""

    target: Target
    read: Callable[[], bytes]


def bundles(data: memoryview, label: str) -> Iterator[list[Entry]]:
    """Yield the AMD GPU entries of each bundle. Only a bundle's index is read."""
    position = 0
    while start := _NOT_PADDING.search(data, position):
        rest = data[start.start() :]
        try:
            entries, size = _compressed(rest, label) if rest[:4] == COMPRESSED_MAGIC else _plain(rest, label)
        except struct.error:
            raise InvalidCodeObject(f"{label}: an offload bundle's index is truncated or damaged") from None
        yield entries
        position = start.start() + size


def _plain(data: memoryview, label: str) -> tuple[list[Entry], int]:
    return _index(data[:MAX_INDEX_SIZE], len(data), lambda offset, size: bytes(data[offset : offset + size]), label)


def _compressed(data: memoryview, label: str) -> tuple[list[Entry], int]:
    _, version, method = _COMPRESSION.unpack_from(data)
    if version not in _SIZES or method not in _METHODS:
        raise InvalidCodeObject(f"{label}: compressed bundle version {version} with method {method} isn't supported")
    *whole, expanded = _SIZES[version].unpack_from(data, _COMPRESSION.size)
    start = _COMPRESSION.size + _SIZES[version].size
    following = None if whole else _NEXT_BUNDLE.search(data, start)
    end = whole[0] if whole else following.start() if following else len(data)
    if not start < end <= len(data):
        raise InvalidCodeObject(f"{label}: a compressed bundle runs past the end of the file, which is truncated")
    if expanded > MAX_BUNDLE_SIZE:
        raise InvalidCodeObject(f"{label}: a bundle expands past the limit of {MAX_BUNDLE_SIZE >> 30} GiB")
    read = partial(decompress, _METHODS[method], data[start:end], label=label)
    return _index(memoryview(read(0, min(expanded, MAX_INDEX_SIZE))), expanded, read, label)[0], end


def _index(head: memoryview, available: int, read: Callable[[int, int], bytes], label: str) -> tuple[list[Entry], int]:
    """Return a bundle's entries and its size."""
    magic, count = _COUNT.unpack_from(head)
    if magic != PLAIN_MAGIC:
        raise InvalidCodeObject(f"{label}: found other data where an offload bundle should start")
    entries, position, end = [], _COUNT.size, 0
    for _ in range(count):
        offset, size, name_size = _ENTRY.unpack_from(head, position)
        name = position + _ENTRY.size
        position, end = name + name_size, max(end, offset + size)
        if end > available or position > len(head):
            raise InvalidCodeObject(f"{label}: an entry runs past the end of its bundle, which is truncated or damaged")
        target = parse_target_id(str(head[name:position], errors="replace"))
        if target and size:
            entries.append(Entry(target, partial(read, offset, size)))
    return entries, max(end, position)
