"""Instructions, decoders, code objects and plugin hooks for roc."""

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
from roc_isa.registry import architectures, get_architecture

__all__ = [
    "Architecture",
    "AssemblyError",
    "InvalidCodeObject",
    "InvalidInstruction",
    "PluginError",
    "RocError",
    "UnknownArchitecture",
    "Unsupported",
    "architectures",
    "get_architecture",
    "hookimpl",
]
