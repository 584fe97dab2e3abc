"""Static analysis of machine code: control flow, liveness, modes, and the waits and hazards that it must heed."""

from typing import TYPE_CHECKING

from roc_isa.lazy import lazy_imports

if TYPE_CHECKING:
    from roc_isa.amdgpu.analysis.counters import Event, WaitCounters, wait_counters
    from roc_isa.amdgpu.analysis.findings import Finding, check_graph
    from roc_isa.amdgpu.analysis.insertion import insert_waits
    from roc_isa.amdgpu.analysis.lifetimes import Liveness, liveness
    from roc_isa.amdgpu.analysis.modes import Mode, flow_modes
    from roc_isa.amdgpu.analysis.objects import check_code_object
    from roc_isa.analysis.dot import to_dot
    from roc_isa.analysis.graph import Block, ControlFlowGraph

__all__ = [
    "Block",
    "ControlFlowGraph",
    "Event",
    "Finding",
    "Liveness",
    "Mode",
    "WaitCounters",
    "check_code_object",
    "check_graph",
    "flow_modes",
    "insert_waits",
    "liveness",
    "to_dot",
    "wait_counters",
]

__getattr__ = lazy_imports(__name__)  # Most callers need one analysis.
