"""Conversions to and from 4-, 6- and 8-bit floats, with their scales, and all that round stochastically."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from roc_isa.amdgpu.generation import Quirk
from roc_isa.amdgpu.semantics.refusals import check_op_sel, undefined
from roc_isa.amdgpu.semantics.small_floats import (
    FORMATS,
    decode,
    encode,
    from_code,
    narrow,
    pack,
    power_of_two,
    round_at_random,
    unpack,
)
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.valu import VectorAlu
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.errors import Unsupported
from roc_isa.semantics import BF16, F16, F32, I32, U32, Bool, Float, per_lane, permute, select, shared

if TYPE_CHECKING:
    from roc_isa.instruction import Instruction

DEFINITIONS = AmdDefinitions()
valu = DEFINITIONS.valu

WIDE_TYPES: dict[str, type[Float]] = {"f32": F32, "f16": F16, "bf16": BF16}
_SDWA_SHIFTS = (0, 8, 16, 24, 0, 16, 0, 0)
_PLACE_BITS = {8: 0b1100, 16: 0b1000}
"""The bits of `op_sel` that say where in its register a result of 8 or 16 bits goes."""


class Scale(enum.Enum):
    """Where a conversion's power of two comes from."""

    NONE = enum.auto()
    EXPONENT = enum.auto()
    """The exponent of its last source."""

    SELECTED = enum.auto()
    """A byte of its last source, in a lane that `scale_sel` picks."""


