"""Finds the code objects for a target in a file: a code object, a bundle, or a host program, library or archive."""

from __future__ import annotations

import mmap
import os
import stat
from collections import Counter
from collections.abc import Iterator

from roc_isa.amdgpu.objects import elf
from roc_isa.amdgpu.objects.bundles import COMPRESSED_MAGIC, PLAIN_MAGIC, Entry, bundles
from roc_isa.amdgpu.objects.code_object import CodeObject
from roc_isa.amdgpu.objects.targets import Target, requested_target
from roc_isa.architecture import Architecture
from roc_isa.errors import InvalidCodeObject
from roc_isa.registry import architectures

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

MAX_PIPED_SIZE = 1 << 31
_ARCHIVE_MAGIC = b"!<arch>\n"
_MAGICS = (elf.MAGIC, PLAIN_MAGIC, COMPRESSED_MAGIC, _ARCHIVE_MAGIC)
_BITCODE_MAGIC = b"BC\xc0\xde"
_MEMBER_HEADER_SIZE = 60


def read_code_object(source: Source, arch: str | Architecture | None = None, kernel: str | None = None) -> CodeObject:
    """Return the one code object that a file, or its bytes, has for a target.

    `arch` is needed if the file has several targets, and `kernel` if it has kernels in several objects.
    """
    first: CodeObject | None = None
    for code_object in read_code_objects(source, arch):
        if kernel is not None and kernel in code_object.kernels:
            return code_object
        if first is None or not first.kernels:
            first = code_object
        elif kernel is None and code_object.kernels:
            raise first.error(f"the file has several code objects for {first.target}: name a kernel to choose one")
    assert first is not None
    if kernel is not None:
        raise InvalidCodeObject(f"{_label(source)}: no kernel is named {kernel!r}")
    return first


def read_code_objects(source: Source, arch: str | Architecture | None = None) -> Iterator[CodeObject]:
    """Yield each code object that a file has for a target: one at least. Each is read only when its turn comes."""
    label = _label(source)
    found = _contents(source, label)
    if isinstance(found, CodeObject):
        if arch is not None:
            _choose([[Entry(requested_target(found.target), bytes)]], arch, label)
        yield found
        return
    entries = _choose(found, arch, label)
    for number, entry in enumerate(entries, 1):
        name = f"{label} ({entry.target}" + (f", object {number} of {len(entries)})" if len(entries) > 1 else ")")
        data = entry.read()
        if data.startswith(_BITCODE_MAGIC):
            raise InvalidCodeObject(f"{name}: holds LLVM bitcode, not machine code; finish linking it first")
        yield CodeObject(data, name)


def list_targets(source: Source) -> dict[str, int]:
    """Return how many code objects a file has for each target, without reading them."""
    found = _contents(source, _label(source))
    if isinstance(found, CodeObject):
        return {found.target: 1}
    return dict(Counter(str(entry.target) for bundle in found for entry in bundle))


def _label(source: Source) -> str:
    if isinstance(source, bytes | bytearray | memoryview):
        return "code object"
    path = os.fsdecode(source)
    return path if path.isprintable() else repr(path)


def _map(source: Source, label: str) -> memoryview:
    """Return a file's bytes, of which only the pages that are used get read."""
    if isinstance(source, bytes | bytearray | memoryview):
        return memoryview(source if isinstance(source, bytes) else bytes(source))
    try:
        with open(source, "rb") as file:
            head = file.read(len(PLAIN_MAGIC))
            if not head.startswith(_MAGICS):
                return memoryview(head)
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            data = bytearray(head)
            while len(data) <= MAX_PIPED_SIZE and (chunk := file.read(1 << 20)):
                data += chunk
    except (OSError, ValueError) as error:
        raise InvalidCodeObject(f"{label}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_PIPED_SIZE:
        raise InvalidCodeObject(f"{label}: longer than the limit of {MAX_PIPED_SIZE >> 30} GiB for a pipe")
    return memoryview(data)


def _contents(source: Source, label: str) -> CodeObject | list[list[Entry]]:
    """Return the code object that the file is, or else the entries of each bundle in it."""
    data = _map(source, label)
    head = bytes(data[: len(PLAIN_MAGIC)])
    if head.startswith(elf.MAGIC):
        file = elf.ElfFile(data, label)
        if file.header.machine == elf.EM_AMDGPU:
            # A copy, so that the object outlives a rebuild of its file.
            return CodeObject(source if isinstance(source, bytes) else bytes(data), label)
        found = _host_bundles(file)
    elif head.startswith(_ARCHIVE_MAGIC):
        members = (member for member in _archive_members(data, label) if member[:4] == elf.MAGIC)
        found = [bundle for member in members for bundle in _host_bundles(elf.ElfFile(member, label))]
    elif head.startswith(_MAGICS):
        found = list(bundles(data, label))
    elif head.startswith(_BITCODE_MAGIC):
        raise InvalidCodeObject(f"{label}: LLVM bitcode, not machine code; compile it with clang first")
    else:
        what = "not a code object, an offload bundle or an ELF host file" if head else "the file is empty"
        raise InvalidCodeObject(f"{label}: {what}")
    if not any(found):
        raise InvalidCodeObject(f"{label}: holds no AMD GPU machine code (a host file has it in a .hip_fatbin section)")
    return found


def _host_bundles(file: elf.ElfFile) -> list[list[Entry]]:
    sections = [each for each, name in zip(file.sections, file.section_names, strict=True) if name == ".hip_fatbin"]
    return [bundle for section in sections for bundle in bundles(file.contents(section), file.label)]


def _archive_members(data: memoryview, label: str) -> Iterator[memoryview]:
    position = len(_ARCHIVE_MAGIC)
    while position < len(data):
        start = position + _MEMBER_HEADER_SIZE
        size = bytes(data[start - 12 : start - 2]).strip()
        if not size.isdigit() or start + int(size) > len(data):
            raise InvalidCodeObject(f"{label}: the archive is truncated or damaged")
        yield data[start : start + int(size)]
        position = elf.align_up(start + int(size), 2)


def _choose(found: list[list[Entry]], arch: str | Architecture | None, label: str) -> list[Entry]:
    """Return the entry of each bundle that serves the target best."""
    targets = {str(entry.target): entry.target for bundle in found for entry in bundle}
    processors = sorted({target.processor for target in targets.values()})
    if arch is None and len(processors) > 1:
        raise InvalidCodeObject(f"{label}: has code for {', '.join(processors)}: name the architecture that you want")
    wanted = Target(processors[0], {}) if arch is None else _wanted(arch, processors)
    suitable = ([entry for entry in bundle if entry.target.runs_on(wanted)] for bundle in found)
    chosen = [min(entries, key=_preference) for entries in suitable if entries]
    if not chosen:
        raise InvalidCodeObject(f"{label}: has no code for {wanted}, only for {', '.join(sorted(targets))}")
    return chosen


def _wanted(arch: str | Architecture, processors: list[str]) -> Target:
    """Return the target that is asked for. A family stands for the first of its processors that the file has."""
    wanted = requested_target(arch)
    if isinstance(arch, str):
        family = arch.strip().lower().split(":")[0].replace(".", "_")
        members = [each.name for each in architectures() if each.family == family and each.name in processors]
        if members and wanted.processor not in members and family != wanted.processor:
            return wanted._replace(processor=members[0])
    return wanted


def _preference(entry: Entry) -> tuple[bool, bool]:
    return entry.target.generic, entry.target.features.get("xnack", False)
