"""Kernel arguments as text: `f32:2.5`, `x=x.npy`, `y=out:f32:1024`."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from roc_vm.jobs.types import (
    Array,
    JobError,
    Number,
    converted,
    find_number,
    find_type,
    is_small_float,
    parse_numbers,
    parse_shape,
    parse_type,
    typed_numbers,
)

_NAMED = re.compile(r"\s*([A-Za-z_][\w.]*|\d+)\s*=(.*)", re.DOTALL)
_NUMPY_FILE = re.compile(r"(.*\.np[yz])(?::(.+))?", re.IGNORECASE | re.DOTALL)
_FORMS = "2.5, f32:2.5, x.npy, out:f32:1024, arange:i32:4x4, f32:1,2,3 or null"


class Reference(NamedTuple):
    """The address of another buffer, by its name."""

    name: str


class Struct(NamedTuple):
    """A struct that is passed by value, laid out as C does."""

    fields: tuple[np.generic | Reference, ...]


Value = Array | np.generic | Number | bytes | Reference | Struct | None


@dataclass(frozen=True)
class Argument:
    """One argument or buffer of a launch."""

    name: str | None
    value: Value
    is_output: bool = False
    """Whether to show it even if the kernel leaves it as it was."""
    is_untyped_file: bool = False
    """Whether its element type is what a file happened to have."""
    is_from_launch_file: bool = False
    """Version 1 of that format lets it have a label of its own, and a file that reads the same as the right type."""


def parse_arguments(texts: Iterable[str], folder: Path = Path(), first_seed: int = 0) -> list[Argument]:
    """Return the arguments of a launch. Each `random:` one is seeded with its position."""
    return [parse_argument(text, folder, seed) for seed, text in enumerate(texts, first_seed)]


def parse_argument(text: str, folder: Path = Path(), seed: int = 0) -> Argument:
    """Return the argument that `[NAME=]VALUE` describes. Paths start from `folder`."""
    name, value = split_name(text)
    with _blaming(text):
        head = value.partition(":")[0].strip().lower()
        untyped = bool(_NUMPY_FILE.fullmatch(value)) and find_type(head) is None
        return Argument(name, _parse_value(value, folder, seed), head == "out", untyped)


def parse_expected(text: str, folder: Path = Path()) -> Array:
    """Return what a buffer should hold: any buffer or scalar, or bare numbers."""
    with _blaming(text):
        if find_number(text.partition(",")[0]) is None:
            value = _parse_value(text.strip(), folder, 0)
            if not isinstance(value, np.ndarray | np.generic):
                raise JobError("an expected result is a number, a list of numbers or a buffer")
            return np.asarray(value)
        numbers = parse_numbers(text)
        whole = all(isinstance(number, int) for number in numbers)
        array = typed_numbers(numbers, parse_type("f64" if not whole else "i64" if min(numbers) < 0 else "u64"))
        return array if "," in text else array.reshape(())


def split_name(text: str) -> tuple[str | None, str]:
    """Return the two parts of `[NAME=]REST`."""
    match = _NAMED.fullmatch(text)
    return (match[1], match[2].strip()) if match else (None, text.strip())


@contextlib.contextmanager
def _blaming(text: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, MemoryError) as error:
        reason = "too large for this machine's memory" if isinstance(error, MemoryError) else error
        shown = text if len(text) < 200 else f"{text[:200]}..."
        raise JobError(f"{shown!r}: {getattr(reason, 'strerror', None) or reason}") from None


def _parse_value(text: str, folder: Path, seed: int) -> Value:
    head, colon, rest = text.partition(":")
    head, rest = head.strip().lower(), rest.strip()
    if colon and head in _FILLS:
        return _filled(head, rest, seed)
    if colon and head == "struct":
        return Struct(tuple(map(_parse_field, rest.split(","))))
    if colon and head == "bytes":
        return _parse_bytes(rest, folder)
    if colon and (dtype := find_type(head)) is not None:
        return _typed(rest, dtype, folder)
    if match := _NUMPY_FILE.fullmatch(text):
        return _load(folder / match[1], match[2])
    if text.startswith("@"):
        return Reference(text[1:])
    if head == "null" and not colon:
        return None
    if (number := find_number(text)) is not None:
        return number
    raise JobError(f"not an argument; write one such as {_FORMS}")


def _typed(text: str, dtype: np.dtype[Any], folder: Path) -> Array | np.generic:
    if match := _NUMPY_FILE.fullmatch(text):
        array = _load(folder / match[1], match[2])
        holds_bits = array.dtype.kind == "V" or (array.dtype.kind == "u" and is_small_float(dtype))
        return array.view(dtype) if holds_bits and array.itemsize == dtype.itemsize else converted(array, dtype)
    if text.lower().endswith(".bin"):
        data = np.fromfile(_regular(folder / text), np.uint8)
        if data.size % dtype.itemsize:
            raise JobError(f"its {data.size} bytes are not a whole number of elements")
        return data.view(dtype)
    array = typed_numbers(parse_numbers(text), dtype)
    return array if "," in text else array[0]


def _load(path: Path, member: str | None) -> Array:
    """Return the array in a .npy file, or one of those in a .npz file, in C order and this machine's byte order."""
    with _regular(path).open("rb") as file:
        try:
            found = np.load(file)
            members = list(getattr(found, "files", ()))
            member = members[0] if member is None and len(members) == 1 else member
            array = found[member] if member in members else found
        except MemoryError:
            raise
        except Exception:  # What a damaged file raises depends on where the damage is.
            raise JobError("not a NumPy file of numbers, or a damaged one") from None
    if not isinstance(array, np.ndarray) or (member is not None and member not in members):
        raise JobError(f"name one of its arrays after a colon: {', '.join(members) or 'it has no named ones'}")
    if array.dtype.kind not in "biufcV":
        raise JobError(f"its elements are not numbers but {array.dtype}")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def _regular(path: Path) -> Path:
    path.stat()
    if not path.is_file():
        raise JobError("not a regular file")
    return path


