"""Instructions, decoders, code objects and plugin hooks for roc."""

from typing import TYPE_CHECKING

from roc_isa.architecture import Architecture
from roc_isa.errors import (
    AssemblyError,
    InvalidCodeObject,
    InvalidInstruction,
    PluginError,
    RocError,
    UnknownArchitecture,
    Unsupported,
)
from roc_isa.hooks import hookimpl
from roc_isa.lazy import lazy_imports
from roc_isa.registry import architectures, get_architecture
from roc_isa.target import Target, target

if TYPE_CHECKING:
    from roc_isa.assembly import assemble
    from roc_isa.decoder import Decoder
    from roc_isa.instruction import Instruction
    from roc_isa.operand import Operand, OperandKind, RegisterClass, RegisterRef

__all__ = [
    "Architecture",
    "AssemblyError",
    "Decoder",
    "Instruction",
    "InvalidCodeObject",
    "InvalidInstruction",
    "Operand",
    "OperandKind",
    "PluginError",
    "RegisterClass",
    "RegisterRef",
    "RocError",
    "Target",
    "UnknownArchitecture",
    "Unsupported",
    "architectures",
    "assemble",
    "get_architecture",
    "hookimpl",
    "target",
]

# Running a cached kernel needs neither the decoder nor the assembler.
__getattr__ = lazy_imports(__name__)
