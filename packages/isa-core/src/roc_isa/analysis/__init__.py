"""Static analysis of machine code: control flow, liveness, modes, and the waits and hazards that it must heed."""

from typing import TYPE_CHECKING

from roc_isa.lazy import lazy_names

if TYPE_CHECKING:
    from roc_isa.analysis.counters import Event, WaitCounters, wait_counters
    from roc_isa.analysis.dot import to_dot
    from roc_isa.analysis.findings import Finding, check_graph
    from roc_isa.analysis.graph import Block, ControlFlowGraph
    from roc_isa.analysis.insertion import insert_waits
    from roc_isa.analysis.lifetimes import Liveness, liveness
    from roc_isa.analysis.modes import Mode, flow_modes
    from roc_isa.analysis.objects import check_code_object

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

# Imported on first use: most callers need one analysis.
_MODULE_OF = {
    name: module
    for module, names in {
        "counters": ("Event", "WaitCounters", "wait_counters"),
        "dot": ("to_dot",),
        "findings": ("Finding", "check_graph"),
        "graph": ("Block", "ControlFlowGraph"),
        "insertion": ("insert_waits",),
        "lifetimes": ("Liveness", "liveness"),
        "modes": ("Mode", "flow_modes"),
        "objects": ("check_code_object",),
    }.items()
    for name in names
}
__getattr__ = lazy_names(__name__, _MODULE_OF)
