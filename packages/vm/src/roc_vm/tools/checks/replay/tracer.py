"""Adds to each trace of a replay what follows arbitrary values and paths, and reports where they have an effect."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from roc_isa.semantics import U32, U64, File, Machine, Slot, Space, join, lane_bit, read_lane, select
from roc_isa.semantics.addresses import addressing
from roc_isa.semantics.build import const, effect
from roc_isa.semantics.ir import Node, Stop
from roc_isa.semantics.ops import Flag, having
from roc_vm.engines.jit.probe import ask_routine, call_routine, lanes_of_access
from roc_vm.runtime.state import NOWHERE, START
from roc_vm.runtime.tracer import Tracer
from roc_vm.tools.checks.definedness import Shadows
from roc_vm.tools.checks.following import UnsetBits, as_load_in_lane_0, may_reach_buffers, moving_lanes
from roc_vm.tools.checks.records import Problem
from roc_vm.tools.checks.replay.contests import arbitrary_bits
from roc_vm.tools.checks.replay.copies import redirect
from roc_vm.tools.checks.replay.doubts import Doubts
from roc_vm.tools.checks.shadowing import Mirror, MirroredAccess
from roc_vm.tools.checks.wave_events import BEGIN_WAVE

if TYPE_CHECKING:
    from roc_isa import Instruction
    from roc_isa.amdgpu.abi import LaunchAbi
    from roc_isa.amdgpu.objects import KernelInfo
    from roc_isa.amdgpu.semantics.wave import Wave
    from roc_vm.device.image import Image


class ReplayTracer(Tracer):
    """A tracer for replays. It leaves out the checks of waits and races, which the first run has made."""

    _checks: _ReplayChecks

    def __init__(self, image: Image, info: KernelInfo, abi: LaunchAbi, shadows: type[Shadows]) -> None:
        super().__init__(image, info, abi)
        self._shadows = shadows

    def identity(self, starts: bool) -> tuple[object, ...]:
        return *super().identity(starts=True), self._shadows.__name__

    def begin(self, mode: int) -> Machine:
        trace = super().begin(mode)
        self._checks = _ReplayChecks(cast("Wave", trace), self._shadows(trace))
        return trace

    def add(self, trace: Machine, offset: int) -> None:
        inst, checks = None if offset == START else self.decode(offset), self._checks
        if inst is not None and not isinstance(inst, str):
            with trace:
                checks.before_instruction(inst := trace.in_mode(inst), offset)
        super().add(trace, offset)
        with trace:
            if inst is None:
                call_routine(trace, BEGIN_WAVE)
                checks.unset.begin_wave(self.info)
                checks.doubts.begin_wave()
                trace.branch(trace.next_offset)
            elif not isinstance(inst, str):
                checks.after_instruction(inst)

    def finish(self, trace: Machine) -> None:
        with trace:
            trace.writes |= self._checks.unset.register_writes() | self._checks.doubts.register_writes()
        trace.intercept = None


class _ReplayChecks:
    def __init__(self, trace: Wave, shadows: Shadows) -> None:
        self._trace, self._shadows = trace, shadows
        self.unset, self.doubts = UnsetBits(trace, self._shadows), Doubts(trace, self._shadows)
        trace.intercept = self._effect

    def before_instruction(self, inst: Instruction, site: int) -> None:
        self.unset.before_instruction(inst, site)
        self.doubts.before_instruction(inst)
        self._m0 = self._trace.m0

    def after_instruction(self, inst: Instruction) -> None:
        trace, unset = self._trace, self.unset
        unset.after_instruction()
        self.doubts.after_instruction(inst, unset.site)
        unset.check_exit()
        unset.check_uniform(Problem.UNDEFINED_BRANCH, [trace.scalar(Slot.MODE).node])
        if trace.indexes_registers:
            unset.check_uniform(Problem.UNDEFINED_ADDRESS, [(self._m0 & 0xFF).node])
        if trace.exit and trace.exit.stop in (Stop.END, Stop.BARRIER):  # A wave with no lanes might have skipped it.
            unset.report(Problem.EFFECT_IN_DOUBT, self.doubts.is_total.to(U64))

    def _effect(self, draft: Node) -> Node:
        if self.unset.site != NOWHERE and draft.op in having(Flag.ACCESS):
            return self._access(draft)
        if self.unset.site != NOWHERE and draft.op == "load_scalar":
            return self._load_scalar(draft)
        if draft.op == "put_indexed" and draft.attr is not File.GROUP:
            self._shadows.put_indexed(draft)
        return self._trace.record(draft)

    def _load_scalar(self, draft: Node) -> Node:
        self.unset.check_uniform(Problem.UNDEFINED_ADDRESS, [draft["address"], draft["room"]])
        low, high, *unwritten = (read_lane(each, 0) for each in self._redirect(as_load_in_lane_0(draft), U64(1)))
        node = self._trace.record(effect(draft.op, draft.attr, address=join(low, high, U64).node, room=draft["room"]))
        self._shadows.set_results(node, [each.node for each in unwritten])
        return node

    def _access(self, draft: Node) -> Node:
        trace, unset, is_load = self._trace, self.unset, draft.op == "load"
        in_lds, active = draft.attr.space is Space.LOCAL, U64(draft["mask"])
        in_doubt = self._shadows.bits(active.node)
        lost = unset.lost_lanes(_changed(draft, mask=(active | in_doubt).node))
        if is_load:  # The lanes in doubt load too, for what their values would be if they were on.
            draft = _changed(draft, mask=(active | in_doubt & ~lost).node)
        mirrored = MirroredAccess(trace, draft)
        if is_load and not in_lds:
            unset.report(Problem.LOST_LOAD, lost)
        if not is_load:
            unset.report(Problem.UNDEFINED_ADDRESS, lost)
            unset.report(Problem.EFFECT_IN_DOUBT, in_doubt if draft.op == "atomic" else in_doubt & ~mirrored.lanes)
            unset.check_stored(draft, mirrored)
        arbitrary: list[U32] = []
        placed = draft
        if in_lds and is_load:
            arbitrary = self._read_lds(draft)
        elif not in_lds and may_reach_buffers(draft):
            low, high, *arbitrary = self._redirect(draft, moving_lanes(draft) & ~mirrored.lanes)
            placed = _changed(draft, base=const("i64", 0), low=low.node, high=high.node)
        if is_load:
            is_lost = lane_bit(lost if trace.lanes == 64 else lost.to(U32))
            anything = select(is_lost, U32((1 << 8 * min(draft.attr.size, 4)) - 1), 0)
            arbitrary = [bits | anything for bits in arbitrary or [U32(0)] * draft.attr.dwords]
        node = trace.record(placed)
        unset.follow(node, mirrored, arbitrary)
        if draft.op == "store" and mirrored.lanes.known != 0:
            doubtful = MirroredAccess(trace, _changed(draft, mask=in_doubt.node))
            doubtful.store(Mirror.UNSET_BITS, [const("i32", -1)] * draft.attr.dwords)
        return node

    def _read_lds(self, draft: Node) -> list[U32]:
        """Return the bits of each dword that might have been anything."""
        trace, access = self._trace, draft.attr
        routine = arbitrary_bits(access.size, trace.lanes)
        arguments = draft["base"], draft["mask"], trace.scalar(Slot.SIGNALS).node
        return list(map(U32, ask_routine(trace, routine, *arguments, lists=[[draft["low"]]], dwords=access.dwords)))

    def _redirect(self, draft: Node, lanes: U64) -> list[U32]:
        """Return the halves of each lane's address in the replay; and for a load, the bits that were never written."""
        trace, is_load, where = self._trace, draft.op == "load", lanes_of_access(draft)
        routine, dwords = redirect(draft.attr.size, trace.lanes, not is_load), 2 + draft.attr.dwords * is_load
        arguments = draft["base"], lanes.node, self.unset.site
        return list(map(U32, ask_routine(trace, routine, *arguments, lists=[where.low, where.high], dwords=dwords)))


def _changed(access: Node, **operands: Node) -> Node:
    """Return an access with some other operands for where it goes."""
    data: dict[str, Any] = {} if access.op == "load" else {"data": access.operands("data")}
    return effect(access.op, access.attr, **addressing(access) | operands, **data)
