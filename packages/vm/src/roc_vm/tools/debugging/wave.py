"""A wave of a real launch, between two instructions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from roc_isa.semantics import File, Space, semantics_for
from roc_isa.semantics.ir import Access
from roc_vm.device.memory import Array, Region
from roc_vm.engines.numpy.compute_unit import Wave
from roc_vm.engines.numpy.frame import Frame
from roc_vm.runtime.faults import cite
from roc_vm.runtime.tracer import Tracer
from roc_vm.runtime.workgroup import Workgroup

if TYPE_CHECKING:
    from roc_isa import Instruction
    from roc_isa.amdgpu.objects import SourceLine


class Store(NamedTuple):
    """A write to memory: the address of each lane's bytes, and which of them were moved."""

    space: Space
    addresses: Array
    moved: Array


@dataclass
class RecordingFrame(Frame):
    """A frame that notes what is written through it."""

    overwritten: dict[tuple[File, int], Array] = field(default_factory=dict)
    """What each register that was written held before."""
    stores: list[Store] = field(default_factory=list)

    def put(self, file: File, index: int, value: Array) -> None:
        self.overwritten.setdefault((file, index), self.get(file, index))
        super().put(file, index, value)

    def stored(self, store: Store) -> Array:
        """Return the bytes that are now where a store has moved some, lane after lane."""
        return self._gather(store.space, store.addresses[store.moved])

    def _bytes(self, access: Access, where: Mapping[str, Array], writing: bool) -> tuple[Array, Array]:
        addresses, moved = super()._bytes(access, where, writing)
        if writing and moved.any():
            self.stores.append(Store(access.space, addresses, moved))
        return addresses, moved


class WatchedWave(Wave):
    """A `Wave` whose registers and `lds` are those of a launch, so that changing them changes what it does."""

    pc = 0
    """The address in the code object of its current instruction."""

    def __init__(self, frame: Frame, tracer: Tracer, group: Workgroup, regions: list[Region], lds_bytes: int) -> None:
        super().__init__(frame, semantics_for(tracer.abi.arch))
        self.workgroup, self.index, self.pc = group.place, group.current, tracer.info.start
        self.arch = tracer.abi.arch
        self.lds: Array = group.lds[:lds_bytes]
        self.scratch = group.scratch_regions[self.index]
        self.regions = regions
        """The global memory that the launch can reach."""
        self.effects = RecordingFrame(**vars(frame))
        """What its last instruction wrote."""
        self.is_blocked = False
        self._tracer = tracer

    @property
    def instruction(self) -> Instruction | None:
        """The instruction at `pc`, or None if what is there is not one."""
        inst = self._tracer.decode(self.pc)
        return None if isinstance(inst, str) else inst

    @property
    def source(self) -> SourceLine | None:
        """The line that it comes from, if the code object has DWARF."""
        return self._tracer.source_line(self.pc)

    def __repr__(self) -> str:
        return f"<workgroup {self.workgroup}, wave {self.index}, before {cite(self._tracer, self.pc)}>"
