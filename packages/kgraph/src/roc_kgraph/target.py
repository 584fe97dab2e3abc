"""A processor in one wave size, as its plugins describe it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roc_isa import Architecture, Decoder, Unsupported
from roc_isa.registry import registry
from roc_kgraph.patterns import PatternTable, pattern_tables

if TYPE_CHECKING:
    from roc_isa.amdgpu.abi import LaunchAbi
    from roc_isa.amdgpu.matrix import MatrixShape
    from roc_isa.selection import Machine


class Target:
    """What a kernel is compiled for."""

    def __init__(self, arch: str | Architecture, wave_size: int | None = None) -> None:
        self.decoder = Decoder(arch, wave_size)
        self.arch = self.decoder.arch
        self.wave_size = self.decoder.wave_size
        selections = registry().collect("roc_selection", self.arch)
        machines = [selection.machine for selection in selections if selection.machine]
        if not machines:
            raise Unsupported(f"no plugin tells the compiler how to generate code for {self.arch.name}")
        self.machine: Machine = machines[-1]
        self.abi: LaunchAbi = registry().collect("roc_launch_abi", self.arch)[-1]
        self.vector: PatternTable
        self.scalar: PatternTable
        self.conditions: PatternTable
        self.vector, self.scalar, self.conditions = pattern_tables(selections, self.decoder)

    @property
    def permute_lanes(self) -> int:
        """The lanes among which a value can move without passing through LDS."""
        return min(self.wave_size, self.machine.permute_lanes)

    def matrix_shapes(self) -> list[MatrixShape]:
        """Return the dense matrix instructions that compute one product."""
        shapes = (shape for answer in registry().collect("roc_matrix_shapes", self.arch) for shape in answer)
        return [
            shape for shape in shapes if shape.wave_size == self.wave_size and shape.blocks == 1 and not shape.sparse
        ]

    def __repr__(self) -> str:
        return f"Target({self.arch.name!r}, wave_size={self.wave_size})"


def as_target(arch: str | Architecture | Target, wave_size: int | None = None) -> Target:
    return arch if isinstance(arch, Target) else Target(arch, wave_size)
