"""Chooses the code objects for a target from a file: a code object, or any container of them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator

from roc_isa.amdgpu.objects import elf
from roc_isa.amdgpu.objects.code_object import CodeObject
from roc_isa.amdgpu.objects.entries import BITCODE, SPIRV, ContainerEntry, Index, intermediate_language, printable
from roc_isa.amdgpu.objects.files import folder_of, map_file
from roc_isa.amdgpu.objects.scanning import MAGICS, scan, starts_with
from roc_isa.amdgpu.objects.targets import TargetId, requested_target
from roc_isa.architecture import Architecture
from roc_isa.errors import InvalidCodeObject
from roc_isa.registry import architectures

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

_NEXT_STEPS = {
    BITCODE: "bitcode becomes machine code when clang compiles or links it",
    SPIRV: "SPIR-V is compiled only when it is loaded, so build with --offload-arch=gfx...",
}
_MOST_OTHERS_NAMED = 12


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
            alone = Index()
            alone.add([ContainerEntry(requested_target(found.target), bytes)])
            _choose(alone, arch, label)
        yield found
        return
    entries = _choose(found, arch, label)
    for number, entry in enumerate(entries, 1):
        place = f"object {number} of {len(entries)}" if len(entries) > 1 else ""
        name = f"{label} ({', '.join(filter(None, (str(entry.target), place, entry.origin)))})"
        data = entry.read()
        if language := intermediate_language(data):
            raise InvalidCodeObject(f"{name}: holds {language}, not machine code; {_NEXT_STEPS[language]}")
        yield CodeObject(data, name)


def list_targets(source: Source) -> dict[str, int]:
    """Return how many code objects a file has for each target, without reading them."""
    found = _contents(source, _label(source))
    if isinstance(found, CodeObject):
        return {found.target: 1}
    return dict(Counter(str(entry.target) for group in found.groups for entry in group))


def _label(source: Source) -> str:
    if isinstance(source, bytes | bytearray | memoryview):
        return "code object"
    return printable(os.fsdecode(source))


def _contents(source: Source, label: str) -> CodeObject | Index:
    """Return the code object that the file is, or else its index, which has one at least."""
    if isinstance(source, bytes | bytearray | memoryview):
        data, folder = memoryview(source if isinstance(source, bytes) else bytes(source)), None
    else:
        data, folder = map_file(source, label, MAGICS), folder_of(source)
    if starts_with(data, elf.MAGIC) and elf.ElfFile(data, label).header.machine == elf.EM_AMDGPU:
        # A copy, so that the object outlives a rebuild of its file.
        return CodeObject(source if isinstance(source, bytes) else bytes(data), label)
    index = scan(data, label, folder)
    if not index.groups:
        usual = " (a host file has it in a .hip_fatbin or .llvm.offloading section)"
        rest = f", only {_others(index)}" if index.others else usual
        raise InvalidCodeObject(f"{label}: holds no AMD GPU machine code{rest}")
    return index


def _others(index: Index) -> str:
    """Return a list of what a file holds that roc can't use, and what to do about it."""
    named = sorted(index.others)
    listed = ", ".join(named[:_MOST_OTHERS_NAMED]) + ", ..." * (len(named) > _MOST_OTHERS_NAMED)
    return "; ".join([listed, *(step for language, step in _NEXT_STEPS.items() if language in listed)])


def _choose(index: Index, arch: str | Architecture | None, label: str) -> list[ContainerEntry]:
    """Return the entry of each group that serves the target best."""
    targets = {str(entry.target): entry.target for group in index.groups for entry in group}
    processors = sorted({target.processor for target in targets.values()})
    if arch is None and len(processors) > 1:
        raise InvalidCodeObject(f"{label}: has code for {', '.join(processors)}: name the architecture that you want")
    wanted = TargetId(processors[0], {}) if arch is None else _wanted(arch, processors)
    suitable = ([entry for entry in group if entry.target.runs_on(wanted)] for group in index.groups)
    chosen = [min(entries, key=_preference) for entries in suitable if entries]
    if not chosen:
        rest = f", and {_others(index)}" if index.others else ""
        raise InvalidCodeObject(f"{label}: has no code for {wanted}, only for {', '.join(sorted(targets))}{rest}")
    return chosen


def _wanted(arch: str | Architecture, processors: list[str]) -> TargetId:
    """Return the target that is asked for. A family stands for the first of its processors that the file has."""
    wanted = requested_target(arch)
    if isinstance(arch, str):
        family = arch.strip().lower().split(":")[0].replace(".", "_")
        members = [each.name for each in architectures() if each.family == family and each.name in processors]
        if members and wanted.processor not in members and family != wanted.processor:
            return wanted._replace(processor=members[0])
    return wanted


def _preference(entry: ContainerEntry) -> tuple[bool, bool]:
    return entry.target.generic, entry.target.features.get("xnack", False)
