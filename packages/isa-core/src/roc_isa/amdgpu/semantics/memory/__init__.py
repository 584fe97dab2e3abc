"""What the memory instructions do."""

from roc_isa.amdgpu.semantics.memory import buffer, flat, lanes, lds, scalar
from roc_isa.amdgpu.semantics.table import AmdDefinitions

DEFINITIONS = AmdDefinitions()

for _module in buffer, flat, lanes, lds, scalar:
    DEFINITIONS.actions |= _module.DEFINITIONS.actions
    DEFINITIONS.excluded |= _module.DEFINITIONS.excluded
