"""Another name for `roc_vm.runtime.state`."""

from roc_vm.runtime.state import *  # noqa: F403
