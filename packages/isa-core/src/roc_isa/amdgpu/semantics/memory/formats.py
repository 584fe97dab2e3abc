"""Buffer instructions that convert between a format in memory and 32- or 16-bit numbers in registers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from roc_isa.amdgpu.generation import DATA_FORMATS, Generation, Quirk
from roc_isa.amdgpu.semantics.memory.access import lds_row, read, write_loaded
from roc_isa.amdgpu.semantics.memory.buffer import in_buffer, resource
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.instruction import Instruction
from roc_isa.semantics import (
    F16,
    F32,
    I16,
    I32,
    U16,
    U32,
    Address,
    Bool,
    Rounding,
    join,
    lookup,
    maximum,
    minimum,
    rint,
    select,
    shared,
    split,
)

DEFINITIONS = AmdDefinitions()

UNORM, SNORM, USCALED, SSCALED, UINT, SINT, FLOAT = 0, 1, 2, 3, 4, 5, 7
"""The kinds of number. The odd ones below FLOAT have a sign."""

_UNKNOWN = U32.max


@functools.cache
def _formats(generation: Generation) -> list[int]:
    """Return, for each format code, six bits for each component's width and then the kind. Code 0 has no components."""
    known = {}
    for code, (data, kind) in generation.format_codes().items():
        widths = reversed(DATA_FORMATS[data].split("_"))
        known[code] = sum(int(width) << 6 * index for index, width in enumerate(widths)) | kind << 24
    if Quirk.SPLIT_BUFFER_FORMATS in generation.quirks:
        return [known.get(code, _UNKNOWN if code & 15 else 0) for code in range(128)]
    return [0, *known.values(), _UNKNOWN]


class _Element:
    """The element that each lane of an instruction reads or writes."""

    def __init__(self, m: Wave, inst: Instruction, typed: bool) -> None:
        buffer = resource(m, inst, formatted=True)
        entry = lookup(U32, _formats(m.generation), U32(inst.modifiers["format"]) if typed else buffer.format)
        m.fault("the buffer format is not one that the processor has", (entry == _UNKNOWN) & (m.exec != 0))
        self.kind = entry >> 24
        self.widths = [entry.field(6 * index, 6) for index in range(4)]
        *self.starts, bits = itertools.accumulate(self.widths, initial=U32(0))
        self.selectors = [U32(4 + channel) if typed else buffer.selector(channel) for channel in range(4)]
        self.size = bits >> 3
        (address,) = in_buffer(m, inst, 0, formatted=True)
        self._address = replace(address, room=select(U32.of(address.room) >= self.size, self.size, 0))

    def accesses(self) -> Iterator[tuple[Address, int]]:
        """Yield an address for each size of access that it may take. The lanes are active in only one."""
        for size in 1, 2, 4, 8, 12, 16:
            if self.size.known in (None, size):
                yield replace(self._address, active=self._address.active & (self.size == size)), size

    @property
    def is_integer(self) -> Bool:
        return (self.kind == UINT) | (self.kind == SINT)


def _pick(values: Sequence[U32], index: U32) -> U32:
    """Return one of some values, or 0 for an index past them."""
    picked = U32(0)
    for number, value in enumerate(values):
        picked = select(index == number, value, picked)
    return picked


def _ones(width: U32) -> U32:
    return select(width == 0, 0, U32(U32.max) >> 32 - width)


@shared
def _decode(bits: U32, width: U32, kind: U32) -> U32:
    """Return the integer or the float that a component's bits stand for."""
    is_signed, spare = kind.bit(0), 32 - width
    integer = select(is_signed, ((bits << spare).view(I32) >> spare).view(U32), bits)
    number = integer.view(I32).to(F32)
    fraction = number / maximum(_ones(width) >> is_signed.to(U32), 1).to(F32)
    fixed = select(kind >= USCALED, number, select(fraction < -1.0, -1.0, fraction))
    half = (bits << select(width < 16, 15 - width, 0)).to(U16).view(F16)  # Narrower floats have no sign.
    floating = select(width == 32, bits, half.to(F32).view(U32))
    return select(kind == FLOAT, floating, select(kind >= UINT, integer, fixed.view(U32)))


