"""The launch ABI of RDNA."""

from roc_isa import Architecture
from roc_isa.amdgpu.abi import LaunchAbi


def launch_abi(arch: Architecture) -> LaunchAbi:
    """Return the limits of a launch."""
    return LaunchAbi(arch, lds_granule=1024 if arch.has("gfx10-3-insts") else 512, scratch_bytes=256 << 10)
