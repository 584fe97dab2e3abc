"""Checks a launch's arguments against the kernel's metadata, and lays them out."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from roc_isa.amdgpu.objects import KernelArgument, KernelInfo, demangle
from roc_isa.lazy import cached_property
from roc_vm.device.memory import Region
from roc_vm.errors import LaunchError
from roc_vm.launch.buffers import locate
from roc_vm.launch.cuda_arrays import is_cuda_array, locate_on_gpu
from roc_vm.launch.tensors import PinnedStorages
from roc_vm.runtime.workspace import UNDECLARED_KERNARG_BYTES

_SIGNED = "char|signed char|short|int|long|long long|ptrdiff_t|intptr_t|u?int(8|16|32|64)_t"
_UNSIGNED = "bool|u(char|short|int|long)|unsigned( char| short| int| long| long long)?|size_t|uintptr_t"
_KINDS = {"f": "half|_Float16|__half|float|double", "u": f"{_UNSIGNED}|uint(8|16|32|64)_t", "i": _SIGNED}
_NARROW_POINTER = re.compile(r"(float|half|_Float16|__half|(u|unsigned )?(int|short))\d*( const| volatile)*\*")
_FORMATS = {
    (kind, struct.calcsize(f"<{code}")): f"<{code}"
    for kind, codes in {"i": "bhiq", "u": "BHIQ", "f": "efd"}.items()
    for code in codes
}
_UNLESS_TOLD = ("float64", "int64")


def parameters_of(info: KernelInfo) -> list[KernelArgument]:
    """Return the caller's arguments, with the types in the kernel's C++ name where the metadata has none."""
    parameters = [arg for arg in info.args if not arg.hidden]
    declared = declared_types(info.name)
    if len(declared) != len(parameters):
        return parameters
    return [arg._replace(type_name=arg.type_name or name) for arg, name in zip(parameters, declared, strict=True)]


class Pointer(NamedTuple):
    """A pointer argument whose memory the caller vouches for: it must stay mapped until the launch has ended."""

    address: int
    region: Region
    """What the kernel may touch through it, and what reports call that."""


class Named(NamedTuple):
    """An array or a tensor among a launch's `args` or `buffers`, and what reports are to call it."""

    name: str
    value: object


class Arguments:
    """The checked arguments of one launch."""

    __slots__ = ("fields", "keep", "local_sizes", "on_gpu", "regions", "storages")

    def __init__(self) -> None:
        self.fields: list[tuple[int, bytes]] = []
        """Offsets in the kernarg segment, and their bytes."""
        self.regions: list[Region] = []
        self.local_sizes: list[tuple[KernelArgument, int]] = []
        """The arguments that point to LDS, and how much each needs."""
        self.on_gpu: str | None = None
        """The name of an array that is on an NVIDIA GPU, if any is."""
        self.keep: list[object] = []
        self.storages: PinnedStorages | None = None

    def add_buffer(self, value: object, name: str) -> int:
        """Let the kernel reach an array, and return its address."""
        if type(value) is Named:
            name, value = value
        if type(value) is Pointer:
            address, region = value
        elif type(value) is not np.ndarray and is_cuda_array(value):
            (address, region), self.on_gpu = locate_on_gpu(value, name, self.keep), name
        elif isinstance(value, np.ndarray) or not hasattr(value, "data_ptr"):
            address, region = locate(value, name, self.keep)
        else:
            self.storages = self.storages or PinnedStorages()
            address, region = self.storages.locate(value, name)
        self.regions.append(region)
        return address

    def release(self) -> None:
        """Learn that no wave will touch the memory again."""
        if self.storages:
            self.storages.release()


