"""Writes a kernel as one CUDA kernel, in which a block is a workgroup and a warp is a wave."""

from __future__ import annotations

import collections
import functools
import itertools

from roc_isa.semantics import File, GroupSlot, Slot, Space, Stop
from roc_isa.semantics.ir import Node
from roc_nvidia.ptx import access
from roc_nvidia.ptx.addresses import scaled, terms
from roc_nvidia.ptx.atomics import PART_OUTSIDE
from roc_nvidia.ptx.careful import Where
from roc_nvidia.ptx.halting import Fuel, begin_block, blame, halt_if
from roc_nvidia.ptx.matrix import sums_of
from roc_nvidia.ptx.order import with_late_loads
from roc_nvidia.ptx.patterns import Pattern
from roc_nvidia.ptx.ranges import Sum, hint_offset, window_offset
from roc_nvidia.ptx.registers import Registers
from roc_nvidia.ptx.replay import Interpreter, Replayer
from roc_nvidia.ptx.survey import Survey
from roc_nvidia.ptx.values import Values
from roc_nvidia.ptx.warp import Warp
from roc_nvidia.records import Halt, Parameters
from roc_vm.extending import MASKED_OFFSETS, TYPES, Cause, Edge, Location, Var

_MOST_RETRIES = 1 << 21
_TIME = [(File.GROUP, GroupSlot.TIME + half) for half in (0, 1)]


class KernelWriter:
    """Writes the program's entry, and whatever that calls."""

    def __init__(self, survey: Survey) -> None:
        self.reasons = {PART_OUTSIDE: 0}
        """The numbers of the texts that a `Report` may refer to."""
        self.may_give_up = False
        self.warp = warp = Warp.kernel(survey.shape, window_offset(len(survey.windows)))
        self.survey, self._accesses = survey, itertools.count()
        self.labels = {location: warp.label() for location in survey.codes}
        self.fuel, self._landing = Fuel(warp), warp.label()
        self._destination, self._source = warp.variable(warp.constant("i64", 0)), warp.variable(warp.i32(0))
        self._has_landings = False
        self.retries = warp.variable(warp.i32(0))
        """How often in a row the wave has found an instruction blocked."""
        self.replayer = Interpreter() if survey.interprets_replays else Replayer()
        self.registers = Registers(warp, survey.lanes, survey.used, survey.arrays, survey.shared)

    def write(self) -> None:
        warp, survey = self.warp, self.survey
        begin_block(warp)
        firsts = [warp.parameter("i32", Parameters.first.offset + 4 * index) for index in range(3)]
        place = [first + warp.special(f"ctaid.{axis}") for first, axis in zip(firsts, "xyz", strict=True)]
        if survey.may_wait:
            self._tell_host_of_block(place)
        self.registers.start_wave(place, survey.start.mode)
        warp.goto(self.labels[survey.start])
        for location in sorted(survey.codes):
            warp.begin(self.labels[location])
            _BlockWriter(self, location).write()
        if self._has_landings:
            warp.begin(self._landing)
            cases = " ".join(f"i64 {location.key}, label %{self.labels[location]}" for location in survey.landings)
            warp.end(f"switch {self._destination.get()}, label %{(unknown := warp.label())} [{cases}]")
            warp.begin(unknown)
            reason = "a computed address or MODE leads to unforeseen code"
            self.leave_to_cpu(warp.constant("i1", 1), reason, self._source.get())
        self.replayer.finish(warp)

    def _tell_host_of_block(self, place: list[Var]) -> None:
        warp = self.warp
        is_last = functools.reduce(Var.__and__, [at + 1 == warp.field("grid", axis) for axis, at in enumerate(place)])
        warp.write(warp.signal("newest_block"), 4, [warp.block_number()], warp.thread == 0)
        warp.write(warp.signal("all_have_begun"), 4, [warp.i32(1)], (warp.thread == 0) & is_last)

    def reason(self, text: str) -> int:
        return self.reasons.setdefault(text, len(self.reasons))

    def new_hint(self, writing: bool) -> Var:
        return self.warp.i32(hint_offset(next(self._accesses), writing))

    def leave_to_cpu(self, condition: Var, reason: str, offset: Var) -> None:
        self.may_give_up = True
        halt_if(self.warp, condition, Halt.NEEDS_CPU, blame(self.warp, 0, self.reason(reason))._replace(offset=offset))

    def land(self, target: Var, mode: Var, source: Var) -> None:
        """Go to the block at an offset and for a MODE that are computed."""
        low, high = (self.warp.from_thread(each, self.warp.i32(0)).resize("i64") for each in (target, mode))
        self._destination.set(high << 32 | low)
        self._source.set(source)
        self._has_landings = True
        self.warp.goto(self._landing)


