"""Sets of AMD GPU registers as the bits of one integer, so that testing two sets for overlap is one operation.

A scalar register has one bit. A vector register has two, because a 16-bit operand may name either half.
"""

from __future__ import annotations

from collections.abc import Iterable

from roc_isa.amdgpu.registers import SCALAR_NAMES, TTMP, run_name, split_register
from roc_isa.errors import PluginError
from roc_isa.operand import Operand, OperandKind

_SCALAR_NAMES = [name for _, name in sorted({**SCALAR_NAMES, 125: "scc"}.items())]
"""By bit. Up to EXEC that is the index in the scalar file, where SCC takes the place of `null`."""
_TOKENS = 132
_COUNTERS = 136
_VGPRS = 160
_AGPRS = _VGPRS + 2 * 1024


def _run(first: int, count: int) -> int:
    return (1 << count) - 1 << first


ANYTHING = -1
"""Overlaps every set but the empty one. It serves rules that are not about particular registers."""
SGPRS = _run(0, 106)
VCC = _run(106, 2)
M0 = _run(124, 1)
SCC = _run(125, 1)
EXEC = _run(126, 2)
SCALARS = _run(0, len(_SCALAR_NAMES)) & ~SCC
"""Every scalar register that an operand can name."""
VGPRS = _run(_VGPRS, 2 * 1024)
AGPRS = _run(_AGPRS, 2 * 256)
VECTORS = VGPRS | AGPRS
REGISTERS = SCALARS | SCC | VECTORS
_LOW_HALVES = VECTORS // 3

# These bits stand for accesses to memory, which waits protect much as they do registers.
LDS_STORE, LDS_ACCESS, LDS_TRANSFER, MEMORY_ACCESS = (1 << _TOKENS + number for number in range(4))

_SPECIAL = {name: 1 << bit for bit, name in enumerate(_SCALAR_NAMES)}
_SPECIAL |= {name: _SPECIAL[f"{name}_lo"] * 3 for name in ("vcc", "exec", "flat_scratch", "xnack_mask")}
_SPECIAL |= {"src_scc": SCC, "src_vccz": VCC, "src_execz": EXEC}


def counter_token(number: int) -> int:
    """Return a bit that stands for a wait counter, and for no register."""
    if _COUNTERS + number >= _VGPRS:
        raise PluginError(f"a processor may have at most {_VGPRS - _COUNTERS} wait counters")
    return 1 << _COUNTERS + number


def mask_of(operand: Operand, half: int | None = None) -> int:
    """Return the registers that an operand names, or only the low (0) or high (1) half of a vector register."""
    kind, words = operand.kind, operand.size_bits + 31 >> 5
    if kind is OperandKind.VGPR:
        if half is not None and words == 1:
            return 1 << _VGPRS + 2 * operand.index + half
        return (1 << 2 * words) - 1 << _VGPRS + 2 * operand.index
    if kind is OperandKind.SGPR:
        return (1 << words) - 1 << operand.index
    if kind is OperandKind.AGPR:
        return (1 << 2 * words) - 1 << _AGPRS + 2 * operand.index
    if kind is not OperandKind.SPECIAL:
        return 0
    return _run(operand.index, words) if TTMP <= operand.index < 124 else _SPECIAL.get(operand.name, 0)


def mask_named(names: Iterable[str]) -> int:
    """Return the registers with some names, such as those of `Instruction.uses`."""
    mask = 0
    for name in names:
        if name in _SPECIAL:
            mask |= _SPECIAL[name]
        elif register := split_register(name):
            mask |= 3 << (_VGPRS if register.bank == "v" else _AGPRS) + 2 * register.number
    return mask


def whole(mask: int) -> int:
    """Widen halves of vector registers to whole registers."""
    return mask | (mask & _LOW_HALVES) << 1 | mask >> 1 & _LOW_HALVES


def aligned_pairs(mask: int) -> int:
    """Widen scalar registers to the even and odd pairs that they are in."""
    evens = _run(0, 128) // 3
    return ((mask | mask >> 1) & evens) * 3


def and_above(mask: int) -> int:
    """Widen registers of one file to all from there to its end."""
    return sum(file for file in (SGPRS, VGPRS, AGPRS) if file & mask) & -(mask & -mask) | mask


def vgprs_from(number: int) -> int:
    """Return the vector registers from a number up."""
    return VGPRS & -1 << _VGPRS + 2 * number


def agprs_from(number: int) -> int:
    """Return the accumulation registers from a number up."""
    return AGPRS & -1 << _AGPRS + 2 * number


def sgprs_from(number: int) -> int:
    """Return the general scalar registers from a number up."""
    return SGPRS & -1 << number


def describe(mask: int) -> str:
    """Name the lowest run of registers in a set, as assembly does: `v[4:7]`. An empty set gives an empty name."""
    mask = whole(mask & REGISTERS)
    for prefix, file, first, bits in (("v", VGPRS, _VGPRS, 2), ("a", AGPRS, _AGPRS, 2), ("s", SGPRS, 0, 1)):
        if part := (mask & file) >> first:
            low = (part & -part).bit_length() - 1
            count = ((part >> low) + 1 & ~(part >> low)).bit_length() - 1
            return run_name(prefix, low // bits, count // bits)
    name = _SCALAR_NAMES[(mask & -mask).bit_length() - 1] if mask else ""
    return name.removesuffix("_lo") if mask & _SPECIAL.get(name.replace("_lo", "_hi"), 0) else name
