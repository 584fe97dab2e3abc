"""Code objects, and the files that carry them."""

from roc_isa.amdgpu.objects.code_object import CodeObject, CodeSection, Symbol
from roc_isa.amdgpu.objects.containers import list_targets, read_code_object, read_code_objects
from roc_isa.amdgpu.objects.descriptor import KernelDescriptor
from roc_isa.amdgpu.objects.image import Segment
from roc_isa.amdgpu.objects.kernels import KernelArgument, KernelInfo
from roc_isa.amdgpu.objects.lines import SourceLine
from roc_isa.amdgpu.objects.names import demangle

__all__ = [
    "CodeObject",
    "CodeSection",
    "KernelArgument",
    "KernelDescriptor",
    "KernelInfo",
    "Segment",
    "SourceLine",
    "Symbol",
    "demangle",
    "list_targets",
    "read_code_object",
    "read_code_objects",
]
