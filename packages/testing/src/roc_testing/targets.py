"""Which architectures to test on."""

from __future__ import annotations

import re
from collections.abc import Iterable

from roc_isa import architectures, get_architecture
from roc_isa.amdgpu.objects.targets import requested_target


def one_of_each_family() -> list[str]:
    """Return the first processor of each installed family of GPUs."""
    families = dict.fromkeys(each.family for each in architectures() if each.isa == "amdgpu")
    return [get_architecture(family).name for family in families]


def parse_targets(texts: Iterable[str]) -> list[str]:
    """Return the targets in lists such as `gfx942,rdna3`, once each. `all` is one of each family."""
    names = [name for text in texts for name in re.findall(r"[^,\s]+", text.lower())]
    groups = (one_of_each_family() if name == "all" else [str(requested_target(name))] for name in names)
    return list(dict.fromkeys(target for group in groups for target in group))


def processor(target: str) -> str:
    """Return a target without its features."""
    return target.partition(":")[0]
