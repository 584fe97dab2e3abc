"""The hooks for CDNA 1 to 4."""

from roc_arch_cdna.processors import PROCESSORS
from roc_isa.extending import Hooks

ROC_HOOK_VERSION = 1

_hooks = Hooks("roc_arch_cdna", PROCESSORS)
roc_architectures = _hooks.architectures()
roc_generation = _hooks.answer("generation:generation")
roc_launch_abi = _hooks.answer("generation:launch_abi")
roc_semantics = _hooks.answer("semantics:definitions")
roc_matrix_shapes = _hooks.answer("matrix:shapes")
roc_hazards = _hooks.answer("hazards:rules")
roc_selection = _hooks.answer("selection:selection")
roc_product = _hooks.answer("products:product")
