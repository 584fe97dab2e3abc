"""What the memory instructions do."""

from roc_isa.amdgpu.semantics.memory import buffer, flat, formats, graphics, lanes, lds, scalar, transposes, wave_sync
from roc_isa.amdgpu.semantics.table import AmdDefinitions

DEFINITIONS = AmdDefinitions()

for _module in buffer, flat, formats, graphics, lanes, lds, scalar, transposes, wave_sync:
    DEFINITIONS.actions |= _module.DEFINITIONS.actions
    DEFINITIONS.excluded |= _module.DEFINITIONS.excluded
