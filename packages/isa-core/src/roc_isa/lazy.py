"""Work that is put off until it is needed: importing a package's public names, and computing an attribute."""

from __future__ import annotations

import ast
import functools
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any


def lazy_imports(module: str) -> Callable[[str], object]:
    """Return a `__getattr__` for a module, which makes each of its imports under `if TYPE_CHECKING:` on first use."""

    @functools.cache
    def sources() -> dict[str, str]:
        tree = ast.parse(Path(str(sys.modules[module].__file__)).read_bytes())
        imports = [each for statement in tree.body if isinstance(statement, ast.If) for each in statement.body]
        return {
            alias.name: str(each.module) for each in imports if isinstance(each, ast.ImportFrom) for alias in each.names
        }

    def find(name: str) -> object:
        if name.startswith("__") or name not in sources():
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        value = vars(sys.modules[module])[name] = getattr(__import__(sources()[name], fromlist=[name]), name)
        return value

    return find


def deferred(name: str) -> Callable[[], Any]:
    """Return a function that imports and returns what a name such as `package.module:Class` stands for."""
    return functools.cache(lambda: pkgutil.resolve_name(name))


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """`functools.cached_property` without the lock of Python 3.11, which is slow, and can hang a forked child."""

        def __init__(self, function):
            self._function, self._name, self.__doc__ = function, function.__name__, function.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._name, self._function(instance))
