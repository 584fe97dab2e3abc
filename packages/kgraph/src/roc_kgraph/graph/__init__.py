"""The kernel graph: what a kernel does (control), where its data is (coordinates), and the mapper between them."""

from roc_kgraph.graph import control, coordinates
from roc_kgraph.graph.kernel_graph import KernelGraph, Transform
from roc_kgraph.graph.roles import Role
from roc_kgraph.graph.tracer import ControlFlowRWTracer, ReadWrite, ReadWriteRecord

__all__ = [
    "ControlFlowRWTracer",
    "KernelGraph",
    "ReadWrite",
    "ReadWriteRecord",
    "Role",
    "Transform",
    "control",
    "coordinates",
]
