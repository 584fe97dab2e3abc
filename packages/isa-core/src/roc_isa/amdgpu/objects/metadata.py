"""The MessagePack note that describes a code object's kernels, and the types that its entries must have."""

from __future__ import annotations

from typing import Any

import msgpack

from roc_isa.amdgpu.objects import elf

MAX_KERNARG_SIZE = 1 << 20
KERNELS = "amdhsa.kernels"
NOTE_OWNER = b"AMDGPU"


def _typed(kind: type, names: str) -> dict[str, type]:
    return {f".{name}": kind for name in names.split()}


KERNEL_TYPES = {
    **_typed(str, "name symbol language vec_type_hint device_enqueue_symbol kind"),
    **_typed(int, "kernarg_segment_size kernarg_segment_align group_segment_fixed_size private_segment_fixed_size"),
    **_typed(int, "wavefront_size max_flat_workgroup_size sgpr_count vgpr_count agpr_count"),
    **_typed(int, "sgpr_spill_count vgpr_spill_count"),
    **_typed(list, "args reqd_workgroup_size workgroup_size_hint cluster_dims language_version"),
}
ARGUMENT_TYPES = {
    **_typed(str, "name type_name value_kind address_space access actual_access"),
    **_typed(int, "offset size pointee_align"),
}
_LIST_LENGTHS = {".reqd_workgroup_size": 3, ".workgroup_size_hint": 3, ".cluster_dims": 3, ".language_version": 2}


def read_metadata(file: elf.ElfFile) -> dict[str, Any]:
    """Return the file's metadata. Linking leaves a note for each input, and their lists are joined."""
    merged: dict[str, Any] = {}
    for owner, kind, data in file.notes():
        if (owner, kind) != (NOTE_OWNER, elf.NT_AMDGPU_METADATA):
            continue
        try:
            note = msgpack.unpackb(data, unicode_errors="replace")
        except (ValueError, TypeError, OverflowError):
            raise file.error("the metadata note isn't valid MessagePack") from None
        if problem := document_problem(note):
            raise file.error(f"the metadata is damaged: {problem}")
        join_metadata(merged, note)
    return merged


def join_metadata(document: dict[str, Any], more: dict[str, Any]) -> None:
    """Add another document's kernels and printf formats, and any keys that are new."""
    for key, value in more.items():
        if key in (KERNELS, "amdhsa.printf") and key in document:
            document[key] += value
        else:
            document.setdefault(key, value)


def document_problem(document: object) -> str | None:
    """Say what is wrong with the top level of the metadata, if anything is."""
    if not isinstance(document, dict):
        return "it must be a map"
    formats, kernels = document.get("amdhsa.printf", []), document.get(KERNELS, [])
    if not isinstance(formats, list) or not all(isinstance(each, str) for each in formats):
        return "amdhsa.printf must be a list of strings"
    if not isinstance(kernels, list) or not all(isinstance(each, dict) for each in kernels):
        return f"{KERNELS} must be a list of maps"
    if not all(isinstance(kernel.get(".name"), str) and isinstance(kernel.get(".symbol"), str) for kernel in kernels):
        return "each kernel needs a .name and a .symbol"
    return None


def kernel_problem(kernel: dict[str, Any]) -> str | None:
    """Say what is wrong with one kernel's entry, if anything is."""
    if problem := _type_problem(kernel, KERNEL_TYPES):
        return problem
    for key, length in _LIST_LENGTHS.items():
        if key in kernel and [type(each) for each in kernel[key]] != [int] * length:
            return f"{key} must be a list of {length} integers"
    end = kernel.get(".kernarg_segment_size", 0)
    for index, argument in enumerate(kernel.get(".args", ())):
        if not isinstance(argument, dict) or not argument.keys() >= {".offset", ".size", ".value_kind"}:
            return f"argument {index} needs an .offset, a .size and a .value_kind"
        if problem := _type_problem(argument, ARGUMENT_TYPES):
            return f"argument {index}: {problem}"
        end = max(end, argument[".offset"] + argument[".size"])
    return f"the arguments take more than the limit of {MAX_KERNARG_SIZE} bytes" if end > MAX_KERNARG_SIZE else None


def _type_problem(entry: dict[str, Any], types: dict[str, type]) -> str | None:
    for key, value in entry.items():
        kind = types.get(key)
        if kind and (type(value) is not kind or (type(value) is int and value < 0)):
            return f"{key} must be {_TYPE_NAMES[kind]}"
    return None


_TYPE_NAMES: dict[type, str] = {str: "a string", int: "an integer, 0 or more", list: "a list"}
