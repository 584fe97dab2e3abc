"""Tables of what instructions do, and tracing an instruction through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from roc_isa.architecture import Architecture
from roc_isa.errors import PluginError, Unsupported
from roc_isa.semantics.machine import Machine, MustComeFirst
from roc_isa.target import target

if TYPE_CHECKING:
    from roc_isa.instruction import Instruction

Action = Callable[[Any, "Instruction"], None]
A = TypeVar("A", bound=Action)


class Definitions:
    """What some instructions do, by opcode. A plugin returns such tables from its `roc_semantics` hook."""

    machine: ClassVar[type[Machine]] = Machine
    """The kind of wave that the actions are given. A processor's first table settles it."""

    def __init__(self) -> None:
        self.actions: dict[str, Action] = {}
        self.excluded: dict[str, str] = {}

    def define(self, *opcodes: str) -> Callable[[A], A]:
        """Register `action(machine, instruction)` for these opcodes. It raises `Unsupported` for what it can't do."""

        def register(action: A) -> A:
            self.actions.update(dict.fromkeys(opcodes, action))
            return action

        return register

    def exclude(self, kind: str, *opcodes: str) -> None:
        """Declare that these opcodes, being of a kind such as `graphics` or `privileged`, are not to be executed."""
        self.excluded.update(dict.fromkeys(opcodes, kind))


class Semantics:
    """All the definitions that the installed plugins have for one processor."""

    def __init__(self, arch: Architecture, tables: Sequence[Definitions]) -> None:
        self.arch = arch
        self.machine_type: type[Machine] = tables[0].machine
        self.actions: dict[str, Action] = {}
        self.excluded: dict[str, str] = {}
        for table in tables:
            self.actions |= table.actions
            self.excluded |= table.excluded

    def machine(self, lanes: int, mode: int = 0) -> Machine:
        """Start a trace."""
        return self.machine_type(self.arch, lanes, mode)

    def trace(self, machine: Machine, inst: Instruction, offset: int = 0) -> None:
        """Add an instruction to a trace. One that can't be executed becomes a fault that names it."""
        try:
            machine.execute(lambda: self._act(machine, inst), offset, inst.size)
        except Unsupported as error:
            reason = str(error)
            machine.execute(lambda: machine.fault(reason), offset, inst.size)
        except MustComeFirst:
            raise
        except Exception as error:
            raise PluginError(f"the definition of `{inst.disassemble()}` failed: {error!r}") from error

    def _act(self, machine: Machine, inst: Instruction) -> None:
        inst = machine.in_mode(inst)
        for part in inst.parts or (inst,):
            if part.opcode in self.actions:
                self.actions[part.opcode](machine, part)
            elif part.opcode in self.excluded:
                raise Unsupported(
                    f"{part.mnemonic} is a {self.excluded[part.opcode]} instruction, which roc doesn't run"
                )
            else:
                raise Unsupported(f"roc has no semantics for {part.mnemonic} on {self.arch.name}")


def semantics_for(arch: str | Architecture) -> Semantics:
    """Return a processor's semantics."""
    return target(arch).semantics


@dataclass(frozen=True)
class Coverage:
    """Which of a processor's opcodes can be executed."""

    decoded: frozenset[str]
    executed: frozenset[str]
    excluded: dict[str, str]
    """Those that are left out on purpose, with their kind."""

    missing: frozenset[str]


def coverage(arch: str | Architecture) -> Coverage:
    """Compare the opcodes that a processor decodes with those that have a definition."""
    from roc_isa.decoder import Decoder

    semantics = semantics_for(arch)
    decoded = frozenset(Decoder(semantics.arch).opcodes)
    executed = decoded.intersection(semantics.actions)
    excluded = {opcode: semantics.excluded[opcode] for opcode in decoded - executed if opcode in semantics.excluded}
    return Coverage(decoded, executed, excluded, decoded - executed - set(excluded))
