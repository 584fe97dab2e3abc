"""Reads a range out of a zlib or Zstandard stream, in memory that is bounded by the range."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

from roc_isa.amdgpu.objects import elf
from roc_isa.errors import InvalidCodeObject

MAX_EXPANDED_SIZE = 1 << 31
"""The largest code object or section that is decompressed."""

_CHUNK = 1 << 17
_SECTION_HEADER = struct.Struct("<I4xQ8x")


def decompress(method: str, data: memoryview, offset: int, size: int, label: str) -> bytes:
    """Return `size` bytes at `offset` of the expanded stream. Nothing after them is expanded."""
    import zstandard

    if size > MAX_EXPANDED_SIZE:
        raise InvalidCodeObject(f"{label}: a compressed part expands past the limit of {MAX_EXPANDED_SIZE >> 30} GiB")
    chunks: Iterator[bytes]
    if method == "zstd":
        chunks = zstandard.ZstdDecompressor(max_window_size=1 << 31).read_to_iter(data, write_size=_CHUNK)
    else:
        chunks = _inflate(data)
    parts, position, end = [], 0, offset + size
    try:
        for chunk in chunks:
            if position + len(chunk) > offset:
                parts.append(chunk[max(offset - position, 0) : end - position])
            position += len(chunk)
            if position >= end:
                return b"".join(parts)
    except (zlib.error, zstandard.ZstdError) as error:
        raise InvalidCodeObject(f"{label}: compressed data is damaged: {error}") from None
    raise InvalidCodeObject(f"{label}: compressed data ends early, so the file is truncated or damaged")


def decompress_frame(frame: memoryview, label: str) -> bytes:
    """Return the whole of a Zstandard frame that states its expanded size."""
    import zstandard

    try:
        size = zstandard.frame_content_size(frame)
    except zstandard.ZstdError as error:
        raise InvalidCodeObject(f"{label}: compressed data is damaged: {error}") from None
    if size < 0:
        raise InvalidCodeObject(f"{label}: compressed data doesn't state its size")
    return decompress("zstd", frame, 0, size, label)


def section_contents(file: elf.ElfFile, section: elf.SectionHeader) -> bytes:
    """Return a section's bytes, expanded if it is compressed."""
    data = file.contents(section)
    if not section.flags & elf.SHF_COMPRESSED:
        return bytes(data)
    kind, size = _SECTION_HEADER.unpack_from(data) if len(data) >= _SECTION_HEADER.size else (0, 0)
    if kind not in (1, 2):
        raise file.error("a section is compressed in an unknown way")
    return decompress("zlib" if kind == 1 else "zstd", data[_SECTION_HEADER.size :], 0, size, file.label)


def _inflate(data: memoryview) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    step = _CHUNK >> 4  # Deflate expands a thousandfold at most.
    for start in range(0, len(data), step):
        yield stream.decompress(data[start : start + step])
        if stream.eof:
            return
