"""Activates roc's packages for PyTorch and Triton as soon as those are imported.

Every Python under `roc exec` runs this as it starts, so it imports only what Python has loaded by then.
"""

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_PACKAGES = {"torch": "roc_torch", "triton": "roc_triton"}
"""The package that is activated after each library's import."""


class _Finder:
    """Finds nothing by itself. It wraps the loaders that the other finders choose, to learn when an import ends."""

    activates_roc = True

    def __init__(self) -> None:
        self.waiting: dict[int, list[str]] = {}
        """For each thread that is inside a watched import: the libraries that it has imported meanwhile."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        # Our own modules are watched too: one that imports its library can't be activated while it is half loaded.
        if name not in _PACKAGES and name.partition(".")[0] not in _PACKAGES.values():
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _Loader(spec, self)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, spec: "ModuleSpec", finder: _Finder) -> None:
        self._spec, self._waiting = spec, finder.waiting
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        thread = _thread.get_ident()
        is_outermost = thread not in self._waiting
        libraries = self._waiting.setdefault(thread, [])
        try:
            self._loader.exec_module(module)
            if self._spec.name in _PACKAGES:
                libraries.append(self._spec.name)
            while is_outermost and libraries:
                _activate(libraries.pop(0))
        finally:
            if is_outermost:
                del self._waiting[thread]


def _activate(library: str) -> None:
    import importlib.util

    package = _PACKAGES[library]
    if importlib.util.find_spec(package) is None:
        problem = f"{package.replace('_', '-')} is not installed for {sys.executable}"
    else:
        from roc_isa import RocError

        try:
            importlib.import_module(package).activate()
        except RocError as error:
            problem = str(error)
        else:
            return
    message = f"roc: {library} can't use the emulated GPU: {problem}"
    if os.environ.get("ROC_EXEC"):
        raise SystemExit(message)  # Libraries would catch an ImportError, and their GPU tests would be skipped.
    sys.stderr.write(message + "\n")


def install() -> None:
    """Activate for the libraries that are imported already, and watch for the others."""
    if not any(getattr(finder, "activates_roc", False) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        for library in [each for each in _PACKAGES if sys.modules.get(each)]:
            _activate(library)


def _run_hidden_sitecustomize() -> None:
    """Import the `sitecustomize` that Python would have found without ours, if there is one."""
    folder, ours = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [each for each in sys.path if each != folder]
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    install()
    _run_hidden_sitecustomize()
