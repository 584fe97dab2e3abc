"""The `cuda` engine, which runs AMD GPU kernels on an NVIDIA GPU. docs/nvidia.md explains it."""


class RanOnCpu(UserWarning):
    """A launch that asked for the `cuda` engine ran on the CPU, with the same result."""
