"""Matches a job's arguments with its kernel's parameters, and refuses the slips that a launch wouldn't notice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from roc_vm.jobs.types import Array, JobError, element_type, is_opaque, is_small_float, type_name
from roc_vm.jobs.values import Argument, Reference, Struct

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import KernelArgument

_SIMILAR = 0.6
"""The least `difflib` ratio of two names that look alike."""


def match_arguments(kernel: str, given: Sequence[Argument], parameters: Sequence[KernelArgument]) -> list[Argument]:
    """Return the arguments in the kernel's order. Raise if one doesn't suit its parameter."""
    if parameters and len(given) != len(parameters):
        takes = ", ".join(map(_describe, parameters))
        raise JobError(f"{kernel} takes {len(parameters)} arguments, not {len(given)}: {takes}")
    places = {str(position): position for position in range(len(parameters))}
    places |= {parameter.name: position for position, parameter in enumerate(parameters) if parameter.name}
    arguments = _in_kernel_order(given, places) if parameters else list(given)
    for position, (argument, parameter) in enumerate(zip(arguments, parameters, strict=False)):
        is_unknown = parameter.name and argument.name not in (None, f"arg{position}") and argument.name not in places
        if is_unknown and not _is_label(position, arguments, given, parameters):
            takes = ", ".join(map(_describe, parameters))
            raise JobError(f"{kernel} has no parameter named {argument.name!r}; it takes {takes}")
        if problem := _misfit(argument, parameter):
            raise JobError(f"argument {position} ({_describe(parameter)}) {problem}")
    return arguments


def _in_kernel_order(arguments: Sequence[Argument], places: dict[str, int]) -> list[Argument]:
    """Put each argument that is named as a parameter is in that one's place. The others keep their order."""
    placed: dict[int, Argument] = {}
    for argument in arguments:
        if argument.name in places and placed.setdefault(places[argument.name], argument) is not argument:
            raise JobError(f"two arguments are given for {argument.name!r}")
    others = (argument for argument in arguments if argument.name not in places)
    return [placed.get(position) or next(others) for position in range(len(arguments))]


def _is_label(
    position: int, arguments: Sequence[Argument], given: Sequence[Argument], parameters: Sequence[KernelArgument]
) -> bool:
    """Tell whether a name that no parameter has is the user's own for an argument, and no misspelling.

    `arguments` are in the kernel's order, and `given` in the user's.
    """
    from difflib import SequenceMatcher

    argument, own = arguments[position], parameters[position]
    label = argument.name or ""
    if not (argument.is_from_launch_file or label in _referenced(given)) or label.isdigit():
        return False
    if any(mine is not theirs for mine, theirs in zip(arguments, given, strict=True)):
        return False  # The list is out of order, so a place in it says nothing.
    taken = {each.name for each in given} & {each.name for each in parameters if each.name}
    if taken and len(label) == len(own.name or "") == 1:
        return False  # One letter for another, in a list that goes by the kernel's names.
    likeness = {
        each.name: SequenceMatcher(None, label.lower(), each.name.lower()).ratio()
        for each in parameters
        if each.name and each.name not in taken and each.value_kind == own.value_kind
    }
    nearest = max(likeness, key=lambda name: (likeness[name], name == own.name))
    # A longer form of its own parameter's name, such as `output` for `out`, is no slip of the finger.
    return likeness[nearest] < _SIMILAR or (nearest == own.name and abs(len(label) - len(nearest)) > 1)


def _referenced(arguments: Sequence[Argument]) -> set[str]:
    """Return the names that follow an `@`."""
    values = (each.value.fields if isinstance(each.value, Struct) else [each.value] for each in arguments)
    return {value.name for group in values for value in group if isinstance(value, Reference)}


def _misfit(argument: Argument, parameter: KernelArgument) -> str | None:
    """Describe a slip that a launch would turn into nonsense, such as the float64 that NumPy makes unless told."""
    value = argument.value
    if parameter.value_kind == "global_buffer" and isinstance(value, int | float | np.generic):
        return f"is a pointer: give a buffer, such as out:f32:64 or f32:{value}, (with the comma), or null"
    declared = element_type(parameter.type_name or "")
    if declared is None or not isinstance(value, np.ndarray) or not argument.is_untyped_file:
        return None
    if _is_made_of(value.dtype, declared) or (argument.is_from_launch_file and _reads_the_same(value, declared)):
        return None
    if value.dtype.kind in "cV":
        return f"is given a file of {value.dtype}: save it as {declared}, or write its bytes to a .bin file"
    advice = f"put {type_name(declared)}: before the file's name to convert it"
    keep = f", or {type_name(value.dtype)}: to pass its bits" if value.dtype.kind != "b" else ""
    return f"is given a file of {value.dtype}: {advice}{keep}"


def _is_made_of(dtype: np.dtype[Any], declared: np.dtype[Any]) -> bool:
    """Tell whether a file's elements are of a type, or are records or complex numbers of it."""
    if dtype.names:
        return all(_is_made_of(dtype[name].base, declared) for name in dtype.names)
    if dtype.kind == "c":
        return bool(np.finfo(dtype).dtype == declared)
    if dtype.itemsize != declared.itemsize:
        return False
    # A .npy file has no bf16 or 8-bit floats: it holds their bits, and a kernel may take those as integers.
    if is_small_float(declared):
        return dtype.kind in "uV"
    return dtype == declared or (dtype.kind in "bV" and declared.kind in "iu")


def _reads_the_same(array: Array, declared: np.dtype[Any]) -> bool:
    """Tell whether a `char*` is given data as bytes, or integers differ only in a sign that none of them uses."""
    if declared.kind not in "iu":
        return False
    if array.dtype.kind in "iu" and array.itemsize == declared.itemsize:
        return bool((array.view(f"i{array.itemsize}") >= 0).all())
    return declared.itemsize == 1 and (is_opaque(array) or type_name(array.dtype) not in ("f64", "i64"))


def _describe(parameter: KernelArgument) -> str:
    kind = parameter.type_name or ("pointer" if parameter.value_kind == "global_buffer" else f"{parameter.size} bytes")
    return f"{kind} {parameter.name}" if parameter.name else kind
