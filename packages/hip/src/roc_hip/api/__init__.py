"""HIP's functions, under their C names and by subject.

The types of a function's parameters, from `roc_hip.runtime.abi`, say how C passes them. It returns nothing for
hipSuccess, and raises `HipError` for any other status.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable

_SUBJECTS = ("devices", "memory", "copies", "launches", "streams", "library", "modules", "pools", "capture")
_SUBJECTS_OF_FEW = ("graphs", "nodes", "rtc")
"""Last, since a subject is imported only when those before it lack a function."""


def find_function(symbol: str) -> Callable[..., int | None] | None:
    """Return the function behind an exported symbol, if there is one."""
    mangled = re.match(r"_Z(\d+)(\w+)", symbol)
    name = mangled[2][: int(mangled[1])] if mangled else symbol.removesuffix("_spt")
    found = (
        getattr(importlib.import_module(f"{__name__}.{each}"), name, None) for each in _SUBJECTS + _SUBJECTS_OF_FEW
    )
    return next(filter(None, found), None)
