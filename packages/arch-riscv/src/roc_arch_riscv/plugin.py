"""The hooks for RISC-V."""

from roc_arch_riscv.processors import PROCESSORS
from roc_isa.extending import Hooks

ROC_HOOK_VERSION = 1

_hooks = Hooks("roc_arch_riscv", PROCESSORS)
roc_architectures = _hooks.architectures()
roc_encodings = _hooks.answer("codec:RiscvEncodings")
roc_assembly_dialect = _hooks.answer("dialect:dialect")
roc_semantics = _hooks.answer("semantics:definitions")
