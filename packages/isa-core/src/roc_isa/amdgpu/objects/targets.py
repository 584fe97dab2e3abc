"""TargetId ids, such as `gfx90a:xnack+`: in text, in an ELF header's flags, and matched with each other."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from roc_isa.architecture import Architecture
from roc_isa.registry import architectures, get_architecture
from roc_isa.target import target

# Triples vary (`hipv4-amdgcn-amd-amdhsa--`, `amdgpu9.42-amd-amdhsa-unknown-`), so only the tail counts.
_TARGET_ID = re.compile(r"(?:^|-)(gfx\w{1,12}(?:-\w{1,12}){0,2})((?::\w+[+-]){0,4})(?:\+[\w+-]+)?$")
_FLAG_SHIFTS = {"sramecc": 10, "xnack": 8}
_ANY, _OFF, _ON = 1, 2, 3
_SUPPORT = {"sramecc": "sramecc-support", "xnack": "xnack-support"}
_GENERIC_VERSION = 1 << 24


class TargetId(NamedTuple):
    """A processor's name, and the features that are set on or off. The others may be either."""

    processor: str
    features: Mapping[str, bool]

    def __str__(self) -> str:
        return self.processor + "".join(f":{name}{'-+'[on]}" for name, on in sorted(self.features.items()))

    @property
    def generic(self) -> bool:
        """Whether it stands for several processors."""
        return self.processor.endswith("-generic")

    def runs_on(self, other: TargetId) -> bool:
        """Tell whether code that was built for this target serves the other, which must be installed."""
        same = self.processor == other.processor or self.processor == target(other.processor).generic_target
        return same and all(other.features.get(name, on) == on for name, on in self.features.items())

    def allows(self, feature: str) -> bool:
        """Tell whether the processor has the feature, and it isn't set off."""
        return get_architecture(self.processor).has(_SUPPORT[feature]) and self.features.get(feature, True)

    def elf_flags(self) -> int:
        """Return the flags of a code object's header."""
        arch = get_architecture(self.processor)
        flags = arch.elf_machine | (_GENERIC_VERSION if self.generic else 0)
        for name, shift in _FLAG_SHIFTS.items():
            if arch.has(_SUPPORT[name]):
                flags |= {None: _ANY, False: _OFF, True: _ON}[self.features.get(name)] << shift
        return flags


def parse_target_id(text: str) -> TargetId | None:
    """Return the target at the end of a triple or of a bundle entry's name, if it is an AMD GPU."""
    match = _TARGET_ID.search(text[-200:])
    return TargetId(match[1], _features(match[2])) if match else None


def requested_target(arch: str | Architecture) -> TargetId:
    """Return the target that a user names. A family stands for its first processor."""
    processor = get_architecture(arch).name
    return TargetId(processor, _features(arch.strip().lower()) if isinstance(arch, str) else {})


def target_of_flags(flags: int, version: int) -> TargetId | None:
    """Return the target that a code object's header names, if a plugin provides it."""
    arch = next((each for each in architectures() if each.isa == "amdgpu" and each.elf_machine == flags & 0xFF), None)
    if arch is None or not arch.elf_machine:
        return None
    settings = {name: flags >> shift & 3 for name, shift in _FLAG_SHIFTS.items()} if version >= 4 else {}
    return TargetId(arch.name, {name: setting == _ON for name, setting in settings.items() if setting >= _OFF})


def _features(text: str) -> dict[str, bool]:
    return {feature[:-1]: feature[-1] == "+" for feature in text.split(":")[1:]}
