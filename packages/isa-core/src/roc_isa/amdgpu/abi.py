"""The launch ABI: the limits of a launch, and the registers that a wave starts with."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING

from roc_isa.architecture import Architecture
from roc_isa.lazy import cached_property

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import KernelDescriptor, KernelInfo
    from roc_isa.semantics import Machine

Dim3 = tuple[int, int, int]

DISPATCH_PACKET_BYTES = 64


@dataclass(frozen=True)
class LaunchAbi:
    """How an AMD GPU starts a kernel under the HSA runtime. A plugin may subclass it."""

    arch: Architecture
    lds_bytes: int = 64 << 10
    """The most LDS that a workgroup can have."""

    lds_granule: int = 512
    wave_scratch_bytes: int = 1024 * (2**13 - 1)
    """The most scratch that a wave can have: a granule times the largest count that the size's register holds."""

    max_workgroup_size: int = 1024
    max_cluster_size: int = 1

    @property
    def scratch_bytes(self) -> int:
        """The most scratch that a work-item can have, in a wave of the default size."""
        return self.wave_scratch_bytes // self.arch.wave_sizes[0]

    @cached_property
    def max_grid(self) -> Dim3:
        """The most workgroups along each axis. Where y and z share a register, they have 16 bits each."""
        narrow = 1 << 16 if self.arch.has("architected-sgprs") else (1 << 32) - 1
        return (1 << 32) - 1, narrow, narrow

    def mode(self, descriptor: KernelDescriptor) -> int:
        """Return the MODE register that a kernel starts with."""
        return (
            descriptor.float_round_mode_32
            | descriptor.float_round_mode_16_64 << 2
            | descriptor.float_denorm_mode_32 << 4
            | descriptor.float_denorm_mode_16_64 << 6
            | descriptor.dx10_clamp << 8
            | descriptor.ieee_mode << 9
            | descriptor.fp16_overflow << 23
        )

    def start_wave(self, wave: Machine, kernel: KernelInfo) -> None:
        """Set a new wave's registers. This is traced and run like an instruction that precedes the kernel."""
        from roc_isa.amdgpu.wave_start import start_wave

        start_wave(wave, kernel)


def dispatch_packet(
    items: Dim3, block: Dim3, scratch_bytes: int, lds_bytes: int, descriptor: int, kernarg: int
) -> bytes:
    """Return the HSA packet of a launch of so many work-items, given the addresses of its descriptor and arguments."""
    kernel_dispatch_with_system_fences = 0x1402
    fields = grid_dimensions(items), *block, *items, scratch_bytes, lds_bytes, descriptor, kernarg
    return struct.pack("<2H3H2x3I2I2Q16x", kernel_dispatch_with_system_fences, *fields)


def grid_dimensions(items: Dim3) -> int:
    """Return how many axes a launch uses."""
    return 3 if items[2] > 1 else 2 if items[1] > 1 else 1


def queue(shared_base: int, private_base: int) -> bytes:
    """Return a queue record. Kernels that can't read the apertures from registers find them there."""
    return struct.pack("<64x2I184x", shared_base >> 32, private_base >> 32)
