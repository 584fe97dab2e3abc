"""Tells what kind of container a file is, and indexes it with the containers that are inside it."""

from __future__ import annotations

import re
from collections import Counter
from functools import partial
from pathlib import Path

from roc_isa.amdgpu.objects import archives, bundles, elf, kpack, offload_binaries
from roc_isa.amdgpu.objects.entries import ContainerEntry, Index, intermediate_language
from roc_isa.amdgpu.objects.offload_binaries import OffloadImage
from roc_isa.amdgpu.objects.targets import target_of_flags
from roc_isa.errors import InvalidCodeObject

_BUNDLE_MAGICS = (bundles.PLAIN_MAGIC, bundles.COMPRESSED_MAGIC)
_OFFLOAD_MAGICS = (*_BUNDLE_MAGICS, offload_binaries.MAGIC)
_ARCHIVE_MAGICS = (archives.MAGIC, archives.THIN_MAGIC)
_MEMBER_MAGICS = (elf.MAGIC, kpack.MAGIC, *_OFFLOAD_MAGICS)
MAGICS = (*_MEMBER_MAGICS, *_ARCHIVE_MAGICS)

_OFFLOAD_SECTIONS = (".hip_fatbin", ".llvm.offloading", ".llvm.offloading.relocatable")
# With -fgpu-rdc, each target's code is a section, whose name is this and then the triple.
_TARGET_SECTION = bundles.PLAIN_MAGIC.decode()
_NOT_PADDING = re.compile(rb"[^\0\n]")  # Darwin's archives pad their members with newlines.


def starts_with(data: memoryview, *magics: bytes) -> bool:
    """Tell whether the data starts with one of some magic numbers."""
    return bytes(data[: len(bundles.PLAIN_MAGIC)]).startswith(magics)


def scan(data: memoryview, label: str, folder: Path | None) -> Index:
    """Return the index of a file. The files that it refers to are found from `folder`."""
    index = Index()
    if starts_with(data, *_ARCHIVE_MAGICS):
        for member in archives.members(data, label, folder, _MEMBER_MAGICS):
            known = len(index.groups)
            _add_file(index, member.data, f"{label}({member.name})", folder)
            index.groups[known:] = [
                [each._replace(origin=member.name) for each in group] for group in index.groups[known:]
            ]
    elif starts_with(data, *MAGICS) or intermediate_language(data):
        _add_file(index, data, label, folder)
    else:
        kinds = "a code object, an offload bundle or binary, a kpack or static archive, or an ELF host file"
        raise InvalidCodeObject(f"{label}: not {kinds}" if data else f"{label}: the file is empty")
    return index


def _add_file(index: Index, data: memoryview, label: str, folder: Path | None) -> None:
    if starts_with(data, elf.MAGIC):
        file = elf.ElfFile(data, label)
        if file.header.machine == elf.EM_AMDGPU:
            _add_images(index, [OffloadImage("", data)], label)
        else:
            _add_host_file(index, file, folder)
    elif starts_with(data, kpack.MAGIC):
        kpack.add_archive(index, data, label)
    elif starts_with(data, *_OFFLOAD_MAGICS):
        _add_offload_data(index, data, label)
    elif starts_with(data, *_ARCHIVE_MAGICS):
        index.others.add("another archive, which must be opened by itself")
    elif language := intermediate_language(data):
        index.others.add(language)


def _add_host_file(index: Index, file: elf.ElfFile, folder: Path | None) -> None:
    sections, is_split = dict(zip(file.section_names, file.sections, strict=True)), False
    if reference := sections.get(kpack.REFERENCE_SECTION):
        kept = ".hip_fatbin" in sections and starts_with(file.contents(sections[".hip_fatbin"]), *_BUNDLE_MAGICS)
        is_split = kpack.add_split_library(index, file.contents(reference), file.label, folder, required=not kept)
    images = []
    for section, name in zip(file.sections, file.section_names, strict=True):
        if name.startswith(_TARGET_SECTION):
            images.append(OffloadImage(name.removeprefix(_TARGET_SECTION), file.contents(section)))
        elif name in _OFFLOAD_SECTIONS and not (is_split and name == ".hip_fatbin"):  # Splitting leaves scraps there.
            if not _NOT_PADDING.search(file.contents(section)):
                index.others.add(f"an empty {name} section")
            _add_offload_data(index, file.contents(section), file.label)
    _add_images(index, images, file.label)


def _add_offload_data(index: Index, data: memoryview, label: str) -> None:
    """Add bundles and offload binaries that follow each other, with padding between them."""
    position, images = 0, []
    while start := _NOT_PADDING.search(data, position):
        rest = data[start.start() :]
        if starts_with(rest, offload_binaries.MAGIC):
            found, size = offload_binaries.read_offload_binary(rest, label)
            images += found
        elif starts_with(rest, *_BUNDLE_MAGICS):
            size = bundles.add_bundle(index, rest, label)
        elif not position and (starts_with(rest, elf.MAGIC) or intermediate_language(rest)):
            images, size = [OffloadImage("", rest)], len(rest)
        else:
            raise InvalidCodeObject(f"{label}: found other data where an offload bundle or binary should start")
        position = start.start() + size
    _add_images(index, images, label)


def _add_images(index: Index, images: list[OffloadImage], label: str) -> None:
    """Add images that nothing groups. Each target's first image is taken for the same code, and so on."""
    groups: dict[int, list[ContainerEntry]] = {}
    counts: Counter[str] = Counter()
    for name, data in images:
        if starts_with(data, *_BUNDLE_MAGICS):
            bundles.add_bundle(index, data, label)
        elif target := index.target_of(name if "gfx" in name else _target_in_header(data, label) or name, data):
            groups.setdefault(counts[str(target)], []).append(ContainerEntry(target, partial(bytes, data)))
            counts[str(target)] += 1
    index.groups += groups.values()


def _target_in_header(data: memoryview, label: str) -> str | None:
    """Return the target that a code object names itself, or None if the data is something else."""
    if not starts_with(data, elf.MAGIC + b"\x02\x01"):
        return None
    header = elf.ElfFile(data, label).header
    if header.machine != elf.EM_AMDGPU:
        return None
    target = target_of_flags(header.flags, header.code_object_version)
    return str(target or f"processor 0x{header.flags & 0xFF:02x}, which no installed plugin provides")
