"""Works a thing out only once, more quickly than `functools.cache`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Result = TypeVar("Result")

_LIMIT = 1 << 16


class Memo(dict[Key, Result]):
    """A function's results, looked up at the speed of a dict. It starts afresh when it has grown large."""

    __slots__ = ("_function",)

    def __init__(self, function: Callable[[Key], Result]) -> None:
        self._function = function

    def __missing__(self, key: Key) -> Result:
        if len(self) >= _LIMIT:
            self.clear()
        result = self[key] = self._function(key)
        return result