class _BlockWriter:
    """Writes one of a kernel's blocks."""

    def __init__(self, kernel: KernelWriter, location: Location) -> None:
        self._kernel, self._location, self._warp, self._survey = kernel, location, kernel.warp, kernel.survey
        self._block, self._code = self._survey.blocks[location], self._survey.codes[location]
        self._values, self._holds_lock = Values(self._warp, self._survey.lanes, kernel.replayer), False
        self._has_results = {node["of"] for node in self._code.nodes if node.op == "result"}
        self._masks: dict[int, set[Node]] = collections.defaultdict(set)
        """Those of each instruction's accesses. A flat one has an access for each space, and uses few of them."""
        for node in self._code.nodes:
            if node.op in ("load", "store") and not node["mask"].is_const(0):
                self._masks[node.attr.offset].add(node["mask"])
        self._writes: list[tuple[File, int | Var, Node]] = []

    def write(self) -> None:
        warp, code, values, registers = self._warp, self._code, self._values, self._kernel.registers
        has_product = any(node.op == "call" and sums_of(node.attr) for node in code.nodes)
        is_reordered = has_product and self._location not in self._survey.polling
        nodes = list(with_late_loads(code.nodes)) if is_reordered else code.nodes
        values.write(nodes, code.results, self._operation)
        self._writes += [(file, int(index), node) for (file, index), node in code.writes.items()]
        for file, index, node in self._writes:
            self._lock_for(file, index)
            registers.set(file, index, values.spread(node))
        if self._holds_lock:
            registers.unlock()
        self._kernel.fuel.burn(self._block.cost + 1)
        if len(code.edges) == 2:
            with warp.when(warp.any(values.uniform(code.condition))):  # The vote keeps a race from splitting the warp.
                self._follow(code.edges[0])
        self._follow(code.edges[-1])

    @functools.cached_property
    def _time(self) -> list[Var]:
        return self._kernel.registers.clock()

    def _lock_for(self, file: File, index: int | Var) -> None:
        if self._kernel.registers.is_shared(file, index) and not self._holds_lock:
            self._kernel.registers.lock(self._kernel.fuel, self._location.offset)
            self._holds_lock = True

    def _index(self, node: Node) -> Var:
        index = self._values.uniform(node["index"])
        if size := self._survey.arrays.get(node.attr):
            offset = self._warp.i32(self._location.offset)
            self._kernel.leave_to_cpu(index >= size, "it indexes a register that it didn't ask for", offset)
        return index

    def _operation(self, node: Node) -> None:
        warp, values = self._warp, self._values
        match node.op:
            case "get" if node.attr in _TIME:
                values.known[node] = [self._time[_TIME.index(node.attr)]]
            case "get" | "get_indexed":
                file, index = (node.attr[0], int(node.attr[1])) if node.op == "get" else (node.attr, self._index(node))
                self._lock_for(file, index)
                values.known[node] = self._kernel.registers.get(file, index)
            case "put_indexed":
                self._writes.append((node.attr, self._index(node), node["value"]))
            case "origin":
                values.known[node] = [warp.field("origin")]
            case "load" | "store" | "atomic":
                results, count = self._access(node), len(node.result_types())
                values.known[node] = [value for index in range(count) for value in results[index::count]]
            case "load_scalar":
                values.known[node] = self._load_scalar(node)
            case "fence":
                self._fence()
            case "fault" if not node["mask"].is_const(0):
                mask = values.uniform(node["mask"])
                lane = (mask == -1).select(-1, mask.intrinsic("cttz", flag="false").resize("i32"))
                blamed = blame(warp, node.attr.offset, self._kernel.reason(node.attr.reason))
                halt_if(warp, mask != 0, Cause.INSTRUCTION, blamed._replace(lane=lane))

    def _fence(self) -> None:
        self._warp.ptx([], f"fence.acq_rel.{'sys' if self._survey.talks_to_host else 'gpu'}")
        self._warp.sync()

    def _site(self, node: Node, *parts: Node) -> access.Site:
        """Describe an access whose address is the sum of some parts."""
        facts = [self._code.facts[part] for part in parts]
        patterns = [fact.pattern for fact in facts if fact.pattern]
        pattern = functools.reduce(Pattern.plus, patterns) if len(patterns) == len(facts) else None
        return access.Site(
            access=node.attr,
            alignment=max(1 << min(fact.zeros for fact in facts), pattern.alignment() if pattern else 1),
            pattern=pattern,
            window=self._survey.window_of.get(node),
            coherent=self._location in self._survey.polling,
            is_used=node in self._has_results,
        )

    def _load_scalar(self, node: Node) -> list[Var]:
        warp, values = self._warp, self._values
        if (offset := self._survey.kernarg_offset(self._code, node)) is not None:
            return [warp.parameter("i32", Parameters.kernarg.offset + offset + 4 * i) for i in range(node.attr.dwords)]
        address, room = values.uniform(node["address"]), values.uniform(node["room"])
        return access.load_scalar(warp, self._site(node, node["address"]), address, room, self._kernel.new_hint(False))

    def _access(self, node: Node) -> list[Var]:
        warp, values = self._warp, self._values
        zeros = [warp.constant(TYPES[type], 0) for _ in values.halves for type in node.result_types()]
        if node["mask"].is_const(0):
            return zeros
        if len(self._masks[node.attr.offset]) > 1 and node.op != "atomic":
            is_idle = warp.any(values.uniform(node["mask"]) == 0)
            return warp.either(is_idle, lambda: zeros, lambda: self._perform(node))
        return self._perform(node)

    def _perform(self, node: Node) -> list[Var]:
        warp, values, survey = self._warp, self._values, self._survey
        hint, data = self._kernel.new_hint(node.op != "load"), () if node.op == "load" else node.operands("data")
        halves = []
        for half in values.halves:
            address = self._address(node, half)
            where = self._where(node, half, address.shared + address.own, hint)
            halves.append(access.Half(where, [values.half(each, half) for each in data], address))
        if (
            data
            and node.attr.space is Space.GLOBAL
            and survey.communicates
            and not access.is_interleaved(halves[0].where)
        ):
            self._fence()  # An AMD GPU orders its stores by waiting for them, and traces leave waits out.
        perform = access.perform_by_call if node in survey.by_call else access.perform
        return perform(warp, self._site(node, node["base"], node["low"]), halves)

    def _address(self, node: Node, half: int) -> Sum:
        values, whole = self._values, [(node["low"], node["high"])]
        parts = terms(node["low"], node["high"], node["mask"]) if node in self._survey.window_of else whole
        if any(each not in values.known for part in parts for each in part if each):  # It is inside a stretch.
            parts = whole
        sums = [values.half(node["base"], half), self._warp.constant("i64", 0)]
        for low, high in parts:
            if (index := scaled(low, high)) and index.value in values.known:
                term = values.half(index.value, half).cast("sext" if index.is_signed else "zext", "i64") << index.places
            else:
                upper = values.half(high, half).resize("i64") << 32 if high else 0
                term = values.half(low, half).resize("i64") | upper
            sums[low.varying or bool(high and high.varying)] += term
        is_table = node["low"].op == "lanes" and node["high"].is_const(0) and max(node["low"].attr) < 1 << 16
        return Sum(sums[0], sums[1], max(node["low"].attr) if is_table else None)

    def _where(self, node: Node, half: int, address: Var, hint: Var) -> Where:
        warp, values = self._warp, self._values
        low, room = (values.half(node[name], half) for name in ("low", "room"))
        active = values.bit_of(node["mask"], half)
        is_dropped = is_negative = warp.constant("i1", 0)
        if node.attr.in_buffer:
            is_masked = low - MASKED_OFFSETS.start < len(MASKED_OFFSETS)
            is_dropped = active & (room < node.attr.size) & ~is_masked & (warp.field("strict_buffers") != 0)
            is_negative = low.compare("slt", 0)
        pitch, offset = values.uniform(node["pitch"]), warp.i32(node.attr.offset)
        return Where(address, active, pitch, room, is_dropped, is_negative, values.lane(half), offset, hint)

    def _follow(self, edge: Edge) -> None:
        warp, kernel, registers = self._warp, self._kernel, self._kernel.registers
        if edge.stop is Stop.END:
            warp.ret()
            return
        source = warp.i32(self._block.trace.traced[-1].offset)
        if edge.stop is Stop.BLOCKED:  # Only the CPU can tell a long wait from a deadlock.
            kernel.leave_to_cpu(kernel.retries.add(1) > _MOST_RETRIES, "a wave waits very long at a barrier", source)
        elif self._block.edges[0].stop is Stop.BLOCKED:
            kernel.retries.set(0)
        if edge.stop is Stop.BARRIER:
            if not self._survey.barriers_alternate:
                (signals,), (waits,) = (registers.get(File.SCALAR, slot) for slot in (Slot.SIGNALS, Slot.WAITS))
                kernel.leave_to_cpu(signals != waits, "a wave's barrier signals and waits don't alternate", source)
            warp.ptx([], "barrier.sync 0")
        if not (edge.location and edge.location.offset > self._location.offset):
            kernel.fuel.poll_if_empty(source)  # Every loop has an edge that leads backwards, or one that is computed.
        if edge.location:
            warp.goto(kernel.labels[edge.location])
            return
        if isinstance(edge.target, Node):
            target = (self._values.uniform(edge.target) - warp.field("origin")).min(0xFFFF_FFFF).resize("i32")
        else:
            target = warp.i32(edge.target)
        kernel.land(
            target, registers.get(File.SCALAR, Slot.MODE)[0] if edge.mode is None else warp.i32(edge.mode), source
        )
