"""The kernel graph compiler: from tensor expressions or per-lane code to AMD GPU code objects."""

from roc_kgraph.compiled import CompiledKernel, assembly, code_object
from roc_kgraph.errors import BindError, GraphError, ResourceError
from roc_kgraph.expression import RegisterType, argument, data_flow_tag, literal, workgroup_index, workitem_index
from roc_kgraph.frontend.command import Command
from roc_kgraph.frontend.tensors import matmul
from roc_kgraph.functions import (
    ceil,
    exp,
    floor,
    fma,
    gelu,
    log,
    maximum,
    minimum,
    relu,
    rint,
    sigmoid,
    sqrt,
    tanh,
    where,
)
from roc_kgraph.gemm import gemm
from roc_kgraph.graph import (
    ControlFlowRWTracer,
    KernelGraph,
    ReadWrite,
    ReadWriteRecord,
    Role,
    Transform,
    control,
    coordinates,
)
from roc_kgraph.graph.control import ConditionalMode
from roc_kgraph.graph.dot import to_dot
from roc_kgraph.parameters import Parameters
from roc_kgraph.pipeline import OPTIMISATIONS, PASSES, generate, lower
from roc_kgraph.target import Target

__all__ = [
    "OPTIMISATIONS",
    "PASSES",
    "BindError",
    "Command",
    "CompiledKernel",
    "ConditionalMode",
    "ControlFlowRWTracer",
    "GraphError",
    "KernelGraph",
    "Parameters",
    "ReadWrite",
    "ReadWriteRecord",
    "RegisterType",
    "ResourceError",
    "Role",
    "Target",
    "Transform",
    "argument",
    "assembly",
    "ceil",
    "code_object",
    "control",
    "coordinates",
    "data_flow_tag",
    "exp",
    "floor",
    "fma",
    "gelu",
    "gemm",
    "generate",
    "literal",
    "log",
    "lower",
    "matmul",
    "maximum",
    "minimum",
    "relu",
    "rint",
    "sigmoid",
    "sqrt",
    "tanh",
    "to_dot",
    "where",
    "workgroup_index",
    "workitem_index",
]
