"""A processor in one wave size, as its plugins describe it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roc_isa import Architecture, Decoder, target

if TYPE_CHECKING:
    from roc_isa.amdgpu.matrix import MatrixShape


class CompileTarget:
    """What a kernel is compiled for: a `roc_isa.Target`, which is its `processor`, and a choice of wave size."""

    def __init__(self, arch: str | Architecture, wave_size: int | None = None) -> None:
        self.decoder = Decoder(arch, wave_size)
        self.arch = self.decoder.arch
        self.wave_size = self.decoder.wave_size
        self.processor = target(self.arch)
        self.conventions, self.abi = self.processor.conventions, self.processor.launch_abi

    @property
    def permute_lanes(self) -> int:
        """The lanes among which a value can move without passing through LDS."""
        return min(self.wave_size, self.conventions.permute_lanes)

    def matrix_shapes(self) -> list[MatrixShape]:
        """Return the dense matrix instructions that compute one product."""
        shapes = self.processor.matrix_shapes
        return [
            shape for shape in shapes if shape.wave_size == self.wave_size and shape.blocks == 1 and not shape.sparse
        ]

    def __repr__(self) -> str:
        return f"CompileTarget({self.arch.name!r}, wave_size={self.wave_size})"


def as_target(arch: str | Architecture | CompileTarget, wave_size: int | None = None) -> CompileTarget:
    return arch if isinstance(arch, CompileTarget) else CompileTarget(arch, wave_size)
