"""What makes one wave's stores to global memory visible to another, as LLVM's AMDGPUUsage sets it out."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import KernelInfo
    from roc_isa.instruction import Instruction


class Scope(enum.Enum):
    """Which waves synchronise."""

    WORKGROUP = enum.auto()
    DEVICE = enum.auto()


@dataclass(frozen=True)
class CacheAction:
    """A write-back or an invalidation."""

    text: str
    """The usual instruction for it, which reports name."""
    opcodes: str
    """The opcodes that can do it, with spaces between."""
    reach: Mapping[str, int] = field(default_factory=dict)
    """If there are any, one of these modifiers must have at least its value here."""

    def is_done_by(self, inst: Instruction) -> bool:
        """Tell whether an instruction does this, or more."""
        reaches = (inst.modifiers.get(name, 0) >= least for name, least in self.reach.items())
        return inst.opcode in self.opcodes.split() and (not self.reach or any(reaches))


@dataclass(frozen=True)
class Visibility:
    """What a release and an acquire need within a scope. A scope with no such rule needs nothing."""

    scope: Scope
    counters: Sequence[str]
    """The counters of stores. A release waits for them."""
    invalidations: Sequence[CacheAction] = ()
    """An acquire does each of these."""
    write_back: CacheAction | None = None
    """A release does this before it waits."""
    mode: str = ""
    """A field of the kernel descriptor. If one is named, the rule applies only where it is set."""

    def __str__(self) -> str:
        release = f"`{self.write_back.text}` and " if self.write_back else ""
        acquire = " and ".join(f"`{each.text}`" for each in self.invalidations)
        return f"{release}a wait for {self.counters[0]} before it" + (acquire and f", and {acquire} after it")


class MemoryModel(NamedTuple):
    """The rules that apply to one kernel."""

    workgroup: Visibility | None
    device: Visibility | None


def memory_model(rules: Sequence[Visibility], kernel: KernelInfo) -> MemoryModel:
    """Choose a kernel's rules from its processor's. Of several for one scope, the last counts."""
    chosen = {rule.scope: rule for rule in rules if not rule.mode or getattr(kernel.descriptor, rule.mode)}
    return MemoryModel(chosen.get(Scope.WORKGROUP), chosen.get(Scope.DEVICE))
