"""Compares a buffer with what it should hold."""

from __future__ import annotations

import sys
from dataclasses import dataclass

import numpy as np

from roc_vm.jobs.types import Array, JobError, float_info, is_opaque, type_name

_CHUNK = 1 << 20
_RELATIVE_TOLERANCES = {4: 1e-5, 8: 1e-12}


@dataclass(frozen=True)
class Expectation:
    """The values that a buffer holds after a launch, within `atol + rtol * |expected|`. NaN equals NaN.

    If neither tolerance is given, integers must be equal, and floats get an `rtol` that suits their type. What one
    element may be off by never depends on the others.
    """

    name: str
    values: Array
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        if not all(0 <= (tolerance or 0) <= sys.float_info.max for tolerance in (self.rtol, self.atol)):
            raise JobError(f"{self.name}: a tolerance must be a finite number, and not negative")

    def aligned_with(self, buffer: Array) -> Array:
        """Return one expected value for each element of a buffer. Raise if the two can't be compared."""
        values = self.values
        if is_opaque(values) or is_opaque(buffer):
            if values.itemsize != buffer.itemsize or (is_opaque(buffer) and not is_opaque(values)):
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
        is_default = self.rtol is None and self.atol is None
        rtol, atol = _default_tolerances(actual) if is_default else (float(self.rtol or 0), float(self.atol or 0))
        count, first, largest = 0, -1, 0.0
        for start in range(0, actual.size, _CHUNK):
            got, wanted = actual[start : start + _CHUNK], expected[start : start + _CHUNK]
            wrong = np.flatnonzero(~_close(got, wanted, rtol, atol))
            if wrong.size and not count:
                first = start + int(wrong[0])
            if wrong.size and (rtol or atol) and not is_opaque(actual):
                with np.errstate(all="ignore"):
                    largest = np.abs(_widened(got[wrong]) - _widened(wanted[wrong])).max(initial=largest)
            count += wrong.size
        if not count:
            return None
        index = ", ".join(map(str, np.unravel_index(first, buffer.shape)))
        amount = f" by up to {largest:.3g}" if largest > 0 else ""
        tolerance = f" (rtol {rtol:.3g}, atol {self.atol or 0:.3g})" if rtol or atol else ""
        return (
            f"{self.name}: {count} of {actual.size} {type_name(buffer.dtype)} values differ{amount}{tolerance}; "
            f"the first, at [{index}], is {actual[first]!s} and should be {expected[first]!s}"
        )


def _default_tolerances(actual: Array) -> tuple[float, float]:
    """Return `rtol` and `atol`. The latter is only there for subnormals, which have fewer digits than `rtol` asks."""
    if actual.dtype.kind in "biu" or is_opaque(actual):
        return 0.0, 0.0
    limits = float_info(actual.dtype)
    rtol = _RELATIVE_TOLERANCES.get(limits.bits // 8) or float(limits.eps) * (2 if limits.bits > 8 else 0.5)
    return rtol, rtol * float(limits.smallest_normal) if limits.bits > 8 else 0.0


def _widened(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _close(actual: Array, expected: Array, rtol: float, atol: float) -> Array:
    if is_opaque(actual) or (actual.dtype.kind in "biu" and expected.dtype.kind in "biu" and not rtol and not atol):
        equal: Array = actual == expected
        return equal
    with np.errstate(all="ignore"):
        close: Array = np.isclose(_widened(actual), _widened(expected), rtol, atol, equal_nan=True)
        # A value that was written down in a wider type, such as 0.1, stands for the nearest that the buffer holds.
        if actual.dtype.kind not in "biuc" and expected.dtype.kind != "c":
            close |= (actual == expected.astype(actual.dtype)) & np.isfinite(actual)
        return close
