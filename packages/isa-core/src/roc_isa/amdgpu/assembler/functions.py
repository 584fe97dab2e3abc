"""The functions that compilers use in expressions, to count a kernel's resources."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from roc_isa.amdgpu.generation import Quirk
from roc_isa.amdgpu.objects.descriptor import fields
from roc_isa.amdgpu.objects.elf import align_up
from roc_isa.architecture import Architecture
from roc_isa.assembly.expressions import Function
from roc_isa.assembly.lexer import StatementError
from roc_isa.target import target

_PREFETCH_LINE = 128


def _counts_sgprs(arch: Architecture) -> bool:
    """Tell whether a wave is given only the SGPRs that its descriptor asks for, and not all."""
    return "next_free_sgpr" in fields(arch, arch.wave_sizes[0])


def extra_sgprs(arch: Architecture, vcc: int, flat_scratch: int, xnack: int) -> int:
    """Return how many SGPRs are reserved after those that a kernel names."""
    if not _counts_sgprs(arch):
        return 2 if vcc else 0
    return 6 if flat_scratch or arch.has("architected-flat-scratch") else 4 if xnack else 2 if vcc else 0


def functions(arch: Callable[[], Architecture]) -> dict[str, Function]:
    """Return the functions by name. The processor is asked for only when one is applied."""
    return {
        "max": Function(lambda *values: max(values)),
        "min": Function(lambda *values: min(values)),
        "or": Function(lambda *values: functools.reduce(operator.or_, values)),
        "alignto": Function(_align_to, 2),
        "occupancy": Function(lambda *values: _occupancy(arch(), *values), 7),
        "extrasgprs": Function(lambda *used: extra_sgprs(arch(), *used), 3),
        "totalnumvgprs": Function(lambda agprs, vgprs: _total_vgprs(arch(), agprs, vgprs), 2),
        "instprefsize": Function(lambda size: _prefetch_lines(arch(), size), 1),
    }


def _align_to(value: int, alignment: int) -> int:
    if alignment <= 0:
        raise StatementError(f"can't align to {alignment}")
    return align_up(value, alignment)


def _total_vgprs(arch: Architecture, agprs: int, vgprs: int) -> int:
    unified = Quirk.UNIFIED_ACCUMULATORS in target(arch).generation.quirks
    return _align_to(vgprs, 4) + agprs if agprs and unified else max(agprs, vgprs)


def _prefetch_lines(arch: Architecture, code_size: int) -> int:
    field = fields(arch, arch.wave_sizes[0]).get("inst_pref_size")
    return min(-(-code_size // _PREFETCH_LINE), field.maximum) if field else 0


def _occupancy(arch: Architecture, *values: int) -> int:
    most, granule, file_size, _, waves, sgprs, vgprs = values
    if sgprs:
        by_sgprs = 10 - sum(sgprs > step for step in (80, 88, 100))
        waves = min(waves, by_sgprs if _counts_sgprs(arch) else most)
    if vgprs:
        waves = min(waves, most, max(file_size // _align_to(vgprs, granule), 1) if vgprs >= max(granule, 1) else most)
    return waves
