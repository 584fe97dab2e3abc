"""The `.amdhsa_kernel` block, and the descriptor that comes of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roc_isa.amdgpu.assembler.functions import extra_sgprs
from roc_isa.amdgpu.generation import DescriptorField
from roc_isa.amdgpu.objects.descriptor import DESCRIPTOR_SIZE, USER_SGPRS, fields
from roc_isa.architecture import Architecture
from roc_isa.assembly.directives import integer_value
from roc_isa.assembly.expressions import parse_constant
from roc_isa.assembly.lexer import StatementError, Tokens, suggest
from roc_isa.assembly.source import SourcePlace
from roc_isa.assembly.values import Expression, SymbolAddress
from roc_isa.registry import architectures
from roc_isa.target import target

if TYPE_CHECKING:
    from roc_isa.amdgpu.assembler.dialect import AmdgpuAssembler

PREFIX = ".amdhsa_"
_MAX_VGPR_BLOCKS = 64


def directive_names(arch: Architecture) -> set[str]:
    """Return what a block may set on a processor: the descriptor's fields, and what goes into its SGPR count."""
    counted = {"next_free_sgpr", "reserve_vcc", "reserve_xnack_mask"}
    if not arch.has("architected-flat-scratch"):
        counted.add("reserve_flat_scratch")
    return fields(arch, arch.wave_sizes[0]).keys() | counted


class KernelBlock:
    """One kernel's settings. Their values may wait for symbols that are set later in the file."""

    def __init__(self, asm: AmdgpuAssembler, name: str) -> None:
        self.name = name
        self.location = asm.source.location()
        self.place: SymbolAddress = asm.section.here()
        self.stated_wave_size: int | None = None
        self.values: dict[str, int] = {}
        """Every setting, defaults too, once `encode` has run."""
        self._asm = asm
        self._allowed = directive_names(asm.arch)
        self._given: dict[str, tuple[int | Expression, SourcePlace]] = {}

    def parse_setting(self, tokens: Tokens, name: str) -> None:
        """Parse one `.amdhsa_` directive's value."""
        if name not in self._allowed:
            arch = self._asm.arch
            if any(name in directive_names(each) for each in architectures() if each.isa == arch.isa):
                raise StatementError(f"{arch.name} has no {PREFIX}{name}: remove it")
            hint = suggest(PREFIX + name, [PREFIX + each for each in sorted(self._allowed)])
            raise StatementError(f"unknown directive {PREFIX}{name[:80]}{hint}")
        if name in self._given:
            raise StatementError(f"{PREFIX}{name} is already set, on line {self._given[name][1].line}")
        value: int | Expression
        if name == "wavefront_size32":
            value = parse_constant(tokens, self._asm.symbols)
            self.stated_wave_size = 32 if value else 64
            if self.stated_wave_size not in self._asm.arch.wave_sizes:
                raise StatementError(f"{self._asm.arch.name} has no wave size {self.stated_wave_size}")
        else:
            value = integer_value(self._asm, tokens)
        self._given[name] = value, self._asm.source.location()

    def close(self) -> None:
        """Check that nothing is missing at the end of the block."""
        for name in ("next_free_vgpr", "next_free_sgpr", "accum_offset"):
            if name in self._allowed and name not in self._given:
                raise StatementError(f"kernel {self.name} needs {PREFIX}{name}")

    def encode(self, wave_size: int) -> bytes:
        """Return the descriptor, with no entry offset yet."""
        arch = self._asm.arch
        table = fields(arch, wave_size)
        values = self.values
        values |= {name: field.default for name, field in table.items()}
        values |= {"reserve_vcc": 1, "reserve_flat_scratch": 1, "wavefront_size32": int(wave_size == 32)}
        values["reserve_xnack_mask"] = int(self._asm.target.allows("xnack"))
        for name, (value, location) in self._given.items():
            values[name] = self._asm.constant(value, location)
            most = self._maximum(name, table.get(name))
            self._require(0 <= values[name] <= most, name, f"{values[name]} is out of range: use 0 to {most}")
        self._count_user_sgprs(table["user_sgpr_count"].maximum)
        self._check_registers(table["next_free_vgpr"], wave_size)
        reserved = (values[f"reserve_{name}"] for name in ("vcc", "flat_scratch", "xnack_mask"))
        values["next_free_sgpr"] += extra_sgprs(arch, *reserved)
        bits = sum(field.encode(values[name]) for name, field in table.items())
        return bits.to_bytes(DESCRIPTOR_SIZE, "little")

    def _maximum(self, name: str, field: DescriptorField | None) -> int:
        if name == "next_free_sgpr":
            # Later processors give each wave all of its SGPRs, and the descriptor has no count.
            return target(self._asm.arch).generation.sgprs if field else 2**32
        if name == "user_sgpr_kernarg_preload_length":
            return target(self._asm.arch).generation.most_preloaded_sgprs
        return field.maximum if field else 1

    def _count_user_sgprs(self, most: int) -> None:
        values = self.values
        preloaded = values.get("user_sgpr_kernarg_preload_length", 0)
        needed = preloaded + sum(count * values.get(name, 0) for name, count in USER_SGPRS.items())
        if "user_sgpr_count" not in self._given:
            values["user_sgpr_count"] = needed
        message = f"the user SGPRs that are enabled take {needed} registers"
        self._require(needed <= values["user_sgpr_count"] <= most, "user_sgpr_count", message)
        if preloaded:
            values["next_free_sgpr"] = max(values["next_free_sgpr"], values["user_sgpr_count"])
            end, size = 4 * (preloaded + values["user_sgpr_kernarg_preload_offset"]), values["kernarg_size"]
            message = f"the preloaded arguments end at byte {end}, past {PREFIX}kernarg_size"
            self._require(not size or end <= size, "user_sgpr_kernarg_preload_length", message)

    def _check_registers(self, vgprs: DescriptorField, wave_size: int) -> None:
        values = self.values
        if "accum_offset" in values:
            most = min(max(values["next_free_vgpr"], 1) + 3, 256) // 4 * 4
            message = f"{values['accum_offset']} must be a multiple of 4, from 4 to {most}"
            self._require(values["accum_offset"] in range(4, most + 1, 4), "accum_offset", message)
        if shared := values.get("shared_vgpr_count"):
            self._require(wave_size == 64, "shared_vgpr_count", "only wave64 kernels share VGPRs")
            fits = 2 * shared + (vgprs.encode(values["next_free_vgpr"]) >> vgprs.position) < _MAX_VGPR_BLOCKS
            self._require(fits, "shared_vgpr_count", "the shared and the private VGPRs don't fit together")
        setting = self._asm.target.features.get("xnack")
        agrees = setting is None or setting == values["reserve_xnack_mask"]
        self._require(agrees, "reserve_xnack_mask", f"this disagrees with the target, {self._asm.target}")

    def _require(self, holds: bool, name: str, message: str) -> None:
        if not holds:
            raise (self._given[name][1] if name in self._given else self.location).error(f"{PREFIX}{name}: {message}")
