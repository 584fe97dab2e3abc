"""The environment variables that change how kernels are launched."""

from __future__ import annotations

import os

from roc_vm.errors import LaunchError

_ON, _OFF = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def check_setting() -> bool | None:
    """Return whether `ROC_CHECK` turns the checks on or off, or None if it is unset or empty."""
    text = os.environ.get("ROC_CHECK", "")
    word = text.strip().lower()
    if word and word not in _ON + _OFF:
        raise LaunchError(f"ROC_CHECK is {text!r}: use 1 or 0")
    return word in _ON if word else None
