"""Kernels, as a code object's descriptors and metadata describe them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from roc_isa.amdgpu.objects.descriptor import (
    DESCRIPTOR_SIZE,
    KernelDescriptor,
    descriptor_entry_offset,
    descriptor_wave_size,
)
from roc_isa.amdgpu.objects.metadata import MAX_KERNARG_SIZE, kernel_problem
from roc_isa.lazy import cached_property
from roc_isa.target import target

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects.code_object import CodeObject
    from roc_isa.errors import InvalidCodeObject


class KernelArgument(NamedTuple):
    """One argument in the kernarg segment. What the metadata leaves out is None."""

    name: str | None
    offset: int
    size: int
    value_kind: str
    type_name: str | None
    address_space: str | None
    pointee_align: int | None

    @property
    def hidden(self) -> bool:
        """Whether the runtime supplies it."""
        return self.value_kind.startswith("hidden_")


class KernelInfo:
    """One kernel of a code object. Its parts are read, and checked, when they are first asked for."""

    def __init__(self, code_object: CodeObject, name: str, descriptor_address: int, metadata: dict[str, Any]) -> None:
        self.code_object = code_object
        self.name = name
        self.descriptor_address = descriptor_address
        self._metadata = metadata

    def __repr__(self) -> str:
        return f"<kernel {self.name!r} for {self.code_object.target}>"

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """Its entry in `amdhsa.kernels`, with keys such as `.vgpr_count`; empty if it has none."""
        if self._metadata and (problem := kernel_problem(self._metadata)):
            raise self._error(f"its metadata is damaged: {problem}")
        return self._metadata

    @cached_property
    def descriptor(self) -> KernelDescriptor:
        descriptor = KernelDescriptor(self._descriptor_bytes, self.code_object.arch)
        if descriptor.kernarg_size > MAX_KERNARG_SIZE:
            raise self._error(f"its arguments take more than the limit of {MAX_KERNARG_SIZE} bytes")
        return descriptor

    @cached_property
    def entry(self) -> int:
        """The address of its code."""
        entry = self.descriptor_address + descriptor_entry_offset(self._descriptor_bytes)
        segment = self.code_object.segment_at(entry)
        if segment is None or not segment.executable or entry % 4:
            raise self._error("its descriptor doesn't point at code")
        return entry

    @property
    def start(self) -> int:
        """The address of a wave's first instruction. Firmware that preloads arguments skips a prologue for older."""
        preloads = self.descriptor.user_sgpr_kernarg_preload_length
        return self.entry + (target(self.code_object.arch).generation.preload_prologue_bytes if preloads else 0)

    @property
    def kind(self) -> str:
        """`init` or `fini` if the runtime launches it, after loading or before unloading; otherwise `normal`."""
        return str(self._metadata.get(".kind", "normal"))

    @property
    def wave_size(self) -> int:
        return descriptor_wave_size(self._descriptor_bytes, self.code_object.arch)

    @cached_property
    def args(self) -> tuple[KernelArgument, ...]:
        """Its arguments in order, hidden ones too. A kernel with no metadata has none that are known."""
        keys = [f".{name}" for name in KernelArgument._fields]
        return tuple(KernelArgument._make(map(entry.get, keys)) for entry in self.metadata.get(".args") or ())

    @cached_property
    def _descriptor_bytes(self) -> bytes:
        segment = self.code_object.segment_at(self.descriptor_address)
        data = segment.data[self.descriptor_address - segment.address :][:DESCRIPTOR_SIZE] if segment else b""
        if len(data) != DESCRIPTOR_SIZE:
            raise self._error("its descriptor lies outside the segments")
        return bytes(data)

    def _error(self, message: str) -> InvalidCodeObject:
        return self.code_object.error(f"kernel {self.name!r}: {message}")
