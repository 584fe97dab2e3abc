"""Turns Triton's call of a compiled kernel into a launch."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from triton.backends.driver import decompose_descriptor, expand_signature
from triton.runtime import _allocation, driver
from triton.runtime.cache import get_cache_manager
from triton.runtime.jit import TensorWrapper

import roc_vm
from roc_triton.descriptors import tensor_descriptor
from roc_triton.tensors import Tensor, live_buffers

Hook = Callable[[object], None] | None

_FLOATS: dict[str, Callable[[float], object]] = {
    "fp16": np.float16,
    "bf16": lambda value: struct.pack("<f", np.float32(value))[2:],  # Triton's own launcher truncates too.
    "fp32": np.float32,
    "f32": np.float32,
    "fp64": np.float64,
}


@dataclass
class _Call:
    """A launch's arguments, as the machine code takes them."""

    args: list[object] = field(default_factory=list)
    buffers: list[object] = field(default_factory=list)
    has_addresses: bool = False
    """Whether the kernel may reach memory that no argument stands for."""


Append = Callable[[Any, _Call], None]
"""Adds what one of Triton's arguments stands for to a call."""


class Launcher:
    """Launches one compiled kernel."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._metadata = metadata
        self._descriptor_layouts = iter(getattr(metadata, "tensordesc_meta", None) or ())
        self._append = self._appender(tuple(source.signature.values()))
        self._makes_pointers = _makes_pointers(source, metadata)
        self._options = {"block": (metadata.num_warps * metadata.warp_size, 1, 1), "shared_bytes": metadata.shared}
        self._options["strict_buffers"] = True  # Triton's descriptors span 2 GiB, and serve only to mask lanes.
        if metadata.num_ctas > 1:
            self._options["cluster"] = (metadata.num_ctas, 1, 1)

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        kernel: roc_vm.Kernel,
        packed_metadata: object,
        launch_metadata: object,
        enter_hook: Hook,
        exit_hook: Hook,
        *args: Any,
    ) -> None:
        call = _Call(has_addresses=self._makes_pointers)
        self._append(args, call)
        if enter_hook is not None:
            enter_hook(launch_metadata)
        if x and y and z:
            self._append_scratch(call, x * y * z, stream)
            options = self._options | driver.active.launch_options
            reachable = live_buffers() if call.has_addresses else ()
            options["buffers"] = [*options.get("buffers", ()), *call.buffers, *reachable]
            kernel.launch(grid=(x * self._metadata.num_ctas, y, z), args=call.args, **options)
        if exit_hook is not None:
            exit_hook(launch_metadata)

    def _append_scratch(self, call: _Call, programs: int, stream: int) -> None:
        """Add the two pointers that every kernel ends with: to its workspace, and to the profiler's."""
        metadata = self._metadata
        workspace = profile = None
        if size := metadata.global_scratch_size:
            workspace = _allocation._allocator.get()(programs * size, metadata.global_scratch_align, stream)
        if size := metadata.profile_scratch_size:
            own = driver.active.allocate_default_profile_scratch
            allocate = _allocation._profile_allocator if _allocation.has_profile_allocator() else own
            profile = allocate(programs * size, metadata.profile_scratch_align, stream)
        _append_pointer(workspace, call)
        _append_pointer(profile, call)

    def _appender(self, kind: str | tuple[Any, ...]) -> Append:
        """Return the function for a type of a signature."""
        if isinstance(kind, tuple):
            return _tuple_appender([self._appender(each) for each in kind])
        if kind == "constexpr":
            return lambda value, call: None
        if kind.startswith("*"):
            return _append_pointer
        if kind.startswith("tensordesc"):
            return self._descriptor_appender(kind)
        if kind in _FLOATS:
            convert = _FLOATS[kind]
            return lambda value, call: call.args.append(convert(value))
        unsigned = np.dtype(f"u{max(int(kind[1:]) // 8, 1)}").type
        mask = int(np.iinfo(unsigned).max)
        return lambda value, call: call.args.append(unsigned(int(value) & mask))

    def _descriptor_appender(self, kind: str) -> Append:
        """A tensor descriptor is its fields one by one or, where the hardware moves tensors, the hardware's record."""
        layout = next(self._descriptor_layouts, None)
        kinds = expand_signature([kind], layout, "record")
        append = self._appender(tuple(kinds if layout is None else kinds[1:]))
        if layout is None:
            return lambda value, call: append(decompose_descriptor(value), call)

        def append_record(value: Any, call: _Call) -> None:
            call.buffers.append(_memory(value.base))
            call.args.append(tensor_descriptor(value, layout, self._metadata.num_warps))
            append([*value.shape, *value.strides], call)

        return append_record


def _tuple_appender(appenders: list[Append]) -> Append:
    def append(values: Sequence[Any], call: _Call) -> None:
        if len(values) != len(appenders):
            raise roc_vm.LaunchError(f"the kernel takes {len(appenders)} arguments, not {len(values)}")
        for each, value in zip(appenders, values, strict=True):
            each(value, call)

    return append


def _append_pointer(value: Any, call: _Call) -> None:
    memory = _memory(value)
    if isinstance(memory, int):
        call.has_addresses = True
        memory = np.uint64(memory)
    call.args.append(memory)


def _memory(value: Any) -> object:
    """Return what the VM takes for a pointer: an array, a tensor, None, or else a bare address."""
    while isinstance(value, TensorWrapper):
        value = value.base
    if isinstance(value, Tensor):
        return value.array
    return value.data_ptr() if hasattr(value, "data_ptr") and not hasattr(value, "stride") else value


def _makes_pointers(source: Any, metadata: Any) -> bool:
    """Tell whether a kernel takes pointers from integers or from memory, by the IR that Triton has kept of it."""
    path = get_cache_manager(metadata.hash).get_file(f"{source.name[:150]}.ttgir")
    text = Path(path).read_text() if path else None
    return text is None or "tt.int_to_ptr" in text or "!tt.ptr<!tt.ptr" in text