def _parse_field(text: str) -> np.generic | Reference:
    if text.strip().startswith("@"):
        return Reference(text.strip()[1:])
    name, _, number = text.partition(":")
    field: np.generic = typed_numbers(parse_numbers(number), parse_type(name))[0]
    return field


def _parse_bytes(text: str, folder: Path) -> bytes:
    if match := _NUMPY_FILE.fullmatch(text):
        return _load(folder / match[1], match[2]).tobytes()
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise JobError("write the bytes in hexadecimal, or name a .npy file") from None


def _filled(fill: str, text: str, seed: int) -> Array:
    name, colon, shape_text = text.partition(":")
    if not colon:
        raise JobError(f"give a type and a shape, as in {fill}:f32:1024")
    dtype, shape = parse_type(name), parse_shape(shape_text)
    if math.prod(max(size, 1) for size in shape) >= 1 << 56:
        raise MemoryError
    return _FILLS[fill](math.prod(shape), dtype, seed).reshape(shape)


def _random(count: int, dtype: np.dtype[Any], seed: int) -> Array:
    generator = np.random.default_rng(seed)
    if dtype.kind in "iu":
        return generator.integers(0, 100, count, dtype)
    return generator.random(count, np.float64 if dtype.itemsize == 8 else np.float32).astype(dtype, copy=False)


_FILLS: dict[str, Callable[[int, np.dtype[Any], int], Array]] = {
    "out": lambda count, dtype, _: np.zeros(count, dtype),
    "zeros": lambda count, dtype, _: np.zeros(count, dtype),
    "ones": lambda count, dtype, _: np.ones(count, dtype),
    "arange": lambda count, dtype, _: converted(np.arange(count), dtype),
    "random": _random,
}
