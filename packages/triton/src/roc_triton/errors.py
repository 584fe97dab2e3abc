"""The driver's own error."""

from roc_isa import RocError


class AutotuneMismatch(RocError):
    """Two configurations of an autotuned kernel gave different results from the same inputs."""
