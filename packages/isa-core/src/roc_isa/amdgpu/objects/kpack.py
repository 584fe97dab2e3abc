"""ROCm's kpack archives, which hold the GPU code that was split out of host libraries.

An archive is a header, the code objects, and a table of contents in MessagePack. The table has a key for each bundle
of each library, such as `lib/libfoo.so#0`, and under it the *ordinal* of each target's code object. A split library
keeps only a section with its own key and the paths of its archives.
"""

from __future__ import annotations

import glob
import os
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from roc_isa.amdgpu.objects.compression import decompress_frame
from roc_isa.amdgpu.objects.entries import ContainerEntry, Index, printable
from roc_isa.amdgpu.objects.files import map_file, regular_file
from roc_isa.errors import InvalidCodeObject
from roc_isa.lazy import cached_property

MAGIC = b"KPAK"
REFERENCE_SECTION = ".rocm_kpack_ref"
MAX_TABLE_SIZE = 1 << 24
MAX_REFERENCE_SIZE = 1 << 16

_HEADER = struct.Struct("<4xIQ")
_WORD = struct.Struct("<I")
_PLAIN, _ZSTD = "none", "zstd-per-kernel"
_ANY_TARGET = "@GFXARCH@"

Member = TypeVar("Member")


def add_archive(index: Index, data: memoryview, label: str) -> None:
    """Add the code of every library in an archive."""
    archive = _Archive(data, label)
    for key in archive.keys:
        index.add(archive.entries(index, key))


def add_split_library(index: Index, reference: memoryview, label: str, folder: Path | None, required: bool) -> bool:
    """Add one library's code, from the archives that its reference section names. Tell whether they have any."""
    what = f"{label}: its {REFERENCE_SECTION} section, which names the kpack archives that hold its GPU code,"
    record = _unpack(reference[:MAX_REFERENCE_SIZE], what)
    library, patterns = _member(record, "kernel_name", str, what), _member(record, "kpack_search_paths", list, what)
    if not patterns or not all(isinstance(pattern, str) and "\0" not in pattern for pattern in patterns):
        raise InvalidCodeObject(f"{what} is damaged")
    # These two variables mean what they do to ROCm's own loader.
    override, prefix = (
        [os.path.abspath(path) for path in os.environ.get(name, "").split(os.pathsep) if path]
        for name in ("ROCM_KPACK_PATH", "ROCM_KPACK_PATH_PREFIX")
    )
    patterns = override or prefix + patterns
    paths = dict.fromkeys(path for pattern in dict.fromkeys(patterns) for path in _matches(pattern, folder))
    groups: dict[str, list[ContainerEntry]] = {}
    for path in paths:
        archive_label = f"{label}: {printable(path)}"
        archive = _Archive(map_file(path, archive_label, (MAGIC,)), archive_label)
        for key in archive.keys:
            if library in (key, key.rpartition("#")[0]):
                groups.setdefault(key, []).extend(archive.entries(index, key))
    if required and not groups:
        problem = "none was found" if folder else "they can be found only if it is opened by its path"
        problem = f"none has an entry for {library[:200]!r}" if paths else problem
        named = printable(", ".join(patterns)[:400])
        raise InvalidCodeObject(f"{label}: its GPU code was split into kpack archives ({named}), and {problem}")
    for key in sorted(groups, key=lambda key: (len(key), key)):  # `#9` comes before `#10`
        index.add(groups[key])
    return bool(groups)


def _matches(pattern: str, folder: Path | None) -> Iterator[str]:
    """Yield the archives that a search path stands for."""
    if folder or os.path.isabs(pattern):
        before, placeholder, after = os.path.join(folder or "", pattern).partition(_ANY_TARGET)
        paths = sorted(glob.glob(f"{glob.escape(before)}gfx*{glob.escape(after)}")) if placeholder else [before]
        yield from filter(None, map(regular_file, paths))


