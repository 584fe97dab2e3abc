"""Adds the checks to each trace as it is made."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from roc_isa import target
from roc_isa.amdgpu.analysis.memory_model import MemoryModel, memory_model
from roc_isa.amdgpu.analysis.objects import register_allocation
from roc_isa.amdgpu.registers import EXEC, split_register
from roc_isa.amdgpu.semantics.barriers import WORKGROUP, barrier_number
from roc_isa.lazy import cached_property
from roc_isa.semantics import U32, U64, File, Machine, Slot, Space, join, lane_bit, read_lane, select
from roc_isa.semantics.build import const
from roc_isa.semantics.ir import Access, Node
from roc_isa.semantics.ops import Flag, having
from roc_vm.engines.jit.probe import add_probe, ask_routine, call_routine, lanes_of_access, tool_record
from roc_vm.native.builder import Builder, Var
from roc_vm.runtime.state import NOWHERE, START
from roc_vm.runtime.tracer import Tracer
from roc_vm.tools.checks import visibility
from roc_vm.tools.checks.accesses import check_access
from roc_vm.tools.checks.deferred import deferring
from roc_vm.tools.checks.definedness import Shadows
from roc_vm.tools.checks.detours import is_mere_choice
from roc_vm.tools.checks.following import UnsetBits, as_load_in_lane_0, may_reach_buffers, moving_lanes
from roc_vm.tools.checks.idioms import is_transfer, may_last, polls_lds, precedes_exchange
from roc_vm.tools.checks.influence import Influence, influence_of
from roc_vm.tools.checks.lasting import PROLONG, logging_read
from roc_vm.tools.checks.padding import is_copy
from roc_vm.tools.checks.records import REPORT, GroupChecks, Problem, register_number, report
from roc_vm.tools.checks.shadowing import MirroredAccess
from roc_vm.tools.checks.transfers import LAND
from roc_vm.tools.checks.unwritten import Touch, touch_of
from roc_vm.tools.checks.uses import Use
from roc_vm.tools.checks.waits import Script
from roc_vm.tools.checks.wave_events import BEGIN_WAVE, OTHER_BARRIER

if TYPE_CHECKING:
    from roc_isa import Instruction
    from roc_isa.amdgpu.abi import LaunchAbi
    from roc_isa.amdgpu.objects import KernelInfo
    from roc_isa.amdgpu.semantics.wave import Wave
    from roc_vm.device.image import Image
    from roc_vm.tools.checks.nans import NanSearch

_BARRIERS = ("s_barrier_signal", "s_barrier_signal_isfirst", "s_barrier_wait")


class Extras(NamedTuple):
    """The checks that only some launches pay for."""

    unwritten: bool
    """Whether the device has blocks whose bytes may never have been written."""
    nans: bool


class CheckingTracer(Tracer):
    """A tracer whose traces carry the checks."""

    _checks: _TraceChecks

    def __init__(self, image: Image, info: KernelInfo, abi: LaunchAbi, extras: Extras) -> None:
        super().__init__(image, info, abi)
        self.extras = extras

    def identity(self, starts: bool) -> tuple[object, ...]:
        return *super().identity(starts=True), self.extras  # Every instruction is held to the kernel's registers.

    @cached_property
    def influence(self) -> Callable[[int], Influence]:
        """Returns what the load at a site can affect. Launches share its answers."""
        return functools.cache(functools.partial(influence_of, self))

    @cached_property
    def is_mere_choice(self) -> Callable[[int], bool]:
        """Tells whether the branch at a site only chooses between values. Launches share its answers."""
        return functools.cache(functools.partial(is_mere_choice, self))

    @cached_property
    def is_copy(self) -> Callable[[int], bool]:
        """Tells whether the store at a site only writes what was loaded. Launches share its answers."""
        return functools.cache(functools.partial(is_copy, self))

    @cached_property
    def memory_model(self) -> MemoryModel:
        """What orders global memory for this kernel."""
        return memory_model(target(self.abi.arch).hazards.visibility, self.info)

    def begin(self, mode: int) -> Machine:
        trace = super().begin(mode)
        self._checks = _TraceChecks(self, trace)
        return trace

    def add(self, trace: Machine, offset: int) -> None:
        inst = None if offset == START else self.decode(offset)
        checks = self._checks
        if isinstance(inst, str):
            super().add(trace, offset)
        elif inst is None:
            super().add(trace, offset)
            with trace:
                checks.begin_wave()
        else:
            with trace:
                inst = trace.in_mode(inst)
                checks.before_instruction(inst, offset)
            signals = trace.scalar(Slot.SIGNALS).node
            if inst.opcode in ("s_barrier", *_BARRIERS):
                checks.script.flush()  # Loads to LDS land in the epoch in which they are waited for.
            super().add(trace, offset)
            with trace:
                checks.after_instruction(signals)

    def finish(self, trace: Machine) -> None:
        with trace:
            self._checks.finish()
        trace.intercept = None
        self._checks.script.close()


class _TraceChecks:
    inst: Instruction
    site = NOWHERE
    is_scripted = True
    nans: NanSearch | None = None

    def __init__(self, tracer: CheckingTracer, trace: Machine) -> None:
        self.tracer, self.trace = tracer, trace
        self.shadows, self.script = Shadows(trace), Script(trace, bool(tracer.info.descriptor.tg_split))
        self.unset = UnsetBits(trace, self.shadows)
        trace.intercept = self._effect
        if tracer.extras.nans:
            from roc_vm.tools.checks.nans import NanSearch

            self.nans = NanSearch(cast("Wave", trace))
        with trace:
            self._exec = self._settle_exec()

    def begin_wave(self) -> None:
        call_routine(self.trace, BEGIN_WAVE)
        visibility.begin_wave(self.trace, self.tracer.memory_model)
        self.script.wait_for_everything()
        self.unset.begin_wave(self.tracer.info)
        self._exec = self._settle_exec()
        self.trace.branch(self.trace.next_offset)

    def before_instruction(self, inst: Instruction, site: int) -> None:
        self.inst, self.site, self.is_scripted = inst, site, False
        self.unset.before_instruction(inst, site)
        if self.nans:
            self.nans.before_instruction(inst, site)

    def after_instruction(self, signals_before: Node) -> None:
        inst, trace = self.inst, self.trace
        self.unset.after_instruction()
        self._script_instruction()
        self._check_allocation()
        if self.nans:
            self.nans.after_instruction(inst)
        if trace.scalar(EXEC).node is not self._exec[0] or trace.scalar(EXEC + 1).node is not self._exec[1]:
            halves = [self.shadows.bits(trace.scalar(EXEC + half).node) for half in range(2)]
            in_doubt = join(halves[0], halves[1] if trace.lanes == 64 else U32(0), U64)
            self.unset.report(Problem.UNDEFINED_BRANCH, in_doubt)
            self._exec = self._settle_exec()
        self.unset.check_exit()
        if "gws" in inst.flags or (inst.opcode in _BARRIERS and barrier_number(inst) != WORKGROUP):
            call_routine(trace, OTHER_BARRIER, *self._clock())
        if inst.opcode == "ds_atomic_async_barrier_arrive_b64":
            call_routine(trace, LAND, self._epoch(), 1)
        has_arrived = trace.scalar(Slot.SIGNALS).node is not signals_before
        visibility.after_instruction(trace, self.tracer.memory_model, inst, has_arrived)
        if has_arrived:
            call_routine(trace, PROLONG, self._epoch())
            add_probe(trace, "limit_epochs", _limit_epochs, self._epoch(), const("i32", self.site))

    def finish(self) -> None:
        self.script.flush()
        nans = self.nans.register_writes(self.unset.fresh_registers) if self.nans else {}
        self.trace.writes |= self.unset.register_writes() | nans

    def _settle_exec(self) -> list[Node]:
        """EXEC is checked whenever it changes, so masks and masked writes need no shadow of it."""
        trace = self.trace
        halves = [trace.scalar(EXEC + half).node for half in range(2)]
        mask = trace.pair(EXEC) if trace.lanes == 64 else trace.scalar(EXEC)
        for node in (*halves[: trace.lanes // 32], mask.node, lane_bit(mask).node):
            self.shadows.assume_defined(node)
        return halves

    def _epoch(self) -> Node:
        """Return how often the wave has arrived at its workgroup's barrier."""
        return self.trace.scalar(Slot.SIGNALS).node

    def _clock(self) -> tuple[Node, Node]:
        """Return the epoch, and how many completions of the barrier the wave has waited for."""
        return self._epoch(), self.trace.scalar(Slot.WAITS).node

    def _script_instruction(self, lasts: bool = False) -> None:
        if not self.is_scripted:
            self.is_scripted = True
            self.script.add(self.inst, self.site, lasts or is_transfer(self.inst))

    def _check_allocation(self) -> None:
        limits = dict(zip("vas", register_allocation(self.tracer.info), strict=True))
        names = () if self.inst.indexed else sorted(self.inst.defs | self.inst.uses)
        for name in names:
            if (register := split_register(name)) and register.number >= limits[register.bank]:
                detail = limits[register.bank] << 32 | (register_number(name) or 0)
                call_routine(self.trace, REPORT, Problem.PAST_REGISTERS, self.site, 0, detail, NOWHERE, 0)
                return

    # Effects

    def _effect(self, draft: Node) -> Node:
        """Record an effect of the current instruction, with its checks before it."""
        trace, op, attr = self.trace, draft.op, draft.attr
        if self.site == NOWHERE:
            return trace.record(draft)
        if op in having(Flag.ACCESS):
            return self._access(draft)
        if op == "load_scalar":
            self.unset.check_uniform(Problem.UNDEFINED_ADDRESS, [draft["address"], draft["room"]])
            unset = self._watch(
                Use.READ_FLAG if self._is_coherent() else Use.WIDENED_READ, as_load_in_lane_0(draft), is_scalar=True
            )
            node = trace.record(draft)
            if unset:
                self.shadows.set_results(node, [read_lane(bits, 0).node for bits in unset])
            return node
        if op == "put_indexed" and attr is not File.GROUP:
            self.shadows.put_indexed(draft)
            if self.nans:
                self.nans.origins.put_indexed(draft)
        return trace.record(draft)

    def _is_coherent(self) -> bool:
        """With `nt`, `sc0` is only a hint that the data is streamed."""
        has = self.inst.modifiers.get
        return any(map(has, ("glc", "sc1", "scope"))) or bool(has("sc0") and not has("nt"))

    def _use(self, op: str, access: Access) -> Use:
        inst = self.inst
        if op == "atomic":
            return Use.WRITE_FLAG if inst.defs or is_transfer(inst) else Use.UPDATE
        if access.space is Space.LOCAL:
            if op == "store":
                return Use.TRANSFER if is_transfer(inst) else Use.WRITE
            return Use.READ_FLAG if polls_lds(self.tracer, self.site) else Use.READ
        if self._is_coherent():
            return Use.WRITE_FLAG if op == "store" else Use.READ_FLAG
        if op == "store":
            return Use.WRITE
        return Use.WIDENED_READ if access.size == 4 and precedes_exchange(self.tracer, self.site) else Use.READ

    def _watch(self, use: Use, draft: Node, is_scalar: bool = False) -> list[U32]:
        """Check an access for races. Scratch is private to a lane and has none.

        For a load that may meet memory that was never written, return those bits of each dword.
        """
        trace, access, pitch = self.trace, draft.attr, draft["pitch"]
        if not may_reach_buffers(draft):
            return []
        lanes, data = lanes_of_access(draft), draft.operands("data") if use in (Use.WRITE, Use.TRANSFER) else ()
        touch = touch_of(draft) if self.tracer.extras.unwritten and access.space is Space.GLOBAL else None
        shape, arguments = (access.size, trace.lanes), (draft["base"], draft["mask"], pitch, *self._clock(), self.site)
        routine = check_access(access.space, use, *shape, touch, is_scalar)
        if touch is Touch.LOAD:
            return list(map(U32, ask_routine(trace, routine, *arguments, lists=lanes, dwords=access.dwords)))
        reads_lds = (access.space, use) == (Space.LOCAL, Use.READ)
        if reads_lds and not (lanes.high or lanes.room):
            routine = deferring(routine, *shape)
        call_routine(trace, routine, *arguments, lists=[*lanes, data])
        if reads_lds and self._may_last():
            self._script_instruction(lasts=True)
            self.script.flush()  # That gives the read its ticket.
            restamp = deferring(check_access(Space.LOCAL, Use.LASTING_READ, *shape), *shape)
            call_routine(trace, logging_read(restamp, *shape, is_transfer(self.inst)), *arguments, lists=[*lanes, data])
        return []

    def _may_last(self) -> bool:
        return is_transfer(self.inst) or may_last(self.tracer, self.site)

    def _access(self, draft: Node) -> Node:
        op, access = draft.op, draft.attr
        if access.space is Space.LOCAL:
            self._before_lds_access(op, U64(draft["mask"]))
        self.unset.report(Problem.UNDEFINED_ADDRESS, self.unset.lost_lanes(draft))
        use, mirrored = self._use(op, access), MirroredAccess(self.trace, draft)
        unwritten = self._watch(use, draft)
        if use is Use.WIDENED_READ or (use is Use.READ_FLAG and precedes_exchange(self.tracer, self.site)):
            unwritten = [select(bits == -1, bits, 0) for bits in unwritten]  # The exchange puts the rest back.
        if op != "load":
            self.unset.check_stored(draft, mirrored)
        node = self.trace.record(draft)
        self.unset.follow(node, mirrored, unwritten)
        if self.nans:
            self.nans.access(node, mirrored, moving_lanes(draft))
        return node

    def _before_lds_access(self, op: str, mask: U64) -> None:
        if is_transfer(self.inst):
            self._script_instruction()
        if self.script.affects_lds:
            self.script.flush()
        if op == "atomic" and is_transfer(self.inst):  # The transfer itself tells of its completion.
            call_routine(self.trace, LAND, self._epoch(), 1, when=(mask != 0).node)


def _limit_epochs(builder: Builder, group: Var, epoch: Var, site: Var) -> None:
    with builder.when(epoch.resize("i64") + 1 >> tool_record(group, GroupChecks).epoch_bits.get() != 0, rare=True):
        report(group, Problem.TOO_MANY_BARRIERS, site)
