"""The launch ABI of CDNA."""

from roc_isa import Architecture
from roc_isa.amdgpu.abi import LaunchAbi


def launch_abi(arch: Architecture) -> LaunchAbi:
    """Return the limits of a launch."""
    if arch.has("addressablelocalmemorysize163840"):
        return LaunchAbi(arch, lds_bytes=160 << 10, lds_granule=1280)
    return LaunchAbi(arch)
