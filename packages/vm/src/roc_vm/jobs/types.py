"""Element types, and numbers of those types, as text."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roc_isa import RocError

Array = NDArray[Any]
Number = int | float

_NAMES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "fp8": "float8_e4m3fn",
    "bf8": "float8_e5m2",
    "fp8fnuz": "float8_e4m3fnuz",
    "bf8fnuz": "float8_e5m2fnuz",
}
_SHORT_NAMES = {name: short for short, name in _NAMES.items()}
_C_NAMES = {
    "half": "f16",
    "float": "f32",
    "double": "f64",
    "char": "i8",
    "uchar": "u8",
    "short": "i16",
    "ushort": "u16",
}
_C_NAMES |= {"int": "i32", "uint": "u32", "long": "i64", "ulong": "u64", "fp16": "f16", "fp32": "f32", "fp64": "f64"}
_DEVICE_NAMES = {"bool": "u8", "size": "u64", "half2": "f16", "bfloat162": "bf16"}
_INTEGER = re.compile(r"[+-]?(0x[0-9a-f_]+|[0-9][0-9_]*)", re.IGNORECASE)


class JobError(RocError, ValueError):
    """The description of a launch is wrong."""


def find_type(name: str) -> np.dtype[Any] | None:
    """Return the type with a short name (`f32`), NumPy's (`float32`) or OpenCL's (`float`)."""
    name = name.strip().lower()
    name = _C_NAMES.get(name, name)
    name = _NAMES.get(name, name)
    if name not in _SHORT_NAMES:
        return None
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def element_type(declaration: str) -> np.dtype[Any] | None:
    """Return the built-in type that a parameter of OpenCL C or C++ is, points to, or is a vector of."""
    name = "".join(re.sub(r"\b(const|volatile|(__)?restrict|signed)\b", "", declaration).split()).removesuffix("*")
    name = re.sub(r"^unsigned$", "uint", name).replace("unsigned", "u").replace("longlong", "long")
    # OpenCL's `float16` and `int8` are vectors, unlike `_Float16` and `int8_t`.
    if (vector := re.fullmatch(r"([a-z]+)(2|3|4|8|16|vector\[\d+\])", name)) and vector[1] in _C_NAMES:
        return find_type(vector[1])
    name = re.sub(r"^_*(hip_)?|_t$", "", name)
    return find_type(_DEVICE_NAMES.get(name, name))


def parse_type(name: str) -> np.dtype[Any]:
    """Return the type with a name, or raise."""
    dtype = find_type(name)
    if dtype is None:
        raise JobError(f"unknown type {name!r}: use one of {' '.join(_NAMES)}")
    return dtype


def type_name(dtype: np.dtype[Any]) -> str:
    """Return a type's short name."""
    return _SHORT_NAMES.get(dtype.name, dtype.name)


def is_small_float(dtype: np.dtype[Any]) -> bool:
    """Tell whether a type is one of ml_dtypes'. A .npy file keeps only the size of those."""
    return dtype.type.__module__ == "ml_dtypes"


def is_opaque(array: Array) -> bool:
    """Tell whether an array's elements are raw bytes or records, and no numbers."""
    return array.dtype.kind == "V" and not is_small_float(array.dtype)


def float_info(dtype: np.dtype[Any]) -> Any:
    """Return the limits of a floating-point type."""
    if not is_small_float(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def find_number(text: str) -> Number | None:
    """Return the integer, in decimal or hexadecimal, or the float that a text is."""
    text = text.strip()
    try:
        return int(text, 16 if "x" in text.lower() else 10) if _INTEGER.fullmatch(text) else float(text)
    except ValueError:
        return None


def parse_numbers(text: str) -> list[Number]:
    """Return the numbers of a list with commas between them."""
    numbers = []
    for item in text.strip().removesuffix(",").split(","):
        if (number := find_number(item)) is None:
            raise JobError(f"{item.strip()[:40]!r} is not a number")
        numbers.append(number)
    return numbers


def parse_shape(text: str, what: str = "the shape") -> tuple[int, ...]:
    """Return the sizes in `4`, `4x2` or `4,2`."""
    if not re.fullmatch(r"\s*[0-9]{1,19}(\s*[x,]\s*[0-9]{1,19}){0,31}\s*", text, re.IGNORECASE):
        raise JobError(f"{what} {text[:40]!r} is not a size, such as 256 or 16x16")
    return tuple(map(int, re.findall(r"\d+", text)))


def typed_numbers(numbers: Sequence[Number], dtype: np.dtype[Any]) -> Array:
    """Return numbers as an array of a type that holds them: integers exactly, floats but for rounding."""
    if dtype.kind not in "iu":
        if any(isinstance(number, int) and number.bit_length() > 1023 for number in numbers):
            raise JobError(f"a number doesn't fit in {type_name(dtype)}")
        return converted(np.array(numbers, np.float64), dtype)
    limits = np.iinfo(dtype)
    for number in numbers:
        if not limits.min <= number <= limits.max or number != math.floor(number):
            raise JobError(f"{number} doesn't fit in {type_name(dtype)}")
    return np.array([int(number) for number in numbers], dtype)


def converted(array: Array, dtype: np.dtype[Any]) -> Array:
    """Return an array's values in another type, which must hold them: integers exactly, floats but for rounding."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise JobError(f"its {array.dtype} elements can't be converted to {type_name(dtype)}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        lost = result != array if dtype.kind in "iu" else np.isfinite(result) != np.isfinite(array)
    if lost.any():
        raise JobError(f"{array[lost][0]} doesn't fit in {type_name(dtype)}")
    return result
