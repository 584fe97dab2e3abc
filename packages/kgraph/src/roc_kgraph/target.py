"""A processor in one wave size, as its plugins describe it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roc_isa import Architecture, Decoder, target
from roc_kgraph.patterns import PatternTable, pattern_tables

if TYPE_CHECKING:
    from roc_isa.amdgpu.matrix import MatrixShape


class Target:
    """What a kernel is compiled for."""

    def __init__(self, arch: str | Architecture, wave_size: int | None = None) -> None:
        self.decoder = Decoder(arch, wave_size)
        self.arch = self.decoder.arch
        self.wave_size = self.decoder.wave_size
        self._processor = target(self.arch)
        self.machine, self.abi = self._processor.conventions, self._processor.launch_abi
        self.vector: PatternTable
        self.scalar: PatternTable
        self.conditions: PatternTable
        self.vector, self.scalar, self.conditions = pattern_tables(self._processor.selection, self.decoder)

    @property
    def permute_lanes(self) -> int:
        """The lanes among which a value can move without passing through LDS."""
        return min(self.wave_size, self.machine.permute_lanes)

    def matrix_shapes(self) -> list[MatrixShape]:
        """Return the dense matrix instructions that compute one product."""
        shapes = self._processor.matrix_shapes
        return [
            shape for shape in shapes if shape.wave_size == self.wave_size and shape.blocks == 1 and not shape.sparse
        ]

    def __repr__(self) -> str:
        return f"Target({self.arch.name!r}, wave_size={self.wave_size})"


def as_target(arch: str | Architecture | Target, wave_size: int | None = None) -> Target:
    return arch if isinstance(arch, Target) else Target(arch, wave_size)
