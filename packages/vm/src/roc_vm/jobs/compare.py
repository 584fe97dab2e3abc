"""Compares a buffer with what it should hold."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from roc_vm.jobs.types import Array, JobError, float_info, is_small_float, type_name

_CHUNK = 1 << 20
_RELATIVE_TOLERANCES = {4: 1e-5, 8: 1e-12}


@dataclass(frozen=True)
class Expectation:
    """The values that a buffer holds after a launch, within `atol + rtol * |expected|`. NaN equals NaN.

    If neither tolerance is given, integers must be equal. Floats get an `rtol` that suits their type, and values
    below the median magnitude may be off by as much as the median may: they are often what cancellation left.
    """

    name: str
    values: Array
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        if not all(0 <= (tolerance or 0) < math.inf for tolerance in (self.rtol, self.atol)):
            raise JobError(f"{self.name}: a tolerance must be a finite number, and not negative")

    def aligned_with(self, buffer: Array) -> Array:
        """Return one expected value for each element of a buffer. Raise if the two can't be compared."""
        values = self.values
        if _is_opaque(values) or _is_opaque(buffer):
            if values.itemsize != buffer.itemsize or (_is_opaque(buffer) and not _is_opaque(values)):
                hint = "say what its elements are, as in bf16:x.npy"
                raise JobError(f"{self.name}: can't compare {buffer.dtype} with {values.dtype}; {hint}")
            values = values.view(buffer.dtype)
        if values.ndim == 0:
            return np.broadcast_to(values, buffer.size)
        shapes = buffer.squeeze().shape, values.squeeze().shape
        if values.size != buffer.size or (min(map(len, shapes)) > 1 and shapes[0] != shapes[1]):
            raise JobError(f"{self.name} has the shape {buffer.shape}, but its expected values have {values.shape}")
        return values.reshape(-1)

    def mismatch(self, buffer: Array) -> str | None:
        """Describe how a buffer differs, or return None if it is as expected."""
        actual, expected = buffer.reshape(-1), self.aligned_with(buffer)
        rtol, atol = self._tolerances(actual, expected)
        count, first = 0, -1
        for start in range(0, actual.size, _CHUNK):
            wrong = np.flatnonzero(
                ~_close(actual[start : start + _CHUNK], expected[start : start + _CHUNK], rtol, atol)
            )
            if wrong.size and not count:
                first = start + int(wrong[0])
            count += wrong.size
        if not count:
            return None
        index = ", ".join(map(str, np.unravel_index(first, buffer.shape)))
        tolerance = f" (rtol {rtol:.3g}, atol {atol:.3g})" if rtol or atol else ""
        return (
            f"{self.name}: {count} of {actual.size} {type_name(buffer.dtype)} values differ{tolerance}; "
            f"the first, at [{index}], is {actual[first]!s} and should be {expected[first]!s}"
        )

    def _tolerances(self, actual: Array, expected: Array) -> tuple[float, float]:
        if self.rtol is not None or self.atol is not None or actual.dtype.kind in "biu" or _is_opaque(actual):
            return self.rtol or 0.0, self.atol or 0.0
        limits = float_info(actual.dtype)
        rtol = _RELATIVE_TOLERANCES.get(limits.bits // 8) or float(limits.eps) * (2 if limits.bits > 8 else 0.5)
        sample = np.abs(_widened(expected[:: expected.size // 4096 | 1]))
        sample = np.sort(sample[np.isfinite(sample)])
        return rtol, rtol * float(sample[(sample.size - 1) // 2]) if sample.size else 0.0


def _is_opaque(array: Array) -> bool:
    return array.dtype.kind == "V" and not is_small_float(array.dtype)


def _widened(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _close(actual: Array, expected: Array, rtol: float, atol: float) -> Array:
    if _is_opaque(actual) or (actual.dtype.kind in "biu" and expected.dtype.kind in "biu" and not rtol and not atol):
        equal: Array = actual == expected
        return equal
    with np.errstate(all="ignore"):
        close: Array = np.isclose(_widened(actual), _widened(expected), rtol, atol, equal_nan=True)
        # A value that was written down in a wider type, such as 0.1, stands for the nearest that the buffer holds.
        if actual.dtype.kind not in "biuc" and expected.dtype.kind != "c":
            close |= (actual == expected.astype(actual.dtype)) & np.isfinite(actual)
        return close
