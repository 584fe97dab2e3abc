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
from roc_isa.lazy import lazy_names
from roc_isa.registry import architectures, get_architecture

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
    "UnknownArchitecture",
    "Unsupported",
    "architectures",
    "assemble",
    "get_architecture",
    "hookimpl",
]

# Imported on first use: running a cached kernel needs neither the decoder nor the assembler.
_MODULE_OF = {
    "assemble": "assembly",
    "Decoder": "decoder",
    "Instruction": "instruction",
    **dict.fromkeys(("Operand", "OperandKind", "RegisterClass", "RegisterRef"), "operand"),
}
__getattr__ = lazy_names(__name__, _MODULE_OF)
