"""Adds to a trace what follows unset bits through registers, LDS and scratch, and what reports their use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from roc_isa.amdgpu.analysis.objects import register_allocation
from roc_isa.amdgpu.registers import AGPR_BASE
from roc_isa.semantics import U32, U64, File, Machine, Slot
from roc_isa.semantics.build import const, effect, make
from roc_isa.semantics.ir import UNLIMITED, Node, Register
from roc_vm.engines.jit.probe import call_routine
from roc_vm.runtime.state import NOWHERE
from roc_vm.tools.checks.definedness import Shadows, either
from roc_vm.tools.checks.padding import report_unset_store
from roc_vm.tools.checks.products import Product, plain_product
from roc_vm.tools.checks.records import REPORT, Problem
from roc_vm.tools.checks.shadowing import Mirror, MirroredAccess, lanes_where
from roc_vm.tools.checks.unwritten import Touch, touch_of

if TYPE_CHECKING:
    from roc_isa import Instruction
    from roc_isa.amdgpu.objects import KernelInfo
    from roc_isa.amdgpu.semantics.wave import Wave


class UnsetBits:
    """Follows them in one trace. Its methods are called inside the trace's scope."""

    site = NOWHERE
    """That of the current instruction."""
    _product: Product | None = None

    def __init__(self, trace: Machine, shadows: Shadows) -> None:
        self._trace, self._shadows = trace, shadows
        self.fresh_registers: list[Register] = []
        """If the trace begins a wave, those that it has nothing in."""

    def begin_wave(self, info: KernelInfo) -> None:
        vgprs, agprs, _ = register_allocation(info)
        vectors = [*range(vgprs), *range(AGPR_BASE, AGPR_BASE + agprs * self._trace.arch.has("mai-insts"))]
        registers = [(File.SCALAR, index) for index in range(Slot.SCC + 1)]
        registers += [(File.VECTOR, index) for index in vectors]
        self.fresh_registers = [register for register in registers if register not in self._trace.writes]

    def before_instruction(self, inst: Instruction, site: int) -> None:
        self.site, self._product = site, plain_product(cast("Wave", self._trace), inst)

    def after_instruction(self) -> None:
        if self._product:
            self._product.give_shadows(cast("Wave", self._trace), self._shadows)

    def register_writes(self) -> dict[Register, Node]:
        """Return the writes of shadows that end the trace."""
        fresh = map(self._shadows.register, self.fresh_registers)
        return self._shadows.register_writes() | dict.fromkeys(fresh, const("i32", -1))

    def report(self, problem: Problem, lanes: U64) -> None:
        """Report a problem in some lanes, if there are any."""
        call_routine(self._trace, REPORT, problem, self.site, lanes.node, 0, NOWHERE, 0, when=(lanes != 0).node)

    def check_uniform(self, problem: Problem, values: Sequence[Node]) -> None:
        """Report a problem if some values of the whole wave have unset bits."""
        for value in values:
            call_routine(self._trace, REPORT, problem, self.site, 0, 0, NOWHERE, 0, when=self._shadows.any(value).node)

    def check_exit(self) -> None:
        """Report unset bits in what decides where the wave goes, if the trace has ended."""
        if exit := self._trace.exit:
            deciders = [exit.when, *([exit.target] if isinstance(exit.target, Node) else [])]
            self.check_uniform(Problem.UNDEFINED_BRANCH, deciders)

    def lost_lanes(self, access: Node) -> U64:
        """Return the active lanes of an access whose place in memory depends on unset bits."""
        is_unset = self._shadows.any
        lost = lanes_where(either(is_unset(access[name]) for name in ("base", "low", "high")))
        return lost & moving_lanes(access) | lanes_where(is_unset(access["room"])) & U64(access["mask"])

    def check_stored(self, access: Node, mirrored: MirroredAccess) -> None:
        """Report unset bits that a store puts where there is no mirror, or that an atomic is given."""
        storing = moving_lanes(access) if access.op == "atomic" else moving_lanes(access) & ~mirrored.lanes
        size, unset = access.attr.size, [self._shadows.bits(each) for each in access.operands("data")]
        lanes = lanes_where(either(bits.field(0, 8 * size) != 0 if size < 4 else bits != 0 for bits in unset)) & storing
        if access.op == "atomic" or size < 4:
            self.report(Problem.UNDEFINED_STORE, lanes)
        else:
            routine, lists = report_unset_store(len(unset), self._trace.lanes), [[each.node for each in unset]]
            call_routine(self._trace, routine, self.site, lanes.node, storing.node, lists=lists, when=(lanes != 0).node)

    def follow(self, access: Node, mirrored: MirroredAccess, also_unset: Sequence[U32]) -> None:
        """Do to the shadows what a recorded access does to memory. A load may have more unset bits for each dword."""
        shadows = self._mirror(access, mirrored) if mirrored.lanes.known != 0 else []
        if shadows and also_unset:
            shadows = [(bits | U32(other)).node for bits, other in zip(also_unset, shadows, strict=True)]
        if shadows or also_unset:
            self._shadows.set_results(access, shadows or [bits.node for bits in also_unset])

    def _mirror(self, node: Node, mirrored: MirroredAccess) -> list[Node]:
        """Do to the shadows of LDS or scratch what an access does to that. Return those of its results."""
        if node.op == "store":
            mirrored.store(Mirror.UNSET_BITS, [self._shadows.stored(each) for each in node.operands("data")])
            return []
        dwords = mirrored.load(Mirror.UNSET_BITS)
        if touch_of(node) is Touch.OVERWRITE:
            mirrored.store(Mirror.UNSET_BITS, [const("i32", 0)] * len(dwords))
        return [make("pack", "i64", *dwords)] if node.op == "atomic" and node.attr.size == 8 else dwords


def moving_lanes(access: Node) -> U64:
    """Return the active lanes that a buffer descriptor's range check leaves something to move."""
    return U64(access["mask"]) & lanes_where(U32(access["room"]) >= min(access.attr.size, 4))


def as_load_in_lane_0(scalar_load: Node) -> Node:
    """Return the `load` that reads what a `load_scalar` does, or nothing if that is cut short."""
    access, zero = scalar_load.attr, const("i32", 0)
    mask = (U32(scalar_load["room"]) >= access.size).to(U64).node
    pitch, room = const("i32", 4), const("i32", UNLIMITED)
    return effect("load", access, base=scalar_load["address"], low=zero, high=zero, mask=mask, pitch=pitch, room=room)


def may_reach_buffers(access: Node) -> bool:
    """Tell whether an access may be to anything but scratch, where the pitch is not 4."""
    return access["pitch"].op != "const" or access["pitch"].is_const(4)
