"""The processors and the hooks. roc imports this at every start, and each answer only when it is needed."""

from roc_arch_rdna.processors import PROCESSORS as RDNA
from roc_isa.extending import Architecture, Hooks

ROC_HOOK_VERSION = 1

_FEATURES = next(each.features for each in RDNA if each.name == "gfx1200")
PROCESSORS = (
    Architecture("gfx1900", "invented", 100, "amdgpu", 0xF0, (19, 0, 0), (32,), _FEATURES),
    Architecture("gfx19-generic", "invented", 100, "amdgpu", 0xF1, (19, 0, 0), (32,), _FEATURES | {"requires-cov6"}),
)

_hooks = Hooks("roc_invented", PROCESSORS)
roc_architectures = _hooks.architectures()
roc_generation = _hooks.answer("generation:generation")
roc_launch_abi = _hooks.answer("generation:Abi")
roc_semantics = _hooks.answer("semantics:definitions")
roc_matrix_shapes = _hooks.answer("answers:matrix_shapes")
roc_hazards = _hooks.answer("answers:hazards")
roc_selection = _hooks.answer("answers:selection")
