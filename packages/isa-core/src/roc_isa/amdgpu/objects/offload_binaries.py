"""LLVM's offload binaries, which clang's new offload driver writes, and embeds in `.llvm.offloading`."""

from __future__ import annotations

import struct
from typing import NamedTuple

from roc_isa.errors import InvalidCodeObject

MAGIC = b"\x10\xff\x10\xad"

# The version, the whole size, and the offset of the entries. Then one entry's size, or from version 2 their count.
_HEADER = struct.Struct("<4xIQQQ")
# The offset and count of the strings, and the offset and size of the image.
_ENTRY = struct.Struct("<8xQQQQ")
# By version: the offsets of a key and of its value.
_STRING = {1: struct.Struct("<QQ"), 2: struct.Struct("<QQ8x")}
_LONGEST_STRING = 256


class OffloadImage(NamedTuple):
    """The code for one target."""

    name: str
    """Its triple and its processor, as an offload bundle would name them."""
    data: memoryview


def read_offload_binary(data: memoryview, label: str) -> tuple[list[OffloadImage], int]:
    """Return the images of the binary that `data` starts with, and its size."""
    damaged = InvalidCodeObject(f"{label}: an offload binary is truncated or damaged")
    if len(data) < _HEADER.size:
        raise damaged
    version, size, entries_offset, entry_count = _HEADER.unpack_from(data)
    if version not in _STRING:
        raise InvalidCodeObject(f"{label}: offload binary version {version} isn't supported, only 1 and 2")
    if not _HEADER.size <= size <= len(data):
        raise damaged
    unclaimed = size

    def part(offset: int, length: int) -> memoryview:
        """Parts that overlap could make work quadratic in the size of the file, so their sum is bounded too."""
        nonlocal unclaimed
        unclaimed -= length
        if offset + length > size or unclaimed < 0:
            raise damaged
        return data[offset : offset + length]

    def string(offset: int) -> str:
        if offset >= size:
            raise damaged
        return bytes(data[offset : min(offset + _LONGEST_STRING, size)]).partition(b"\0")[0].decode(errors="replace")

    images, pair = [], _STRING[version]
    entries = part(entries_offset, _ENTRY.size * (1 if version == 1 else entry_count))
    for strings_offset, string_count, image_offset, image_size in _ENTRY.iter_unpack(entries):
        pairs = pair.iter_unpack(part(strings_offset, string_count * pair.size))
        values = {string(key): value for key, value in pairs}
        name = "-".join(filter(None, (string(values[key]) for key in ("triple", "arch") if key in values)))
        if image_size:
            images.append(OffloadImage(name, part(image_offset, image_size)))
    return images, size
