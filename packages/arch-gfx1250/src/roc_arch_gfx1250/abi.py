"""The launch ABI of gfx1250."""

from roc_isa import Architecture
from roc_isa.amdgpu.abi import LaunchAbi


def launch_abi(arch: Architecture) -> LaunchAbi:
    """Return the limits of a launch."""
    return LaunchAbi(
        arch, lds_bytes=320 << 10, lds_granule=2048, wave_scratch_bytes=256 * (2**18 - 1), max_cluster_size=16
    )
