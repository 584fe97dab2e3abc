"""Finds the installed plugins and calls their hooks. A plugin that fails is set aside by name."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from importlib.metadata import entry_points
from typing import Any

import pluggy

from roc_isa import hooks
from roc_isa.architecture import Architecture
from roc_isa.errors import PluginError, UnknownArchitecture

TARGET_FEATURES = frozenset(name + sign for name in ("xnack", "sramecc") for sign in "+-")


class PluginWarning(UserWarning):
    """A plugin failed, and roc goes on without it."""


class Registry:
    """The plugins of one process, and what their hooks have returned."""

    def __init__(self) -> None:
        self.broken: dict[str, str] = {}
        """Why each plugin that was set aside failed, by its name."""
        self._manager = pluggy.PluginManager("roc")
        self._manager.add_hookspecs(hooks)
        self.engines: dict[str, Callable[..., Any]] = {}
        """What makes each engine that a plugin adds, by name."""
        self.targets: dict[Architecture, Any] = {}
        """What `roc_isa.target` has made of the answers so far."""
        self._results: dict[tuple[str, Architecture], list[Any]] = {}
        self._providers: dict[str, list[tuple[str, Architecture]]] = {}

    @property
    def plugins(self) -> dict[str, object]:
        """The working plugins, by name."""
        return dict(self._manager.list_name_plugin())

    def load_installed(self) -> None:
        """Register every plugin in the `roc` entry-point group."""
        # The root wheel and a package that is installed beside it declare the same entry.
        entries = {(entry.name, entry.value): entry for entry in entry_points(group="roc")}
        for entry in sorted(entries.values(), key=lambda entry: entry.name):
            try:
                plugin = entry.load()
            except Exception as error:
                self._set_aside(entry.name, error)
            else:
                self.register(entry.name, plugin)

    def register(self, name: str, plugin: object) -> None:
        """Add a plugin: a module or object whose functions are marked with `roc_isa.hookimpl`."""
        if self._manager.has_plugin(name):
            self._set_aside(f"{name} (second)", PluginError(f"two plugins are named {name!r}"))
            return
        try:
            version = getattr(plugin, "ROC_HOOK_VERSION", hooks.HOOK_VERSION)
            if version != hooks.HOOK_VERSION:
                raise PluginError(f"it is written for hook version {version}, and this roc has {hooks.HOOK_VERSION}")
            self._manager.register(plugin, name)
            self._manager.check_pending()
            provided = [(arch.name, arch) for arch in getattr(plugin, "roc_architectures", list)() or ()]
            engines = dict(getattr(plugin, "roc_engines", dict)() or {})
            for taken in engines.keys() & self.engines.keys():
                raise PluginError(f"another plugin has an engine named {taken!r}")
        except Exception as error:
            self._set_aside(name, error)
            return
        for arch_name, arch in provided:
            self._providers.setdefault(arch_name, []).append((name, arch))
        self.engines |= engines
        self._results.clear()
        self.targets.clear()

    def architectures(self) -> list[Architecture]:
        """Return every processor, by family number and then in its plugin's order."""
        return sorted((claims[0][1] for claims in self._providers.values()), key=lambda arch: arch.number)

    def architecture(self, target: str | Architecture) -> Architecture:
        """Return the processor for a name such as `gfx942`, `cdna3` or `gfx90a:xnack+`."""
        if isinstance(target, Architecture):
            return target
        name, *features = str(target).strip().lower().split(":")
        for feature in features:
            if feature not in TARGET_FEATURES:
                raise UnknownArchitecture(f"unknown target feature {feature!r} in {target!r}: try xnack+ or sramecc-")
        if name not in self._providers:
            family = name.replace(".", "_")
            name = next((arch.name for arch in self.architectures() if arch.family == family), name)
        claims = self._providers.get(name)
        if not claims:
            raise UnknownArchitecture(self._describe_unknown(name))
        if len(claims) > 1:
            plugins = " and ".join(repr(plugin) for plugin, _ in claims)
            raise PluginError(f"plugins {plugins} both provide {name}: uninstall one of them")
        return claims[0][1]

    def collect(self, hook: str, arch: Architecture, starting_with: Sequence[Any] = ()) -> list[Any]:
        """Return each plugin's answer to a hook, that of the processor's own plugin first. The hook runs once.

        Only `roc_isa.target` calls this.
        """
        if (hook, arch) not in self._results:
            owners = [plugin for plugin, _ in self._providers.get(arch.name, ())]
            implementations = getattr(self._manager.hook, hook).get_hookimpls()
            results = list(starting_with)
            for implementation in sorted(implementations, key=lambda each: each.plugin_name not in owners):
                name = implementation.plugin_name
                try:
                    result = implementation.function(*[arch for _ in implementation.argnames])
                    if result is not None and name not in owners:
                        from roc_isa.answers import checked

                        result = checked(hook, arch, result, results)
                except Exception as error:
                    if name in owners:
                        raise PluginError(f"plugin {name!r} failed in {hook}: {_summary(error)}") from error
                    self._set_aside(name, error)
                    continue
                if result is not None:
                    results.append(result)
            self._results[hook, arch] = results
        return self._results[hook, arch]

    def _set_aside(self, name: str, error: Exception) -> None:
        if self._manager.has_plugin(name):
            self._manager.unregister(name=name)
        self.broken[name] = _summary(error)
        warnings.warn(f"plugin {name!r} is broken and was skipped: {self.broken[name]}", PluginWarning, stacklevel=2)

    def _describe_unknown(self, name: str) -> str:
        import difflib

        known = [*self._providers, *(arch.family for arch in self.architectures())]
        close = difflib.get_close_matches(name, known, n=1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        broken = f"; broken plugins: {', '.join(self.broken)}" if self.broken else ""
        return f"no installed plugin provides architecture {name!r}{hint}; `roc archs` lists those that are{broken}"


def _summary(error: Exception) -> str:
    message = " ".join(str(error).split())
    return message if isinstance(error, PluginError) else f"{type(error).__name__}: {message}"


@functools.cache
def registry() -> Registry:
    """Return this process's registry, with the installed plugins loaded."""
    installed = Registry()
    installed.load_installed()
    return installed


def architectures() -> list[Architecture]:
    """Return every installed processor."""
    return registry().architectures()


def get_architecture(target: str | Architecture) -> Architecture:
    """Return the installed processor for a name such as `gfx942`, `cdna3` or `gfx90a:xnack+`."""
    return registry().architecture(target)