class _Archive:
    """One archive. Opening it reads the table of contents alone."""

    def __init__(self, data: memoryview, label: str) -> None:
        self._data, self._label = data, label
        self._what = f"{label}: the kpack archive"
        if data[: len(MAGIC)] != MAGIC:
            raise InvalidCodeObject(f"{label}: not a kpack archive")
        version, table_offset = _HEADER.unpack(self._part(0, _HEADER.size))
        if version != 1:
            raise InvalidCodeObject(f"{label}: kpack version {version} isn't supported, only 1")
        limit = f"{MAX_TABLE_SIZE >> 20} MiB"
        if len(data) - table_offset > MAX_TABLE_SIZE:
            raise InvalidCodeObject(f"{self._what} is damaged, or its table of contents is past the limit of {limit}")
        self._table = _unpack(data[table_offset:], self._what)
        self._contents = _member(self._table, "toc", dict, self._what)
        self.keys: list[str] = list(self._contents)
        self._scheme = self._table.get("compression_scheme", _PLAIN)
        if not isinstance(self._scheme, str) or not all(isinstance(key, str) for key in self.keys):
            raise self._damaged()
        if self._scheme not in (_PLAIN, _ZSTD):
            raise InvalidCodeObject(f"{label}: the kpack compression scheme {self._scheme[:60]!r} isn't supported")
        self._ordinals: set[int] = set()

    def entries(self, index: Index, key: str) -> list[ContainerEntry]:
        """Return the code objects under a key. Ask once for each key."""
        entries = []
        for name, record in _member(self._contents, key, dict, self._what).items():
            ordinal = _member(record, "ordinal", int, self._what)
            # An object that is listed many times would make a small file endless work.
            if not isinstance(name, str) or ordinal < 0 or ordinal in self._ordinals:
                raise self._damaged()
            self._ordinals.add(ordinal)
            if target := index.target_of(name):
                entries.append(ContainerEntry(target, partial(self._read, ordinal), printable(key[:200])))
        return entries

    def _read(self, ordinal: int) -> bytes:
        if ordinal >= len(self._stored):
            raise self._damaged()
        stored = self._part(*self._stored[ordinal])
        return decompress_frame(stored, self._label) if self._scheme == _ZSTD else bytes(stored)

    @cached_property
    def _stored(self) -> list[tuple[int, int]]:
        """The offset and size of each code object as it is stored, by ordinal."""
        number = partial(_member, kind=int, what=self._what)
        if self._scheme == _PLAIN:
            blobs = _member(self._table, "blobs", list, self._what)
            places = [(number(blob, "offset"), number(blob, "size")) for blob in blobs]
            if sum(abs(size) for _, size in places) > len(self._data):
                raise self._damaged()
            return places
        # A count, and then each frame after its size.
        position, places = number(self._table, "zstd_offset"), []
        (count,) = _WORD.unpack(self._part(position, _WORD.size))
        position += _WORD.size
        if count > MAX_TABLE_SIZE >> 4:  # More than a table can list.
            raise self._damaged()
        for _ in range(count):
            (size,) = _WORD.unpack(self._part(position, _WORD.size))
            places.append((position + _WORD.size, size))
            position += _WORD.size + size
        return places

    def _part(self, offset: int, size: int) -> memoryview:
        if not 0 <= offset <= offset + size <= len(self._data):
            raise self._damaged()
        return self._data[offset : offset + size]

    def _damaged(self) -> InvalidCodeObject:
        return InvalidCodeObject(f"{self._what} is truncated or damaged")


def _unpack(data: memoryview, what: str) -> Any:
    """Return the first MessagePack value. Padding may follow it."""
    import msgpack

    try:
        return msgpack.unpackb(data)
    except msgpack.ExtraData as extra:
        return extra.unpacked
    except (ValueError, TypeError, msgpack.UnpackException):
        raise InvalidCodeObject(f"{what} is truncated or damaged") from None


def _member(record: object, key: str, kind: type[Member], what: str) -> Member:
    """Return a member of a map, which must have it, of that type."""
    value = record.get(key) if isinstance(record, dict) else None
    if not isinstance(value, kind):
        raise InvalidCodeObject(f"{what} is damaged")
    return value
