"""The `[arch.NAME]` sections of a launch file, and the targets that each applies to."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from roc_isa import architectures, get_architecture
from roc_isa.amdgpu.objects.targets import requested_target
from roc_vm.jobs import JobError


class Section(NamedTuple):
    """Other values of a launch file's keys, for some targets."""

    name: str
    """As the file spells it."""
    keys: dict[str, Any]
    processors: tuple[str, ...]
    is_family: bool
    features: Mapping[str, bool]
    """Those that a target must set, as xnack in `gfx90a:xnack+`."""

    def applies_to(self, target: str) -> bool:
        """Tell whether its keys hold for a target."""
        wanted = requested_target(target)
        return wanted.processor in self.processors and self.features.items() <= wanted.features.items()

    def targets(self) -> list[str]:
        """Return the plainest target that it applies to, for each of its processors."""
        return [str(requested_target(each)._replace(features=self.features)) for each in self.processors]


def parse_sections(tables: Mapping[str, dict[str, Any]]) -> list[Section]:
    """Return the sections, each after those that it overrides: families, processors, and then target ids."""
    sections: dict[object, Section] = {}
    for name, keys in tables.items():
        section = _section(name, keys)
        other = sections.setdefault((section.processors, section.is_family, *sorted(section.features.items())), section)
        if other is not section:
            raise JobError(f"[arch.{other.name}] and [arch.{name}] are for the same targets: merge them")
    return sorted(sections.values(), key=lambda each: (not each.is_family, len(each.features)))


def _section(name: str, keys: dict[str, Any]) -> Section:
    text = name.strip().lower()
    if text in ("", "all") or re.search(r"[,\s]", text):
        raise JobError(f"[arch.{name}] must name one family, processor or target id; keys for all go at the top")
    arch = get_architecture(text)
    is_family = text.partition(":")[0] != arch.name
    members = [each for each in architectures() if each.family == arch.family] if is_family else [arch]
    processors = tuple(each.name for each in members if each.isa == "amdgpu")
    return Section(name, keys, processors, is_family, requested_target(text).features)