@dataclass(frozen=True)
class Conversion:
    """An instruction that converts `count` elements between a small format and a wide type."""

    small: str
    wide: type[Float]
    count: int
    scale: Scale = Scale.NONE
    sources: int = 1
    """How many sources hold the elements, which they give in turn."""

    stochastic: bool = False
    saturate: bool = False
    plain_specials: bool = False
    """See `Quirk.PLAIN_FLOAT8_SPECIALS`."""

    def in_context(self, alu: VectorAlu) -> Conversion:
        """Return the conversion with the format and the overflow rule that the processor and the wave give it."""
        arch, small = alu.wave.arch, self.small
        if Quirk.FNUZ_FLOAT8 in alu.wave.quirks:
            small += "fnuz"
        if arch.has("fp8e5m3-insts") and alu.modifiers.get("clamp") and (small, self.wide) == ("fp8", F32):
            small = "e5m3" if self.scale is Scale.NONE else small
        plain_specials = Quirk.PLAIN_FLOAT8_SPECIALS in alu.wave.quirks
        return replace(self, small=small, saturate=alu.mode.saturates_halves, plain_specials=plain_specials)

    @property
    def small_bits(self) -> int:
        """How many bits the small elements fill."""
        return self.count * FORMATS[self.small].width

    def widen(self, m: Wave, inst: Instruction) -> None:
        """Execute it from the small format."""
        alu, result_bits = VectorAlu(m, inst), self.count * self.wide.width
        check_op_sel(inst, max(32 // self.small_bits - 1, 0) | _PLACE_BITS.get(result_bits, 0))
        source = alu.dwords("src0")
        source[0] >>= _source_shift(alu, self.small_bits)
        scale = [] if self.scale is Scale.NONE else [self._scale(alu, "src1")]
        dwords = (_widen_many if self.count > 2 else _widen)(self.in_context(alu), source, *scale)
        # Where there is an E5M3 format, clamp chooses it.
        clamp = inst.modifiers.get("clamp") and not m.arch.has("fp8e5m3-insts")
        if clamp or inst.modifiers.get("omod"):
            if (self.count, self.wide) != (1, F32):
                raise undefined(inst, "clamp" if clamp else "omod")
            dwords = [alu.finished(dwords[0].view(F32), alu.omod(F32)).view(U32)]
        write_part(alu, dwords, result_bits)

    def narrow(self, m: Wave, inst: Instruction) -> None:
        """Execute it to the small format."""
        alu = VectorAlu(m, inst)
        check_op_sel(inst, _PLACE_BITS.get(self.small_bits, 0))
        roles = (f"src{index}" for index in itertools.count())
        columns = [_elements(alu, next(roles), self.wide, self.count // self.sources) for _ in range(self.sources)]
        values = [value for row in zip(*columns, strict=True) for value in row]
        seed = alu.dwords(next(roles))[0] if self.stochastic else None
        scale = None if self.scale is Scale.NONE else self._scale(alu, next(roles))
        write_part(alu, _narrow(self.in_context(alu), values, seed, scale), self.small_bits)

    def _scale(self, alu: VectorAlu, role: str) -> U32:
        if self.scale is Scale.EXPONENT:
            return alu.dwords(role)[0] >> 23
        choice = alu.modifiers.get("scale_sel", 0)
        first_byte, second_byte = _scale_bytes(choice, FORMATS[self.small].width)
        scales = permute(alu.dwords(role, all_lanes=True)[0], per_lane(U32, lambda lane: lane % 16 + choice % 2 * 16))
        return scales >> per_lane(U32, lambda lane: 8 * (first_byte if lane < 16 else second_byte))


def _scale_bytes(choice: int, width: int) -> tuple[int, int]:
    """Return which byte scales the first 16 lanes, and which the others."""
    if width < 8:
        return ((0, 1), (2, 3), (0, 2), (1, 3))[choice >> 1 & 3]
    if choice > 8:
        raise Unsupported(f"roc doesn't know which scales scale_sel:{choice} gives to 8-bit floats")
    return ((0, 0), (2, 2), (1, 1), (3, 3), (0, 1))[choice >> 1]


def _source_shift(alu: VectorAlu, bits: int) -> int:
    """Return where in its register a source of so many bits starts. Each generation says so in its own way."""
    if "src0_sel" in alu.modifiers:
        return _SDWA_SHIFTS[alu.modifiers["src0_sel"]]
    if bits >= 32:
        return 0
    part = alu.modifiers.get("byte_sel", alu.modifiers.get("op_sel", 0) | alu.operand("src0").high)
    return part * bits % 32


def write_part(alu: VectorAlu, dwords: list[U32], bits: int) -> None:
    """Write a result of so many bits. If it is less than a register, the rest is kept."""
    if bits >= 32:
        alu.write_dwords(dwords)
        return
    selection = alu.modifiers.get("op_sel", 0) >> 2 & 3
    if bits == 16:
        shift = 16 if selection & 2 or alu.operand("dst").high else 0
    else:
        shift = 8 * alu.modifiers.get("byte_sel", selection)
    alu.write_dwords([alu.old()[0] & ~((1 << bits) - 1 << shift) | dwords[0] << shift])


def _elements(alu: VectorAlu, role: str, type: type[Float], count: int) -> list[Float]:
    flush = type is F32
    if count == 1:
        return [alu.source(role, type, flush=flush)]
    operand = alu.operand(role)
    elements = (from_code(code, type) for code in unpack(alu.dwords(role), type.width))
    return [alu.modified(element, absolute=operand.abs, negate=operand.neg, flush=flush) for element in elements]


def _widen(conversion: Conversion, source: list[U32], scale: U32 | None = None) -> list[U32]:
    format, codes = FORMATS[conversion.small], []
    for code in unpack(source, format.width)[: conversion.count]:
        value = decode(code, format, negative_nan=conversion.plain_specials)
        scaled = value if scale is None else value * power_of_two(scale)
        saturate = Bool(conversion.saturate and conversion.wide.width == 16) & ~value.is_inf
        codes.append(narrow(scaled, conversion.wide, saturate).bits.to(U32))
    return pack(codes, conversion.wide.width)


_widen_many = shared(_widen)


@shared
def _narrow(conversion: Conversion, elements: list[Float], seed: U32 | None, scale: U32 | None) -> list[U32]:
    format = FORMATS[conversion.small]
    values = [element.to(F32) for element in elements]
    if conversion.count == 8 and conversion.saturate and format.nan:  # Only these never saturate an infinity.
        values = [select(value.is_inf, math.nan, value) for value in values]
    if scale is not None:
        values = [value * power_of_two(254 - scale) for value in values]
    randoms = itertools.repeat(None) if seed is None else random_fractions(seed, by_halves=conversion.count in (8, 16))
    saturate, plain = Bool(conversion.saturate), conversion.plain_specials
    codes = [
        encode(value, format, saturate & ~value.is_inf if plain else saturate, next(randoms), negative_nan=plain)
        for value in values
    ]
    return pack(codes, format.width)


def random_fractions(seed: U32, by_halves: bool) -> Iterator[U32]:
    """Yield the random fraction for each element in turn."""
    while True:
        yield from (seed << 16, seed & 0xFFFF_0000) if by_halves else (seed,)
        seed = next_random(seed)


@valu("v_prng_b32")
def next_random(state: U32) -> U32:
    return state << 1 ^ (state.to(I32) >> 31).to(U32) & 197


def define_conversion(
    table: AmdDefinitions, prefix: str, to: str, source: str, count: int, scale: Scale = Scale.NONE, sources: int = 1
) -> None:
    """Define `v_cvt{prefix}_{to}_{source}`. One of the two types is in `WIDE_TYPES`, and the other is small."""
    widens = to in WIDE_TYPES
    small, wide = (source, to) if widens else (to, source)
    conversion = Conversion(small, WIDE_TYPES[wide], count, scale, sources, stochastic="sr" in prefix.split("_"))
    table.define(f"v_cvt{prefix}_{to}_{source}")(conversion.widen if widens else conversion.narrow)


def define_byte_conversions(table: AmdDefinitions, prefix: str, wide: str, scale: Scale = Scale.NONE) -> None:
    """Define the conversions of one or two elements between a wide type and fp8 or bf8."""
    for small in "fp8", "bf8":
        if wide != "bf16":
            define_conversion(table, prefix, wide, small, 1, scale)
        define_conversion(table, f"{prefix}_pk", wide, small, 2, scale)
        define_conversion(table, f"{prefix}_pk", small, wide, 2, scale, sources=2 if wide == "f32" else 1)
        define_conversion(table, f"{prefix}_sr", small, wide, 1, scale)


define_byte_conversions(DEFINITIONS, "", "f32")


def half_at_random(alu: VectorAlu, role: str, type: type[Float], random: U32) -> U32:
    """Return the bits of an f32 source, rounded to a 16-bit type by a random fraction."""
    check_op_sel(alu.inst)
    return round_at_random(alu.source(role, F32), type, random, alu.mode.saturates_halves)