class Signature:
    """The arguments that a kernel takes from its caller."""

    def __init__(self, info: KernelInfo) -> None:
        self.info = info
        ends = [arg.offset + arg.size for arg in info.args if not arg.hidden]
        self.size = max(ends, default=0) if info.metadata else info.descriptor.kernarg_size or UNDECLARED_KERNARG_BYTES
        """The bytes of the kernarg segment that the caller fills."""

    @cached_property
    def parameters(self) -> list[KernelArgument]:
        """Their types come from demangling, which may start a process, and which laid-out arguments don't need."""
        return parameters_of(self.info)

    @cached_property
    def _number_kinds(self) -> list[str | None]:
        return [_number_kind(arg.type_name or "") for arg in self.parameters]

    @cached_property
    def _is_narrow(self) -> list[bool]:
        return [bool(_NARROW_POINTER.fullmatch(arg.type_name or "")) for arg in self.parameters]

    @cached_property
    def _names(self) -> list[str]:
        return [f"argument {i}" + (f" ({arg.name!r})" if arg.name else "") for i, arg in enumerate(self.parameters)]

    def bind_bytes(self, kernarg: bytes, buffers: Sequence[Any], bound: Arguments) -> None:
        """Add arguments that are laid out already. Any bytes after the last parameter are left out."""
        if not isinstance(kernarg, bytes | bytearray):
            raise LaunchError(f"kernarg must be bytes, not {_type_of(kernarg)}")
        if len(kernarg) < self.size and self.info.metadata:
            raise LaunchError(f"its arguments take {self.size} bytes, and kernarg has {len(kernarg)}")
        bound.fields.append((0, bytes(kernarg[: self.size])))
        for index, buffer in enumerate(buffers):
            bound.add_buffer(buffer, f"buffers[{index}]")

    def bind(self, values: Sequence[Any], buffers: Sequence[Any], bound: Arguments) -> None:
        """Check a launch's `args` and `buffers`, and add them to `bound`."""
        if not isinstance(values, list | tuple) or not isinstance(buffers, list | tuple):
            raise LaunchError("args and buffers must be lists, with one item for each argument or array")
        if not self.info.metadata:
            self._bind_by_alignment(values, bound)
        elif len(values) != len(self.parameters):
            expected = ", ".join(arg.type_name or _describe(arg) for arg in self.parameters)
            raise LaunchError(f"it takes {len(self.parameters)} arguments ({expected}), and was given {len(values)}")
        for index, (parameter, value) in enumerate(zip(self.parameters, values, strict=False)):
            name, kind = self._names[index], parameter.value_kind
            if kind == "global_buffer":
                data = _pointer(value, name, bound)
                if self._is_narrow[index] and getattr(value, "itemsize", 0) == 8:
                    _check_elements(value, parameter, name)
            elif kind == "by_value":
                data = _value_bytes(value) or self._convert(value, index, bound)
            elif kind == "dynamic_shared_pointer":
                bound.local_sizes.append((parameter, _local_size(value, name)))
                continue
            else:
                raise LaunchError(f"{name} is of the kind {kind}, which roc doesn't support")
            if len(data) != parameter.size:
                raise LaunchError(f"{name} takes {parameter.size} bytes, and {_type_of(value)} has {len(data)}")
            if self._number_kinds[index] and isinstance(value, np.generic | np.ndarray):
                _check_scalar(value, parameter, self._number_kinds[index], name)
            bound.fields.append((parameter.offset, data))
        for index, buffer in enumerate(buffers):
            bound.add_buffer(buffer, f"buffers[{index}]")

    def _convert(self, value: Any, index: int, bound: Arguments) -> bytes:
        """Return a Python number as the parameter's type; or a pointer, for a parameter that can hold one."""
        name, size = self._names[index], self.parameters[index].size
        if not isinstance(value, int | float):
            if size == 8 and self._number_kinds[index] is None:
                return _pointer(value, name, bound)
            raise LaunchError(
                f"{name} takes {size} bytes by value: pass a NumPy scalar or bytes, not {_type_of(value)}"
            )
        kind = self._number_kinds[index]
        if kind is None or (kind, size) not in _FORMATS:
            if repr(value) in ("0", "0.0", "False"):
                return bytes(size)
            examples = [f"np.{stem}{8 * size}({value})" for stem in ("int", "float")] if size in (2, 4, 8) else []
            advice = " or ".join(examples) or f"{size} bytes or a NumPy scalar"
            raise LaunchError(f"the metadata doesn't give the type of {name}: pass {advice}")
        if kind != "f" and isinstance(value, float):
            raise LaunchError(f"{name} is an integer, and was given {value}")
        try:
            return struct.pack(_FORMATS[kind, size], value)
        except (OverflowError, struct.error):
            raise LaunchError(f"{name} is {_a(np.dtype(f'{kind}{size}'))}, which can't hold {value}") from None

    def _bind_by_alignment(self, values: Sequence[Any], bound: Arguments) -> None:
        """With no metadata to go by, lay the arguments out as C would."""
        offset = 0
        for index, value in enumerate(values):
            name = f"argument {index}"
            if isinstance(value, int | float) and not isinstance(value, np.generic):
                raise LaunchError(f"it has no metadata to give the type of {name}: pass a NumPy scalar")
            data = _value_bytes(value) or _pointer(value, name, bound)
            offset += -offset % min(len(data) & -len(data), 8)
            bound.fields.append((offset, data))
            offset += len(data)
        declared = self.info.descriptor.kernarg_size
        if offset > (declared or UNDECLARED_KERNARG_BYTES):
            raise LaunchError(f"its arguments take {declared or UNDECLARED_KERNARG_BYTES} bytes at most, not {offset}")