@shared
def _encode(value: U32, width: U32, kind: U32) -> U32:
    """Return a component's bits for an integer or a float, which saturates if it doesn't fit."""
    is_signed, number = kind.bit(0), value.view(F32)
    top = _ones(width) >> is_signed.to(U32)
    highest = top.view(I32)
    lowest = select(is_signed, select(kind == SNORM, -highest, ~highest), 0)
    whole = select(kind >= USCALED, number, rint(number * top.to(F32))).to(I32)
    clamped = minimum(maximum(select(kind == SINT, value.view(I32), whole), lowest), highest).view(U32)
    half = number.to(F16, Rounding.ZERO).view(U16).to(U32)
    unsigned = select(number.sign_bit & ~number.is_nan, 0, half >> 15 - width)
    floating = select(width == 32, value, select(width == 16, half, unsigned))
    return select(kind == FLOAT, floating, select(kind == UINT, minimum(value, top), clamped)) & _ones(width)


def _narrowed(element: _Element, value: U32) -> U16:
    number = value.view(F32)
    half = select(element.kind == FLOAT, number.to(F16, Rounding.ZERO), number.to(F16))
    return select(element.is_integer, value.to(U16), half.view(U16))


def _widened(element: _Element, value: U16) -> U32:
    integer = select(element.kind == SINT, value.view(I16).to(I32).view(U32), value.to(U32))
    return select(element.is_integer, integer, value.view(F16).to(F32).view(U32))


def _load(typed: bool, channels: int, half: int | None, m: Wave, inst: Instruction) -> None:
    """Load some channels: one to a register, or two to a register starting in one of its halves."""
    element, dwords = _Element(m, inst, typed), [U32(0)] * 4
    for address, size in element.accesses():
        for index, dword in enumerate(m.load(address, size)):
            dwords[index] |= dword
    components = [
        _decode(_pick(dwords, start >> 5) >> start & _ones(width), width, element.kind)
        for start, width in zip(element.starts, element.widths, strict=True)
    ]
    choices = [U32(0), select(element.is_integer, 1, F32(1.0).view(U32)), U32(0), U32(0), *components]
    values = [_pick(choices, selector) for selector in element.selectors[:channels]]
    if inst.modifiers.get("lds"):
        m.store(lds_row(m, inst, 4), 4, values)
    elif half is None:
        write_loaded(m, inst.operands["vdst"], values)
    else:
        halves = [*(_narrowed(element, value) for value in values), U16(0)]
        pairs = [join(halves[index], halves[index + 1], U32) for index in range(0, channels, 2)]
        write_loaded(m, inst.operands["vdst"], pairs, half if channels % 2 else None)


def _store(typed: bool, channels: int, half: int | None, m: Wave, inst: Instruction) -> None:
    element, values = _Element(m, inst, typed), read(m, inst, "vdata")
    if half is not None:
        values = [_widened(element, value) for dword in values for value in split(dword, U16)][half:]
    values = values[:channels] + [values[0] if m.arch.has("default-component-broadcast") else U32(0)] * (4 - channels)
    dwords = [U32(0)] * 4
    for component, (start, width) in enumerate(zip(element.starts, element.widths, strict=True)):
        value = U32(0)
        for selector, candidate in reversed(list(zip(element.selectors, values, strict=True))):
            value = select(selector == 4 + component, candidate, value)
        bits = _encode(value, width, element.kind) << start
        dwords = [dword | select(start >> 5 == index, bits, 0) for index, dword in enumerate(dwords)]
    for address, size in element.accesses():
        m.store(address, size, dwords[: -(-size // 4)])


_SHAPES = {
    **{"xyzw"[:channels]: (channels, None) for channels in range(1, 5)},
    **{"d16_" + "xyzw"[:channels]: (channels, 0) for channels in range(1, 5)},
    "d16_hi_x": (1, 1),
}
DEFINITIONS.actions |= {
    f"{prefix}_{verb}_format_{suffix}": partial(action, typed, *shape)
    for prefix, typed in (("buffer", False), ("tbuffer", True))
    for verb, action in (("load", _load), ("store", _store))
    for suffix, shape in _SHAPES.items()
}
