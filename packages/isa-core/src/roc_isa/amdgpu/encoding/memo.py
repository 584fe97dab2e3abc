"""Two ways to work a thing out only once, both quicker than those in functools."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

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


if TYPE_CHECKING:
    from functools import cached_property as lazy
else:

    class lazy:
        """`functools.cached_property`, without the lock that it takes before Python 3.12."""

        def __init__(self, function):
            self._function, self._name, self.__doc__ = function, function.__name__, function.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self._name] = self._function(instance)
            return value


__all__ = ["Memo", "lazy"]
