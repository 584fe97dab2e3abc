"""Checks a file's metadata against its kernels, completes it, and packs it as a note."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import msgpack

from roc_isa.amdgpu.assembler.kernel_block import KernelBlock
from roc_isa.amdgpu.objects import elf
from roc_isa.amdgpu.objects.metadata import KERNELS, NOTE_OWNER, document_problem, kernel_problem
from roc_isa.assembly.lexer import quote, suggest
from roc_isa.assembly.source import SourcePlace

_HIDDEN = (
    *(f"{name}_{axis}" for name in ("block_count", "group_size", "remainder", "global_offset") for axis in "xyz"),
    *("grid_dims", "none", "printf_buffer", "hostcall_buffer", "heap_v1", "default_queue", "completion_action"),
    *("multigrid_sync_arg", "dynamic_lds_size", "private_base", "shared_base", "queue_ptr"),
)
_ACCESS = ("read_only", "write_only", "read_write")
_CHOICES = {
    ".value_kind": (
        *("by_value", "global_buffer", "dynamic_shared_pointer", "sampler", "image", "pipe", "queue"),
        *(f"hidden_{name}" for name in _HIDDEN),
    ),
    ".address_space": ("private", "global", "constant", "local", "generic", "region"),
    ".access": _ACCESS,
    ".actual_access": _ACCESS,
}
_MAX_WORKGROUP_SIZE = 1024


def metadata_note(
    document: Any, blocks: Mapping[str, KernelBlock], version: int, locate: Callable[[object], SourcePlace]
) -> bytes:
    """Return the note. Keys that the runtime requires, and that follow from a descriptor, may be left out."""
    if problem := document_problem(document):
        raise locate(document).error(f"in the metadata: {problem}")
    descriptors = {f"{name}.kd": block for name, block in blocks.items()}
    kernels = []
    for kernel in document.get(KERNELS, ()):
        if problem := kernel_problem(kernel):
            raise locate(kernel).error(f"in the metadata of {quote(kernel['.name'])}: {problem}")
        for argument in kernel.get(".args", ()):
            for key, choices in _CHOICES.items():
                if key in argument and argument[key] not in choices:
                    raise locate(argument).error(
                        f"unknown {key} {quote(argument[key])}{suggest(argument[key], choices)}"
                    )
        symbol = kernel[".symbol"]
        if symbol in descriptors:
            kernels.append(_required_keys(kernel, descriptors[symbol].values) | kernel)
        else:
            locate(kernel).warn(f"no .amdhsa_kernel defines the .symbol {quote(symbol)}{suggest(symbol, descriptors)}")
            kernels.append(kernel)
    data = msgpack.packb(_sorted({"amdhsa.version": [1, 1 if version == 4 else 2], **document, KERNELS: kernels}))
    owner = NOTE_OWNER + b"\0"
    header = elf.NOTE.pack(len(owner), len(data), elf.NT_AMDGPU_METADATA)
    return b"".join(part + bytes(-len(part) % 4) for part in (header, owner, data))


def _required_keys(kernel: dict[str, Any], values: Mapping[str, int]) -> dict[str, int]:
    ends = (argument[".offset"] + argument[".size"] for argument in kernel.get(".args", ()))
    return {
        ".kernarg_segment_size": max([values["kernarg_size"], *ends]),
        ".kernarg_segment_align": 8,
        ".group_segment_fixed_size": values["group_segment_fixed_size"],
        ".private_segment_fixed_size": values["private_segment_fixed_size"],
        ".wavefront_size": 32 if values["wavefront_size32"] else 64,
        ".sgpr_count": values["next_free_sgpr"],
        ".vgpr_count": values["next_free_vgpr"],
        ".max_flat_workgroup_size": _MAX_WORKGROUP_SIZE,
    }


def _sorted(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _sorted(node[key]) for key in sorted(node)}
    return [_sorted(each) for each in node] if isinstance(node, list) else node
