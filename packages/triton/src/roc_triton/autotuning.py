"""What `triton.autotune` does on roc, where a configuration's time says nothing about a GPU.

Triton asks for the time of each configuration in turn, and takes the least. Here the first that fits the target takes
no time and the others take for ever, so they need not be compiled.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources

from roc_isa import Unsupported
from roc_triton.backend.driver import RocDriver
from roc_triton.errors import AutotuneMismatch

if TYPE_CHECKING:
    from roc_triton.results import Results

_QUANTILES = 3
"""Triton expects a median time and two others."""


@dataclass
class _Choice:
    """The first configuration that fitted, in one call of an autotuned kernel."""

    call: object
    """The tuner's `nargs`, which it makes anew for each call."""
    config: Any
    results: Results | None = None
    """What it computed, if the others are to be compared with it."""


_choices: weakref.WeakKeyDictionary[Any, _Choice | None] = weakref.WeakKeyDictionary()
"""For each tuner that has run on roc, its choice in the call that is under way."""


@functools.cache
def install() -> None:
    """Change Triton's autotuner, for as long as the active driver is roc's."""
    _replace("_bench", _bench)
    _replace("check_disk_cache", _without_disk_cache)
    run = Autotuner.run

    @functools.wraps(run)
    def run_and_let_go(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return run(tuner, *args, **kwargs)
        finally:
            if _choices.get(tuner):
                _choices[tuner] = None  # It holds the call's tensors.

    Autotuner.run = run_and_let_go


def forget_choices() -> None:
    """Make the tuners choose again. They don't know that a choice holds for one target only."""
    for tuner in list(_choices):
        if isinstance(tuner.cache, dict):
            tuner.cache.clear()
    _choices.clear()


def _replace(name: str, ours: Callable[..., Any]) -> None:
    theirs = getattr(Autotuner, name)

    @functools.wraps(theirs)
    def method(*args: Any, **kwargs: Any) -> Any:
        return (ours if isinstance(driver.active, RocDriver) else theirs)(*args, **kwargs)

    setattr(Autotuner, name, method)


def _without_disk_cache(tuner: Any, key: object, configs: object, tune: Callable[[], None]) -> bool:
    """Keep roc's choices out of Triton's cache, where a real GPU would take them for its best."""
    tune()
    return False


def _bench(tuner: Any, /, *args: Any, config: Any, **meta: Any) -> list[float]:
    if conflicts := meta.keys() & config.kwargs.keys():
        raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)}. The autotuner sets them.")
    first = _choices.setdefault(tuner, None)
    if first and first.call is not tuner.nargs:
        first = None
    keywords = meta | config.all_kwargs()
    if driver.active.autotune == "all" and not meta.get("warmup"):
        results = _try_out(tuner, config, args, keywords)
        if results and not first:
            _choices[tuner] = _Choice(tuner.nargs, config, results)
            return [0.0] * _QUANTILES
        if results and first and first.results and (difference := first.results.difference(results)):
            name = tuner.base_fn.__name__
            raise AutotuneMismatch(f"{name}: {difference}, under ({first.config}) and ({config})")
    elif not first and _launcher(tuner, config, args, keywords):
        _choices[tuner] = _Choice(tuner.nargs, config)
        return [0.0] * _QUANTILES
    return [math.inf] * _QUANTILES


def _launcher(tuner: Any, config: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Compile a configuration, and return its launcher, or None if it doesn't fit the target."""
    if config.pre_hook:  # It may set a descriptor's block shape, which is part of the kernel's type.
        config.pre_hook(tuner.nargs | keywords)
    try:
        launcher = tuner.fn.run(*args, **keywords | {"warmup": True}).run
    except (OutOfResources, CompileTimeAssertionFailure):
        return None
    # A kernel that was found too large before has a function that raises, in place of a launcher.
    return launcher if isinstance(launcher, driver.active.launcher_cls) else None


def _try_out(tuner: Any, config: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Results | None:
    """Run a configuration, if it fits. Return what it leaves in the arguments, and put them back as they were."""
    from roc_triton.results import Snapshot

    named = tuner.nargs | keywords
    with Snapshot(named) as before:
        if not (launcher := _launcher(tuner, config, args, keywords)):
            return None
        if launcher.makes_pointers:
            raise Unsupported(f"{tuner.base_fn.__name__} makes pointers, so its configurations can't be compared")
        tuner.pre_hook(named)
        failure = None
        try:
            tuner.fn.run(*args, **keywords)
            return before.results()
        except Exception as error:
            failure = error
            error.add_note(f"The configuration was ({config}).")
            raise
        finally:
            tuner.post_hook(named, exception=failure)
