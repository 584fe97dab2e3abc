"""The hooks that a plugin may implement. Plugins register through the `roc` entry-point group.

Every hook but `roc_architectures` is called at most once for a processor, when that processor first needs it,
and on every plugin: return None for a processor that you have nothing for. Any plugin may extend another's
processors.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from roc_isa.architecture import Architecture

HOOK_VERSION = 1
"""The version of these hooks. A plugin states the one that it was written for as `ROC_HOOK_VERSION`."""

hookspec = pluggy.HookspecMarker("roc")
hookimpl = pluggy.HookimplMarker("roc")


@hookspec
def roc_architectures() -> Iterable[Architecture] | None:
    """Return the processors that the plugin adds. This runs at start-up, so it must load no tables."""
