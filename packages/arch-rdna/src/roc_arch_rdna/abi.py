"""The launch ABI of RDNA."""

from roc_isa import Architecture
from roc_isa.amdgpu.abi import LaunchAbi


def launch_abi(arch: Architecture) -> LaunchAbi:
    """Return the limits of a launch."""
    granule, count_bits = (256, 18) if arch.has("gfx12-insts") else (256, 15) if arch.has("gfx11-insts") else (1024, 13)
    lds_granule = 1024 if arch.has("gfx10-3-insts") else 512
    return LaunchAbi(arch, lds_granule=lds_granule, wave_scratch_bytes=granule * (2**count_bits - 1))
