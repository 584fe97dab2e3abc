"""Which workgroups, waves and lanes of a launch are watched."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from roc_isa.amdgpu.abi import Dim3
from roc_vm.errors import LaunchError, whole_number

Numbers = int | Iterable[int] | None
Workgroups = int | tuple[int, ...] | Iterable[int | Sequence[int]] | None


class Selection:
    """Each part is one choice or a list of them; one that is left out takes all.

    A workgroup is its x, or a tuple of up to three coordinates. Waves are numbered within their workgroup.
    """

    def __init__(self, workgroup: Workgroups = None, wave: Numbers = None, lane: Numbers = None) -> None:
        places = [workgroup] if isinstance(workgroup, tuple) else _listed(workgroup, "workgroup")
        self.workgroups = None if places is None else frozenset(map(_place, places))
        self.waves, self.lanes = _numbers(wave, "wave"), _numbers(lane, "lane")

    def has(self, workgroup: Dim3, wave: int) -> bool:
        return (self.workgroups is None or workgroup in self.workgroups) and (self.waves is None or wave in self.waves)

    def check(self, grid: Dim3, waves: int, lanes: int) -> None:
        """Refuse to watch what a launch doesn't have."""
        for place in sorted(self.workgroups or ()):
            if any(coordinate >= size for coordinate, size in zip(place, grid, strict=True)):
                raise LaunchError(f"there is no workgroup {place} in a grid of {grid}")
        for chosen, size, name, whole in (self.waves, waves, "wave", "workgroup"), (self.lanes, lanes, "lane", "wave"):
            if chosen and max(chosen) >= size:
                raise LaunchError(f"there is no {name} {max(chosen)}: a {whole} has {size}, numbered from 0")


def _listed(choice: object, name: str) -> list[object] | None:
    if choice is None:
        return None
    choices = list(choice) if isinstance(choice, Iterable) else [choice]
    if not choices:
        raise LaunchError(f"choose at least one {name}, or None for all")
    return choices


def _numbers(choice: Numbers, name: str) -> frozenset[int] | None:
    choices = _listed(choice, name)
    return None if choices is None else frozenset(whole_number(each, f"a {name}") for each in choices)


def _place(choice: object) -> Dim3:
    coordinates = list(choice) if isinstance(choice, Iterable) else [choice]
    if not 1 <= len(coordinates) <= 3:
        raise LaunchError(f"a workgroup has one to three coordinates, not {len(coordinates)}")
    x, y, z = (whole_number(each, "a workgroup's coordinate") for each in [*coordinates, 0, 0][:3])
    return x, y, z
