"""What the compiler raises for a program that it can't compile, or arguments that don't fit a kernel."""

from roc_isa import RocError


class GraphError(RocError, ValueError):
    """A program or a graph is malformed, or transforms ran in the wrong order."""

    located = False
    """Whether the message names the operation at fault."""


class ResourceError(GraphError):
    """A kernel needs more registers, LDS or work-items than the processor has."""


class BindError(RocError, ValueError):
    """Arguments don't fit a compiled kernel."""