def _number_kind(type_name: str) -> str | None:
    """Return NumPy's letter for a type that is a number."""
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, type_name)), None)


def _check_scalar(value: Any, parameter: KernelArgument, kind: str | None, name: str) -> None:
    """Refuse an integer for a float and the reverse, whose bits the kernel would take for another number."""
    if value.dtype.kind in ("iu" if kind == "f" else "f"):
        wanted = np.dtype(f"{kind}{parameter.size}")
        raise LaunchError(f"{name} is {_a(wanted)}, and was given {_a(value.dtype)}: convert it, or pass its bytes")


def _check_elements(array: Any, parameter: KernelArgument, name: str) -> None:
    """Refuse the 64-bit numbers that NumPy and PyTorch make unless told, for a pointer to narrower ones."""
    dtype = str(getattr(array, "dtype", "")).rpartition(".")[2]
    if dtype in _UNLESS_TOLD and not isinstance(array, np.generic):
        raise LaunchError(
            f"{name} has the type {parameter.type_name}, and was given {dtype} elements: convert them, or "
            "pass a .view() of another type to keep their bits"
        )


def _describe(parameter: KernelArgument) -> str:
    return "pointer" if parameter.value_kind == "global_buffer" else f"{parameter.size} bytes"


def _type_of(value: Any) -> str:
    return _a(value.dtype) if isinstance(value, np.generic) else f"the {type(value).__name__}"


def _a(dtype: np.dtype[Any]) -> str:
    return f"an {dtype}" if dtype.kind == "i" else f"a {dtype}"


def _value_bytes(value: Any) -> bytes:
    """Return the bytes of something that is passed as it is, or none."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        return b"" if value.dtype.hasobject else _little_endian(value).tobytes()
    return value if isinstance(value, bytes) else b""


def _little_endian(value: Any) -> Any:
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("<"))


def _pointer(value: Any, name: str, bound: Arguments) -> bytes:
    if value is None:
        address = 0
    elif type(value) is int or isinstance(value, np.uint64 | np.int64):
        address = int(value)
        if not 0 <= address < 1 << 64:
            raise LaunchError(f"{name} is a pointer, and {value} is no address")
    else:
        address = bound.add_buffer(value, name)
    return address.to_bytes(8, "little")


def _local_size(value: Any, name: str) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise LaunchError(f"{name} points to LDS: pass the number of bytes that it needs")
    return int(value)


def declared_types(name: str) -> list[str]:
    """Return the parameter types in a mangled name."""
    text, count = demangle(name) if name.startswith("_Z") else "", 1
    while count:  # Drop what is nested in brackets, but for the last pair: the parameter list.
        text, count = re.subn(r"<[^<>()]*>|\([^<>()]*\)(?!$)", "?", text)
    return text[text.rindex("(") + 1 : -1].split(", ") if text.endswith(")") and "(" in text else []
