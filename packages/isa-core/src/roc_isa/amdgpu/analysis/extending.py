"""What a plugin states an AMD GPU's wait counters and hazards with."""

from typing import TYPE_CHECKING

from roc_isa.lazy import lazy_imports

if TYPE_CHECKING:
    from roc_isa.amdgpu.analysis.access import Access
    from roc_isa.amdgpu.analysis.memory_model import CacheAction, Scope, Visibility
    from roc_isa.amdgpu.analysis.registers import AGPRS, ANYTHING, EXEC, M0, SCALARS, VCC, VECTORS, VGPRS, aligned_pairs
    from roc_isa.amdgpu.analysis.rules import (
        Clock,
        Counter,
        Hazard,
        Holds,
        Match,
        Queue,
        Rules,
        Selector,
        Wait,
        Window,
        drains,
        has_any,
        operands,
        reads,
        sources,
        touches,
        writes,
    )
    from roc_isa.amdgpu.analysis.shared_rules import EXPORTS, MESSAGES, replay_hazards

__all__ = [
    "AGPRS",
    "ANYTHING",
    "EXEC",
    "EXPORTS",
    "M0",
    "MESSAGES",
    "SCALARS",
    "VCC",
    "VECTORS",
    "VGPRS",
    "Access",
    "CacheAction",
    "Clock",
    "Counter",
    "Hazard",
    "Holds",
    "Match",
    "Queue",
    "Rules",
    "Scope",
    "Selector",
    "Visibility",
    "Wait",
    "Window",
    "aligned_pairs",
    "drains",
    "has_any",
    "operands",
    "reads",
    "replay_hazards",
    "sources",
    "touches",
    "writes",
]  # fmt: skip

__getattr__ = lazy_imports(__name__)
