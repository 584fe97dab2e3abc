"""Clang's offload bundles, plain and compressed."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from functools import partial

from roc_isa.amdgpu.objects.compression import decompress
from roc_isa.amdgpu.objects.entries import ContainerEntry, Index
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
_MAGIC_SIZE = 4


def add_bundle(index: Index, data: memoryview, label: str) -> int:
    """Add the entries of the bundle that `data` starts with, and return its size. Only its index is read."""
    try:
        if data[: len(COMPRESSED_MAGIC)] == COMPRESSED_MAGIC:
            return _add_compressed(index, data, label)
        return _add_entries(index, data, len(data), lambda offset, size: bytes(data[offset : offset + size]), label)
    except struct.error:
        raise InvalidCodeObject(f"{label}: an offload bundle's index is truncated or damaged") from None


def _add_compressed(index: Index, data: memoryview, label: str) -> int:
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
    _add_entries(index, memoryview(read(0, min(expanded, MAX_INDEX_SIZE))), expanded, read, label)
    return end


def _add_entries(
    index: Index, at_hand: memoryview, available: int, read: Callable[[int, int], bytes], label: str
) -> int:
    """Add a plain bundle's entries, and return its size. Of the `available` bytes, the first are `at_hand`."""
    head = at_hand[:MAX_INDEX_SIZE]
    magic, count = _COUNT.unpack_from(head)
    if magic != PLAIN_MAGIC:
        raise InvalidCodeObject(f"{label}: found other data where an offload bundle should start")
    parts, position, end = [], _COUNT.size, 0
    for _ in range(count):
        offset, size, name_size = _ENTRY.unpack_from(head, position)
        name = position + _ENTRY.size
        position, end = name + name_size, max(end, offset + size)
        if end > available or position > len(head):
            raise InvalidCodeObject(f"{label}: an entry runs past the end of its bundle, which is truncated or damaged")
        if size:
            parts.append((str(head[name:position], errors="replace"), offset, size))
    # Where some entries are still compressed, all count as machine code until they are read.
    shown = _MAGIC_SIZE if all(offset < len(at_hand) for _, offset, _ in parts) else 0
    entries = []
    for triple, offset, size in parts:
        if target := index.target_of(triple, at_hand[offset : offset + shown]):
            entries.append(ContainerEntry(target, partial(read, offset, size)))
    index.add(entries)
    return max(end, position)
